//! A service that we start from the user's own command, unchanged, behind relays to our servers.

mod discovery;
mod environment;
mod foreign;
mod instance;
mod isolation;
mod keys;
mod parts;
mod plan;
mod probe;
#[allow(dead_code)]
mod recording;
pub mod request;
mod site;
mod stage;
mod stores;
mod tap;
pub mod template;
mod trial;
mod vitals;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::try_join_all;

pub use discovery::{Lease, is_read};
pub use environment::{Addresses, Environment};
pub use keys::Key;
pub use plan::{AuditPlan, Write};
pub use probe::Findings;
use site::Site;
pub use stage::{Deployment, Stage};
pub use tap::{Seen, Sent};
use trial::Ending;
pub use trial::{Pace, Trial, USERS, Untried};
pub use visitor::SignIn;

use super::{Loading, Start, Subject};
use crate::host::progress;
use crate::load;
use crate::model::history::{Counting, FORMAT, Header, Recorder, Rules, micros, millis};
use crate::model::scenario::{FaultKind, Prime, Service, Target};
use crate::model::units::{count, duration};
use crate::net::Toxic;
use crate::rig::Part;
use parts::Linked;
use std::cell::RefCell;
use vitals::{State, Vitals};

/// Enough at once to reach each of an instance's workers, and too few to be a herd.
const WARMING_AT_ONCE: usize = 8;
/// From an answer until its entry is surely stored, and its lock released.
const STORING: Duration = Duration::from_millis(50);
const QUIET_WITHIN: Duration = Duration::from_secs(30);
/// A service may back off from a database that has failed.
const RETRIES_WITHIN: Duration = Duration::from_secs(8);
const AHEAD_OF_HERD: Duration = Duration::from_millis(5);
const WAKING: Duration = Duration::from_millis(200);
/// How long past `--stale-ok` a plain write is waited for.
const WRITE_SHOWS_WITHIN: Duration = Duration::from_secs(2);

/// The fresh instances of one trial.
pub struct App<'a> {
    pub stage: &'a Stage<'a>,
    pub found: &'a Findings,
    pub trial: &'a Trial,
    pub deployment: &'a Deployment,
    origin: Linked<'a>,
    store: Linked<'a>,
    vitals: RefCell<Vec<Vitals>>,
    site: Arc<Site>,
}

impl<'a> App<'a> {
    pub fn new(
        stage: &'a Stage<'a>,
        found: &'a Findings,
        trial: &'a Trial,
        deployment: &'a Deployment,
    ) -> Result<Self> {
        let site = Arc::new(stage.site(&deployment.addresses, &stage.sessions));
        found
            .warm_answers
            .iter()
            .try_for_each(|answer| site.answers.learn(answer))
            .map_err(anyhow::Error::msg)?;
        let [origin, store] = Service::ALL.map(|service| Linked { stage, deployment, service });
        Ok(Self { stage, found, trial, deployment, origin, store, site, vitals: RefCell::default() })
    }

    async fn read(&self, instance: usize) -> Result<()> {
        match self.site.read_one(instance).await {
            Ok(_) => Ok(()),
            Err(why) => Err(self.stage.blame(&self.deployment.instances[instance], why).await),
        }
    }

    async fn read_all(&self, each: usize) -> Result<()> {
        let instances = self.deployment.instances.len();
        try_join_all((0..each * instances).map(|turn| self.read(turn % instances))).await.map(drop)
    }

    /// One instance at a time first, so that warming is no stampede itself.
    async fn warm(&self) -> Result<()> {
        for instance in 0..self.deployment.instances.len() {
            self.read(instance).await?;
        }
        self.read_all(WARMING_AT_ONCE).await?;
        self.quiet().await;
        Ok(())
    }

