//! Writes and invalidations.
//!
//! A write stores its value only if nothing else has changed the key since it began. Two that overlap
//! may have reached the origin in either order, so the later to finish leaves the key invalidated.
//!
//! Under the fence a write first marks its key in Redis, and renews the mark. If the writer dies, the mark
//! lapses, and that invalidates the key.

mod behind;
mod custody;
mod pending;

use std::convert::Infallible;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use ::redis::RedisResult;
pub use behind::{Backlog, Flush, FlushError, Queue, QueuedWrite};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use pending::Pending;
use tokio::sync::Semaphore;

use crate::clock::micros;
use crate::entry::{Entry, Life, Value};
use crate::memory::Ticket;
use crate::redis::{self, Redis, Renewal, Replacement};
use crate::tasks::Tasks;
use crate::tiers::Tiers;
use crate::{Error, Event, Writes};

/// Invalidations on their way to Redis at once. Look-ups and heartbeats queue behind no more than these.
const IN_FLIGHT: usize = 1024;
const RETRY: Duration = Duration::from_millis(50);

/// The past of a value that is put into a cache from outside: see [`Cache::seed`](crate::Cache::seed).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Seed {
    /// How long ago it was loaded. Its lifetime is counted from then.
    pub age: Duration,
    /// How long its load took, which decides how early it is refreshed.
    pub load_time: Duration,
    /// Exactly when it expires, from now, in place of the strategy's lifetime.
    pub fresh_for: Option<Duration>,
}

pub struct Writer<V> {
    tiers: Arc<Tiers<V>>,
    pub queue: Option<Arc<Queue<V>>>,
    pending: Pending,
    in_flight: Semaphore,
    tasks: Tasks,
}

/// A value to store, if the key is still at this generation and the ticket is still good.
struct Written<V> {
    entry: Entry<V>,
    generation: Option<i64>,
    ticket: Option<Ticket>,
}

impl<V: Value> Writer<V> {
    pub fn new(tiers: Arc<Tiers<V>>, queue: Option<Arc<Queue<V>>>, tasks: Tasks) -> Self {
        Self { tiers, queue, pending: Pending::default(), in_flight: Semaphore::new(IN_FLIGHT), tasks }
    }

    pub async fn write<E>(
        &self,
        key: &str,
        value: Option<V>,
        commit: impl Future<Output = Result<(), E>>,
    ) -> Result<(), Error<E>> {
        let tiers = &self.tiers;
        let ticket = tiers.ticket(key);
        let token = redis::token();
        let (generation, renewal) = self.intend(key, &token).await.unzip();
        let namespace = tiers.namespace();
        let stores =
            tiers.strategy.writes != Writes::Invalidate && (generation.is_some() || tiers.redis.is_none());
        let written = async {
            match &self.queue {
                Some(queue) => queue.push(key, value.as_ref()).await?,
                None => commit.await.map_err(|error| Error::Origin(Arc::new(error)))?,
            }
            let entry = stores.then(|| tiers.entry(key, value.map(Arc::new), namespace, 0));
            Ok(entry.map(|entry| Written { entry, generation, ticket }))
        };
        // A commit that reports an error, or panics, may still have taken effect.
        let ended = tokio::select! {
            biased;
            ended = AssertUnwindSafe(written).catch_unwind() => ended,
            never = self.intend_late(key, &token), if renewal.is_none() && tiers.strategy.fence => match never {},
        };
        let (written, committed) = match ended {
            Ok(Ok(written)) => (written, Ok(())),
            Ok(Err(error)) => (None, Err(error)),
            Err(_) => (None, Err(Error::Panicked)),
        };
        drop(renewal);
        let replaced = self.replace(key, written, Some(&token)).await;
        committed.and(replaced.map_err(Error::Redis))
    }

    /// Returns the key's generation, if it could be marked. The origin is written even while Redis is out.
    async fn intend(&self, key: &str, token: &str) -> Option<(i64, Renewal)> {
        let tiers = &self.tiers;
        let redis = tiers.redis.as_ref().filter(|_| tiers.strategy.fence)?;
        let _place = self.in_flight.acquire().await;
        // One that is only full still answers.
        if tiers.is_in_outage() && redis.link.current().is_none() {
            return None;
        }
        tiers.synced(redis, tiers.clock.tick()).await.ok()?;
        redis.intend(key, token, tiers.strategy.lease.min(Renewal::LONGEST_LEASE), &self.tasks).await.ok()
    }

    /// Marks the key once Redis returns, for as long as this is polled.
    async fn intend_late(&self, key: &str, token: &str) -> Infallible {
        loop {
            tokio::time::sleep(RETRY).await;
            if let Some(_renewed) = self.intend(key, token).await {
                return std::future::pending().await;
            }
        }
    }

