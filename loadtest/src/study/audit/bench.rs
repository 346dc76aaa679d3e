//! The instances on which an audit's runs are made. They are used again unless a run has left them unfit.
//!
//! Each scenario warms the instances up, and then empties the cache. Instances are used again, unless an outage, a
//! kill or a failed request may have left them unfit. If the service also keeps values in process memory, each
//! scenario gets new instances and does not warm them, because the audit could not empty that. If stampede itself
//! falls behind in sending the load, it tries the scenario again on new instances, up to twice.

use std::path::Path;

use anyhow::Result;
use tokio::runtime::Runtime;

use crate::engine::{self, Output};
use crate::host::interrupt;
use crate::model::history::History;
use crate::model::scenario::{Action, FaultKind, Prime};
use crate::study::Conclude;
use crate::subject::app::map::{Page, Strangers};
use crate::subject::app::{App, Deployment, Instance, Stage, Trial, Watch, Written};

pub(super) struct Bench<'a> {
    pub stage: &'a Stage<'a>,
    pub conclude: Conclude,
    runtime: &'a Runtime,
    deployment: Deployment,
    is_fit: bool,
    /// The longest watch for timers so far.
    watched: Watch,
    /// What the last run left over, and what each search for rare work did not find.
    strangers: Strangers,
    unfound: Vec<Strangers>,
}

impl<'a> Bench<'a> {
    pub fn new(
        stage: &'a Stage<'a>,
        runtime: &'a Runtime,
        deployment: Deployment,
        conclude: Conclude,
    ) -> Self {
        Self {
            stage,
            conclude,
            runtime,
            deployment,
            is_fit: true,
            watched: Watch::Glance,
            strangers: Strangers::default(),
            unfound: Vec::new(),
        }
    }

    pub fn run(&mut self, page: &Page, trial: &Trial, folder: &Path) -> Result<History> {
        let scenario = &trial.scenario;
        self.prepare(scenario.instances, page.outlives_redis())?;
        let output = Output { folder, watchers: &|_, _| Ok(Vec::new()) };
        if trial.has(FaultKind::OtherUsers) {
            let comparison =
                engine::audit::compare_users(self.stage, &mut self.deployment, page, trial, &output);
            let history = self.runtime.block_on(comparison)?;
            self.is_fit = history.doubts.is_empty();
            return Ok(history);
        }
        let app = App::new(self.stage, &self.deployment, page, trial)?;
        let history = self.runtime.block_on(engine::audit::run(&app, &output))?;
        self.strangers = app.strangers.take();
        // After an outage a service may go on avoiding Redis, and after a failure a thread may still be stuck.
        let breaks = scenario
            .faults
            .iter()
            .any(|fault| fault.kind.disconnects() || fault.kind.meaning().0 == Action::Stop);
        let has_failures = history.requests.iter().any(|request| request.failure.is_some());
        let is_a_control = scenario.prime == Prime::Warm && trial.hold.is_none();
        self.is_fit = !breaks && history.doubts.is_empty() && (is_a_control || !has_failures);
        Ok(history)
    }

    pub fn retire_instances(&mut self) {
        self.is_fit = false;
    }

    pub fn try_write(&mut self, page: &Page) -> Result<Written> {
        self.prepare(self.stage.plan.instances(), page.outlives_redis())?;
        let written =
            self.runtime.block_on(interrupt::unless(self.stage.try_write(page, &mut self.deployment)))?;
        self.is_fit = true;
        Ok(written)
    }

    /// Returns whether it found one. It watches only for longer than it has before.
    pub fn watch_for_timers(&mut self, watch: Watch) -> Result<bool> {
        if watch <= self.watched {
            return Ok(false);
        }
        self.watched = watch;
        self.prepare(self.stage.plan.instances(), false)?;
        let found = self.runtime.block_on(interrupt::unless(self.stage.watch_for_timers(watch)))?;
        self.is_fit = true;
        Ok(found)
    }

    /// Returns whether it found rare work among what the last run left over, and none of the rest can be a fill.
    /// Otherwise a second run could pass by luck.
    pub fn seek_rare_work(&mut self, page: &Page, trial: &Trial) -> Result<bool> {
        let sought = std::mem::take(&mut self.strangers);
        if sought.is_empty() || self.unfound.iter().any(|unfound| unfound.overlaps(&sought)) {
            return Ok(false);
        }
        self.prepare(self.stage.plan.instances(), false)?;
        let search = self.stage.seek_rare_work(page, &self.deployment, sought.clone(), trial.writes());
        let unfound = self.runtime.block_on(interrupt::unless(search))?;
        self.is_fit = true;
        let is_explained = unfound.len() < sought.len() && !unfound.may_be_a_fill();
        self.unfound.push(unfound);
        Ok(is_explained)
    }

    /// They count as unfit from here on, until whatever follows has ended well.
    fn prepare(&mut self, instances: u16, needs_new_ones: bool) -> Result<()> {
        let lives = |node: &_| self.runtime.block_on(Instance::check_alive(node, "")).is_ok();
        let is_fit = self.is_fit && self.deployment.nodes().all(lives);
        self.is_fit = false;
        if !is_fit || needs_new_ones || self.deployment.instances.len() < instances.into() {
            self.deployment = Deployment::default();
            self.deployment = self.runtime.block_on(interrupt::unless(self.stage.deploy(instances)))?;
        }
        self.deployment.instances.truncate(instances.into());
        Ok(())
    }
}
