//! Samples how busy this machine's CPUs are, to tell a limit of the service from one of the machine. On Linux only.

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::Observer;
use crate::host::cpus;
use crate::model::history::{MachineSample, Record, Recorder};

/// The CPUs that the service may use.
pub struct Machine(Vec<usize>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Ticks {
    all: u64,
    idle: u64,
}

impl Machine {
    /// With none, it has all those that this process has.
    pub fn new(pinned_to: Vec<usize>) -> Self {
        Self(if pinned_to.is_empty() { cpus::all() } else { pinned_to })
    }

    fn ticks(&self, stat: &str) -> Ticks {
        let of_one = |line: &str| {
            let (number, columns) = line.strip_prefix("cpu")?.split_once(' ')?;
            number.parse().ok().filter(|cpu| self.0.contains(cpu))?;
            // The later columns are parts of these.
            let ticks: Vec<u64> = columns.split(' ').take(8).filter_map(|ticks| ticks.parse().ok()).collect();
            Some(Ticks { all: ticks.iter().sum(), idle: ticks.get(3..5)?.iter().sum() })
        };
        let add = |sum: Ticks, one: Ticks| Ticks { all: sum.all + one.all, idle: sum.idle + one.idle };
        stat.lines().filter_map(of_one).fold(Ticks::default(), add)
    }
}

#[async_trait(?Send)]
impl Observer for Machine {
    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        let mut turns = super::every(500);
        let mut last = None;
        while stop.run_until_cancelled(turns.tick()).await.is_some() {
            let now = self.ticks(&std::fs::read_to_string("/proc/stat").unwrap_or_default());
            if let Some(before) = last.replace(now).filter(|before: &Ticks| now.all > before.all) {
                let idle = now.idle.saturating_sub(before.idle) as f64 / (now.all - before.all) as f64;
                let busy = ((1.0 - idle) * 100.0).round() / 100.0;
                recorder.record(Record::Machine(MachineSample { at: recorder.clock.now(), busy }));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cpus_of_the_service_count() {
        let stat =
            "cpu  9 9 9 9 9 9 9 9 9 9\ncpu0 10 0 5 80 5 0 0 0 7 0\ncpu1 50 0 0 50 0 0 0 0 0 0\nintr 1\n";
        assert_eq!(Machine(vec![0]).ticks(stat), Ticks { all: 100, idle: 85 });
        assert_eq!(Machine(vec![0, 1]).ticks(stat), Ticks { all: 200, idle: 135 });
    }
}
