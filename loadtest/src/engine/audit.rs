//! The parts of one scenario of `audit`: a page on the user's instances, and the count that their links keep.

use std::time::SystemTime;

use anyhow::Result;
use futures_util::FutureExt;

use super::{Experiment, Output, Workload};
use crate::model::history::{Counting, Generator, History, MarkKind, Recorder};
use crate::observe::{Observer, Relayed};
use crate::subject::Subject;
use crate::subject::app::map::Page;
use crate::subject::app::{App, Deployment, Stage, Trial};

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

/// It sends single requests, and counts no queries.
pub async fn compare_users(
    stage: &Stage<'_>,
    deployment: &mut Deployment,
    page: &Page,
    trial: &Trial,
    output: &Output<'_>,
) -> Result<History> {
    let mut header = App::new(stage, deployment, page, trial)?.header();
    header.rules.counting = Counting::Unseen;
    let compare = async |recorder: &Recorder| {
        recorder.mark(MarkKind::Trigger, 0);
        stage.compare_users(page, deployment, recorder).await?;
        recorder.mark(MarkKind::LoadEnd, recorder.clock.now());
        Ok(recorder.clock.now())
    };
    output.record(header, SystemTime::now(), compare).await
}
