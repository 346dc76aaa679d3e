//! Whether a cache is riding out an outage of Redis, and what stands in for it in the moments after one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::link::Link;
use crate::clock::{Micros, Tick, micros};
use crate::entry::Life;
use crate::lock;

pub struct Outage {
    link: Arc<Link>,
    /// The link's count of failures when the last outage ended.
    ended_at: AtomicU64,
    bridge: Mutex<Option<Bridge>>,
}

/// Lets memory stand in for entries that were given up because Redis had lost data, or may have.
#[derive(Clone, Copy)]
pub struct Bridge {
    /// The namespace that was given up.
    pub lost: i64,
    /// The version at which it was restored, which is also the time.
    pub restored: i64,
    /// Memory stands in only with what it knew to be good at this tick, before the outage.
    pub known_at: Tick,
}

impl Outage {
    /// How long memory fills in for a Redis that has lost data. An invalidation leaves its mark as long.
    pub const BRIDGE: Duration = Duration::from_secs(10);

    pub fn new(link: Arc<Link>) -> Self {
        Self { ended_at: AtomicU64::new(link.failures()), link, bridge: Mutex::default() }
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

    pub fn build_bridge(&self, bridge: Bridge) {
        *lock(&self.bridge) = Some(bridge);
    }

    /// The bridge, if nothing but the restoring has put an entry out of the present namespace.
    pub fn bridge_for(&self, life: &Life, namespace: i64, now: Micros) -> Option<Bridge> {
        lock(&self.bridge).filter(|Bridge { lost, restored, .. }| {
            (lost..restored).contains(&&life.namespace)
                && namespace == *restored
                && now < restored.saturating_add(micros(Self::BRIDGE))
        })
    }
}
