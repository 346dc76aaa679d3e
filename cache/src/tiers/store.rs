//! Storing a loaded value, unless an invalidation has overtaken it.

use std::sync::Arc;

use super::Tiers;
use crate::clock::{Micros, Tick, micros};
use crate::entry::{Entry, Life, Value};
use crate::memory::{Ticket, Trust};
use crate::policy::lifetime;
use crate::redis::{Fence, Guard, Stored};
use crate::{Event, Lock};

/// Where a key stood when its load began.
pub struct Start {
    pub generation: Option<i64>,
    pub namespace: i64,
    pub at: Tick,
    /// Set if the load draws on something that could be old, so that it must not pass for current.
    pub is_unverified: bool,
    ticket: Option<Ticket>,
}

/// What became of a load.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    Current,
    /// In an outage, where only this instance's invalidations are heard of.
    InOutage,
    /// An invalidation, or another holder, has or may have overtaken it.
    Overtaken,
}

impl<V: Value> Tiers<V> {
    /// Under the fence, `generation` was read just before.
    pub fn start(&self, key: &str, generation: Option<i64>) -> Start {
        let at = self.clock.tick();
        Start { generation, namespace: self.namespace(), ticket: self.ticket(key), is_unverified: false, at }
    }

    pub fn entry(&self, key: &str, value: Option<Arc<V>>, namespace: i64, load_time: Micros) -> Entry<V> {
        let own = self.ttl_rule.as_ref().zip(value.as_ref()).and_then(|(rule, value)| rule(key, value));
        let lifetime = lifetime::lifetime(&self.strategy, value.is_some(), own, lifetime::chance());
        let stale_for = if value.is_some() { micros(self.strategy.stale_for) } else { 0 };
        let stored_at = self.clock.now();
        let (fresh_until, usable_until) = (stored_at + lifetime, stored_at + lifetime + stale_for);
        Entry { value, life: Life { namespace, stored_at, fresh_until, usable_until, load_time, lifetime } }
    }

    /// Whether the key is known to have been invalidated since a load began.
    pub async fn is_overtaken(&self, key: &str, start: &Start) -> bool {
        if start.namespace != self.namespace() {
            return true;
        }
        if start.generation.is_some()
            && let Ok(lookup) = self.look(key).await
        {
            return lookup.versions.generation != start.generation;
        }
        self.memory
            .as_ref()
            .zip(start.ticket.as_ref())
            .is_some_and(|(memory, ticket)| !memory.is_good(key, ticket))
    }

    /// Releases the lock.
    pub async fn store(&self, key: &str, entry: &Entry<V>, start: &Start, guard: Option<Guard>) -> Kept {
        let sent = self.clock.tick();
        let trust = match self.store_in_redis(key, entry, start, guard).await {
            Some(Stored::Refused) => return Kept::Overtaken,
            Some(Stored::Current(due)) => self.trust(sent, due),
            None => Trust::Unverified,
        };
        let memory = self.memory.as_ref().zip(start.ticket.as_ref());
        let is_kept = memory.is_none_or(|(memory, ticket)| memory.keep(key, entry.clone(), trust, ticket));
        match trust {
            _ if start.namespace != self.namespace() => Kept::Overtaken,
            Trust::Unverified if is_kept && !self.strategy.fence => Kept::Current,
            Trust::Unverified if is_kept && self.is_in_outage() => Kept::InOutage,
            // Once Redis is back, an invalidation that was missed in the outage binds again.
            Trust::Unverified => Kept::Overtaken,
            // Redis's word is exact, whereas a ticket can be voided by the late message of an earlier
            // invalidation. But in an outage Redis may have missed one of this instance's.
            _ if is_kept || (self.redis.is_some() && !self.is_in_outage()) => Kept::Current,
            _ => Kept::Overtaken,
        }
    }

    /// Returns `None` if Redis could not be asked, or must not be told.
    async fn store_in_redis(
        &self,
        key: &str,
        entry: &Entry<V>,
        start: &Start,
        guard: Option<Guard>,
    ) -> Option<Stored> {
        if start.is_unverified {
            return None;
        }
        let Some(redis) = &self.redis else { return Some(Stored::Current(None)) };
        if (self.strategy.fence && start.generation.is_none()) || !self.has_met_redis() {
            return None;
        }
        let encoded = entry.encode().unwrap_or_else(|error| {
            tracing::warn!(key, %error, "a value cannot be written as JSON, so it is not shared");
            self.events.emit(Event::Unreadable, key);
            Vec::new()
        });
        let lease =
            guard.as_ref().filter(|_| self.strategy.lock == Lock::Lease).map(|guard| guard.owner.clone());
        let fence = Fence { generation: start.generation, lease: lease.as_deref() };
        let stored =
            redis.store(key, &encoded, entry.life.usable_until - entry.life.stored_at, fence).await.ok()?;
        match guard {
            Some(guard) if lease.is_some() => guard.released(),
            Some(guard) => guard.release().await,
            None => {}
        }
        Some(stored)
    }
}
