//! The parts of one trial of `limit` on a user's service: many pages, the relay's count, and the machine's load.

use anyhow::Result;

use super::{Experiment, Output, Workload};
use crate::model::history::{Generator, History};
use crate::observe::{Fills, Machine, Observer};
use crate::subject::app::many_pages::ManyPages;

pub async fn run(subject: &ManyPages<'_>, seed: u64, output: &Output<'_>) -> Result<History> {
    let secrets = &subject.stage.secrets.borrow().clone();
    let workload = Workload::new(subject.scenario.clone(), seed);
    let origin: Option<Box<dyn Observer>> = Some(Box::new(Fills::new(subject)));
    let gauges: Vec<Box<dyn Observer>> = vec![Box::new(Machine::new(Vec::new()))];
    let generator = Generator::default();
    Experiment { subject, workload, origin, gauges, generator, secrets }.conduct(output).await
}
