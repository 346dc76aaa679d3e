//! A database that the test plays by hand. A load reads its row at once, and may then be held.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::eventually;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the origin is down")]
pub struct Down;

#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// A row that is not here is at version 1.
    rows: HashMap<String, Option<u64>>,
    holds: bool,
    held: Vec<oneshot::Sender<()>>,
    takes: Duration,
    fails: bool,
    loads: usize,
    running: usize,
    peak: usize,
}

struct Running(Origin);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.state().running -= 1;
    }
}

impl Origin {
    /// One whose loads are held until they are released.
    pub fn holding() -> Self {
        let origin = Self::default();
        origin.hold();
        origin
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn row(&self, key: &str) -> Option<u64> {
        self.state().rows.get(key).copied().unwrap_or(Some(1))
    }

    pub fn set(&self, key: &str, row: impl Into<Option<u64>>) {
        self.state().rows.insert(key.into(), row.into());
    }

    pub fn hold(&self) {
        self.state().holds = true;
    }

    /// Later loads are not held. Those that are held stay so.
    pub fn stop_holding(&self) {
        self.state().holds = false;
    }

    pub fn release_oldest(&self) {
        self.state().held.remove(0);
    }

    pub fn release(&self) {
        self.stop_holding();
        self.state().held.clear();
    }

    pub fn take(&self, time: Duration) {
        self.state().takes = time;
    }

    pub fn fail(&self, fails: bool) {
        self.state().fails = fails;
    }

    pub fn loads(&self) -> usize {
        self.state().loads
    }

    /// The most loads that ran at once.
    pub fn peak(&self) -> usize {
        self.state().peak
    }

    pub async fn has_begun(&self, loads: usize) {
        eventually(|| self.loads() >= loads).await;
    }

    pub fn load(&self, key: &str) -> BoxFuture<'static, Result<Option<u64>, Down>> {
        let (origin, key) = (self.clone(), key.to_owned());
        Box::pin(async move {
            let (row, (hold, released)) = (origin.row(&key), oneshot::channel());
            let takes = {
                let mut state = origin.state();
                (state.loads, state.running) = (state.loads + 1, state.running + 1);
                state.peak = state.peak.max(state.running);
                let hold = state.holds.then_some(hold);
                state.held.extend(hold);
                state.takes
            };
            let _running = Running(origin.clone());
            let _ = released.await;
            if !takes.is_zero() {
                tokio::time::sleep(takes).await;
            }
            if origin.state().fails { Err(Down) } else { Ok(row) }
        })
    }
}
