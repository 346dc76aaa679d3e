//! Keeps a key loaded on a schedule. The schedule is the entry's own age, so all instances share it,
//! and a lock lets one of them at a time act on it.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redis::{RedisResult, cmd};
use tokio_util::task::AbortOnDropHandle;

use super::Reader;
use super::fill::Goal;
use super::load::Loader;
use crate::clock::{Micros, duration, micros};
use crate::entry::Value;
use crate::policy::lifetime;
use crate::redis::{Attempt, Locks};
use crate::tiers::Lookup;
use crate::{Event, Lock};

/// An entry that was invalidated or evicted is noticed within this time.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A key being kept warm by this instance, until this is dropped.
#[derive(Debug)]
#[must_use = "warming stops when this is dropped"]
pub struct Warmer(#[expect(dead_code, reason = "held to end the task")] AbortOnDropHandle<Option<()>>);

impl<V: Value> Reader<V> {
    pub fn keep_warm(self: &Arc<Self>, key: &str, loader: impl Fn() -> Loader<V> + Send + 'static) -> Warmer {
        let (reader, key) = (self.clone(), key.to_owned());
        Warmer(AbortOnDropHandle::new(self.tasks.spawn(async move {
            let mut failures = 0;
            loop {
                let pause = reader.warm(&key, loader()).await;
                failures = if pause.is_some() { 0 } else { failures + 1 };
                let pause = pause.unwrap_or_else(|| lifetime::backoff(failures, lifetime::chance()));
                tokio::time::sleep(pause.max(Duration::from_millis(10))).await;
            }
        })))
    }

    /// How long until the entry's next load should begin, so as to end on time.
    fn due_in(&self, lookup: &Lookup<V>) -> Micros {
        lookup.current().map_or(0, |found| {
            let (life, interval) = (found.entry.life, micros(self.tiers.strategy.warm_interval()));
            let due = life.stored_at.saturating_add(interval).min(life.fresh_until);
            due.saturating_sub(life.load_time).saturating_sub(self.tiers.clock.now())
        })
    }

    /// Loads the key if that is due. Returns the time to the next look, or `None` after a failure.
    async fn warm(self: &Arc<Self>, key: &str, loader: Loader<V>) -> Option<Duration> {
        let (tiers, strategy) = (&self.tiers, &self.tiers.strategy);
        if let due_in @ 1.. = self.due_in(&tiers.look(key).await.ok()?) {
            return Some(duration(due_in).min(LOOK_EVERY));
        }
        let mut _alone = None;
        if let Some(redis) = &tiers.redis {
            let locks = Locks::for_chores(&redis.link, strategy.lease, &self.tasks, &tiers.events);
            let Attempt::Acquired(mut guard) = locks.acquire(redis.names.warming(key)).await else {
                return Some(LOOK_EVERY);
            };
            locks.renew(&mut guard, key, 2 * strategy.longest_load());
            _alone = Some(guard);
        }
        let lookup = tiers.look(key).await.ok()?;
        if self.due_in(&lookup) > 0 {
            return Some(Duration::ZERO);
        }
        match lookup.current() {
            None if strategy.coalesce && strategy.lock != Lock::None => {
                self.share(key, &loader).await.ok()?
            }
            None => self.fill(key, &loader, Goal::Miss, None).await.ok()?,
            Some(found) => self.fill(key, &loader, Goal::newer_than(&found.entry.life), None).await.ok()?,
        };
        // A load that was fenced out or could not be stored has warmed nothing.
        tiers.look(key).await.ok()?.current()?;
        self.note_success(key).await.ok()?;
        tiers.events.emit(Event::Warmed, key);
        Some(Duration::ZERO)
    }

    async fn note_success(&self, key: &str) -> RedisResult<()> {
        let Some(redis) = &self.tiers.redis else {
            self.warmed.insert(key, SystemTime::now(), 1);
            return Ok(());
        };
        redis.link.query(cmd("SET").arg(redis.names.warmed(key)).arg(self.tiers.clock.now())).await
    }

    pub async fn warmed_at(&self, key: &str) -> RedisResult<Option<SystemTime>> {
        let Some(redis) = &self.tiers.redis else { return Ok(self.warmed.get(key)) };
        let at: Option<Micros> = redis.link.query(cmd("GET").arg(redis.names.warmed(key))).await?;
        Ok(at.and_then(|at| UNIX_EPOCH.checked_add(duration(at))))
    }
}
