//! Whether a cache is riding out an outage of Redis, and two rules for the moments after one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::link::Link;
use crate::clock::{Micros, micros};
use crate::entry::Life;
use crate::lock;

pub struct Outage {
    link: Arc<Link>,
    /// The link's count of failures when the last outage ended.
    ended_at: AtomicU64,
    rules: Mutex<Rules>,
}

#[derive(Clone, Copy, Default)]
struct Rules {
    /// When this instance came to a new primary, and when every other has replayed its invalidations there.
    quarantine: (Micros, Micros),
    /// The namespace that Redis lost, and the version at which it was restored, which is also the time.
    restored: Option<(i64, i64)>,
}

impl Outage {
    /// How long memory fills in for a Redis that came back empty. An invalidation leaves its mark as long.
    pub const BRIDGE: Duration = Duration::from_secs(10);

    pub fn new(link: Arc<Link>) -> Self {
        Self { ended_at: AtomicU64::new(link.failures()), link, rules: Mutex::default() }
    }

    pub fn is_on(&self) -> bool {
        self.link.failures() != self.ended_at.load(SeqCst)
    }

    pub fn begin(&self) {
        self.ended_at.store(u64::MAX, SeqCst);
    }

    /// Ends it, unless the link has failed more often than this by now.
    pub fn end(&self, failures: u64) {
        self.ended_at.store(failures, SeqCst);
    }

    pub fn quarantine(&self, now: Micros, length: Duration) {
        lock(&self.rules).quarantine = (now, now.saturating_add(micros(length)));
    }

    /// Whether an entry may have been invalidated on the last primary, without this one knowing yet.
    pub fn is_quarantined(&self, life: &Life, now: Micros) -> bool {
        let (from, until) = lock(&self.rules).quarantine;
        now < until && life.stored_at.saturating_sub(life.load_time) < from
    }

    pub fn bridge(&self, lost: i64, restored: i64) {
        lock(&self.rules).restored = Some((lost, restored));
    }

    /// Whether nothing but Redis's loss of its data has put an entry out of the present namespace.
    pub fn is_bridged(&self, life: &Life, namespace: i64, now: Micros) -> bool {
        lock(&self.rules).restored.is_some_and(|(lost, restored)| {
            (lost..restored).contains(&life.namespace)
                && namespace == restored
                && now < restored.saturating_add(micros(Self::BRIDGE))
        })
    }
}