    /// Returns when the load is to end.
    pub async fn end(&self, ending: Ending) {
        if let Ending::After(time) = ending {
            return tokio::time::sleep(time).await;
        }
        let (began, fills) = (Instant::now(), self.stage.tap.fills());
        let patience = RETRIES_WITHIN + self.trial.hold.unwrap_or_default();
        while self.stage.tap.fills() == fills && began.elapsed() < patience {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    async fn quiet(&self) {
        let began = Instant::now();
        while !self.stage.tap.loading().is_empty() && began.elapsed() < QUIET_WITHIN {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        tokio::time::sleep(STORING).await;
    }
}

#[async_trait(?Send)]
impl Subject for App<'_> {
    fn target(&self) -> Arc<dyn load::Target> {
        self.site.clone()
    }

    fn header(&self) -> Header {
        let (Self { stage, found, trial, .. }, scenario) = (self, &self.trial.scenario);
        let ms = |time| millis(micros(time));
        let herd = format!("{} in {:?}", count(scenario.herd.users.into(), "user"), scenario.herd.window);
        let settings = [
            ("Scenario", Some(scenario.about.clone())),
            ("Herd", Some(herd)),
            ("Steady readers", (scenario.steady.rate > 0.0).then(|| format!("{}/s", scenario.steady.rate))),
            ("Instances", Some(scenario.instances.to_string())),
            ("Cached statement", Some(stage.shown(&found.cached.shape))),
            ("Held for", trial.hold.map(|hold| duration(ms(hold)))),
            ("Client timeout", Some(duration(ms(scenario.client.timeout)))),
            ("Retries", (scenario.client.retries > 0).then(|| scenario.client.retries.to_string())),
        ];
        Header {
            format: FORMAT,
            name: stage.plan.name.clone(),
            scenario: scenario.name.clone(),
            trigger: if scenario.prime == Prime::Cold { "miss".into() } else { scenario.trigger.clone() },
            command: stage.plan.command.clone(),
            settings: settings.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect(),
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
        let (stage, scenario) = (self.stage, &self.trial.scenario);
        if scenario.prime == Prime::Warm || !self.found.outlives_redis {
            self.warm().await?;
        }
        if scenario.prime != Prime::Warm && !self.found.outlives_redis {
            stage.empty_cache().await?;
        }
        stage.tap.set_hold(self.trial.hold);
        let Some(fresh_for) = stage.plan.fresh_for.filter(|_| scenario.prime == Prime::Expiring) else {
            return Ok(Start::Soon);
        };
        // This fill is held too, since an early refresh goes by how long the last one took.
        // Entries that the instances keep apart are filled at once, so that they expire together.
        if self.found.outlives_redis {
            self.read_all(1).await?
        } else {
            self.read(0).await?
        }
        let zero = SystemTime::now() + fresh_for + STORING - scenario.trigger_at;
        self.quiet().await;
        let wait = zero.duration_since(SystemTime::now() + WAKING).unwrap_or_default();
        if wait > Duration::from_secs(2) {
            progress::step(format_args!("  waiting {} for the entry to age", duration(millis(micros(wait)))));
        }
        tokio::time::sleep(wait).await;
        Ok(Start::At(zero))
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
        for (number, instance) in self.deployment.instances.iter().enumerate() {
            if let Some(exit) = instance.node.exit().await?.filter(|_| !self.site.fleet.0[number].is_out()) {
                recorder.note(format!("Instance {number} exited by itself ({}).", exit.said));
            }
        }
        self.site.answers.conclude(recorder, &self.stage.secrets.borrow());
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
            Target::Holder => &self.deployment.instances[number].node,
            _ => &self.store,
        })
    }

    fn loading(&self, _: &Recorder) -> Vec<Loading> {
        // By then a crowd is waiting, and most of the hold is left.
        let ripe = self.trial.hold.unwrap_or_default() * 3 / 8;
        let loading = |sent: Sent| Loading {
            node: sent.instance.into(),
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
        let vitals = Vitals::watch(self, number, state, recorder);
        if state == State::Killed {
            vitals.await_death(self, number, recorder).await;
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

pub const LIMITS: &str = "The query was made slow by holding its answer, which uses no database CPU, so queries \
    did not slow each other as they would in production. All instances shared this machine, so a lock on a file \
    or in shared memory held across them, as it would not in a fleet.";

/// What became of a plain write, with no fill under way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlainWrite {
    Shows,
    /// It is in the data, but the cache goes on serving the old value.
    ShowsOnlyAfterAMiss,
    NeverShows,
}

impl Stage<'_> {
    /// Proves that a write's version can be found in a later body, or no stale read could be. Also times the write.
    pub async fn try_write(&self) -> Result<(PlainWrite, Duration)> {
        // A new instance: discovery has deleted keys under the last, so it could refill for reasons of its own.
        let one = self.deploy(1).await?;
        let mut site = self.site(&one.addresses, &self.sessions);
        if let Err(why) = site.read_one(0).await {
            return Err(self.blame(&one.instances[0], why).await);
        }
        tokio::time::sleep(STORING).await;
        let sent = Instant::now();
        let (version, took) = match site.write_one(0).await {
            Ok(version) => (version, sent.elapsed()),
            Err(why) => return Err(self.blame(&one.instances[0], why).await),
        };
        let shows =
            async |site: &Site| site.read_one(0).await.is_ok_and(|it| site.version_in(it.body()) == version);
        let began = Instant::now();
        while began.elapsed() < self.plan.stale_ok + WRITE_SHOWS_WITHIN {
            if shows(&site).await {
                return Ok((PlainWrite::Shows, took));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        drop(one);
        let fresh = self.deploy(1).await?;
        site.move_to(&fresh.addresses);
        Ok((if shows(&site).await { PlainWrite::ShowsOnlyAfterAMiss } else { PlainWrite::NeverShows }, took))
    }
}
