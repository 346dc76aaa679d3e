//! Counts origin queries from Postgres's own log, so that the cache's word is never taken for them.

mod parse;

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use parse::Parser;
use tokio::sync::watch;

use crate::history::{Micros, Recorder};
use crate::stack::Log;

pub struct Statements {
    parser: Mutex<Parser>,
    /// Where there is no log: the instance of each query in the last sample, oldest first.
    sampled: watch::Sender<Vec<Option<u16>>>,
}

impl Statements {
    /// Statements that the harness runs to mark its place in the log. Only queries after the first count.
    pub const BEGIN: &str = "SELECT /* mark:begin */";
    pub const MARK: &str = "SELECT /* mark:here */";

    /// `epoch_us` is the start of load by Postgres's clock.
    pub fn new(epoch_us: Micros) -> Self {
        Self { parser: Mutex::new(Parser::new(epoch_us)), sampled: watch::Sender::default() }
    }

    pub(super) fn set_sampled(&self, running: Vec<Option<u16>>) {
        self.sampled.send_replace(running);
    }

    pub async fn follow(&self, log: &mut Log, recorder: &Recorder) -> Infallible {
        while let Some(line) = log.recv().await {
            self.parser().read(&line, &mut |record| recorder.record(record));
        }
        std::future::pending().await
    }

    /// The instance whose query has been running longest.
    pub fn holder(&self) -> Option<u16> {
        self.parser()
            .oldest_running()
            .and_then(|query| query.instance)
            .or_else(|| *self.sampled.borrow().first()?)
    }

    pub fn is_quiet(&self) -> bool {
        self.parser().oldest_running().is_none() && self.sampled.borrow().is_empty()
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
        self.parser.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
