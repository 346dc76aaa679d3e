//! Storing a loaded value, unless an invalidation has overtaken it.

use std::sync::Arc;

use super::Tiers;
use crate::clock::{Micros, Tick, micros};
use crate::entry::{Entry, Life, Value};
use crate::memory::{Ticket, Trust};
use crate::policy::lifetime;
use crate::redis::{Fence, Guard};
use crate::{Event, Lock};

/// Where a key stood when its load began.
pub struct Start {
    pub generation: Option<i64>,
    pub namespace: i64,
    pub at: Tick,
    ticket: Option<Ticket>,
}

impl<V: Value> Tiers<V> {
    /// Under the fence, `generation` was read just before.
    pub fn start(&self, key: &str, generation: Option<i64>) -> Start {
        let at = self.clock.tick();
        Start { generation, namespace: self.namespace(), ticket: self.ticket(key), at }
    }

    pub fn entry(&self, key: &str, value: Option<Arc<V>>, namespace: i64, load_time: Micros) -> Entry<V> {
        let own = self.ttl_rule.as_ref().zip(value.as_ref()).and_then(|(rule, value)| rule(key, value));
        let lifetime = lifetime::lifetime(&self.strategy, value.is_some(), own, lifetime::chance());
        let stale_for = if value.is_some() { micros(self.strategy.stale_for) } else { 0 };
        let stored_at = self.clock.now();
        let (fresh_until, usable_until) = (stored_at + lifetime, stored_at + lifetime + stale_for);
        Entry { value, life: Life { namespace, stored_at, fresh_until, usable_until, load_time, lifetime } }
    }

    /// Releases the lock. Returns false if an invalidation, or a lost lease, is known to have overtaken the load.
    pub async fn store(&self, key: &str, entry: &Entry<V>, start: &Start, guard: Option<Guard>) -> bool {
        let sent = self.clock.tick();
        let trust = match self.store_in_redis(key, entry, start, guard).await {
            Some(false) => return false,
            Some(true) => self.trust(sent),
            None => Trust::Unverified,
        };
        let memory = self.memory.as_ref().zip(start.ticket.as_ref());
        let kept = memory.is_none_or(|(memory, ticket)| memory.keep(key, entry.clone(), trust, ticket));
        let is_current = match trust {
            // Once Redis is back, an invalidation that was missed in the outage binds again.
            Trust::Unverified => kept && (!self.strategy.fence || self.is_in_outage()),
            // Redis's word is exact, whereas a ticket can be voided by the late message of an earlier
            // invalidation. But in an outage Redis may have missed one of this instance's.
            _ => kept || (self.redis.is_some() && !self.is_in_outage()),
        };
        is_current && start.namespace == self.namespace()
    }

    /// Returns `None` if Redis could not be asked.
    async fn store_in_redis(
        &self,
        key: &str,
        entry: &Entry<V>,
        start: &Start,
        guard: Option<Guard>,
    ) -> Option<bool> {
        let Some(redis) = &self.redis else { return Some(true) };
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
