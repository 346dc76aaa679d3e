//! At most one piece of work per key, whose result all comers share. It knows nothing of caches.
//!
//! A key is forgotten before its result is sent, so whoever has seen a result finds a newer flight or none.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, watch};

use crate::lock;

pub struct Flights<T>(Arc<Mutex<ByKey<T>>>);

type ByKey<T> = HashMap<Arc<str>, Arc<Flight<T>>>;

struct Flight<T> {
    result: watch::Sender<Stage<T>>,
    /// Set once a running piece of work is thought to wait for this one.
    is_urgent: AtomicBool,
    woken: Notify,
    joined: Notify,
}

enum Stage<T> {
    Running,
    /// The work goes on, but another flight may take its place.
    SteppedDown,
    Done(T),
}

pub struct Waiter<T>(watch::Receiver<Stage<T>>);

/// The duty to do the work. Dropping it ends the flight without a result.
pub struct Leader<T> {
    pub key: Arc<str>,
    flights: Flights<T>,
    flight: Arc<Flight<T>>,
}

impl<T> Flights<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn len(&self) -> usize {
        lock(&self.0).len()
    }

    /// Ends the current or next pause of this key's leader.
    pub fn wake(&self, key: &str) {
        if let Some(flight) = lock(&self.0).get(key) {
            flight.woken.notify_one();
        }
    }

    pub fn urge(&self, key: &str) {
        if let Some(flight) = lock(&self.0).get(key)
            && !flight.is_urgent.swap(true, Ordering::SeqCst)
        {
            flight.woken.notify_one();
        }
    }

    pub fn get(&self, key: &str) -> Option<Waiter<T>> {
        lock(&self.0).get(key).map(|flight| Waiter(flight.result.subscribe()))
    }

    /// Joins this key's flight. The first to come is also made its leader.
    pub fn join(&self, key: &str) -> (Waiter<T>, Option<Leader<T>>) {
        let mut flights = lock(&self.0);
        if let Some(flight) = flights.get(key) {
            flight.joined.notify_one();
            return (Waiter(flight.result.subscribe()), None);
        }
        let (key, (result, waiter)) = (Arc::<str>::from(key), watch::channel(Stage::Running));
        let flight =
            Arc::new(Flight { result, is_urgent: false.into(), woken: Notify::new(), joined: Notify::new() });
        flights.insert(key.clone(), flight.clone());
        (Waiter(waiter), Some(Leader { key, flights: Self(self.0.clone()), flight }))
    }
}

impl<T: Clone> Waiter<T> {
    pub async fn result(mut self) -> Option<T> {
        match &*self.0.wait_for(|stage| matches!(stage, Stage::Done(_))).await.ok()? {
            Stage::Done(result) => Some(result.clone()),
            _ => None,
        }
    }

    /// Waits until the flight has ended, or its leader has stepped down. Returns whether it was the latter.
    pub async fn is_vacated(&mut self) -> bool {
        let stage = self.0.wait_for(|stage| !matches!(stage, Stage::Running)).await;
        stage.is_ok_and(|stage| matches!(*stage, Stage::SteppedDown))
    }
}

impl<T> Leader<T> {
    pub fn finish(self, result: T) {
        self.forget_if(|| true);
        self.flight.result.send_replace(Stage::Done(result));
    }

    pub fn step_down(&self) {
        self.forget_if(|| true);
        self.flight.result.send_replace(Stage::SteppedDown);
    }

    pub fn is_urgent(&self) -> bool {
        self.flight.is_urgent.load(Ordering::SeqCst)
    }

    pub async fn woken(&self) {
        self.flight.woken.notified().await;
    }

    pub async fn joined(&self) {
        self.flight.joined.notified().await;
    }

    /// Returns once every waiter has left, and nobody can join any more.
    pub async fn abandoned(&self) {
        while !self.forget_if(|| self.flight.result.is_closed()) {
            self.flight.result.closed().await;
        }
    }

    /// `is_over` is asked while nobody can join.
    fn forget_if(&self, is_over: impl FnOnce() -> bool) -> bool {
        let mut flights = lock(&self.flights.0);
        let is_over = is_over();
        if is_over && flights.get(&self.key).is_some_and(|flight| Arc::ptr_eq(flight, &self.flight)) {
            flights.remove(&self.key);
        }
        is_over
    }
}

impl<T> Drop for Leader<T> {
    fn drop(&mut self) {
        self.forget_if(|| true);
    }
}
