//! The cap on loads at once, and the queue before it.
//!
//! A load is admitted, then takes its lock in Redis, then takes one of `max_loads` turns for as long as its
//! loader runs. So no turn is held across a round trip, and a load that waits in the queue holds no lock.

mod queue;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use queue::{Id, Queue, SLOW, Waiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::table::Table;
use crate::{Strategy, lock};

const SLOW_KEYS: u64 = 10_000;

pub struct Admission {
    queue: Mutex<Queue>,
    turns: Arc<Semaphore>,
    /// The last load time of keys that may count as slow.
    load_times: Table<Duration>,
}

/// A place in the queue, and then among the admitted, until it is dropped.
pub struct Place {
    admission: Arc<Admission>,
    id: Id,
    /// `None` once it is admitted.
    admit: Option<oneshot::Receiver<()>>,
    is_needed: bool,
}

/// The right to run a loader.
pub struct Turn {
    // Dropped first, so that the load which is admitted in its place finds the turn free.
    _permit: Option<OwnedSemaphorePermit>,
    place: Place,
}

impl Admission {
    /// Returns `None` for a strategy with no cap.
    pub fn new(strategy: &Strategy) -> Option<Arc<Self>> {
        let cap = strategy.max_loads?;
        Some(Arc::new(Self {
            queue: Mutex::new(Queue::new(cap, strategy.queue_wait, Instant::now())),
            turns: Arc::new(Semaphore::new(cap)),
            load_times: Table::new(SLOW_KEYS),
        }))
    }

    /// `load_time` is that of the key's last load on any instance, if its entry says.
    pub fn join(self: &Arc<Self>, key: &str, load_time: Option<Duration>, arrived: Instant) -> Place {
        let load_time = load_time.or_else(|| self.load_times.get(key));
        let ((admit, admitted), mut queue) = (oneshot::channel(), lock(&self.queue));
        let is_slow = load_time.is_some_and(|load_time| queue.is_slow(load_time));
        let id = queue.join(Waiter { arrived, is_slow, admit }, Instant::now());
        Place { admission: self.clone(), id, admit: Some(admitted), is_needed: true }
    }

    /// For an admitted load whose readers left before its turn. With a distant Redis, most who give up do so then.
    pub fn lose_reader(&self) {
        lock(&self.queue).lose_reader(Instant::now());
    }

    /// For a load that continues work already admitted. It still waits for a turn.
    pub fn skip_queue(self: &Arc<Self>) -> Place {
        let id = lock(&self.queue).skip(Instant::now());
        Place { admission: self.clone(), id, admit: None, is_needed: true }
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
        self.id = lock(&self.admission.queue).renew(self.id, Instant::now());
    }

    /// For a load that has turned out to be needless.
    pub fn withdraw(mut self) {
        self.is_needed = false;
    }

    pub async fn turn(self) -> Turn {
        lock(&self.admission.queue).ready(self.id, Instant::now());
        Turn { _permit: self.admission.turns.clone().acquire_owned().await.ok(), place: self }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.admission.queue).leave(self.id, self.is_needed, Instant::now());
    }
}

impl Turn {
    pub fn admission(&self) -> &Arc<Admission> {
        &self.place.admission
    }

    /// Ends the turn of a loader that has run for this long.
    pub fn end(self, key: &str, load_time: Duration) {
        let Admission { queue, load_times, .. } = &*self.place.admission;
        lock(queue).ran(self.place.id, load_time, Instant::now());
        if load_time >= SLOW {
            load_times.insert(key, load_time, 1);
        } else if load_times.get(key).is_some() {
            load_times.remove(key);
        }
    }
}
