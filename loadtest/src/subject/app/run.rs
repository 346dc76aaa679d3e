//! One scenario on one page of the service, as the engine meets it.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;

use super::map::{Page, Strangers};
use super::parts::Linked;
use super::site::Site;
use super::traffic::Sent;
use super::trial::Ending;
use super::vitals::{State, Vitals};
use super::{Deployment, Instance, Stage, Trial};
use crate::host::waiting;
use crate::load;
use crate::model::cause::Finding;
use crate::model::history::{Counting, FORMAT, Header, Record, Recorder, Rules, micros, millis, node_name};
use crate::model::scenario::{FaultKind, PlannedFault, Prime, Service, Target};
use crate::model::units::{count, shown};
use crate::net::Toxic;
use crate::rig::{Exit, Part};
use crate::subject::{Loading, Start, Subject};

/// A service may back off from a database that has failed.
pub(super) const RETRIES_WITHIN: Duration = Duration::from_secs(8);
/// Long enough for a client that reconnects only once to be turned away.
const CUT_LASTS: Duration = Duration::from_millis(500);
const AHEAD_OF_HERD: Duration = Duration::from_millis(5);
/// So far through a hold, a crowd is waiting, and most of the hold is left.
const RIPE: f64 = 0.375;
/// Once the entries around the raced one are gone, readers come for this long: six or more of them.
const LAST_LOOK: Duration = Duration::from_millis(400);

const UNCOVERED: &str = "Near the end, the entries around the raced one were deleted, as their expiry would, \
    so that users were shown what it had kept.";

pub struct App<'a> {
    pub stage: &'a Stage<'a>,
    pub page: &'a Page,
    pub trial: &'a Trial,
    /// What the run has left over, once it has ended.
    pub strangers: RefCell<Strangers>,
    pub(super) deployment: &'a Deployment,
    pub(super) site: Arc<Site>,
    /// What the priming showed.
    pub(super) findings: RefCell<Vec<Finding>>,
    pub(super) origin: Linked<'a>,
    store: Linked<'a>,
    vitals: RefCell<Vec<Vitals>>,
    /// Whether the entries around the raced one were deleted.
    uncovered: RefCell<Result<bool>>,
}

impl<'a> App<'a> {
    pub fn new(
        stage: &'a Stage<'a>,
        deployment: &'a Deployment,
        page: &'a Page,
        trial: &'a Trial,
    ) -> Result<Self> {
        let mut site = stage.checking_site(deployment, page)?;
        site.copies = trial.copies.unwrap_or(site.copies);
        let site = Arc::new(site);
        // Otherwise an invalidation that timed out would arrive all the same, if it had found an open connection.
        let silence = if trial.writes() { Toxic::Silence } else { Toxic::Stall };
        let linked =
            |service| Linked { stage, deployment, service, silence, back_since: Cell::new(Instant::now()) };
        let [origin, store] = Service::ALL.map(linked);
        Ok(Self {
            stage,
            page,
            trial,
            deployment,
            site,
            findings: trial.findings.clone().into(),
            origin,
            store,
            strangers: RefCell::default(),
            vitals: RefCell::default(),
            uncovered: RefCell::new(Ok(false)),
        })
    }

    /// Returns when the load is to end.
    pub async fn end(&self, ending: Ending) {
        if let Ending::After(time) | Ending::AfterAWrite(time) = ending {
            if matches!(ending, Ending::AfterAWrite(_)) && !self.site.has_taken_a_write() {
                return;
            }
            tokio::time::sleep(time).await;
            if matches!(ending, Ending::AfterAWrite(_)) {
                self.await_use_of_redis().await;
            }
            let uncovered = self.uncover_the_raced_entry().await;
            *self.uncovered.borrow_mut() = uncovered;
            return;
        }
        let fills = self.stage.tap.fills();
        let patience = RETRIES_WITHIN + self.trial.hold.unwrap_or_default();
        waiting::until(patience, || self.stage.tap.fills() > fills).await;
    }

    /// While a circuit breaker keeps readers from Redis, they are not shown what it still holds.
    async fn await_use_of_redis(&self) {
        let back = self.store.back_since.get();
        let uses_it = |instance: &Instance| self.stage.tap.has_redis_answered(instance.number, back);
        let is_away =
            || !self.page.warm.trace.touches.is_empty() && !self.deployment.instances.iter().all(uses_it);
        while is_away() && back.elapsed() < RETRIES_WITHIN {
            tokio::time::sleep(LAST_LOOK).await;
            if !is_away() {
                tokio::time::sleep(LAST_LOOK).await;
            }
        }
    }

