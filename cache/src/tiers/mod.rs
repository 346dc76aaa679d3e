//! Memory over Redis, or either alone: where a value is looked for, and where it is put.

mod catch_up;
mod lookup;
mod namespace;
mod store;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

pub use lookup::{Found, Lookup, Versions};
use namespace::Namespace;
pub use store::{Kept, Start};

use crate::clock::{Clock, Micros, Tick, duration};
use crate::entry::{Decoder, Value};
use crate::event::Events;
use crate::memory::{Memory, Ticket, Trust};
use crate::redis::{Outage, Redis};
use crate::{Store, Strategy};

pub type TtlRule<V> = Box<dyn Fn(&str, &V) -> Option<Duration> + Send + Sync>;

pub struct Tiers<V> {
    pub strategy: Strategy,
    pub clock: Arc<Clock>,
    pub events: Events,
    pub memory: Option<Memory<V>>,
    pub redis: Option<Redis>,
    /// Only for a strategy that rides outages out.
    pub outage: Option<Outage>,
    decoder: Decoder<V>,
    namespace: Namespace,
    /// Whether invalidations are to be heard, rather than asked for.
    subscribes: AtomicBool,
    doubted: AtomicU64,
    ttl_rule: Option<TtlRule<V>>,
}

impl<V: Value> Tiers<V> {
    pub fn new(
        strategy: Strategy,
        clock: Arc<Clock>,
        events: Events,
        redis: Option<Redis>,
        ttl_rule: Option<TtlRule<V>>,
    ) -> Self {
        let has_memory =
            strategy.store == Store::Tiered || (strategy.store == Store::Redis && redis.is_none());
        let outage = redis.as_ref().filter(|_| strategy.ride_out_outages);
        Self {
            memory: has_memory.then(|| Memory::new(&strategy)),
            outage: outage.map(|redis| Outage::new(redis.link.clone())),
            decoder: Decoder::new(),
            namespace: Namespace::default(),
            subscribes: AtomicBool::new(false),
            doubted: AtomicU64::new(0),
            strategy,
            clock,
            events,
            redis,
            ttl_rule,
        }
    }

    pub fn is_in_outage(&self) -> bool {
        self.outage.as_ref().is_some_and(Outage::is_on)
    }

    pub fn set_subscribes(&self, subscribes: bool) {
        self.subscribes.store(subscribes, Ordering::SeqCst);
    }

    pub fn ticket(&self, key: &str) -> Option<Ticket> {
        self.memory.as_ref().map(|memory| memory.ticket(key, self.clock.tick()))
    }

    /// What vouches for an entry that the store of record confirmed at this tick. At `due`, a writer that
    /// has died invalidates it without a message.
    pub fn trust(&self, confirmed: Tick, due: Option<Micros>) -> Trust {
        let Strategy { memory_ttl, memory_lag, .. } = self.strategy;
        let left = due.map_or(memory_ttl, |due| duration(due.saturating_sub(self.clock.at(confirmed))));
        let until = confirmed.after(memory_ttl.min(left));
        match (&self.redis, self.subscribes.load(Ordering::SeqCst)) {
            (None, _) => Trust::Until(Tick(u64::MAX)),
            (Some(_), true) if due.is_some() => Trust::MarkedUntil(until),
            (Some(_), true) => Trust::SubscribedUntil(until),
            (Some(_), false) => {
                Trust::Until(until.min(confirmed.after(memory_lag)).min(self.namespace.known_until()))
            }
        }
    }

    /// Notes that Redis has just answered, unless that is in an outage.
    pub fn note_well(&self) {
        if let Some(memory) = self.memory.as_ref().filter(|_| !self.is_in_outage()) {
            memory.note_well(self.clock.tick());
        }
    }

    /// Frees what has expired or been invalidated, which would otherwise stay until its room was needed.
    pub async fn keep_sweeping(&self) {
        let Some(memory) = &self.memory else { return };
        let mut seen = 0;
        loop {
            // Less often as memory grows, so that it takes no more than a hundredth of a core.
            tokio::time::sleep(Duration::from_secs(1 + seen as u64 / 20_000)).await;
            let now = self.clock.tick();
            seen =
                memory.sweep(|life| !self.is_usable(life, now) && self.bridge_for(life, now).is_none()).await;
        }
    }
}
