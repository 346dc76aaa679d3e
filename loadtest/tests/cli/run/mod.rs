//! `stampede run` and its neighbours, on the backend that `STAMPEDE_BACKEND` names.

// It finds what a run has left behind in /proc.
#[cfg(target_os = "linux")]
mod cleanup;
mod counts;
mod refusals;
mod results;
pub mod serve;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::program::{Ended, stampede};

/// Every stack pins its Postgres to the same CPU, so runs at once would only slow each other.
fn turn() -> MutexGuard<'static, ()> {
    static STACK: Mutex<()> = Mutex::new(());
    STACK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a scenario given as text. Its SLO is so wide that only counts decide the outcome.
pub fn run(scenario: &str, flags: &str) -> Ended {
    let _turn = turn();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scenario).unwrap();
    let path = file.path().display();
    stampede(&format!("run {path} --slo 60s --json --out run {flags}"))
}
