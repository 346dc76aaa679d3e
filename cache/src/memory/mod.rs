//! Entries in this process, and how far they can be trusted.
//!
//! Nothing read before an invalidation is kept after it: a reader takes a ticket first, and an
//! invalidation voids the tickets of its key.

mod tickets;

use std::sync::atomic::{AtomicU64, Ordering};

pub use tickets::Ticket;
use tickets::Tickets;

use crate::clock::{Micros, Tick};
use crate::entry::{Entry, Life, Value};
use crate::table::Table;
use crate::{Strategy, json};

/// What an entry takes beside its key and its value.
const OVERHEAD: usize = 200;
/// So many entries are swept under one hold of the lock.
const SWEPT_AT_ONCE: usize = 500;

pub struct Memory<V> {
    entries: Table<Held<V>>,
    /// The least that an entry weighs, if bytes are counted. So one limit bounds both them and the entries.
    least_bytes: Option<u64>,
    tickets: Tickets,
    /// Counts subscriptions. Messages may have been lost between two.
    subscription: AtomicU64,
    /// Until this tick, the subscription is known to have missed nothing older than `memory_lag`.
    heard_until: AtomicU64,
}

struct Held<V> {
    entry: Entry<V>,
    trust: Trust,
    subscription: u64,
}

/// What vouches for an entry.
#[derive(Clone, Copy)]
pub enum Trust {
    /// Nothing, since Redis was out.
    Unverified,
    /// Its age alone, because no invalidation from elsewhere could be heard.
    Until(Tick),
    /// The subscription, for as long as that is unbroken.
    SubscribedUntil(Tick),
}

impl<V: Value> Memory<V> {
    pub fn new(strategy: &Strategy) -> Self {
        let Strategy { memory_bytes, memory_capacity, .. } = *strategy;
        let least_bytes = memory_bytes.map(|bytes| bytes.div_ceil(memory_capacity));
        Self {
            entries: Table::new(memory_bytes.unwrap_or(memory_capacity)),
            least_bytes,
            tickets: Tickets::new(),
            subscription: AtomicU64::new(0),
            heard_until: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn trusted(&self, key: &str, now: Tick) -> Option<Entry<V>> {
        let is_trusted = |held: &Held<V>| match held.trust {
            Trust::Unverified => false,
            Trust::Until(until) => now < until,
            Trust::SubscribedUntil(until) => {
                now < until
                    && now.0 < self.heard_until.load(Ordering::SeqCst)
                    && held.subscription == self.subscription.load(Ordering::SeqCst)
            }
        };
        self.entries.read(key, |held| is_trusted(held).then(|| held.entry.clone()))
    }

    pub fn any(&self, key: &str) -> Option<Entry<V>> {
        self.entries.read(key, |held| Some(held.entry.clone()))
    }

    pub fn ticket(&self, key: &str) -> Ticket {
        self.tickets.take(key, self.subscription.load(Ordering::SeqCst))
    }

    /// Returns whether the ticket was still good.
    pub fn keep(&self, key: &str, entry: Entry<V>, trust: Trust, ticket: &Ticket) -> bool {
        self.insert(key, entry, trust, ticket, false)
    }

    /// Invalidates a key. A value that was written takes its place, if the write's ticket is still good.
    pub fn replace(&self, key: &str, entry: Entry<V>, trust: Trust, ticket: &Ticket) {
        self.insert(key, entry, trust, ticket, true);
    }

    fn insert(&self, key: &str, entry: Entry<V>, trust: Trust, ticket: &Ticket, invalidates: bool) -> bool {
        let bytes = || (OVERHEAD + key.len() + json::length(&entry.value)) as u64;
        let weight = self.least_bytes.map_or(1, |least| bytes().max(least));
        self.tickets.with(key, Some(ticket), invalidates, |is_good| {
            if is_good {
                self.entries.insert(key, Held { entry, trust, subscription: ticket.subscription }, weight);
            } else if invalidates {
                self.entries.remove(key);
            }
            is_good
        })
    }

    pub fn invalidate(&self, key: &str) {
        self.tickets.with(key, None, true, |_| self.entries.remove(key));
    }

    pub fn forget(&self, key: &str) {
        self.entries.remove(key);
    }

    pub fn slide(&self, key: &str, fresh_until: Micros) {
        self.entries.change(key, |held| held.entry.life = held.entry.life.slid_to(fresh_until));
    }

    /// Frees the entries that can never be served again. Returns about how many it looked at.
    pub async fn sweep(&self, is_dead: impl Fn(&Life) -> bool) -> usize {
        let (mut seen, mut start) = (0, 0);
        while let Some(next) = self.entries.sweep(start, SWEPT_AT_ONCE, |held| is_dead(&held.entry.life)) {
            (seen, start) = (seen + SWEPT_AT_ONCE, next);
            tokio::task::yield_now().await;
        }
        seen
    }

    pub fn subscribed(&self) {
        self.subscription.fetch_add(1, Ordering::SeqCst);
    }

    pub fn heard_until(&self, until: Tick) {
        self.heard_until.store(until.0, Ordering::SeqCst);
    }
}
