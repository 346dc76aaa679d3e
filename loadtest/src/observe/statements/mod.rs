//! Counts origin queries from Postgres's own log, so that the cache's word is never taken for them.

mod parse;

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use parse::Parser;

use crate::history::{Micros, Recorder};
use crate::stack::Log;

pub struct Statements(Mutex<Parser>);

impl Statements {
    /// Statements that the harness runs to mark its place in the log. Only queries after the first count.
    pub const BEGIN: &str = "SELECT /* mark:begin */";
    pub const MARK: &str = "SELECT /* mark:here */";

    /// `epoch_us` is the start of load by Postgres's clock.
    pub fn new(epoch_us: Micros) -> Self {
        Self(Mutex::new(Parser::new(epoch_us)))
    }

    pub async fn follow(&self, log: &mut Log, recorder: &Recorder) -> Infallible {
        while let Some(line) = log.recv().await {
            self.parser().read(&line, &mut |record| recorder.record(record));
        }
        std::future::pending().await
    }

    /// The instance whose query has been running longest.
    pub fn holder(&self) -> Option<u16> {
        self.parser().oldest_running().and_then(|query| query.instance)
    }

    pub fn is_quiet(&self) -> bool {
        self.parser().oldest_running().is_none()
    }

    pub fn marks(&self) -> u64 {
        self.parser().marks
    }

    /// Waits until the log has been read as far as this many marks.
    pub async fn reaches(&self, marks: u64) {
        while self.marks() < marks {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn parser(&self) -> MutexGuard<'_, Parser> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
