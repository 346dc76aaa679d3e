//! Our own service as a subject: servers with their data seeded, and instances that listen.

mod inspect;
mod instance;
mod plan;
mod routes;
mod user_query;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use stampede_service::control::Priming;
use stampede_service::seed::{Query, Shop};
use stampede_service::{PREFIX, product_key};

pub use instance::{APPLICATION, Instance};
pub use plan::RunPlan;
use routes::Routes;
use user_query::UserQuery;

use super::sql::Measured;
use super::{Start, Subject};
use crate::host::cpus::Cpus;
use crate::host::{interrupt, progress};
use crate::load::{self, Endpoint, Fleet};
use crate::model::history::{Header, Record, Recorder, micros, millis};
use crate::model::scenario::{FaultKind, Prime, Target};
use crate::model::units::{count, shown};
use crate::rig::{Log, Part, Servers};

/// Runs that share this run on the same data, with the same timing.
#[derive(Default)]
pub struct Calibrations {
    /// The rows at which a query took the time asked for.
    rows: HashMap<(Query, Duration), u32>,
    own: Option<Measured>,
}

pub struct Demo {
    /// First, so that they end before their servers.
    pub instances: Vec<Instance>,
    pub servers: Servers,
    /// As it was asked for, or fitted to the user's query.
    pub plan: RunPlan,
    routes: Arc<Routes>,
    /// What each query that is read takes, with the database at rest.
    times: HashMap<Query, Duration>,
    own: Option<UserQuery>,
    versions: Vec<(String, String)>,
}

impl Demo {
    /// Also returns Postgres's log, unless the database is the user's. `seeded` are servers that have the data.
    pub async fn start(
        plan: &RunPlan,
        cpus: &Cpus,
        calibrations: &mut Calibrations,
        seeded: Option<(Servers, Log)>,
    ) -> Result<(Self, Option<Log>)> {
        let max_connections = plan.scenario.origin.max_connections;
        let has_data = seeded.is_some();
        let (mut servers, log) = match seeded {
            Some((mut servers, log)) => servers.renew().await.map(|()| (servers, Some(log)))?,
            None => Servers::start(plan.backend, cpus, max_connections, plan.foreign_url()).await?,
        };
        let fails_over = plan.scenario.faults.iter().any(|fault| fault.kind == FaultKind::FailOverRedis);
        servers.start_redis(plan.lock_nodes(), plan.scenario.redis.latency, fails_over).await?;
        let (times, own) = match &plan.sql {
            None => (interrupt::unless(seed(plan, &servers, has_data, calibrations)).await?, None),
            Some(sql) => {
                let own =
                    interrupt::unless(UserQuery::fit(plan, sql, &servers, &mut calibrations.own)).await?;
                ([(Query::Trending, own.measured.time)].into(), Some(own))
            }
        };
        let plan = own.as_ref().map_or(plan, |own| &own.plan).clone();
        if log.is_some() {
            sqlx::raw_sql("CHECKPOINT").execute(&servers.harness).await?;
        }
        let versions = servers.versions().await?;
        let wanted = plan.scenario.instances;
        progress::step(format_args!(
            "starting {} with {}",
            count(wanted.into(), "instance"),
            plan.strategy.name
        ));
        let mut flags = plan.serve_flags();
        flags.extend(own.as_ref().map(|own| own.flag.clone()));
        // In a collapse it takes every CPU that it may, and a search would then measure an origin with less than its own.
        if plan.scenario.limit_trial.is_some() && cpus.are_shared_with_postgres() {
            flags.push("--one-thread".into());
        }
        let instances = interrupt::unless(Instance::start(&servers, wanted, &flags)).await?;
        let endpoints = instances.iter().map(|instance| Endpoint::new(instance.address.get(), None));
        let routes = Arc::new(Routes(Fleet(endpoints.collect())));
        Ok((Self { instances, servers, plan, routes, times, own, versions }, log))
    }

    pub fn time_of(&self, query: Query) -> Duration {
        self.times.get(&query).copied().unwrap_or_default()
    }

