//! At most one piece of work per key, whose result all comers share. It knows nothing of caches.
//!
//! A key is forgotten before its result is sent, so whoever has seen a result finds a newer flight or none.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, watch};

pub struct Flights<T>(Arc<Mutex<HashMap<Arc<str>, Flight<T>>>>);

#[derive(Clone)]
pub struct Flight<T> {
    result: watch::Receiver<Option<T>>,
    wake: Arc<Notify>,
}

/// The duty to do the work. Dropping it ends the flight without a result.
pub struct Pilot<T> {
    pub key: Arc<str>,
    pub wake: Arc<Notify>,
    flights: Option<Flights<T>>,
    result: watch::Sender<Option<T>>,
}

impl<T> Flights<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Arc<str>, Flight<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self) -> usize {
        self.lock().len()
    }

    /// Ends the current or next pause of this key's pilot.
    pub fn wake(&self, key: &str) {
        if let Some(flight) = self.lock().get(key) {
            flight.wake.notify_one();
        }
    }
}

impl<T: Clone> Flights<T> {
    pub fn get(&self, key: &str) -> Option<Flight<T>> {
        self.lock().get(key).cloned()
    }

    /// Joins this key's flight. The first to come is also made its pilot.
    pub fn join(&self, key: &str) -> (Flight<T>, Option<Pilot<T>>) {
        let mut flights = self.lock();
        if let Some(flight) = flights.get(key) {
            return (flight.clone(), None);
        }
        let (key, wake, (sender, result)) =
            (Arc::<str>::from(key), Arc::new(Notify::new()), watch::channel(None));
        let flight = Flight { result, wake: wake.clone() };
        flights.insert(key.clone(), flight.clone());
        (flight, Some(Pilot { key, wake, flights: Some(Self(self.0.clone())), result: sender }))
    }
}

impl<T: Clone> Flight<T> {
    pub async fn result(mut self) -> Option<T> {
        self.result.wait_for(Option::is_some).await.ok()?.clone()
    }
}

impl<T> Pilot<T> {
    pub fn land(mut self, result: T) {
        self.forget();
        self.result.send_replace(Some(result));
    }

    fn forget(&mut self) {
        if let Some(flights) = self.flights.take() {
            flights.lock().remove(&self.key);
        }
    }
}

impl<T> Drop for Pilot<T> {
    fn drop(&mut self) {
        self.forget();
    }
}
