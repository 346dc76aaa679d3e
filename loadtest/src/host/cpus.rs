//! Gives Postgres CPUs of its own. Priority is not enough: each backend is a scheduling group to itself,
//! so twenty of them would starve the load generator.
//!
//! The service and Redis run at a lower priority than the generator. On a machine with fewer than four CPUs they may
//! also use Postgres's CPU. Otherwise their wait for a CPU would be reported as the strategy's latency.
//!
//! A report says "This machine was the limit" if such waits, or late sends, could explain half of the herd's p99. It
//! also says when the system cannot pin a process to a CPU. Two runs at once would share Postgres's CPU, so measure
//! one at a time.

use std::io;
use std::sync::LazyLock;

#[cfg(target_os = "linux")]
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
#[cfg(target_os = "linux")]
use nix::unistd::Pid;

/// One each for the generator, the service and Redis.
const ROOM_FOR_ALL: usize = 3;

/// Read once, before any thread has been pinned.
static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| {
    #[cfg(target_os = "linux")]
    if let Ok(set) = sched_getaffinity(Pid::from_raw(0)) {
        return (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).collect();
    }
    Vec::new()
});

/// Both are empty where the system cannot pin, or has no CPU to spare.
#[derive(Clone, Debug, Default)]
pub struct Cpus {
    pub wanted: usize,
    pub database: Vec<usize>,
    pub others: Vec<usize>,
}

impl Cpus {
    pub fn divide(wanted: usize) -> Self {
        match ALLOWED.len().checked_sub(wanted) {
            Some(left @ 1..) => {
                Self { wanted, database: ALLOWED[left..].into(), others: ALLOWED[..left].into() }
            }
            _ => Self { wanted, ..Self::default() },
        }
    }

    /// For the service and Redis. Beside the generator on one or two CPUs they would queue while Postgres's
    /// is idle, and that wait would be reported as the strategy's. So there they may use all.
    pub fn shared(&self) -> Vec<usize> {
        if self.are_shared_with_postgres() {
            [&self.others[..], &self.database].concat()
        } else {
            self.others.clone()
        }
    }

    pub fn are_shared_with_postgres(&self) -> bool {
        !self.database.is_empty() && self.others.len() < ROOM_FOR_ALL
    }

    /// Keeps this thread, and the threads and processes that it starts, off Postgres's CPUs.
    pub fn confine_this_thread(&self) -> io::Result<()> {
        pin(if self.others.is_empty() { &ALLOWED } else { &self.others })
    }
}

/// The CPUs that this process may be pinned to: none, where the system cannot pin.
pub fn allowed() -> usize {
    ALLOWED.len()
}

pub fn all() -> Vec<usize> {
    ALLOWED.clone()
}

/// Safe between fork and exec: it allocates nothing.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn pin(cpus: &[usize]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if !cpus.is_empty() {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|cpu| set.set(*cpu))?;
        sched_setaffinity(Pid::from_raw(0), &set)?;
    }
    Ok(())
}
