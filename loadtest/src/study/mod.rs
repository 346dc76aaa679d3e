//! Many runs as one result. A [`Study`] decides what to run next, and [`conduct`] is the one loop that runs it.

pub mod audit;
pub mod compare;
pub mod limit;
pub mod matrix;
pub mod shards;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::host::{folder, interrupt, progress};
use crate::model::history::History;
use crate::model::summary::Summary;

/// Judges a history, and saves its summary and report in its folder.
pub type Conclude = fn(&Path, &History) -> Result<Summary>;

/// A run, or why it could not be made.
pub type Made = Result<(History, Summary)>;

/// A run that is still to be made.
pub struct Next<Plan> {
    /// Shown as it begins.
    pub title: String,
    /// New or empty.
    pub folder: PathBuf,
    pub plan: Plan,
}

pub trait Study {
    type Plan;

    /// How often a run is tried while its generator falls behind, which says nothing about the service.
    const ATTEMPTS: u32 = 1;

    /// The next run, given those recorded so far.
    fn next(&mut self) -> Option<Next<Self::Plan>>;

    /// Takes in the run that `next` gave last. An error ends the study.
    fn record(&mut self, made: Made) -> Result<()>;
}

/// Has `make` write each run's history in its folder. A run that is interrupted is saved, but not recorded.
pub fn conduct<S: Study>(
    study: &mut S,
    conclude: Conclude,
    mut make: impl FnMut(&S::Plan, &Path) -> Result<History>,
) -> Result<()> {
    while let Some(Next { title, folder, plan }) = study.next() {
        progress::step(title);
        for attempt in 1.. {
            let made = once(&folder, conclude, || make(&plan, &folder));
            if interrupt::requested() {
                bail!("interrupted");
            }
            let mut doubts = made.iter().flat_map(|(_, summary)| &summary.doubts);
            let Some(doubt) = doubts.find(|doubt| doubt.of_generator && attempt < S::ATTEMPTS) else {
                study.record(made)?;
                break;
            };
            progress::step(format_args!("  trying again, because {}", doubt.problem));
            folder::set_aside(&folder)?;
        }
    }
    Ok(())
}

/// Makes and concludes one run.
pub fn once(path: &Path, conclude: Conclude, make: impl FnOnce() -> Result<History>) -> Made {
    folder::create(Some(path), "")?;
    // Removing the folder succeeds only if nothing was recorded in it.
    let history = make().inspect_err(|_| drop(fs::remove_dir(path)))?;
    conclude(path, &history).map(|summary| (history, summary))
}

/// A study whose runs are all known at the start. `record` is given each with its place in the list.
pub struct Listed<Runs, Record> {
    runs: Runs,
    record: Record,
    recorded: usize,
}

impl<Runs, Record: FnMut(usize, Made) -> Result<()>> Listed<Runs, Record> {
    pub fn new(runs: Runs, record: Record) -> Self {
        Self { runs, record, recorded: 0 }
    }
}

impl<P, Runs: Iterator<Item = Next<P>>, Record: FnMut(usize, Made) -> Result<()>> Study
    for Listed<Runs, Record>
{
    type Plan = P;

    fn next(&mut self) -> Option<Next<P>> {
        self.runs.next()
    }

    fn record(&mut self, made: Made) -> Result<()> {
        self.recorded += 1;
        (self.record)(self.recorded - 1, made)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::history::Doubt;

    /// One run, whose plan is the number of attempts in which its generator falls behind.
    struct Patient(Option<Next<u32>>, Vec<usize>);

    impl Study for Patient {
        type Plan = u32;
        const ATTEMPTS: u32 = 3;

        fn next(&mut self) -> Option<Next<u32>> {
            self.0.take()
        }

        fn record(&mut self, made: Made) -> Result<()> {
            made.map(|(_, summary)| self.1.push(summary.doubts.len()))
        }
    }

    #[test]
    fn a_run_that_fell_behind_is_set_aside_and_made_again_up_to_the_limit() {
        for (late, folders, doubts) in [(0, 1, 0), (2, 3, 0), (9, 3, 1)] {
            let root = tempfile::tempdir().unwrap();
            let next = Next { title: String::new(), folder: root.path().join("run"), plan: late };
            let mut study = Patient(Some(next), Vec::new());
            let mut attempts = 0;
            let make = |late: &u32, _: &Path| {
                attempts += 1;
                let doubt = (attempts <= *late).then(|| Doubt::of_generator("late", ""));
                Ok(History { doubts: doubt.into_iter().collect(), ..History::default() })
            };
            let conclude: Conclude =
                |_, run| Ok(Summary { doubts: run.doubts.clone(), ..Summary::default() });
            conduct(&mut study, conclude, make).unwrap();
            assert_eq!((fs::read_dir(&root).unwrap().count(), study.1), (folders, vec![doubts]));
        }
    }
}
