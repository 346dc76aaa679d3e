//! Everything that decides a run, checked and in plain values.

use std::sync::Arc;

use stampede_cache::{Early, Lock, Store, Strategy};
use stampede_service::seed::Query;
use url::Url;

use crate::model::history::{Counting, FORMAT, Header, Rules, Stream, micros, millis};
use crate::model::pace::Spread;
use crate::model::scenario::{FaultKind, Scenario, ScenarioFile, flags_of};
use crate::model::units::count;
use crate::rig::Backend;
use crate::subject::sql::Sql;

/// Connection slots that instances leave free when they open their pools ahead of the load.
const SPARE_CONNECTIONS: u32 = 5;

#[derive(Clone, Debug)]
pub struct RunPlan {
    pub source: ScenarioFile,
    /// The source's scenario, with the flags applied.
    pub scenario: Scenario,
    pub strategy: Strategy,
    pub seed: u64,
    pub backend: Backend,
    /// The command that repeats this run.
    pub command: String,
    pub name: Option<String>,
    pub require: Vec<String>,

    /// The user's own query, in place of ours.
    pub sql: Option<Arc<Sql>>,
}

impl RunPlan {
    /// The database, where it is not one that we start.
    pub fn foreign_url(&self) -> Option<&Url> {
        Some(&self.sql.as_ref()?.foreign()?.url)
    }

    /// All that its Postgres is made from, if the run leaves that as it found it. Runs that agree can share one.
    pub fn shareable_database(&self) -> Option<String> {
        let scenario = &self.scenario;
        let disturbs = |kind: FaultKind| kind.writes() || kind == FaultKind::StopPostgres;
        let is_changed =
            scenario.write.rate > 0.0 || scenario.faults.iter().any(|fault| disturbs(fault.kind));
        let reads =
            [scenario.reads(Query::Trending), scenario.reads(Query::Product), scenario.has_slow_keys()];
        (self.sql.is_none() && !is_changed).then(|| format!("{:?}", (self.backend, &scenario.origin, reads)))
    }

    pub fn lock_nodes(&self) -> u8 {
        if self.strategy.lock == Lock::Redlock { self.scenario.redis.lock_nodes } else { 0 }
    }

    /// Whether the strategy uses what this fault breaks.
    pub fn is_touched_by(&self, fault: FaultKind) -> bool {
        match fault {
            FaultKind::KillLockNode => self.strategy.lock == Lock::Redlock,
            FaultKind::OtherUsers => false,
            FaultKind::StopWarmer => self.strategy.prewarm,
            _ if fault.needs_the_first_primary() || fault == FaultKind::InvalidateAll => {
                self.strategy.store != Store::Nothing
            }
            _ => true,
        }
    }

    pub fn serve_flags(&self) -> Vec<String> {
        let Scenario { pool, origin, instances, cache, .. } = &self.scenario;
        // Pools start full if all fit in Postgres. Otherwise they grow on demand, as they would have to.
        let fits = pool.size * u32::from(*instances) + SPARE_CONNECTIONS <= origin.max_connections;
        let mut flags = vec![
            format!("--strategy={}", self.strategy.name),
            format!("--pool={}", pool.size),
            format!("--pool-min={}", if fits { pool.size } else { 0 }),
            format!("--acquire-timeout={}us", pool.acquire_timeout.as_micros()),
            format!("--inject-latency={}us", origin.injected_latency.as_micros()),
        ];
        flags.extend(flags_of(cache).map(|(name, value)| format!("--{name}={value}")));
        flags
    }

