//! Keeps a key loaded on a schedule. The schedule is the entry's own age, so all instances share it,
//! and a lock lets one of them at a time act on it.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redis::{RedisResult, cmd};
use tokio_util::task::AbortOnDropHandle;

use crate::clock::{Micros, duration, micros};
use crate::core::{Core, Look};
use crate::entry::Value;
use crate::fill::Want;
use crate::load::Loader;
use crate::lock::{Attempt, Locks};
use crate::store::Redis;
use crate::{Event, Lock, lifetime};

/// An entry that was invalidated or evicted is noticed within this time.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const CHORE_LEASE: Duration = Duration::from_secs(2);

/// A key being kept warm by this instance, until this is dropped.
#[derive(Debug)]
#[must_use = "warming stops when this is dropped"]
pub struct Warmer(
    #[expect(dead_code, reason = "held to end the task")] pub(crate) AbortOnDropHandle<Option<()>>,
);

impl<V: Value> Core<V> {
    /// For work that one instance does for all.
    pub fn chore_locks(&self, redis: &Redis) -> Locks {
        let lease = self.strategy.lease.min(CHORE_LEASE);
        Locks {
            nodes: vec![redis.link.clone()],
            lease,
            tasks: self.tasks.clone(),
            events: self.events.clone(),
        }
    }

    pub async fn keep_warm(self: Arc<Self>, key: String, loader: impl Fn() -> Loader<V>) {
        let mut failures = 0;
        loop {
            let pause = self.warm(&key, loader()).await;
            failures = if pause.is_some() { 0 } else { failures + 1 };
            let pause = pause.unwrap_or_else(|| lifetime::backoff(failures, lifetime::chance()));
            tokio::time::sleep(pause.max(Duration::from_millis(10))).await;
        }
    }

    /// How long until the entry's next load should begin, so as to end on time.
    fn due_in(&self, look: &Look<V>) -> Micros {
        look.current().map_or(0, |found| {
            let life = found.entry.life;
            let due =
                life.stored_at.saturating_add(micros(self.strategy.warm_interval())).min(life.fresh_until);
            due.saturating_sub(life.load_time).saturating_sub(self.clock.now())
        })
    }

    /// Loads the key if that is due. Returns the time to the next look, or `None` after a failure.
    async fn warm(self: &Arc<Self>, key: &str, loader: Loader<V>) -> Option<Duration> {
        if let due_in @ 1.. = self.due_in(&self.look(key, false).await.ok()?) {
            return Some(duration(due_in).min(LOOK_EVERY));
        }
        let mut _alone = None;
        if let Some(redis) = &self.redis {
            let locks = self.chore_locks(redis);
            let Attempt::Acquired(mut guard) = locks.acquire(redis.names.warming(key)).await else {
                return Some(LOOK_EVERY);
            };
            locks.renew(&mut guard, key);
            _alone = Some(guard);
        }
        let look = self.look(key, self.strategy.fence).await.ok()?;
        if self.due_in(&look) > 0 {
            return Some(Duration::ZERO);
        }
        if self.strategy.lock == Lock::None {
            self.reload(key, &loader, look.versions.generation, self.gate.turn().await, None).await.ok()?;
        } else if self.strategy.coalesce && look.current().is_none() {
            self.share(key, &loader).await.ok()?;
        } else {
            let want = look.current().map_or(Want::anything(), |found| Want::newer_than(&found.entry.life));
            self.fill(key, &loader, want, None).await.ok()?;
        }
        // A load that was fenced out or could not be stored has warmed nothing.
        self.look(key, false).await.ok()?.current()?;
        self.note_success(key).await.ok()?;
        self.events.emit(Event::Warmed, key);
        Some(Duration::ZERO)
    }

    async fn note_success(&self, key: &str) -> RedisResult<()> {
        let Some(redis) = &self.redis else {
            self.warmed.insert(key.into(), SystemTime::now());
            return Ok(());
        };
        redis.link.query(cmd("SET").arg(redis.names.warmed(key)).arg(self.clock.now())).await
    }

    pub async fn warmed_at(&self, key: &str) -> RedisResult<Option<SystemTime>> {
        let Some(redis) = &self.redis else { return Ok(self.warmed.get(key)) };
        let at: Option<Micros> = redis.link.query(cmd("GET").arg(redis.names.warmed(key))).await?;
        Ok(at.and_then(|at| UNIX_EPOCH.checked_add(duration(at))))
    }
}
