//! One run's life: a fresh stack, the scenario played on it, and the history judged once all has ended.

mod faults;
pub mod lab;
mod observed;
mod own;
mod plan;
mod rig;
mod timeline;
mod victim;

use std::path::Path;

use anyhow::{Context, Result};

pub use plan::Plan;
use rig::{Calibrations, Probes, Rig};

use crate::history::{Header, History, MarkKind, Recorder, Recording};
use crate::stack::Cpus;
use crate::summary::Summary;
use crate::{folder, interrupt, progress, sql, watch};

/// Makes runs one after another, on the same data.
#[derive(Default)]
pub struct Runner {
    calibrations: Calibrations,
}

impl Runner {
    /// Blocks until the run is saved in `folder`, which must exist. An interrupted run is saved as inconclusive.
    pub fn run(&mut self, plan: &Plan, folder: &Path) -> Result<Summary> {
        self.on_a_fresh_rig(plan, async |rig, probes| {
            timeline::play(rig.own.as_ref().map_or(plan, |own| &own.plan), rig, probes, folder).await
        })?;
        folder::write(&folder.join("scenario.toml"), &plan.source.text)?;
        folder::conclude(folder, &History::read(folder)?)
    }

    fn on_a_fresh_rig(
        &mut self,
        plan: &Plan,
        work: impl AsyncFnOnce(&Rig, &mut Probes) -> Result<()>,
    ) -> Result<()> {
        let cpus = Cpus::divide(plan.scenario.origin.cpus.into());
        cpus.confine_this_thread().context("cannot choose this program's CPUs")?;
        // Made after that, so that its threads keep off Postgres's CPUs too.
        let runtime = tokio::runtime::Runtime::new()?;
        let done = runtime.block_on(async {
            let (rig, mut probes) = Rig::build(plan, &cpus, &mut self.calibrations).await?;
            let done = work(&rig, &mut probes).await;
            progress::step("stopping the servers");
            done
        });
        // After the instances have ended, so that no query can follow.
        if let Some((sql, url)) = plan.sql.as_ref().zip(plan.foreign_url()) {
            let _ = runtime.block_on(sql::end_queries(url, &sql.comment));
        }
        done
    }
}

/// Streams the records to disk while `load` runs. An interrupt ends it early, and keeps what there is.
async fn recorded(
    plan: &Plan,
    folder: &Path,
    header: Header,
    recorder: &Recorder,
    load: impl Future<Output = Result<()>>,
) -> Result<()> {
    let header = Header { epoch_us: recorder.clock.epoch_us(), ..header };
    let watchers = watch::watchers(&plan.watch, &header, &run_id(folder))?;
    let recording = Recording::start(folder, &header, recorder, watchers)?;
    match interrupt::unless(load).await {
        Ok(()) => recorder.mark(MarkKind::Finished, recorder.clock.now()),
        Err(_) if interrupt::requested() => {}
        Err(error) => return Err(error),
    }
    recording.finish()
}

/// The folder's name, after those of the comparison or matrix that it is a part of.
fn run_id(folder: &Path) -> String {
    let within_runs = folder.strip_prefix("runs").ok().map(|path| path.as_os_str());
    within_runs.or(folder.file_name()).unwrap_or_default().to_string_lossy().into()
}