    /// An outer entry that has the new value hides an inner one that has the old, but only until it is filled again.
    async fn uncover_the_raced_entry(&self) -> Result<bool> {
        let Some(aim) = self.trial.aim.as_ref().filter(|_| self.trial.writes()) else {
            return Ok(false);
        };
        let was_covered = self.stage.evict(|key| self.page.is_around(aim.entry, key)).await?;
        if was_covered {
            tokio::time::sleep(LAST_LOOK).await;
        }
        Ok(was_covered)
    }

    /// Whether it was killed, or is still frozen.
    pub(super) fn was_struck(&self, node: u16) -> bool {
        self.vitals.borrow().iter().any(|vitals| vitals.number == node)
    }

    /// With their names.
    pub(super) async fn exited_by_themselves(&self) -> Result<Vec<(String, Exit)>> {
        let mut exited = Vec::new();
        for node in self.deployment.nodes().filter(|node| !self.was_struck(node.number)) {
            exited.extend(node.node.exit().await?.map(|exit| (node_name(node.number), exit)));
        }
        Ok(exited)
    }

    fn settings(&self) -> Vec<(String, String)> {
        let Trial { scenario, aim, hold, .. } = self.trial;
        let text = self.stage.shown();
        let herd = format!("{} in {:?}", count(scenario.herd.users.into(), "user"), scenario.herd.window);
        let settings = [
            ("Scenario", Some(scenario.about.clone())),
            ("Page", Some(text.path(&self.page.request.path))),
            ("Herd", Some(herd)),
            ("Steady readers", (scenario.steady.rate > 0.0).then(|| format!("{}/s", scenario.steady.rate))),
            ("Instances", Some(scenario.instances.to_string())),
            ("Entry", aim.as_ref().map(|aim| self.page.entries[aim.entry].id.clone())),
            ("Held statement", aim.as_ref().map(|aim| text.statement(&aim.statement))),
            ("Held for", hold.filter(|hold| !hold.is_zero()).map(shown)),
            ("Client timeout", Some(shown(scenario.client.timeout))),
            ("Retries", (scenario.client.retries > 0).then(|| scenario.client.retries.to_string())),
        ];
        settings.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }
}

