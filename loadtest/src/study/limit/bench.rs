//! The instances of a user's service on which a search makes its trials. One that had trouble is never used again.

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::sync::RwLock;

use crate::engine::{self, Output};
use crate::host::{interrupt, progress};
use crate::model::error::bad_input;
use crate::model::history::History;
use crate::model::scenario::{FaultKind, Scenario, Target};
use crate::subject::app::many_pages::{ManyPages, Survey, Traffic};
use crate::subject::app::{AuditPlan, Deployment, Stage};

pub struct Bench<'a> {
    pub survey: Survey,
    stage: &'a Stage<'a>,
    runtime: &'a Runtime,
    deployment: RwLock<Deployment>,
    is_fit: bool,
}

impl Bench<'_> {
    /// Starts the servers and the service, maps its pages, and stops it all again after `work`.
    pub fn with<T>(
        plan: &AuditPlan,
        traffic: &Traffic,
        work: impl FnOnce(&mut Bench) -> Result<T>,
    ) -> Result<T> {
        let runtime = Runtime::new()?;
        // A container can be removed only from within a runtime.
        let _within = runtime.enter();
        let mut stage = runtime.block_on(Stage::start(plan))?;
        progress::step("starting the service, to see what it caches");
        let done =
            runtime.block_on(interrupt::unless(stage.discover())).and_then(|(findings, deployment)| {
                let survey =
                    runtime.block_on(interrupt::unless(stage.survey(traffic, &findings, &deployment)))?;
                let is_fit = deployment.instances.len() == usize::from(plan.instances());
                work(&mut Bench {
                    survey,
                    stage: &stage,
                    runtime: &runtime,
                    deployment: deployment.into(),
                    is_fit,
                })
            });
        progress::step("stopping the servers");
        runtime.block_on(stage.remove_containers());
        done
    }

    pub fn check(&self, scenario: &Scenario) -> Result<()> {
        if self.survey.outlives_redis()
            && scenario.faults.iter().any(|fault| fault.kind == FaultKind::LoseEntries)
        {
            return Err(bad_input(
                "the service keeps entries in its memory, where a third cannot be taken: use --fault invalidate-all",
            ));
        }
        let strikes_redis = scenario.faults.iter().any(|fault| fault.kind.meaning().1 == Target::Store);
        if strikes_redis && !self.stage.tap.contact().used_redis {
            return Err(bad_input(
                "the service uses no Redis, so the fault would touch nothing: use --fault invalidate-all",
            ));
        }
        Ok(())
    }

    pub fn run(&mut self, scenario: &Scenario, seed: u64, output: &Output) -> Result<History> {
        if !std::mem::take(&mut self.is_fit) || self.survey.outlives_redis() {
            *self.deployment.get_mut() = Deployment::default();
            let deployed = self.stage.deploy(self.stage.plan.instances());
            *self.deployment.get_mut() = self.runtime.block_on(interrupt::unless(deployed))?;
        }
        let history = self.runtime.block_on(async {
            let subject = ManyPages::new(self.stage, &self.survey, &self.deployment, scenario).await;
            engine::limit::run(&subject, seed, output).await
        })?;
        let slo_ms = history.header.slo_ms(None);
        self.is_fit = history.requests.iter().all(|request| request.is_good(slo_ms))
            && !scenario.faults.iter().any(|fault| fault.kind.disconnects());
        Ok(history)
    }
}
