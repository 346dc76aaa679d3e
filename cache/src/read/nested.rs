//! Loaders that read a cache themselves.
//!
//! A loader has no turn while any such read waits, so no cap can deadlock them. It gets one back before it goes on.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::admission::{Admission, Turn};
use crate::lock;

tokio::task_local! {
    static LOADING: Caller;
}

/// The load, if any, on whose behalf a read is made.
#[derive(Clone, Default)]
pub struct Caller(Option<Arc<Load>>);

/// Tells one cache from another.
pub type CacheId = usize;

struct Load {
    cache: CacheId,
    key: Box<str>,
    admission: Option<Arc<Admission>>,
    state: Mutex<State>,
    caller: Caller,
}

struct State {
    turn: Option<Turn>,
    reads: usize,
}

/// Ends a load's turn, however the load ends. A read that it began may outlive it.
struct Running(Arc<Load>, Instant);

impl Drop for Running {
    fn drop(&mut self) {
        let turn = lock(&self.0.state).turn.take();
        if let Some(turn) = turn {
            turn.end(&self.0.key, self.1.elapsed());
        }
    }
}

struct Reading<'a>(&'a Load);

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).reads -= 1;
    }
}

impl Caller {
    pub fn current() -> Self {
        LOADING.try_with(Self::clone).unwrap_or_default()
    }

    pub fn is_loading(&self, cache: CacheId, key: &str) -> bool {
        let mut loads = std::iter::successors(self.0.as_deref(), |load| load.caller.0.as_deref());
        loads.any(|load| load.cache == cache && *load.key == *key)
    }

    pub fn was_admitted_by(&self, admission: &Arc<Admission>) -> bool {
        self.0
            .as_ref()
            .and_then(|load| load.admission.as_ref())
            .is_some_and(|own| Arc::ptr_eq(own, admission))
    }

    /// Runs a loader in its turn, known to the reads that it makes.
    pub async fn run<T>(
        self,
        cache: CacheId,
        key: &str,
        turn: Option<Turn>,
        loader: impl Future<Output = T>,
    ) -> T {
        let admission = turn.as_ref().map(|turn| turn.admission().clone());
        let state = Mutex::new(State { turn, reads: 0 });
        let load = Arc::new(Load { cache, key: key.into(), admission, state, caller: self });
        let _running = Running(load.clone(), Instant::now());
        let mut loader = pin!(LOADING.scope(Self(Some(load.clone())), loader));
        let mut returning: Option<BoxFuture<Turn>> = None;
        std::future::poll_fn(|context| -> Poll<T> {
            if let Some(admission) = &load.admission
                && matches!(*lock(&load.state), State { turn: None, reads: 0 })
            {
                let turn = returning.get_or_insert_with(|| admission.skip_queue().turn().boxed());
                let turn = ready!(turn.poll_unpin(context));
                (lock(&load.state).turn, returning) = (Some(turn), None);
            }
            loader.as_mut().poll(context)
        })
        .await
    }

    pub async fn stepping_aside<T>(&self, read: impl Future<Output = T>) -> T {
        let Some(load) = self.0.as_deref().filter(|load| load.admission.is_some()) else { return read.await };
        let turn = {
            let mut state = lock(&load.state);
            state.reads += 1;
            state.turn.take()
        };
        drop(turn);
        let reading = Reading(load);
        let answer = read.await;
        drop(reading);
        // Back to `run`, which waits for a turn if this was the last read.
        tokio::task::yield_now().await;
        answer
    }
}