#[async_trait(?Send)]
impl Subject for App<'_> {
    fn target(&self) -> Arc<dyn load::Target> {
        self.site.clone()
    }

    fn header(&self) -> Header {
        let Self { stage, trial, .. } = self;
        let scenario = &trial.scenario;
        let ms = |time| millis(micros(time));
        Header {
            format: FORMAT,
            name: stage.plan.name.clone(),
            scenario: scenario.name.clone(),
            trigger: if scenario.prime == Prime::Cold { "miss".into() } else { scenario.trigger.clone() },
            command: stage.plan.command.clone(),
            settings: self.settings(),
            versions: stage.versions.clone(),
            instances: scenario.instances,
            query_ms: trial.hold.filter(|hold| !hold.is_zero()).map(ms),
            patience_ms: Some(ms(scenario.patience())),
            lease_ms: trial.lease.map(ms),
            rules: Rules {
                counting: Counting::Relayed,
                origin_budget: scenario.judge.origin_budget,
                slo_ms: scenario.judge.slo.map(ms),
                premise: scenario.judge.premise.clone(),
                survive: scenario.judge.survive.clone(),
                ..Rules::default()
            },
            ..Header::default()
        }
    }

    async fn prime(&self) -> Result<Start> {
        self.bring_cache_into_state().await
    }

    /// Several readers then miss at the same moment, as they do under heavier traffic.
    async fn start_background_work(&self, recorder: &Recorder) {
        let Trial { scenario, bunching, .. } = self.trial;
        if bunching.is_zero() {
            return;
        }
        for (at, is_stalled) in
            [(scenario.trigger_at - AHEAD_OF_HERD, true), (scenario.trigger_at + *bunching, false)]
        {
            recorder.clock.sleep_until(micros(at)).await;
            let _ = self.store.set(Toxic::Stall, is_stalled).await;
        }
    }

    async fn inspect(&self, recorder: &Recorder) -> Result<()> {
        self.stage.check_attempts()?;
        self.findings.borrow_mut().extend(self.lifetime_in_the_wrong_unit());
        self.stage.tap.set_rules(Vec::new());
        self.stage.tap.set_trap(None);
        self.findings.take().into_iter().for_each(|finding| recorder.record(Record::Finding(finding)));
        for (who, exit) in self.exited_by_themselves().await? {
            recorder.note(format!("By itself, {who} exited ({}).", exit.said));
        }
        self.site.answers.conclude(recorder, &self.stage.secrets.borrow());
        if self.uncovered.replace(Ok(false))? {
            recorder.note(UNCOVERED);
        }
        if let Some(time) = self.trial.old_after_plain_write {
            recorder.record(Record::OldAfterPlainWrite { for_ms: millis(micros(time)) });
        }
        if self.trial.hold > Some(Duration::ZERO) {
            recorder.note(self.stage.plan.origin_model());
        }
        Ok(())
    }

    async fn follow_up(&self, recorder: &Recorder) -> Result<()> {
        if self.trial.loses_entries_under_readers() {
            self.remove_between_looks(recorder).await?;
        }
        let faults = || self.trial.scenario.faults.iter();
        let is_over = |fault: &PlannedFault| !fault.kind.is_outage() || fault.lasts.is_some();
        if !faults().any(|fault| fault.kind.disconnects()) || !faults().all(is_over) {
            return Ok(());
        }
        self.check_coming_back(self.store.back_since.get(), recorder).await?;
        if !self.trial.writes() {
            self.ask_without_redis(recorder).await?;
        }
        Ok(())
    }

    fn is_touched_by(&self, _: FaultKind) -> bool {
        true
    }

    fn part(&self, target: Target, number: usize) -> Result<&dyn Part> {
        Ok(match target {
            Target::Origin => &self.origin,
            Target::Holder => &self.deployment.node(number)?.node,
            _ => &self.store,
        })
    }

    fn name_of_node(&self, number: usize) -> String {
        node_name(number as u16)
    }

    fn loading(&self, _: &Recorder) -> Vec<Loading> {
        if let [caught] = &self.stage.tap.caught()[..] {
            return vec![Loading { node: caught.node.into(), has_read: false, has_a_crowd: true }];
        }
        let ripe = self.trial.hold.unwrap_or_default().mul_f64(RIPE);
        let loading = |sent: Sent| Loading {
            node: sent.node.into(),
            has_read: sent.held.is_some(),
            has_a_crowd: sent.at.elapsed() >= ripe,
        };
        self.stage.tap.loading().into_iter().map(loading).collect()
    }

    fn delay_write_at(&self, instance: Option<usize>) {
        self.stage.tap.delay_write(instance.map(|instance| (instance as u16, self.trial.commit_delay)));
    }

    async fn write_is_delayed(&self) {
        self.stage.tap.write_is_delayed.notified().await;
    }

    async fn prove(&self, kind: FaultKind, number: usize, recorder: &Recorder) {
        self.stage.tap.set_trap(None);
        let state = match kind {
            FaultKind::KillHolder => State::Killed,
            FaultKind::FreezeHolder => State::Frozen,
            _ => return,
        };
        let Ok(node) = self.deployment.node(number) else { return };
        let vitals = Vitals::watch(self, node, state, recorder);
        if state == State::Killed {
            vitals.await_death(node, recorder).await;
        }
        self.vitals.borrow_mut().push(vitals);
    }

    fn stop_proving(&self, kind: FaultKind) {
        if kind == FaultKind::FreezeHolder {
            self.vitals.borrow_mut().pop();
        }
    }

    async fn suffer(&self, kind: FaultKind) -> Result<Option<String>> {
        match kind {
            FaultKind::InvalidateAll => self.stage.empty_cache().await.map(|()| Some("cache emptied".into())),
            FaultKind::CutConnections => {
                tokio::try_join!(self.origin.set_stopped(true), self.store.set(Toxic::Cut, true))?;
                tokio::time::sleep(CUT_LASTS).await;
                tokio::try_join!(self.origin.set_stopped(false), self.store.set(Toxic::Cut, false))?;
                Ok(Some("connections cut".into()))
            }
            _ => Ok(None),
        }
    }
}
