//! A stack with its data seeded and its instances listening, ready for load.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use stampede_service::seed::{Query, Shop};

use super::Plan;
use super::own::Own;
use super::victim::Victim;
use crate::history::{Header, Recorder, micros, millis};
use crate::load::Endpoint;
use crate::observe::{Database, Instances, Nodes, Sessions};
use crate::sql::Measured;
use crate::stack::{Control, Cpus, Instance, Log, Needs, Stack};
use crate::summary::{count, duration};
use crate::{interrupt, progress};

/// Runs that share this run on the same data, with the same timing.
#[derive(Default)]
pub struct Calibrations {
    /// The rows at which a query took the time asked for.
    rows: HashMap<(Query, Duration), u32>,
    own: Option<Measured>,
}

pub struct Rig {
    /// First, so that they end before their servers.
    pub instances: Vec<Instance>,
    pub victim: Arc<Victim>,
    pub stack: Stack,
    /// What each query that is read takes, with the database at rest.
    pub times: HashMap<Query, Duration>,
    pub own: Option<Own>,
}

/// The harness's own connections to the servers.
pub struct Probes {
    pub database: Database,
    pub redis: Nodes,
    pub log: Log,
    /// In place of the log, on a database that we did not start.
    pub sessions: Option<Sessions>,
}

impl Rig {
    pub async fn build(plan: &Plan, cpus: &Cpus, calibrations: &mut Calibrations) -> Result<(Self, Probes)> {
        let max_connections = plan.scenario.origin.max_connections;
        let needs = Needs {
            backend: plan.backend,
            cpus,
            max_connections,
            lock_nodes: plan.lock_nodes(),
            foreign: plan.foreign_url(),
        };
        let (stack, log) = Stack::start(needs).await?;
        let (times, own) = match &plan.sql {
            None => (interrupt::unless(seed(plan, &stack, calibrations)).await?, None),
            Some(sql) => {
                let own = interrupt::unless(Own::fit(plan, sql, &stack, &mut calibrations.own)).await?;
                ([(Query::Trending, own.measured.time)].into(), Some(own))
            }
        };
        let plan = own.as_ref().map_or(plan, |own| &own.plan);

        let (mut database, mut sessions) = (Database::new(stack.database()?), None);
        if let Some(sql) = plan.sql.as_ref().filter(|sql| sql.foreign().is_some()) {
            database = database.without_cpu();
            sessions =
                Some(Sessions::connect(&stack.database()?, &sql.comment, times[&Query::Trending]).await?);
        } else {
            database.execute("CHECKPOINT").await?;
        }
        let redis = Nodes::new((0..stack.redis.len()).map(|node| stack.redis_url(node)))?;
        let wanted = plan.scenario.instances;
        progress::step(format_args!(
            "starting {} with {}",
            count(wanted.into(), "instance"),
            plan.strategy.name
        ));
        let mut flags = plan.serve_flags();
        flags.extend(own.as_ref().map(|own| own.flag.clone()));
        let instances = interrupt::unless(Instance::start(&stack, wanted, &flags)).await?;
        let victim = Arc::new(Victim::new(instances.iter().map(|instance| instance.control.address)));
        Instances(&instances).reset().await?;
        Ok((Self { instances, victim, stack, times, own }, Probes { database, redis, log, sessions }))
    }

    pub fn time_of(&self, query: Query) -> Duration {
        self.times.get(&query).copied().unwrap_or_default()
    }

    pub fn endpoint(&self, instance: usize) -> &Endpoint {
        &self.victim.0.0[instance]
    }

    /// The instances that no fault has killed or frozen, with their numbers.
    pub fn in_service(&self) -> impl Iterator<Item = (usize, &Instance)> {
        self.instances.iter().enumerate().filter(|(number, _)| !self.endpoint(*number).is_out())
    }

    pub fn control(&self) -> Result<&Control> {
        self.in_service().next().map(|(_, instance)| &instance.control).context("no instance is left")
    }

    /// All of the header but its time.
    pub async fn header(&self, plan: &Plan, probes: &mut Probes) -> Result<Header> {
        let mut header = plan.header();
        header.query_ms = Some(millis(micros(self.time_of(plan.scenario.main_query()))));
        let cpus = count(plan.scenario.origin.cpus.into(), "CPU");
        let cpus = if self.stack.pinned { format!("{cpus} of its own") } else { "not pinned".into() };
        header.settings.push(("Postgres".into(), format!("{cpus}, {}", self.stack.backend_name())));
        let versions = [
            ("stampede", env!("CARGO_PKG_VERSION").into()),
            ("PostgreSQL", probes.database.version().await?),
            ("Redis", probes.redis.version().await?),
            ("System", format!("{} {}", std::env::consts::OS, std::env::consts::ARCH)),
        ];
        header.versions = versions.map(|(name, version)| (name.into(), version)).into();
        self.own.iter().for_each(|own| own.describe(&mut header));
        Ok(header)
    }

    /// Where the rig is not what was asked for.
    pub fn note_limits(&self, plan: &Plan, recorder: &Recorder) {
        if !self.stack.pinned && plan.foreign_url().is_none() {
            recorder.note("Postgres could not be given CPUs of its own here, so it competed with the load.");
        }
        if let Some(own) = &self.own {
            return own.note_limits(recorder);
        }
        for (query, time) in &self.times {
            let wanted = plan.scenario.time_of(*query);
            if !wanted.is_zero() && time.abs_diff(wanted) > wanted / 5 {
                recorder.note(format!(
                    "The query took {} at rest, not the {wanted:?} asked for: the machine was busy, or too slow.",
                    duration(millis(micros(*time)))
                ));
            }
        }
    }
}

async fn seed(
    plan: &Plan,
    stack: &Stack,
    calibrations: &mut Calibrations,
) -> Result<HashMap<Query, Duration>> {
    progress::step("seeding the data and calibrating the query");
    let scenario = &plan.scenario;
    let mut shop = Shop::create(&stack.database()?, scenario.origin.products).await?;
    let mut times = HashMap::new();
    for query in [Query::Trending, Query::Product].into_iter().filter(|query| scenario.reads(*query)) {
        let wanted = scenario.time_of(query);
        let cost = match calibrations.rows.get(&(query, wanted)) {
            Some(rows) => shop.cover(query, *rows).await?,
            None => shop.calibrate(query, wanted).await?,
        };
        let (time, rows) = (duration(millis(micros(cost.time))), count(cost.rows.into(), "order"));
        progress::step(format_args!("the query takes {time} over {rows}"));
        calibrations.rows.insert((query, wanted), cost.rows);
        times.insert(query, cost.time);
    }
    shop.close().await?;
    Ok(times)
}
