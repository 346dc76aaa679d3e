//! Loaders that read a cache themselves.
//!
//! A loader has no turn while any such read waits, so no cap can deadlock them. It gets one back before it goes on.
//! A read from a task that it has spawned is less surely its own, so `loans` says when that takes its turn.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Outcome;
use super::admission::{Admission, Turn};
use super::spawned::{self, Polls};
use crate::lock;

/// On another thread, a task can begin before the poll that spawned it has ended.
const SPAWNING: Duration = Duration::from_millis(50);
/// That poll may block, so the task goes on looking for it, at least this often.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

tokio::task_local! {
    static LOADING: Caller;
}

/// The load, if any, on whose behalf a read is made.
#[derive(Clone, Default)]
pub struct Caller(Option<Arc<Load>>);

/// Tells one cache from another.
pub type CacheId = usize;

pub struct Load {
    began: Instant,
    cache: CacheId,
    key: Box<str>,
    admission: Option<Arc<Admission>>,
    state: Mutex<State>,
    caller: Caller,
}

impl Load {
    fn was_admitted_by(&self, admission: &Arc<Admission>) -> bool {
        self.admission.as_ref().is_some_and(|own| Arc::ptr_eq(own, admission))
    }
}

#[derive(Default)]
struct State {
    turn: Option<Turn>,
    reads: usize,
    /// Reads under way in tasks that it seems to have spawned.
    spawned_reads: usize,
    has_lent: bool,
    /// One of those had to be loaded, and this load outlasted it.
    has_waited: bool,
    /// Whether it has been given a value that could be old.
    is_unverified: bool,
}

/// Ends a load's turn, however the load ends. A read that it began may outlive it.
struct Running {
    load: Arc<Load>,
    failed: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(admission) = &self.load.admission else { return };
        let mut state = lock(&self.load.state);
        let State { spawned_reads, has_lent, has_waited, .. } = *state;
        let turn = state.turn.take();
        drop(state);
        let is_telling = spawned_reads > 0 || (has_lent && has_waited && !self.failed);
        admission.load_ended(is_telling.then_some(spawned_reads == 0));
        // The time that it waited for another turn says nothing of the origin.
        if let Some(turn) = turn.filter(|_| !has_waited) {
            turn.end(&self.load.key, self.load.began.elapsed(), self.failed);
        }
    }
}

struct Reading<'a>(&'a Load);

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).reads -= 1;
    }
}

struct SpawnedRead<'a>(&'a Load);

impl Drop for SpawnedRead<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).spawned_reads -= 1;
    }
}

impl Caller {
    pub fn current() -> Self {
        LOADING.try_with(Self::clone).unwrap_or_default()
    }

    /// When the load began, if the present task is running a loader.
    #[inline]
    pub fn load_began() -> Option<Instant> {
        LOADING.try_with(|caller| Some(caller.0.as_ref()?.began)).ok()?
    }

    /// Marks the load that the present task runs, or else any that may have spawned it.
    pub fn note_unverified() {
        let loads = match Self::current().0 {
            Some(load) => vec![load],
            None => [spawned::being_polled(), spawned::parents()].concat(),
        };
        loads.iter().for_each(|load| lock(&load.state).is_unverified = true);
    }

    pub fn is_loading(&self, cache: CacheId, key: &str) -> bool {
        let mut loads = std::iter::successors(self.0.as_deref(), |load| load.caller.0.as_deref());
        loads.any(|load| load.cache == cache && *load.key == *key)
    }

    pub fn was_admitted_by(&self, admission: &Arc<Admission>) -> bool {
        self.0.as_ref().is_some_and(|load| load.was_admitted_by(admission))
    }

    /// Runs a loader in its turn, known to the reads that it makes. Also returns whether any was unverified.
    pub async fn run<T, E>(
        self,
        cache: CacheId,
        key: &str,
        turn: Option<Turn>,
        loader: impl Future<Output = Result<T, E>>,
    ) -> Result<(T, bool), E> {
        let admission = turn.as_ref().map(|turn| turn.admission().clone());
        let state = Mutex::new(State { turn, ..State::default() });
        let load =
            Arc::new(Load { began: Instant::now(), cache, key: key.into(), admission, state, caller: self });
        let mut running = Running { load: load.clone(), failed: true };
        let mut loader = pin!(LOADING.scope(Self(Some(load.clone())), loader));
        let mut returning: Option<BoxFuture<Turn>> = None;
        let mut polls = Polls::new(Arc::downgrade(&load));
        let loaded = std::future::poll_fn(|context| -> Poll<Result<T, E>> {
            let Some(admission) = &load.admission else { return loader.as_mut().poll(context) };
            if matches!(*lock(&load.state), State { turn: None, reads: 0, .. }) {
                let has_lent = lock(&load.state).has_lent;
                let turn = returning.get_or_insert_with(|| admission.skip_queue().turn(has_lent).boxed());
                let turn = ready!(turn.poll_unpin(context));
                lock(&load.state).turn = Some(turn);
            }
            // While it steps aside again, a turn that it was granted must go to another.
            returning = None;
            polls.watch(|| loader.as_mut().poll(context))
        })
        .await?;
        running.failed = false;
        let is_unverified = lock(&load.state).is_unverified;
        Ok((loaded, is_unverified))
    }

    /// The load of this cache that seems to have spawned the present task.
    fn lender(admission: &Arc<Admission>, load_deadline: Option<Duration>) -> Option<Arc<Load>> {
        // One that still blocks cannot be ended at its deadline, and may be blocking on this very task.
        let is_overdue = |load: &Arc<Load>| load_deadline.is_some_and(|limit| load.began.elapsed() > limit);
        let overdue = spawned::being_polled().into_iter().filter(is_overdue);
        spawned::parents().into_iter().chain(overdue).find(|load| load.was_admitted_by(admission))
    }

    /// Runs a read that may have to wait. If its task was spawned by a loader, `urge` has its load go next,
    /// and the loader lends its turn.
    pub async fn unblock<V>(
        &self,
        admission: &Arc<Admission>,
        load_deadline: Option<Duration>,
        read: impl Future<Output = Outcome<V>>,
        urge: impl Fn(),
    ) -> Outcome<V> {
        let mut read = pin!(read);
        if self.0.is_some() {
            return read.await;
        }
        let mut pause = SPAWNING;
        let load = &loop {
            if let Some(load) = Self::lender(admission, load_deadline) {
                break load;
            }
            if let Ok(outcome) = tokio::time::timeout(pause, &mut read).await {
                return outcome;
            }
            pause = LOOK_AGAIN.min(pause * 2);
        };
        let parent = Self(Some(load.clone()));
        lock(&load.state).spawned_reads += 1;
        let _under_way = SpawnedRead(load);
        let lend = async {
            urge();
            let _loan = admission.loan().await;
            lock(&load.state).has_lent = true;
            // It may move on to another flight.
            let urging = async {
                loop {
                    urge();
                    tokio::time::sleep(SPAWNING).await;
                }
            };
            parent.stepping_aside(urging).await
        };
        let outcome = tokio::select! {
            biased;
            outcome = read => outcome,
            outcome = lend => outcome,
        };
        lock(&load.state).has_waited |= outcome.as_ref().is_ok_and(|found| !found.source.is_hit());
        outcome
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
