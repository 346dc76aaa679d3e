//! The version of a cache's namespace. An entry that was loaded in a lower one is invalid.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};

use redis::RedisResult;

use super::Tiers;
use crate::clock::Tick;
use crate::entry::Value;
use crate::redis::{Outage, Redis};

#[derive(Default)]
pub struct Namespace {
    /// The highest heard of.
    version: AtomicI64,
    /// Until this tick, that is recent enough. Zero until Redis has first answered.
    known_until: AtomicU64,
}

impl Namespace {
    pub fn known_until(&self) -> Tick {
        Tick(self.known_until.load(SeqCst))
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

    /// Brings the clock and the namespace up to date.
    pub async fn sync(&self, redis: &Redis) -> RedisResult<()> {
        let (sent, seen) = (self.clock.tick(), self.namespace());
        let (time, found) = redis.pulse().await?;
        self.clock.follow(time, sent);
        let version = match found {
            Some(version) if version >= seen => version,
            // All instances restore it at one version, so each can tell that from an `invalidate_all`.
            None if seen > 0 && self.outage.is_some() => {
                redis.note_restored(time, Outage::BRIDGE).await?;
                redis.namespace(seen, false, redis.restored().await?).await?
            }
            _ => redis.namespace(seen, false, None).await?,
        };
        if let Some(outage) =
            self.outage.as_ref().filter(|outage| outage.is_on() && version > seen && seen > 0)
            && redis.restored().await? == Some(version)
        {
            outage.bridge(seen, version);
        }
        self.namespace.version.fetch_max(version, SeqCst);
        self.namespace.known_until.fetch_max(sent.after(self.strategy.memory_lag).0, SeqCst);
        Ok(())
    }

    /// If Redis does not confirm it, only this instance's version moves.
    pub async fn move_namespace_on(&self) -> RedisResult<()> {
        let moved = match &self.redis {
            Some(redis) => redis.namespace(self.namespace(), true, None).await,
            None => Ok(0),
        };
        match moved {
            Ok(version @ 1..) => self.namespace.version.fetch_max(version, SeqCst),
            // Redis is moved on too when it is next found to be behind.
            _ => self.namespace.version.fetch_add(1, SeqCst),
        };
        moved.map(drop)
    }
}
