//! The parts of one scenario of `audit`: fresh instances of the user's command, the relay's count, its faults.

use anyhow::Result;
use futures_util::FutureExt;

use super::{Experiment, Output, Workload};
use crate::host::interrupt;
use crate::model::history::{Generator, History};
use crate::observe::{Observer, Relayed};
use crate::subject::app::{App, Findings, Stage, Trial};

const SEED: u64 = 1;

/// The instances have ended when this returns.
pub async fn run(stage: &Stage<'_>, found: &Findings, trial: &Trial, output: &Output<'_>) -> Result<History> {
    let deployment = interrupt::unless(stage.deploy(trial.scenario.instances)).await?;
    let service = App::new(stage, found, trial, &deployment)?;
    let secrets = stage.secrets.borrow().clone();
    let ending = trial.ending.map(|ending| service.end(ending).boxed_local());
    let workload = Workload { ending, ..Workload::new(trial.scenario.clone(), SEED) };
    let origin: Option<Box<dyn Observer>> = Some(Box::new(Relayed::new(&service)));
    let generator = Generator::default();
    Experiment { subject: &service, workload, origin, gauges: Vec::new(), generator, secrets: &secrets }
        .conduct(output)
        .await
}
