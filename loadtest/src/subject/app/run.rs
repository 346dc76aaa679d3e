//! One scenario on one page of the service, as the engine meets it.

use std::cell::RefCell;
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
use super::{Deployment, Stage, Trial, node_name};
use crate::load;
use crate::model::history::{Counting, FORMAT, Header, Record, Recorder, Rules, micros, millis};
use crate::model::scenario::{FaultKind, Prime, Service, Target};
use crate::model::units::{count, shown};
use crate::net::Toxic;
use crate::rig::Part;
use crate::subject::{Loading, Start, Subject};

/// A service may back off from a database that has failed.
const RETRIES_WITHIN: Duration = Duration::from_secs(8);
const AHEAD_OF_HERD: Duration = Duration::from_millis(5);
/// So far through a hold, a crowd is waiting, and most of the hold is left.
const RIPE: f64 = 0.375;
/// Once the entries around the raced one are gone, readers come for this long: six or more of them.
const LAST_LOOK: Duration = Duration::from_millis(400);

pub const LIMITS: &str = "The query was made slow by holding its answer, which uses no database CPU, so queries \
    did not slow each other as they would in production.";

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
    origin: Linked<'a>,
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
        let sessions = if page.is_per_session { &stage.sessions[..1] } else { &stage.sessions[..] };
        let mut site = stage.site(deployment, &page.request, sessions);
        site.copies = trial.copies.unwrap_or(site.copies);
        let site = Arc::new(site);
        page.warm_answers
            .iter()
            .try_for_each(|answer| site.answers.learn(answer))
            .map_err(anyhow::Error::msg)?;
        let [origin, store] = Service::ALL.map(|service| Linked { stage, deployment, service });
        Ok(Self {
            stage,
            page,
            trial,
            deployment,
            site,
            origin,
            store,
            strangers: RefCell::default(),
            vitals: RefCell::default(),
            uncovered: RefCell::new(Ok(false)),
        })
    }

    /// Returns when the load is to end.
    pub async fn end(&self, ending: Ending) {
        if let Ending::After(time) = ending {
            tokio::time::sleep(time).await;
            let uncovered = self.uncover_the_raced_entry().await;
            *self.uncovered.borrow_mut() = uncovered;
            return;
        }
        let began = Instant::now();
        let fills = self.stage.tap.fills();
        let patience = RETRIES_WITHIN + self.trial.hold.unwrap_or_default();
        while self.stage.tap.fills() == fills && began.elapsed() < patience {
            tokio::time::sleep(Duration::from_millis(2)).await;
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
            ("Held for", hold.map(shown)),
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
            query_ms: trial.hold.map(ms),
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

    /// On loopback, a look at the cache and the claim that follows it are microseconds apart, so a lock that is
    /// not atomic would fail only now and then. It fails each time if several readers look at the same moment.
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
        self.stage.tap.set_rules(Vec::new());
        let was_struck = |number| self.vitals.borrow().iter().any(|vitals| vitals.number == number);
        for node in self.deployment.nodes().filter(|node| !was_struck(node.number)) {
            if let Some(exit) = node.node.exit().await? {
                recorder.note(format!("By itself, {} exited ({}).", node_name(node.number), exit.said));
            }
        }
        self.site.answers.conclude(recorder, &self.stage.secrets.borrow());
        if self.uncovered.replace(Ok(false))? {
            recorder.note(UNCOVERED);
        }
        if let Some(time) = self.trial.old_after_plain_write {
            recorder.record(Record::OldAfterPlainWrite { for_ms: millis(micros(time)) });
        }
        if self.trial.hold.is_some() {
            recorder.note(LIMITS);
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
        let ripe = self.trial.hold.unwrap_or_default().mul_f64(RIPE);
        let loading = |sent: Sent| Loading {
            node: sent.node.into(),
            has_read: sent.held.is_some(),
            has_a_crowd: sent.at.elapsed() >= ripe,
        };
        self.stage.tap.loading().into_iter().map(loading).collect()
    }

    async fn prove(&self, kind: FaultKind, number: usize, recorder: &Recorder) {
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
        if kind != FaultKind::InvalidateAll {
            return Ok(None);
        }
        self.stage.empty_cache().await?;
        Ok(Some("cache emptied".into()))
    }
}
