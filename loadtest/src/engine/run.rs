//! The parts of `run`, `lab` and their batches: our own service, on servers of its own.

use anyhow::{Context, Result};
use tokio::runtime::Runtime;

use super::{Experiment, Output, Turns, Workload};
use crate::host::cpus::Cpus;
use crate::host::{folder, progress};
use crate::model::history::{Generator, History};
use crate::model::secrets;
use crate::observe::{Database, Instances, Machine, Nodes, Observer, Sessions, Statements};
use crate::rig::{Log, Servers};
use crate::subject::demo::{Calibrations, Demo, RunPlan};
use crate::subject::sql;

/// Makes runs one after another, on the same data.
#[derive(Default)]
pub struct Runner {
    calibrations: Calibrations,
    pub turns: Option<Turns>,
    keeps_postgres: bool,
    kept: Option<Kept>,
}

/// The last run's servers, and the runtime that reads their log.
struct Kept {
    database: String,
    seeded: Option<(Servers, Log)>,
    runtime: Runtime,
}

impl Drop for Kept {
    fn drop(&mut self) {
        // A container can be removed only from within a runtime.
        self.runtime.block_on(async { drop(self.seeded.take()) });
    }
}

impl Runner {
    /// One whose runs share a Postgres where they can. Redis and the instances are always new.
    pub fn keeping_postgres() -> Self {
        Self { keeps_postgres: true, ..Self::default() }
    }

    /// Blocks until the history is saved. An interrupted run is saved too.
    pub fn run(&mut self, plan: &RunPlan, output: &Output) -> Result<History> {
        let cpus = Cpus::divide(plan.scenario.origin.cpus.into());
        cpus.confine_this_thread().context("cannot choose this program's CPUs")?;
        let database = plan.shareable_database().filter(|_| self.keeps_postgres);
        let mut kept = match self.kept.take().filter(|kept| Some(&kept.database) == database.as_ref()) {
            Some(kept) => kept,
            // Made after the pinning, so that its threads keep off Postgres's CPUs too.
            None => Kept {
                database: database.clone().unwrap_or_default(),
                seeded: None,
                runtime: Runtime::new()?,
            },
        };
        let Kept { runtime, seeded, .. } = &mut kept;
        let history = runtime.block_on(self.conduct(plan, &cpus, output, seeded));
        // After the instances have ended, so that no query can follow.
        if let Some((sql, url)) = plan.sql.as_ref().zip(plan.foreign_url()) {
            let _ = runtime.block_on(sql::end_queries(url, &sql.comment));
        }
        // A doubt may be about the server, which the next run is not to inherit.
        let is_sound = history.as_ref().is_ok_and(|history| history.doubts.is_empty());
        self.kept = (database.is_some() && is_sound).then_some(kept);
        if history.is_ok() && self.turns.is_none() {
            folder::write(&output.folder.join("scenario.toml"), &plan.source.text)?;
        }
        history
    }

    /// Takes the servers in `seeded`, if there are any, and leaves its own there.
    async fn conduct(
        &mut self,
        plan: &RunPlan,
        cpus: &Cpus,
        output: &Output<'_>,
        seeded: &mut Option<(Servers, Log)>,
    ) -> Result<History> {
        let (demo, mut log) = Demo::start(plan, cpus, &mut self.calibrations, seeded.take()).await?;
        let scenario = &demo.plan.scenario;
        let servers = &demo.servers;
        let mut gauges: Vec<Box<dyn Observer>> = vec![
            Box::new(Database::new(servers.harness.clone(), log.is_some())),
            Box::new(Nodes::new(servers.redis.iter().chain(&servers.replica).map(|node| node.url.clone()))?),
            Box::new(Instances(&demo.instances)),
        ];
        if scenario.limit_trial.is_some() {
            gauges.push(Box::new(Machine::new(cpus.shared())));
        }
        let origin: Box<dyn Observer> = match &mut log {
            Some(log) => Box::new(Statements::new(servers, log)),
            None => {
                Box::new(Sessions::connect(&demo, plan.sql.as_ref().map_or("", |sql| &sql.comment)).await?)
            }
        };
        let workload = Workload { turns: self.turns, ..Workload::new(scenario.clone(), plan.seed) };
        let origin = Some(origin);
        let generator = Generator::default();
        let secrets = &secrets::Known::default();
        let history =
            Experiment { subject: &demo, workload, origin, gauges, generator, secrets }.conduct(output).await;
        progress::step("stopping the servers");
        drop(demo.instances);
        *seeded = log.map(|log| (demo.servers, log));
        history
    }
}