    /// The part of the header that is known before anything has started.
    pub fn header(&self) -> Header {
        let scenario = &self.scenario;
        let of_lock = |time| (self.strategy.lock != Lock::None).then(|| millis(micros(time)));
        Header {
            format: FORMAT,
            name: self
                .name
                .clone()
                .unwrap_or_else(|| format!("{} under {}", scenario.name, self.strategy.name)),
            scenario: scenario.name.clone(),
            strategy: Some(self.strategy.name.into()),
            trigger: scenario.trigger.clone(),
            command: self.command.clone(),
            settings: self.settings(),
            instances: scenario.instances,
            lease_ms: of_lock(self.strategy.lease),
            lock_wait_ms: of_lock(self.strategy.lock_wait),
            pool_size: Some(scenario.pool.size),
            max_connections: Some(scenario.origin.max_connections),
            rules: Rules {
                counting: Counting::Logged,
                origin_budget: scenario.judge.origin_budget,
                slo_ms: scenario.judge.slo.map(|slo| millis(micros(slo))),
                premise: scenario.judge.premise.clone(),
                survive: scenario.judge.survive.clone(),
                require: self.require.clone(),
                ..Rules::default()
            },
            ..Header::default()
        }
    }

    fn settings(&self) -> Vec<(String, String)> {
        let (Scenario { herd, steady, surge, bystander, write, pool, client, origin, redis, .. }, strategy) =
            (&self.scenario, &self.strategy);
        let keys =
            |stream| match (self.scenario.keys(stream).spread, count(origin.products.into(), "product")) {
                (Spread::One, _) => "the hot key".to_owned(),
                (Spread::Uniform, products) => format!("{products}, uniform"),
                (Spread::Zipf, products) => format!("{products}, Zipf"),
                (Spread::EightyTwenty, products) => format!("{products}, 80/20"),
                (Spread::NinetyTen, products) => format!("{products}, 90/10"),
                (Spread::Slow, _) => format!(
                    "{} of {:?} each",
                    count(origin.slow_products.into(), "slow product"),
                    origin.slow_time
                ),
            };
        let users = count(herd.users.into(), "user");
        let locks = strategy.lock != Lock::None;
        let settings = [
            (true, "Scenario", self.scenario.about.clone()),
            (herd.users > 0, "Herd", format!("{users} in {:?}, for {}", herd.window, keys(Stream::Herd))),
            (steady.rate > 0.0, "Steady readers", format!("{}/s, for {}", steady.rate, keys(Stream::Steady))),
            (surge.rate > 0.0, "Surge", format!("{}/s more, for {:?}", surge.rate, surge.lasts)),
            (!redis.latency.is_zero(), "Redis latency", format!("{:?}", redis.latency)),
            (bystander.rate > 0.0, "Bystanders", format!("{}/s", bystander.rate)),
            (write.rate > 0.0, "Writes", format!("{}/s, to {}", write.rate, keys(Stream::Write))),
            (true, "Instances", self.scenario.instances.to_string()),
            (true, "Pool", format!("{}, with a wait of up to {:?}", pool.size, pool.acquire_timeout)),
            (true, "Client timeout", format!("{:?}", client.timeout)),
            (
                client.retries > 0,
                "Retries",
                format!("{}, with a backoff of {:?}", client.retries, client.backoff),
            ),
            (
                !origin.injected_latency.is_zero(),
                "Injected latency",
                format!("{:?}", origin.injected_latency),
            ),
            (strategy.store != Store::Nothing, "TTL", format!("{:?}", strategy.ttl)),
            (strategy.jitter > 0.0, "Jitter", format!("±{:.0}%", strategy.jitter * 100.0)),
            (strategy.early != Early::Off, "Beta", strategy.beta.to_string()),
            (!strategy.stale_for.is_zero(), "Stale for", format!("{:?}", strategy.stale_for)),
            (locks, "Lease", format!("{:?}", strategy.lease)),
            (locks, "Lock wait", format!("{:?}", strategy.lock_wait)),
            (strategy.prewarm, "Warmed every", format!("{:?}", strategy.warm_interval())),
            (true, "Seed", self.seed.to_string()),
        ];
        let shown = settings.into_iter().filter(|(applies, _, value)| *applies && !value.is_empty());
        shown.map(|(_, name, value)| (name.into(), value)).collect()
    }
}
