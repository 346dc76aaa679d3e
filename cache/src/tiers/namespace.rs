//! The version of a cache's namespace. An entry that was loaded in a lower one is invalid.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex};

use redis::RedisResult;

use super::Tiers;
use crate::clock::Tick;
use crate::entry::Value;
use crate::lock;
use crate::redis::{Bridge, Redis, Witness};

#[derive(Default)]
pub struct Namespace {
    /// The highest heard of.
    version: AtomicI64,
    /// Until this tick, that is recent enough. Zero until Redis has first answered.
    known_until: AtomicU64,
    /// The last that this instance moved it to. Memory never stands in with an entry from before that.
    moved_to: AtomicI64,
    /// Under the fence, the servers on which that version holds.
    witness: Mutex<Option<Arc<Witness>>>,
    /// The last invalidation known of that could not be published.
    unheard: Mutex<Option<Vec<u8>>>,
}

impl Namespace {
    pub fn known_until(&self) -> Tick {
        Tick(self.known_until.load(SeqCst))
    }

    pub fn moved_to(&self) -> i64 {
        self.moved_to.load(SeqCst)
    }
}

impl<V: Value> Tiers<V> {
    #[inline]
    pub fn namespace(&self) -> i64 {
        self.namespace.version.load(SeqCst)
    }

    /// No deadline can be read or written before this, since they are on Redis's clock.
    pub fn has_met_redis(&self) -> bool {
        self.namespace.known_until() > Tick(0)
    }

    /// Syncs if that is due before a look-up. Under the fence, returns what vouches for the servers.
    pub async fn synced(&self, redis: &Redis, now: Tick) -> RedisResult<Option<Arc<Witness>>> {
        if !self.strategy.fence {
            return if self.has_met_redis() {
                Ok(None)
            } else {
                Box::pin(self.sync_with_witness(redis)).await
            };
        }
        let needed_until = now.max(self.doubted().after(self.strategy.memory_lag));
        let witness = lock(&self.namespace.witness).clone();
        match witness.filter(|witness| witness.holds() && needed_until < self.namespace.known_until()) {
            Some(witness) => Ok(Some(witness)),
            None => Box::pin(self.sync_with_witness(redis)).await,
        }
    }

    /// Brings the clock and the namespace up to date.
    pub async fn sync(&self, redis: &Redis) -> RedisResult<()> {
        self.sync_with_witness(redis).await.map(drop)
    }

    async fn sync_with_witness(&self, redis: &Redis) -> RedisResult<Option<Arc<Witness>>> {
        let seen = self.namespace();
        let last = lock(&self.namespace.witness).clone();
        let witness = match last {
            _ if !self.strategy.fence => None,
            Some(last) if last.holds() => Some(last),
            last => Some(redis.meet(last.map(|last| last.version), seen).await?),
        };
        let sent = self.clock.tick();
        let pulse = redis.pulse(witness.as_deref(), self.memory.is_some()).await?;
        self.clock.follow(pulse.time, sent);
        let version = match pulse.namespace {
            Some(version) if version >= seen => version,
            None if seen > 0 && self.outage.is_some() => {
                redis.namespace(seen, false, Some(redis.choose_restored(seen, seen).await?)).await?
            }
            _ => redis.namespace(seen, false, None).await?,
        };
        if let Some((outage, memory)) = self.outage.as_ref().zip(self.memory.as_ref())
            && outage.is_on()
            && (1..version).contains(&seen)
            // Read while the outage is on. Another sync may end that during the next call, and move it.
            && let known_at = memory.checkpoint()
            && redis.number(redis.names.restored()).await? == Some(version)
        {
            outage.build_bridge(Bridge { lost: seen, restored: version, known_at });
        }
        self.note_unheard(pulse.unheard);
        self.namespace.version.fetch_max(version, SeqCst);
        self.namespace.known_until.fetch_max(sent.after(self.strategy.memory_lag).0, SeqCst);
        // Only now, since a look-up that finds it relies on the version above.
        if let Some(witness) = witness.as_ref().filter(|witness| witness.holds()) {
            *lock(&self.namespace.witness) = Some(witness.clone());
        }
        Ok(witness)
    }

    fn note_unheard(&self, unheard: Option<Vec<u8>>) {
        let mut last = lock(&self.namespace.unheard);
        if let Some(memory) = self.memory.as_ref().filter(|_| *last != unheard) {
            memory.hear_anew(self.clock.tick());
            *last = unheard;
        }
    }

    /// If Redis does not confirm it, only this instance's version moves.
    pub async fn move_namespace_on(&self) -> RedisResult<()> {
        let moved = match &self.redis {
            Some(redis) => redis.namespace(self.namespace(), true, None).await,
            None => Ok(0),
        };
        let version = match moved {
            Ok(version @ 1..) => version,
            // Redis is moved on too when it is next found to be behind.
            _ => self.namespace.version.fetch_add(1, SeqCst) + 1,
        };
        self.namespace.moved_to.fetch_max(version, SeqCst);
        self.namespace.version.fetch_max(version, SeqCst);
        moved.map(drop)
    }
}
