//! Entries in this process, and how far they can be trusted.
//!
//! Nothing read before an invalidation is kept after it: a reader takes a ticket first, and an
//! invalidation voids the tickets of its key.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::clock::{Micros, Tick};
use crate::entry::{Entry, Value};

/// Keys share counters, so tickets need no per-key state. A clash only keeps a value out of memory.
const STRIPES: usize = 4096;

pub struct Memory<V> {
    entries: moka::sync::Cache<Box<str>, Held<V>>,
    invalidations: Box<[Mutex<u64>]>,
    hasher: RandomState,
    /// Counts subscriptions. Messages may have been lost between two.
    subscription: AtomicU64,
    /// Until this tick, the subscription is known to have missed nothing older than `memory_lag`.
    heard_until: AtomicU64,
}

struct Held<V> {
    entry: Entry<V>,
    standing: Standing,
    subscription: u64,
}

impl<V> Clone for Held<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), ..*self }
    }
}

/// What vouches for an entry.
#[derive(Clone, Copy)]
pub enum Standing {
    /// Nothing, since Redis was out.
    Unverified,
    /// Its age alone, because no invalidation from elsewhere could be heard.
    Until(Tick),
    /// The subscription, for as long as that is unbroken.
    SubscribedUntil(Tick),
}

#[derive(Clone, Copy, Default)]
pub struct Ticket {
    invalidations: u64,
    subscription: u64,
}

impl<V: Value> Memory<V> {
    pub fn new(capacity: u64) -> Self {
        Self {
            entries: moka::sync::Cache::new(capacity),
            invalidations: (0..STRIPES).map(|_| Mutex::new(0)).collect(),
            hasher: RandomState::new(),
            subscription: AtomicU64::new(0),
            heard_until: AtomicU64::new(0),
        }
    }

    fn invalidations(&self, key: &str) -> MutexGuard<'_, u64> {
        self.invalidations[self.hasher.hash_one(key) as usize % STRIPES]
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn trusted(&self, key: &str, now: Tick) -> Option<Entry<V>> {
        let held = self.entries.get(key)?;
        let trusted = match held.standing {
            Standing::Unverified => false,
            Standing::Until(until) => now < until,
            Standing::SubscribedUntil(until) => {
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
        Ticket {
            invalidations: *self.invalidations(key),
            subscription: self.subscription.load(Ordering::SeqCst),
        }
    }

    /// Returns whether the ticket was still good.
    pub fn keep(&self, key: &str, entry: Entry<V>, standing: Standing, ticket: Ticket) -> bool {
        let invalidations = self.invalidations(key);
        let good = *invalidations == ticket.invalidations;
        if good {
            self.entries.insert(key.into(), Held { entry, standing, subscription: ticket.subscription });
        }
        good
    }

    /// Invalidates a key. A value that was written takes its place, if the write's ticket is still good.
    pub fn replace(&self, key: &str, written: Option<(Entry<V>, Standing, Ticket)>) {
        let mut invalidations = self.invalidations(key);
        match written.filter(|(.., ticket)| ticket.invalidations == *invalidations) {
            Some((entry, standing, Ticket { subscription, .. })) => {
                self.entries.insert(key.into(), Held { entry, standing, subscription });
            }
            None => self.entries.invalidate(key),
        }
        *invalidations += 1;
    }

    pub fn forget(&self, key: &str) {
        self.entries.invalidate(key);
    }

    pub fn slide(&self, key: &str, fresh_until: Micros) {
        let _no_invalidation_between = self.invalidations(key);
        if let Some(held) = self.entries.get(key) {
            let entry = Entry { value: held.entry.value, life: held.entry.life.slid_to(fresh_until) };
            self.entries.insert(key.into(), Held { entry, ..held });
        }
    }

    pub fn subscribed(&self) {
        self.subscription.fetch_add(1, Ordering::SeqCst);
    }

    pub fn heard_until(&self, until: Tick) {
        self.heard_until.store(until.0, Ordering::SeqCst);
    }
}
