//! One trial of `limit` on many pages of the service, as the engine meets it.
//!
//! Of a recording, the 100,000 most popular pages are kept. The first 10,000 are warmed, and the rest start cold.
//! Pages that give no good answer on your test data are left out, and the result says what share that is. No report
//! or error has a recording's paths, addresses, cookies or query values.
//!
//! Every entry that has a query of its own costs a fill, or only that of `--match`. To find those queries, `limit`
//! maps the first page of each `--path`, and two recorded pages of each of the 50 most popular kinds. Pages are of
//! one kind if they differ only in ids, names and query values. It then asks for up to 500 pages cold and warm, and
//! also charges any other query that the cache spares.
//!
//! Warm requests may run a fill's query too, for a few rows such as the user's. Those executions cost nothing. If
//! they run it for ever other rows, the fill cannot be told from them, and costs nothing either. The result says so,
//! and the search is refused if over a tenth of the traffic would then cost the origin nothing.
//!
//! A page's answers are held against its own warm ones, so an empty stand-in is no good answer. A trial whose answers
//! seem good while most fills are cut off is void.

mod fills;
mod likeness;
mod survey;
mod traffic;
mod warming;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::RwLock;

pub use survey::Survey;
pub use traffic::{MOST_PAGES, Traffic, expanded_all};

use super::parts::Linked;
use super::site::Site;
use super::{Deployment, Stage};
use crate::load::{self, Answer, Call, Fleet, HttpRequest, Reading};
use crate::model::history::{Counting, FORMAT, Header, Recorder, Rules, Stream, micros, millis, node_name};
use crate::model::scenario::{FaultKind, Scenario, Service, Target};
use crate::model::units::{count, shown};
use crate::net::Toxic;
use crate::net::resp::Key;
use crate::rig::Part;
use crate::subject::{Start, Subject};
use likeness::Likeness;
use warming::Visitor;

/// Those that need neither a write nor the fill of one key.
pub const FAULTS: [FaultKind; 6] = [
    FaultKind::InvalidateAll,
    FaultKind::LoseEntries,
    FaultKind::KillRedis,
    FaultKind::FreezeRedis,
    FaultKind::StopPostgres,
    FaultKind::RestartInstances,
];

pub struct ManyPages<'a> {
    pub stage: &'a Stage<'a>,
    pub scenario: &'a Scenario,
    survey: &'a Survey,
    deployment: &'a RwLock<Deployment>,
    visits: Arc<Visits>,
    origin: Server<'a>,
    store: Server<'a>,
}

/// The pages as a target of load.
struct Visits {
    site: Site,
    traffic: Traffic,
    likeness: Likeness,
}

/// One of our servers, behind the links of whichever instances there are when a fault strikes.
struct Server<'a> {
    stage: &'a Stage<'a>,
    deployment: &'a RwLock<Deployment>,
    service: Service,
}

impl<'a> ManyPages<'a> {
    pub async fn new(
        stage: &'a Stage<'a>,
        survey: &'a Survey,
        deployment: &'a RwLock<Deployment>,
        scenario: &'a Scenario,
    ) -> Self {
        let visits = Arc::new(Visits {
            site: survey.site(stage, &*deployment.read().await),
            traffic: survey.traffic.clone(),
            likeness: survey.likeness.anew(),
        });
        let [origin, store] = Service::ALL.map(|service| Server { stage, deployment, service });
        Self { stage, scenario, survey, deployment, visits, origin, store }
    }

    /// To Postgres.
    pub fn connections(&self) -> u32 {
        let deployment = self.deployment.try_read();
        deployment.map_or(0, |it| it.nodes().map(|node| node.postgres.connections() as u32).sum())
    }

    async fn restart_instances(&self) -> Result<()> {
        let mut deployment = self.deployment.write().await;
        self.stage.restart_instances(&mut deployment).await?;
        let endpoints = self.visits.site.fleet.0.iter().zip(&deployment.instances);
        endpoints.for_each(|(endpoint, instance)| endpoint.move_to(instance.address));
        Ok(())
    }

    fn settings(&self) -> Vec<(String, String)> {
        let Scenario { about, steady, instances, client, origin, .. } = self.scenario;
        let traffic = &self.survey.traffic;
        let pages = count(traffic.pages.len() as u64, "page");
        let cores = count(origin.cpus.into(), "core");
        let settings = [
            ("Scenario", about.clone()),
            ("Steady readers", format!("{}/s", steady.rate)),
            (
                "Pages",
                if traffic.is_even() { pages } else { format!("{pages}, as popular as they were recorded") },
            ),
            ("Instances", instances.to_string()),
            (
                "Origin",
                format!("{cores}, of which a fill needs one for {}", shown(self.stage.plan.query_time)),
            ),
            ("Client timeout", shown(client.timeout)),
            ("Retries", client.retries.to_string()),
        ];
        settings.map(|(name, value)| (name.into(), value)).into()
    }
}

