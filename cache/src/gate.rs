//! The cap on loads at once, and loaders that read the cache themselves.
//!
//! A loader gives up its turn while it waits for such a read, so no cap can deadlock them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

tokio::task_local! {
    static LOADING: Caller;
}

pub struct Gate(Arc<Semaphore>);

pub struct Turn(OwnedSemaphorePermit);

/// The load, if any, on whose behalf a read is made.
#[derive(Clone, Default)]
pub struct Caller(Option<Arc<Load>>);

struct Load {
    gate: Arc<Semaphore>,
    key: Box<str>,
    turn: Mutex<Option<Turn>>,
    caller: Caller,
}

impl Load {
    fn turn(&self) -> MutexGuard<'_, Option<Turn>> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Gate {
    pub fn new(max_loads: Option<usize>) -> Self {
        Self(Arc::new(Semaphore::new(max_loads.unwrap_or(Semaphore::MAX_PERMITS))))
    }

    pub async fn turn(&self) -> Option<Turn> {
        self.0.clone().acquire_owned().await.ok().map(Turn)
    }

    /// Runs a loader in its turn, known to the reads that it makes.
    pub async fn run<T>(
        &self,
        key: &str,
        turn: Option<Turn>,
        caller: Caller,
        loader: impl Future<Output = T>,
    ) -> T {
        let load = Arc::new(Load { gate: self.0.clone(), key: key.into(), turn: Mutex::new(turn), caller });
        let _ends = EndsTurn(load.clone());
        LOADING.scope(Caller(Some(load)), loader).await
    }
}

/// A read that a loader began may outlive it, and must not keep its turn.
struct EndsTurn(Arc<Load>);

impl Drop for EndsTurn {
    fn drop(&mut self) {
        self.0.turn().take();
    }
}

impl Caller {
    pub fn current() -> Self {
        LOADING.try_with(Self::clone).unwrap_or_default()
    }

    pub fn is_loading(&self, gate: &Gate, key: &str) -> bool {
        let mut loads = std::iter::successors(self.0.as_deref(), |load| load.caller.0.as_deref());
        loads.any(|load| Arc::ptr_eq(&load.gate, &gate.0) && *load.key == *key)
    }

    pub async fn stepping_aside<T>(&self, read: impl Future<Output = T>) -> T {
        let given_up =
            self.0.as_ref().and_then(|load| Some((load, load.turn().take()?.0.semaphore().clone())));
        let answer = read.await;
        if let Some((load, gate)) = given_up {
            let turn = Gate(gate).turn().await;
            *load.turn() = turn;
        }
        answer
    }
}
