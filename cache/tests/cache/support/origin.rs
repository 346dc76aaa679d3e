//! A database that the test plays by hand. A load reads its row at once, and may then be held.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use stampede_cache::{FlushError, QueuedWrite};
use tokio::sync::{Semaphore, oneshot};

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
    pool: Option<Arc<Semaphore>>,
    fails: bool,
    loads: usize,
    flushes: usize,
    flushed: Vec<(i64, Option<u64>)>,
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
    /// The value that breaks a constraint.
    pub const FORBIDDEN: u64 = 0;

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

    /// Any more queries wait for a connection.
    pub fn limit_to(&self, connections: usize) {
        self.state().pool = Some(Arc::new(Semaphore::new(connections)));
    }

    pub fn fail(&self, fails: bool) {
        self.state().fails = fails;
    }

    pub fn loads(&self) -> usize {
        self.state().loads
    }

    /// The most loads and flushes that ran at once.
    pub fn peak(&self) -> usize {
        self.state().peak
    }

    pub async fn has_begun(&self, loads: usize) {
        eventually(|| self.loads() >= loads).await;
    }

    pub fn flushes(&self) -> usize {
        self.state().flushes
    }

    /// The sequence number and the row of each write that was committed.
    pub fn flushed(&self) -> Vec<(i64, Option<u64>)> {
        self.state().flushed.clone()
    }

    pub fn load(&self, key: &str) -> BoxFuture<'static, Result<Option<u64>, Down>> {
        let (origin, key) = (self.clone(), key.to_owned());
        Box::pin(async move {
            let row = origin.row(&key);
            origin.state().loads += 1;
            origin.query().await.map(|()| row)
        })
    }

    /// Commits a batch whole or not at all. It is held, slowed and failed as loads are.
    pub fn flusher(
        &self,
    ) -> impl Fn(Vec<QueuedWrite<u64>>) -> BoxFuture<'static, Result<(), FlushError>> + use<> {
        let origin = self.clone();
        move |writes| {
            let origin = origin.clone();
            Box::pin(async move {
                origin.state().flushes += 1;
                origin.query().await.map_err(|down| FlushError::Retry(down.to_string()))?;
                if writes.iter().any(|write| write.value == Some(Self::FORBIDDEN)) {
                    return Err(FlushError::Reject("a constraint is broken".into()));
                }
                for write in writes {
                    origin.set(&write.key, write.value);
                    origin.state().flushed.push((write.sequence, write.value));
                }
                Ok(())
            })
        }
    }

    async fn query(&self) -> Result<(), Down> {
        let (hold, released) = oneshot::channel();
        let takes = {
            let mut state = self.state();
            state.running += 1;
            state.peak = state.peak.max(state.running);
            let hold = state.holds.then_some(hold);
            state.held.extend(hold);
            state.takes
        };
        let _running = Running(self.clone());
        let _ = released.await;
        let pool = self.state().pool.clone();
        let _connection = OptionFuture::from(pool.map(Semaphore::acquire_owned)).await;
        if !takes.is_zero() {
            tokio::time::sleep(takes).await;
        }
        if self.state().fails { Err(Down) } else { Ok(()) }
    }
}
