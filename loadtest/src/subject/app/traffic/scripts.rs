//! Finds out what scripts do. A link sees who ran one, and Redis's `MONITOR` sees the commands that it calls.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::net::resp::{Command, Monitored};

/// A script that Redis has not run by then was lost with its connection.
const RUNS_WITHIN: Duration = Duration::from_secs(60);
const MOST_WAITING: usize = 100_000;

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub node: u16,
    pub at: Instant,
    pub script: u64,
}

#[derive(Default)]
pub(super) struct Scripts {
    /// By their arguments. Two calls with the same ones can stand in for each other.
    sent: HashMap<u64, VecDeque<Call>>,
    running: Option<Call>,
}

impl Scripts {
    pub fn sent(&mut self, command: &Command, call: Call) {
        if self.sent.len() > MOST_WAITING {
            self.sent.retain(|_, calls| calls.back().is_some_and(|call| call.at.elapsed() < RUNS_WITHIN));
        }
        self.sent.entry(command.digest()).or_default().push_back(call);
    }

    /// A call that Redis refused, or that never reached it, must not be taken for a later one.
    pub fn forget(&mut self, command: &Command, sent: Instant) {
        if let Some(calls) = self.sent.get_mut(&command.digest()) {
            calls.retain(|call| call.at.max(sent) - call.at.min(sent) > Duration::from_millis(1));
        }
    }

    /// Returns the call that this command is part of, if it is part of one that a service made.
    pub fn follow(&mut self, line: &Monitored) -> Option<Call> {
        if line.is_scripted {
            return self.running;
        }
        let digest = line.command.script().map(|_| line.command.digest())?;
        self.running = self.sent.get_mut(&digest).and_then(VecDeque::pop_front);
        if self.sent.get(&digest).is_some_and(VecDeque::is_empty) {
            self.sent.remove(&digest);
        }
        None
    }
}
