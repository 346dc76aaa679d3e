//! The parts of one scenario of `audit`: a page on the user's instances, and the count that their links keep.

use anyhow::Result;
use futures_util::FutureExt;

use super::{Experiment, Output, Workload};
use crate::model::history::{Generator, History};
use crate::observe::{Observer, Relayed};
use crate::subject::app::App;

const SEED: u64 = 1;

pub async fn run(app: &App<'_>, output: &Output<'_>) -> Result<History> {
    let secrets = &app.stage.secrets.borrow().clone();
    let ending = app.trial.ending.map(|ending| app.end(ending).boxed_local());
    let workload = Workload { ending, ..Workload::new(app.trial.scenario.clone(), SEED) };
    let origin: Option<Box<dyn Observer>> = Some(Box::new(Relayed::new(app)));
    let generator = Generator::default();
    Experiment { subject: app, workload, origin, gauges: Vec::new(), generator, secrets }
        .conduct(output)
        .await
}