    /// The instances that no fault has killed or frozen, with their numbers.
    pub fn in_service(&self) -> impl Iterator<Item = (usize, &Instance)> {
        self.instances.iter().enumerate().filter(|(number, _)| !self.routes.0.0[*number].is_out())
    }

    fn has_a_warmer(&self) -> bool {
        self.plan.strategy.prewarm && self.plan.scenario.reads(Query::Trending)
    }

    fn any_instance(&self) -> Result<&Instance> {
        self.in_service().next().map(|(_, instance)| instance).context("no instance is left")
    }

    /// Drops every third product from Redis and from each instance's memory. Returns how many Redis had.
    async fn lose_entries(&self) -> Result<u64> {
        let keys =
            Vec::from_iter((3..=self.plan.scenario.origin.products as i32).step_by(3).map(product_key));
        let mut lost = 0;
        for keys in keys.chunks(1000) {
            let mut lose = redis::cmd("EVAL");
            lose.arg(include_str!("lose.lua")).arg(0).arg(PREFIX).arg(keys);
            lost += self.servers.redis[0].ask::<u64>(&lose).await?;
        }
        Ok(lost)
    }
}

#[async_trait(?Send)]
impl Subject for Demo {
    fn target(&self) -> Arc<dyn load::Target> {
        self.routes.clone()
    }

    fn header(&self) -> Header {
        let mut header = self.plan.header();
        let scenario = &self.plan.scenario;
        header.query_ms = Some(millis(micros(self.time_of(scenario.main_query()))));
        header.versions = self.versions.clone();
        let cpus = count(scenario.origin.cpus.into(), "CPU");
        let cpus =
            if self.servers.postgres.pinned { format!("{cpus} of its own") } else { "not pinned".into() };
        header
            .settings
            .push(("Postgres".into(), format!("{cpus}, {}", self.servers.launcher.backend_name())));
        self.own.iter().for_each(|own| own.describe(&mut header));
        header
    }

    async fn prime(&self) -> Result<Start> {
        let scenario = &self.plan.scenario;
        if let Some(room_kb) = scenario.redis.room_kb {
            self.servers.limit_redis_memory(room_kb).await?;
        }
        if scenario.prime == Prime::Cold {
            return Ok(Start::Soon);
        }
        progress::step("priming the cache");
        let priming = Priming {
            prime: scenario.prime,
            lead: scenario.priming_lead(),
            trending: self.times.get(&Query::Trending).copied(),
            products: scenario.primed_products(),
            product_time: self.time_of(Query::Product),
        };
        let trigger: SystemTime =
            self.any_instance()?.call("prime", &priming).await.context("cannot prime the cache")?;
        Ok(if scenario.prime == Prime::Warm { Start::Soon } else { Start::At(trigger - scenario.trigger_at) })
    }

    /// A warmer fills a cold cache as its instance starts, which is when the readers arrive.
    async fn start_background_work(&self, recorder: &Recorder) {
        if !self.plan.scenario.redis.latency.is_zero() && !self.plan.is_touched_by(FaultKind::FreezeRedis) {
            recorder.record(Record::Untouched("redis.latency".into()));
        }
        if self.has_a_warmer() {
            recorder.clock.sleep_until(micros(self.plan.scenario.steady_start())).await;
            for (_, instance) in self.in_service() {
                if let Err(error) = instance.call::<()>("start-warmer", &()).await {
                    recorder.doubt(format!("a warmer did not start ({error})"), "run it again");
                }
            }
        }
    }

    async fn inspect(&self, recorder: &Recorder) -> Result<()> {
        self.note_limits(recorder);
        self.record_stored_versions(recorder).await;
        self.doubt_crashes(recorder).await
    }

    fn is_touched_by(&self, kind: FaultKind) -> bool {
        self.plan.is_touched_by(kind)
    }

    async fn choose(&self, target: Target) -> Result<usize> {
        if target != Target::LockNode {
            return Ok(0);
        }
        for (number, node) in self.servers.redis.iter().enumerate().skip(1) {
            if node.is_running().await? {
                return Ok(number);
            }
        }
        bail!("no lock node was left")
    }

