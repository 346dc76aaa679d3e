//! The parts of `run`, `lab` and their batches: our own service, on fresh servers.

use anyhow::{Context, Result};

use super::{Experiment, Output, Turns, Workload};
use crate::fault::{DemoFault, Fault};
use crate::host::cpus::Cpus;
use crate::host::{folder, progress};
use crate::model::history::{Generator, History};
use crate::model::secrets;
use crate::observe::{Database, Instances, Nodes, Observer, Sessions, Statements};
use crate::subject::demo::{Calibrations, Demo, RunPlan};
use crate::subject::sql;

/// Makes runs one after another, on the same data.
#[derive(Default)]
pub struct Runner {
    calibrations: Calibrations,
    pub turns: Option<Turns>,
}

impl Runner {
    /// Blocks until the history is saved. An interrupted run is saved too.
    pub fn run(&mut self, plan: &RunPlan, output: &Output) -> Result<History> {
        let cpus = Cpus::divide(plan.scenario.origin.cpus.into());
        cpus.confine_this_thread().context("cannot choose this program's CPUs")?;
        // Made after that, so that its threads keep off Postgres's CPUs too.
        let runtime = tokio::runtime::Runtime::new()?;
        let history = runtime.block_on(self.conduct(plan, &cpus, output));
        // After the instances have ended, so that no query can follow.
        if let Some((sql, url)) = plan.sql.as_ref().zip(plan.foreign_url()) {
            let _ = runtime.block_on(sql::end_queries(url, &sql.comment));
        }
        if history.is_ok() && self.turns.is_none() {
            folder::write(&output.folder.join("scenario.toml"), &plan.source.text)?;
        }
        history
    }

    async fn conduct(&mut self, plan: &RunPlan, cpus: &Cpus, output: &Output<'_>) -> Result<History> {
        let (demo, log) = Demo::start(plan, cpus, &mut self.calibrations).await?;
        let (scenario, servers) = (&demo.plan.scenario, &demo.servers);
        let gauges: Vec<Box<dyn Observer>> = vec![
            Box::new(Database::new(servers.harness.clone(), log.is_some())),
            Box::new(Nodes::new(servers.redis.iter().chain(&servers.replica).map(|node| node.url.clone()))?),
            Box::new(Instances(&demo.instances)),
        ];
        let origin: Box<dyn Observer> = match log {
            Some(log) => Box::new(Statements::new(servers, log)),
            None => {
                Box::new(Sessions::connect(&demo, plan.sql.as_ref().map_or("", |sql| &sql.comment)).await?)
            }
        };
        let faults =
            scenario.faults.iter().map(|fault| Box::new(DemoFault::new(&demo, fault.kind)) as Box<dyn Fault>);
        let workload = Workload {
            faults: faults.collect(),
            turns: self.turns,
            ..Workload::new(scenario.clone(), plan.seed)
        };
        let (origin, generator, secrets) = (Some(origin), Generator::default(), &secrets::Known::default());
        let history =
            Experiment { subject: &demo, workload, origin, gauges, generator, secrets }.conduct(output).await;
        progress::step("stopping the servers");
        history
    }
}
