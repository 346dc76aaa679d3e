//! The cap on loads at once, and the queue before it.
//!
//! A load is admitted, then takes its lock in Redis, then takes one of the cap's turns for as long as its
//! loader runs. So no turn is held across a round trip, and a load that waits in the queue holds no lock.

mod capacity;
mod loans;
mod queue;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use capacity::Sample;
use loans::Loans;
use queue::{Id, Queue, SLOW, Waiter};
use tokio::sync::oneshot;

use crate::table::Table;
use crate::{Strategy, lock};

const SLOW_KEYS: u64 = 10_000;

pub struct Admission {
    state: Mutex<State>,
    loans: Mutex<Loans>,
    /// The last load time of keys that may count as slow.
    load_times: Table<Duration>,
}

struct State {
    queue: Queue,
    running: HashSet<Id>,
    /// Admitted loads that wait for a turn, by rank. Each is told among how many it runs.
    ready: BTreeMap<i64, (Id, oneshot::Sender<usize>)>,
    last_rank: i64,
}

/// A place in the queue, and then among the admitted, until it is dropped.
pub struct Place {
    admission: Arc<Admission>,
    id: Id,
    /// `None` once it is admitted.
    admit: Option<oneshot::Receiver<()>>,
    is_needed: bool,
    /// Among those that wait for a turn. No load has rank 0.
    rank: i64,
}

/// The right to run a loader.
pub struct Turn {
    place: Place,
    among: usize,
}

impl Admission {
    /// Returns `None` for a strategy with no cap.
    pub fn new(strategy: &Strategy) -> Option<Arc<Self>> {
        let queue = Queue::new(strategy.max_loads, strategy.queue_wait, Instant::now());
        let admission = Self {
            state: Mutex::new(State { queue, running: HashSet::new(), ready: BTreeMap::new(), last_rank: 0 }),
            loans: Mutex::new(Loans::new(strategy.max_loads.is_some())),
            load_times: Table::new(SLOW_KEYS),
        };
        (strategy.max_loads.is_some() || strategy.follow_origin).then(|| Arc::new(admission))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queue, Instant) -> T) -> T {
        self.change_state(|state, now| change(&mut state.queue, now))
    }

    /// Hands out the turns that are free afterwards.
    fn change_state<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let changed = change(&mut state, now);
        while state.running.len() < state.queue.cap()
            && let Some((_, (id, begin))) = state.ready.pop_first()
        {
            state.running.insert(id);
            state.queue.progressed(now);
            let _ = begin.send(state.running.len());
        }
        changed
    }

    /// Succeeds once for each time that a full set of turns has stood still.
    fn claim_stall(&self) -> bool {
        self.change_state(|state, now| {
            state.running.len() >= state.queue.cap() && state.queue.claim_stall(now)
        })
    }

    /// `load_time` is that of the key's last load on any instance, if its entry says.
    pub fn join(self: &Arc<Self>, key: &str, load_time: Option<Duration>, arrived: Instant) -> Place {
        let load_time = load_time.or_else(|| self.load_times.get(key));
        let (admit, admitted) = oneshot::channel();
        let id = self.change(|queue, now| {
            let is_slow = load_time.is_some_and(|load_time| queue.is_slow(load_time));
            queue.join(Waiter { arrived, is_slow, admit }, now)
        });
        Place { admission: self.clone(), id, admit: Some(admitted), is_needed: true, rank: 0 }
    }

    /// For an admitted load whose readers left before its turn. With a distant Redis, most who give up do so then.
    pub fn lose_reader(&self) {
        self.change(Queue::lose_reader);
    }

    /// For a load that continues work already admitted. It still waits for a turn.
    pub fn skip_queue(self: &Arc<Self>) -> Place {
        Place { admission: self.clone(), id: self.change(Queue::skip), admit: None, is_needed: true, rank: 0 }
    }
}

impl Place {
    /// Returns false if it was refused. It may be cancelled and called again.
    pub async fn admitted(&mut self) -> bool {
        let Some(admit) = &mut self.admit else { return true };
        let is_admitted = admit.await.is_ok();
        self.admit = None;
        is_admitted
    }

    pub fn wanted_again(&mut self) {
        self.id = self.admission.change(|queue, now| queue.renew(self.id, now));
    }

    /// The queue has no timer, so its waiters tell it that time has passed.
    pub fn still_waits(&self) {
        self.admission.change(Queue::dispatch);
    }

    /// For a load that has turned out to be needless.
    pub fn withdraw(mut self) {
        self.is_needed = false;
    }

    /// Loads that a spawned task waits for go first, and the newest of them, since a lent turn is meant for it.
    pub async fn turn(mut self, is_urged: bool) -> Turn {
        let (begin, begun) = oneshot::channel();
        self.rank = self.admission.change_state(|state, now| {
            state.queue.ready(self.id, now);
            state.last_rank += 1;
            let rank = if is_urged { -state.last_rank } else { state.last_rank };
            state.ready.insert(rank, (self.id, begin));
            rank
        });
        // Only this place's end drops the sender unused.
        let among = begun.await.unwrap_or(1);
        Turn { place: self, among }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.admission.change_state(|state, now| {
            state.running.remove(&self.id);
            state.ready.remove(&self.rank);
            state.queue.leave(self.id, self.is_needed, now);
        });
    }
}

impl Turn {
    pub fn admission(&self) -> &Arc<Admission> {
        &self.place.admission
    }

    /// Ends the turn of a loader that has run for this long.
    pub fn end(self, key: &str, took: Duration, failed: bool) {
        let admission = self.admission();
        admission
            .change(|queue, now| queue.ran(self.place.id, &Sample { took, failed, among: self.among }, now));
        if took >= SLOW {
            admission.load_times.insert(key, took, 1);
        } else if admission.load_times.get(key).is_some() {
            admission.load_times.remove(key);
        }
    }
}
