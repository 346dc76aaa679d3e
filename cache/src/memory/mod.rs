//! Entries in this process, and how far they can be trusted.
//!
//! Nothing read before an invalidation is kept after it: a reader takes a ticket first, and an
//! invalidation voids the tickets of its key.

mod hearing;
mod tickets;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hearing::Hearing;
pub use tickets::Ticket;
use tickets::Tickets;
use tokio::sync::Notify;

use crate::clock::{Micros, Tick};
use crate::entry::{Entry, Life, Value};
use crate::table::{Place, Table};
use crate::{Strategy, json, lock};

/// What an entry takes beside its key and its value.
const OVERHEAD: usize = 200;
/// So many entries are swept under one hold of the lock.
const SWEPT_AT_ONCE: usize = 500;

pub struct Memory<V> {
    entries: Table<Held<V>>,
    counts_bytes: bool,
    tickets: Tickets,
    lag: Duration,
    /// The latest subscription. Messages may have been lost between two.
    hearing: Mutex<Arc<Hearing>>,
    heartbeat: Notify,
    /// An outage may serve what was known to be good at this tick.
    checkpoint: AtomicU64,
}

struct Held<V> {
    entry: Entry<V>,
    trust: Trust,
    fetched: Tick,
    hearing: Arc<Hearing>,
}

impl<V> Held<V> {
    /// The last tick at which it cannot have been invalidated unheard.
    #[inline]
    fn known_at(&self) -> Tick {
        let heard = self.hearing.heard();
        self.fetched.max(if let Trust::MarkedUntil(due) = self.trust { heard.min(due) } else { heard })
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
    /// The same, under a writer's mark. That lapses with no message, so no later heartbeat vouches for the entry.
    MarkedUntil(Tick),
}

impl<V: Value> Memory<V> {
    pub fn new(strategy: &Strategy) -> Self {
        Self {
            entries: Table::weighed(strategy.memory_capacity, strategy.memory_bytes.unwrap_or(u64::MAX)),
            counts_bytes: strategy.memory_bytes.is_some(),
            tickets: Tickets::new(),
            lag: strategy.memory_lag,
            hearing: Mutex::new(Arc::new(Hearing::new(Tick(0)))),
            heartbeat: Notify::new(),
            checkpoint: AtomicU64::new(0),
        }
    }

    /// An entry that is vouched for now, and was known to be good at `since` or later.
    #[inline]
    pub fn trusted(&self, key: &str, now: Tick, since: Tick) -> Option<Entry<V>> {
        let is_trusted = |held: &Held<V>| match held.trust {
            Trust::Unverified => false,
            Trust::Until(until) => now < until,
            Trust::SubscribedUntil(until) | Trust::MarkedUntil(until) => {
                now < until && held.hearing.is_trusted(now)
            }
        };
        self.entries
            .read(key, |held| (is_trusted(held) && held.known_at() >= since).then(|| held.entry.clone()))
    }

    /// Any entry, and the last tick at which it was known to be good.
    pub fn any(&self, key: &str) -> Option<(Entry<V>, Tick)> {
        self.entries.read(key, |held| Some((held.entry.clone(), held.known_at())))
    }

    pub fn ticket(&self, key: &str, now: Tick) -> Ticket {
        self.tickets.take(key, now, self.hearing())
    }

    pub fn is_good(&self, key: &str, ticket: &Ticket) -> bool {
        self.tickets.with(key, Some(ticket), false, |is_good| is_good)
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
        let weight = if self.counts_bytes { OVERHEAD + key.len() + json::length(&entry.value) } else { 1 };
        let held = Held { entry, trust, fetched: ticket.taken, hearing: ticket.hearing.clone() };
        self.tickets.with(key, Some(ticket), invalidates, |is_good| {
            if is_good {
                self.entries.insert(key, held, weight as u64);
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
        let (mut seen, mut start) = (0, Place::default());
        while let Some(next) = self.entries.sweep(start, SWEPT_AT_ONCE, |held| is_dead(&held.entry.life)) {
            (seen, start) = (seen + SWEPT_AT_ONCE, next);
            tokio::task::yield_now().await;
        }
        seen
    }

    pub fn hearing(&self) -> Arc<Hearing> {
        lock(&self.hearing).clone()
    }

    /// What has been kept until now may have missed a message, so no later heartbeat vouches for it.
    pub fn hear_anew(&self, now: Tick) {
        std::mem::replace(&mut *lock(&self.hearing), Arc::new(Hearing::new(now))).end();
    }

    pub fn hear_heartbeat(&self, sent: Tick) {
        // Under the lock, or a hearing that has just been ended could be trusted again.
        lock(&self.hearing).hear(sent, sent.after(self.lag));
        self.heartbeat.notify_waiters();
    }

    pub async fn has_heard(&self, since: Tick) {
        loop {
            let heartbeat = self.heartbeat.notified();
            if self.hearing().heard() >= since {
                return;
            }
            heartbeat.await;
        }
    }

    /// Notes that Redis is well. An entry that it could have verified by now, and has not, may have missed a
    /// message, so no later outage serves it.
    pub fn note_well(&self, now: Tick) {
        let checkpoint = now.before(self.lag).max(self.hearing().began);
        self.checkpoint.fetch_max(checkpoint.0, Ordering::SeqCst);
    }

    pub fn checkpoint(&self) -> Tick {
        Tick(self.checkpoint.load(Ordering::SeqCst))
    }
}
