//! `stampede run` and its neighbours, on the backend that `STAMPEDE_BACKEND` names.

// It finds what a run has left behind in /proc.
#[cfg(target_os = "linux")]
mod cleanup;
mod counts;
mod refusals;
mod results;
pub mod serve;

use crate::program::{Ended, stampede};
use crate::sharing;

/// Runs a scenario given as text. Its SLO is so wide that only counts decide the outcome.
pub fn run(scenario: &str, flags: &str) -> Ended {
    // It times its query, and every run pins its Postgres to the same CPU.
    sharing::alone();
    run_beside_others(scenario, flags)
}

/// For a result that does not depend on how long anything takes.
pub fn run_beside_others(scenario: &str, flags: &str) -> Ended {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scenario).unwrap();
    let path = file.path().display();
    stampede(&format!("run {path} --slo 60s --json --out run {flags}"))
}
