//! Invalidations that Redis may not have: those that it did not confirm, and those that it confirmed so
//! lately that a replica may lack them. Without them, old values would return after an outage or a failover.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use crate::clock::Tick;
use crate::lock;

/// Beyond this many unconfirmed keys, the whole namespace is pending. Of confirmed ones, the oldest are forgotten.
const MOST_KEYS: usize = 100_000;
/// How far a promoted replica may have been behind, with the time that it takes to hear of its promotion.
const REPLAY_WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Pending(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with a number that no earlier failure had.
    keys: HashMap<String, u64>,
    namespace: Option<u64>,
    failures: u64,
    /// When each was confirmed, and the generation that it made.
    confirmed: VecDeque<(Tick, String, i64)>,
}

/// A key, or `None` for all of them, and which failure left it pending.
pub type Unconfirmed = (Option<String>, u64);

impl Pending {
    pub fn add(&self, key: Option<&str>) {
        let mut state = lock(&self.0);
        state.failures += 1;
        let failure = state.failures;
        match key {
            Some(key) if state.namespace.is_none() && state.keys.len() < MOST_KEYS => {
                state.keys.insert(key.into(), failure);
            }
            _ => (state.keys, state.namespace) = (HashMap::new(), Some(failure)),
        }
    }

    /// They stay pending until they are settled, whatever becomes of the caller.
    pub fn unconfirmed(&self) -> Vec<Unconfirmed> {
        let state = lock(&self.0);
        let keys = state.keys.iter().map(|(key, failure)| (Some(key.clone()), *failure));
        keys.chain(state.namespace.map(|failure| (None, failure))).collect()
    }

    /// One that has failed again meanwhile stays.
    pub fn settle(&self, (key, failure): &Unconfirmed) {
        let mut state = lock(&self.0);
        match key {
            Some(key) if state.keys.get(key) == Some(failure) => drop(state.keys.remove(key)),
            Some(_) => {}
            None => drop(state.namespace.take_if(|latest| latest == failure)),
        }
    }

    pub fn confirm(&self, key: &str, generation: i64, now: Tick) {
        let confirmed = &mut lock(&self.0).confirmed;
        if confirmed.len() == MOST_KEYS {
            confirmed.pop_front();
        }
        confirmed.push_back((now, key.into(), generation));
    }

    pub fn confirmed_lately(&self) -> Vec<(String, i64)> {
        lock(&self.0).confirmed.iter().map(|(_, key, generation)| (key.clone(), *generation)).collect()
    }

    /// Call it only while the primary is well, so that no outage uses up the window.
    pub fn forget_old(&self, now: Tick) {
        let confirmed = &mut lock(&self.0).confirmed;
        let old = confirmed.partition_point(|(at, ..)| at.after(REPLAY_WINDOW) < now);
        confirmed.drain(..old);
        if confirmed.is_empty() {
            confirmed.shrink_to_fit();
        }
    }
}