    fn part(&self, target: Target, number: usize) -> Result<&dyn Part> {
        Ok(match target {
            Target::Origin => &self.servers.postgres,
            Target::Holder => &self.instances[number].node,
            _ => &self.servers.redis[number],
        })
    }

    /// Our own writes never wait for a fill, so one that ended after it came too late.
    async fn prove(&self, kind: FaultKind, holder: usize, recorder: &Recorder) {
        if kind == FaultKind::RacingWrite && recorder.loading().first() != Some(&Some(holder as u16)) {
            recorder.doubt("the query ended before the write was acknowledged", "raise --query-time");
        }
    }

    async fn suffer(&self, kind: FaultKind) -> Result<Option<String>> {
        Ok(match kind {
            FaultKind::InvalidateAll => {
                self.any_instance()?.call::<()>("invalidate-all", &()).await?;
                Some("all keys invalidated".into())
            }
            FaultKind::FailOverRedis => {
                self.servers.fail_over().await?;
                Some("Redis failed over".into())
            }
            FaultKind::LoseEntries => {
                let lost = self.lose_entries().await?;
                (lost > 0).then(|| format!("{} lost", count(lost, "key")))
            }
            FaultKind::CutConnections => {
                let sessions = sqlx::query(include_str!("cut.sql")).bind(format!("{APPLICATION}%"));
                sessions.execute(&self.servers.harness).await?;
                for kind in ["pubsub", "normal"] {
                    self.servers.redis[0]
                        .ask::<u64>(redis::cmd("CLIENT").arg(["KILL", "TYPE", kind].as_slice()))
                        .await?;
                }
                Some("connections cut".into())
            }
            FaultKind::RestartInstances => {
                let restart = async |(number, instance): (usize, &Instance)| {
                    instance.restart().await?;
                    self.routes.0.0[number].move_to(instance.address.get());
                    if self.has_a_warmer() {
                        instance.call::<()>("start-warmer", &()).await?;
                    }
                    anyhow::Ok(())
                };
                try_join_all(self.in_service().map(restart)).await?;
                Some("instances restarted".into())
            }
            FaultKind::StopWarmer => {
                let mut stopped = false;
                for (_, instance) in self.in_service() {
                    stopped |= instance.call::<bool>("stop-warmer", &()).await?;
                }
                ensure!(stopped, "the warmer was not running");
                Some("warmer stopped".into())
            }
            _ => None,
        })
    }
}

async fn seed(
    plan: &RunPlan,
    servers: &Servers,
    has_data: bool,
    calibrations: &mut Calibrations,
) -> Result<HashMap<Query, Duration>> {
    let scenario = &plan.scenario;
    let database = servers.database()?;
    let mut shop = if has_data {
        Shop::open(&database).await?
    } else {
        progress::step("seeding the data and calibrating the query");
        Shop::create(&database, scenario.origin.products).await?
    };
    let mut times = HashMap::new();
    for query in [Query::Trending, Query::Product].into_iter().filter(|query| scenario.reads(*query)) {
        let wanted = scenario.time_of(query);
        // A recovery limit is in proportion to the origin's capacity, so that must not wander.
        if query == Query::Product
            && scenario.limit_trial.is_some()
            && !wanted.is_zero()
            && let Some(time) = shop.steady_products(wanted).await?
        {
            times.insert(query, time);
            continue;
        }
        let cost = match calibrations.rows.get(&(query, wanted)) {
            Some(rows) => shop.cover(query, *rows).await?,
            None => shop.calibrate(query, wanted).await?,
        };
        let time = shown(cost.time);
        let rows = count(cost.rows.into(), "order");
        progress::step(format_args!("the query takes {time} over {rows}"));
        calibrations.rows.insert((query, wanted), cost.rows);
        times.insert(query, cost.time);
    }
    if scenario.has_slow_keys() && !has_data {
        shop.add_slow_products(scenario.origin.slow_products, scenario.origin.slow_time).await?;
    }
    shop.close().await?;
    Ok(times)
}