fn is_in_the_lost_third(key: &Key) -> bool {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish().is_multiple_of(3)
}

#[async_trait(?Send)]
impl Subject for ManyPages<'_> {
    fn target(&self) -> Arc<dyn load::Target> {
        self.visits.clone()
    }

    fn header(&self) -> Header {
        let Self { stage, scenario, .. } = self;
        let ms = |time| millis(micros(time));
        Header {
            format: FORMAT,
            name: stage.plan.name.clone(),
            scenario: scenario.name.clone(),
            trigger: scenario.trigger.clone(),
            command: stage.plan.command.clone(),
            settings: self.settings(),
            versions: stage.versions.clone(),
            instances: scenario.instances,
            query_ms: Some(ms(stage.plan.query_time)),
            rules: Rules {
                counting: Counting::RelayedByKey,
                origin_budget: scenario.judge.origin_budget,
                slo_ms: scenario.judge.slo.map(ms),
                survive: scenario.judge.survive.clone(),
                ..Rules::default()
            },
            ..Header::default()
        }
    }

    /// From nothing, so that no entry of an earlier trial expires in this one.
    async fn prime(&self) -> Result<Start> {
        self.stage.warm_up_from_nothing().await?;
        let visitor = Visitor::new(self.stage, self.survey, &*self.deployment.read().await);
        visitor.warm(self.survey.traffic.warmed()).await;
        self.stage.tap.set_rules(self.survey.rules(self.stage.plan.query_time));
        Ok(Start::Soon)
    }

    async fn inspect(&self, recorder: &Recorder) -> Result<()> {
        self.stage.check_attempts()?;
        self.stage.tap.set_rules(Vec::new());
        for node in self.deployment.read().await.nodes() {
            if let Some(exit) = node.node.exit().await? {
                recorder.note(format!("By itself, {} exited ({}).", node_name(node.number), exit.said));
            }
        }
        for answers in self.visits.likeness.gathered() {
            answers.conclude(recorder, &self.stage.secrets.borrow());
        }
        Ok(())
    }

    fn is_touched_by(&self, _: FaultKind) -> bool {
        true
    }

    fn part(&self, target: Target, _: usize) -> Result<&dyn Part> {
        Ok(if target == Target::Origin { &self.origin } else { &self.store })
    }

    async fn suffer(&self, kind: FaultKind) -> Result<Option<String>> {
        let done = match kind {
            // Nothing else reaches what a process keeps in its memory.
            FaultKind::InvalidateAll if self.survey.outlives_redis() => {
                self.stage.empty_cache().await?;
                self.restart_instances().await?;
                "cache emptied, instances restarted"
            }
            FaultKind::InvalidateAll => self.stage.empty_cache().await.map(|()| "cache emptied")?,
            FaultKind::LoseEntries => {
                let is_lost = |key: &Key| is_in_the_lost_third(key) && !self.stage.is_a_version(key);
                self.stage.evict(is_lost).await.map(|_| "a third of the keys lost")?
            }
            FaultKind::RestartInstances => self.restart_instances().await.map(|()| "instances restarted")?,
            _ => return Ok(None),
        };
        Ok(Some(done.into()))
    }
}

impl load::Target for Visits {
    fn fleet(&self, _: Stream) -> &Fleet {
        &self.site.fleet
    }

    fn request(&self, call: &Call, instance: usize) -> HttpRequest {
        self.site.visit(instance, &self.traffic.page(call.key).request)
    }

    fn warm_up(&self, _: usize) -> Option<HttpRequest> {
        None
    }

    fn read(&self, call: &Call, answer: &Answer) -> Reading {
        self.likeness.of(self.traffic.place(call.key)).check(answer)
    }
}

impl Server<'_> {
    fn linked<'b>(&'b self, deployment: &'b Deployment) -> Linked<'b> {
        let back_since = Instant::now().into();
        Linked { stage: self.stage, deployment, service: self.service, silence: Toxic::Stall, back_since }
    }
}

#[async_trait(?Send)]
impl Part for Server<'_> {
    async fn set_stopped(&self, is_stopped: bool) -> Result<()> {
        self.linked(&*self.deployment.read().await).set_stopped(is_stopped).await
    }

    async fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        self.linked(&*self.deployment.read().await).set_frozen(is_frozen).await
    }
}