    pub async fn invalidate(&self, key: &str) -> RedisResult<()> {
        self.replace(key, None, None).await
    }

    pub async fn seed(&self, key: &str, value: V, seed: Seed) -> Result<(), Error> {
        let tiers = &self.tiers;
        if let Some(redis) = tiers.redis.as_ref().filter(|_| !tiers.has_met_redis()) {
            tiers.sync(redis).await?;
        }
        let mut entry = tiers.entry(key, Some(Arc::new(value)), tiers.namespace(), micros(seed.load_time));
        if tiers.redis.is_some() {
            entry.encode().map_err(|error| Error::Encode(error.into()))?;
        }
        let (life, age) = (entry.life, micros(seed.age));
        let fresh_until = match seed.fresh_for {
            Some(left) => life.stored_at.saturating_add(micros(left)),
            None => life.fresh_until - age,
        };
        let usable_until = fresh_until.saturating_add(life.usable_until - life.fresh_until);
        entry.life = Life { stored_at: life.stored_at - age, fresh_until, usable_until, ..life };
        Ok(self
            .replace(key, Some(Written { entry, generation: None, ticket: tiers.ticket(key) }), None)
            .await?)
    }

    async fn replace(
        &self,
        key: &str,
        mut written: Option<Written<V>>,
        token: Option<&str>,
    ) -> RedisResult<()> {
        let (tiers, mut confirmed) = (&self.tiers, Ok(()));
        if let Some(redis) = &tiers.redis {
            confirmed = self.replace_in_redis(redis, key, written.take(), token).await;
            if confirmed.is_err() && tiers.outage.is_some() {
                self.pending.add(Some(key));
            }
        }
        // After Redis, or a read in between would bring the old value back.
        match (&tiers.memory, written) {
            (Some(memory), Some(Written { entry, ticket: Some(ticket), .. })) => {
                memory.replace(key, entry, tiers.trust(tiers.clock.tick(), None), &ticket);
            }
            (Some(memory), _) => memory.invalidate(key),
            (None, _) => {}
        }
        tiers.events.emit(Event::Invalidated, key);
        confirmed
    }

    async fn replace_in_redis(
        &self,
        redis: &Redis,
        key: &str,
        written: Option<Written<V>>,
        token: Option<&str>,
    ) -> RedisResult<()> {
        let (tiers, failures) = (&self.tiers, redis.link.failures());
        let _place = self.in_flight.acquire().await;
        // Or a long line would wait out one timeout after another.
        if redis.link.failures() != failures && redis.link.current().is_none() {
            return Err(io::Error::from(io::ErrorKind::NotConnected).into());
        }
        // A seed is no change at the origin, and repeating it as an invalidation would only drop it.
        let is_seed = written.as_ref().is_some_and(|written| written.generation.is_none());
        let replacement = written.and_then(|Written { entry, generation, .. }| {
            let keep = entry.life.usable_until.saturating_sub(tiers.clock.now());
            Some(Replacement { entry: entry.encode().ok()?, keep, generation })
        });
        let generation = redis.invalidate(key, replacement.as_ref(), token).await?;
        if tiers.outage.is_some() && !is_seed {
            self.pending.confirm(key, generation, tiers.clock.tick());
        }
        Ok(())
    }

    pub async fn invalidate_all(&self) -> RedisResult<()> {
        let moved = self.tiers.move_namespace_on().await;
        if moved.is_err() && self.tiers.outage.is_some() {
            self.pending.add(None);
        }
        self.tiers.events.emit(Event::Invalidated, "");
        moved
    }

    /// Sends the invalidations that Redis did not confirm, many to a round trip.
    pub async fn send_pending(&self) -> RedisResult<()> {
        let send = |unconfirmed: pending::Unconfirmed| async move {
            match &unconfirmed.0 {
                Some(key) => self.invalidate(key).await?,
                None => self.invalidate_all().await?,
            }
            self.pending.settle(&unconfirmed);
            Ok(())
        };
        stream::iter(self.pending.unconfirmed()).map(Ok).try_for_each_concurrent(IN_FLIGHT, send).await
    }

    /// Ends once no invalidation or write depends on this process. While Redis is out, that may be never.
    pub async fn drain(&self) {
        while self.send_pending().await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
        while let Some(queue) = &self.queue
            && !queue.drain(self).await
        {
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Repeats on a new primary what the last one confirmed lately.
    pub async fn replay(&self, redis: &Redis) -> RedisResult<()> {
        let replay = |(key, generation): (String, i64)| async move { redis.replay(&key, generation).await };
        stream::iter(self.pending.confirmed_lately()).map(Ok).try_for_each_concurrent(IN_FLIGHT, replay).await
    }

    /// Notes that the primary is well.
    pub fn forget_replicated(&self) {
        self.pending.forget_old(self.tiers.clock.tick());
    }
}
