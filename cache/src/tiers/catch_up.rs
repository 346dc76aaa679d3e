//! Brings a cache up to date for a loader that reads it.
//!
//! Memory may be `memory_lag` behind. That must not go into a value which then lives for a whole lifetime.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use super::Tiers;
use crate::clock::{Micros, Tick, micros};
use crate::entry::Value;
use crate::lock;

/// After this long without its heartbeat, memory is passed by until that comes.
const HEARTBEAT_WAIT: Duration = Duration::from_millis(100);

/// The caches of this process, each with the address of its Redis.
static CACHES: Mutex<Vec<(String, Weak<dyn Neighbour>)>> = Mutex::new(Vec::new());

trait Neighbour: Send + Sync {
    /// Catches up, unless it has done so since this time on Redis's clock.
    fn catch_up_with(&self, change: Micros) -> BoxFuture<'_, ()>;
}

impl<V: Value> Neighbour for Tiers<V> {
    fn catch_up_with(&self, change: Micros) -> BoxFuture<'_, ()> {
        async move {
            if self.clock.at(self.caught_up_to()) <= change {
                self.catch_up(Instant::now()).await;
            }
        }
        .boxed()
    }
}

impl<V: Value> Tiers<V> {
    pub fn meet_neighbours(self: &Arc<Self>) {
        let Some(redis) = &self.redis else { return };
        let mut caches = lock(&CACHES);
        caches.retain(|(_, cache)| cache.strong_count() > 0);
        caches.push((redis.link.topology.address(), Arc::downgrade(self) as _));
    }

    /// For a load of a key that was last invalidated at `change`. Its loader may read from other tasks, which
    /// cannot be told from any reader. So every cache on this Redis first hears what came before that change.
    pub async fn catch_up_neighbours(&self, change: Micros) {
        let is_recent = change.saturating_add(micros(self.strategy.memory_lag)) > self.clock.now();
        let Some(redis) = self.redis.as_ref().filter(|_| is_recent) else { return };
        let address = redis.link.topology.address();
        let neighbours: Vec<_> = (lock(&CACHES).iter())
            .filter(|(other, _)| *other == address)
            .filter_map(|(_, cache)| cache.upgrade())
            .collect();
        join_all(neighbours.iter().map(|cache| cache.catch_up_with(change))).await;
    }

    /// From now on, no read returns as verified what was invalidated anywhere before `since`.
    pub async fn catch_up(&self, since: Instant) {
        let since = self.clock.tick_at(since);
        let Some(redis) = self.redis.as_ref().filter(|_| self.caught_up_to() < since) else { return };
        if let Some(memory) = &self.memory
            && memory.hearing().is_trusted(self.clock.tick())
        {
            redis.link.wants_heartbeat.notify_one();
            if tokio::time::timeout(HEARTBEAT_WAIT, memory.has_heard(since)).await.is_ok() {
                return;
            }
        }
        self.doubted.fetch_max(since.0, SeqCst);
    }

    fn caught_up_to(&self) -> Tick {
        let heard = self.memory.as_ref().map_or(Tick(0), |memory| memory.hearing().heard());
        heard.max(self.doubted())
    }

    /// What was last known to be good before this tick must be asked for again.
    #[inline]
    pub(super) fn doubted(&self) -> Tick {
        Tick(self.doubted.load(SeqCst))
    }
}
