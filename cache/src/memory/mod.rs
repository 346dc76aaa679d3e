//! Entries in this process, and how far they can be trusted.
//!
//! Nothing read before an invalidation is kept after it: a reader takes a ticket first, and an
//! invalidation voids the tickets of its key.

mod tickets;

use std::sync::atomic::{AtomicU64, Ordering};

use moka::policy::EvictionPolicy;
pub use tickets::Ticket;
use tickets::Tickets;

use crate::clock::{Micros, Tick};
use crate::entry::{Entry, Life, Value};
use crate::{Strategy, json};

/// What an entry takes beside its key and its value.
const OVERHEAD: usize = 200;
/// moka evicts after some dozens of insertions, which is too late for entries of this size.
const LARGE: u32 = 64 * 1024;

pub struct Memory<V> {
    entries: moka::sync::Cache<Box<str>, Held<V>>,
    counts_bytes: bool,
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
    bytes: u32,
}

impl<V> Clone for Held<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), ..*self }
    }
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
        // moka's default admits a key only if it is more popular than its victim, so a value that was
        // just loaded could be loaded again at once.
        let entries = moka::sync::Cache::builder().eviction_policy(EvictionPolicy::lru());
        let entries = match strategy.memory_bytes {
            None => entries.max_capacity(strategy.memory_capacity),
            Some(bytes) => {
                // No entry weighs less than its share, so one limit keeps both bounds.
                let share = u32::try_from(bytes.div_ceil(strategy.memory_capacity)).unwrap_or(u32::MAX);
                let limit = bytes.min(strategy.memory_capacity.saturating_mul(share.into()));
                entries.max_capacity(limit).weigher(move |_, held: &Held<V>| held.bytes.max(share))
            }
        };
        Self {
            entries: entries.build(),
            counts_bytes: strategy.memory_bytes.is_some(),
            tickets: Tickets::new(),
            subscription: AtomicU64::new(0),
            heard_until: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn trusted(&self, key: &str, now: Tick) -> Option<Entry<V>> {
        let held = self.entries.get(key)?;
        let trusted = match held.trust {
            Trust::Unverified => false,
            Trust::Until(until) => now < until,
            Trust::SubscribedUntil(until) => {
                now < until
                    && now.0 < self.heard_until.load(Ordering::SeqCst)
                    && held.subscription == self.subscription.load(Ordering::SeqCst)
            }
        };
        trusted.then_some(held.entry)
    }

    pub fn any(&self, key: &str) -> Option<Entry<V>> {
        self.entries.get(key).map(|held| held.entry)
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
        let bytes = if self.counts_bytes { OVERHEAD + key.len() + json::length(&entry.value) } else { 0 };
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        let kept = self.tickets.with(key, Some(ticket), invalidates, |is_good| {
            if is_good {
                self.entries
                    .insert(key.into(), Held { entry, trust, subscription: ticket.subscription, bytes });
            } else if invalidates {
                self.entries.invalidate(key);
            }
            is_good
        });
        if bytes >= LARGE {
            self.entries.run_pending_tasks();
        }
        kept
    }

    pub fn invalidate(&self, key: &str) {
        self.tickets.with(key, None, true, |_| self.entries.invalidate(key));
    }

    pub fn forget(&self, key: &str) {
        self.entries.invalidate(key);
    }

    pub fn slide(&self, key: &str, fresh_until: Micros) {
        self.tickets.with(key, None, false, |_| {
            if let Some(held) = self.entries.get(key) {
                let entry = Entry { value: held.entry.value, life: held.entry.life.slid_to(fresh_until) };
                self.entries.insert(key.into(), Held { entry, ..held });
            }
        });
    }

    /// Frees the entries that can never be served again. Returns how many it looked at.
    pub async fn sweep(&self, is_dead: impl Fn(&Life) -> bool) -> usize {
        let mut seen = 0;
        for (key, held) in &self.entries {
            if is_dead(&held.entry.life) {
                self.tickets.with(&key, None, false, |_| {
                    if self.entries.get(&*key).is_some_and(|held| is_dead(&held.entry.life)) {
                        self.entries.invalidate(&*key);
                    }
                });
            }
            seen += 1;
            if seen % 500 == 0 {
                tokio::task::yield_now().await;
            }
        }
        self.entries.run_pending_tasks();
        seen
    }

    pub fn subscribed(&self) {
        self.subscription.fetch_add(1, Ordering::SeqCst);
    }

    pub fn heard_until(&self, until: Tick) {
        self.heard_until.store(until.0, Ordering::SeqCst);
    }
}
