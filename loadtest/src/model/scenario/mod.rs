//! A scenario is plain data: the load, the servers, the faults, and what it means to survive them.
//!
//! Its field names are a stored format. Times count from the start of load.

mod audit;
mod built_in;
mod check;
mod fault;
mod file;
mod resize;
#[cfg(test)]
mod tests;
mod tuning;

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
pub use stampede_service::control::Prime;
use stampede_service::seed::Query;

pub use audit::{Audit, AuditFault, Outlasts, Readers, When};
pub use built_in::{AUDITED, built_in, text_of};
pub use check::MOST_REQUESTS;
pub use fault::{Action, FaultKind, PlannedFault, Service, Target};
pub use file::{ScenarioFile, read_toml};
pub use resize::LOWEST_RATE;
pub use tuning::{Tuning, flags_of};

use crate::model::history::Stream;
use crate::model::pace::{Keys, Spread};
use crate::model::term::{Measure, Term};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub format: u32,
    pub name: String,
    pub about: String,
    pub instances: u16,
    /// For terms that depend on the number of pools.
    pub matrix_instances: Option<u16>,
    pub prime: Prime,
    /// What happens at `trigger_at`, in a word or two.
    pub trigger: String,
    #[serde(with = "humantime_serde")]
    pub trigger_at: Duration,
    /// The load lasts at least this long, and then until the service has recovered.
    #[serde(with = "humantime_serde")]
    pub duration: Duration,
    /// How long after its least length the load goes on for a service that does not recover.
    #[serde(with = "humantime_serde")]
    pub recovery_wait: Duration,
    pub origin: OriginSettings,
    pub pool: PoolSettings,
    pub cache: Tuning,
    pub redis: RedisSettings,
    pub client: ClientSettings,
    pub herd: HerdSettings,
    pub steady: Flow,
    pub surge: Surge,
    pub bystander: Bystander,
    pub write: Flow,
    #[serde(rename = "fault")]
    pub faults: Vec<PlannedFault>,
    pub judge: Judge,
    pub audit: Option<Audit>,
    /// Fields that take the place of those above under `--small`.
    pub small: Option<toml::Table>,
    /// What the project's own tests require of a built-in scenario.
    pub self_test: IgnoredAny,
    #[serde(skip)]
    pub limit_trial: Option<LimitTrial>,
}

/// What makes a run a trial of `limit`. Its steady readers stop at `duration`, recovered or not.
#[derive(Clone, Debug, Default)]
pub struct LimitTrial {
    /// The rates that follow, one after another, until the service heals.
    pub shedding: Vec<u32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OriginSettings {
    #[serde(with = "humantime_serde")]
    pub query_time: Duration,
    #[serde(with = "humantime_serde")]
    pub product_time: Duration,
    pub products: u32,
    /// How many products are read under `keys = "slow"`, and how long each takes.
    pub slow_products: u32,
    #[serde(with = "humantime_serde")]
    pub slow_time: Duration,
    pub max_connections: u32,
    pub cpus: u16,
    /// Added by the service to each database call.
    #[serde(with = "humantime_serde")]
    pub injected_latency: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSettings {
    pub size: u32,
    #[serde(with = "humantime_serde")]
    pub acquire_timeout: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RedisSettings {
    /// Redis evicts by `allkeys-lru` once it holds this much more than when the load began.
    pub room_kb: Option<u32>,
    pub lock_nodes: u8,
    /// Added to each round trip between an instance and Redis.
    #[serde(with = "humantime_serde")]
    pub latency: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientSettings {
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    pub retries: u8,
    /// The pause before the first retry. It doubles each time, and each pause is spread by ±50%.
    #[serde(with = "humantime_serde")]
    pub backoff: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HerdSettings {
    pub users: u32,
    #[serde(with = "humantime_serde")]
    pub window: Duration,
    /// By default, those of the steady readers.
    pub keys: Option<Spread>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Flow {
    pub rate: f64,
    pub keys: Spread,
    #[serde(with = "humantime_serde")]
    pub from: Option<Duration>,
    /// It starts only when the faults are over, whenever that is.
    #[serde(skip)]
    pub follows_faults: bool,
}

/// More steady readers, from the trigger on.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Surge {
    pub rate: f64,
    #[serde(rename = "for", with = "humantime_serde")]
    pub lasts: Duration,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bystander {
    pub rate: f64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Judge {
    pub origin_budget: u64,
    #[serde(with = "humantime_serde")]
    pub slo: Option<Duration>,
    pub premise: Vec<String>,
    pub survive: Vec<String>,
}

impl Scenario {
    /// The longest that a reader may wait and the terms still hold.
    pub fn patience(&self) -> Duration {
        let terms: Vec<Term> = Term::all(&self.judge.survive).collect();
        let is_by_outcome = terms.is_empty() || terms.iter().any(|term| term.measure() == Measure::Outcome);
        let waits = terms.iter().filter(|term| {
            term.measure() == Measure::Latency && matches!(term.parts(), ("requests" | "herd" | "steady", _))
        });
        let limits = waits.filter_map(|term| Duration::try_from_secs_f64(term.ceiling()? / 1000.0).ok());
        let gives_up = self.client.timeout.saturating_mul(u32::from(self.client.retries).saturating_add(1));
        limits.chain(self.judge.slo.filter(|_| is_by_outcome)).fold(gives_up, Duration::min)
    }

    pub fn keys(&self, stream: Stream) -> Keys {
        let spread = match stream {
            Stream::Herd => self.herd.keys.unwrap_or(self.steady.keys),
            Stream::Steady => self.steady.keys,
            Stream::Write => self.write.keys,
            Stream::Bystander => Spread::One,
        };
        Keys {
            spread,
            products: if spread == Spread::Slow { self.origin.slow_products } else { self.origin.products },
        }
    }

    /// Whether any reader asks for what this query loads.
    pub fn reads(&self, query: Query) -> bool {
        let readers = [(Stream::Herd, self.herd.users > 0), (Stream::Steady, self.steady.rate > 0.0)];
        readers.into_iter().any(|(stream, present)| {
            present && (self.keys(stream).spread == Spread::One) == (query == Query::Trending)
        })
    }

    pub fn has_slow_keys(&self) -> bool {
        Stream::ALL.into_iter().any(|stream| self.keys(stream).spread == Spread::Slow)
    }

    /// The query that `--query-time` sets and `query_ms` reports.
    pub fn main_query(&self) -> Query {
        if self.reads(Query::Trending) { Query::Trending } else { Query::Product }
    }

    pub fn time_of(&self, query: Query) -> Duration {
        match query {
            Query::Trending => self.origin.query_time,
            Query::Product => self.origin.product_time,
        }
    }

    /// Readers would fill a cold cache, so there they start with the herd.
    pub fn steady_start(&self) -> Duration {
        self.steady.from.unwrap_or(if self.prime == Prime::Cold { self.trigger_at } else { Duration::ZERO })
    }

    /// Time to mark the log, reset the observers and wake the herd.
    pub fn countdown(&self) -> Duration {
        Duration::from_millis(400) + Duration::from_micros(30) * self.herd.users
    }

    pub fn primed_products(&self) -> u32 {
        match self.keys(Stream::Steady) {
            keys @ Keys { spread: Spread::NinetyTen, .. } => keys.popular().0,
            _ if self.reads(Query::Product) => self.origin.products,
            _ => 0,
        }
    }

    /// From the first entry being primed to the trigger.
    pub fn priming_lead(&self) -> Duration {
        Duration::from_micros(400) * self.primed_products() + self.countdown() + self.trigger_at
    }

    /// When the last thing that is planned has happened.
    pub fn last_event(&self) -> Duration {
        let window = if self.herd.users > 0 { self.herd.window } else { Duration::ZERO };
        let starts = [self.steady.from, self.write.from].into_iter().flatten();
        self.faults
            .iter()
            .map(PlannedFault::end)
            .chain(starts)
            .fold(self.trigger_at.saturating_add(window.max(self.surge.lasts)), Duration::max)
    }

    /// How many fills a second our own service can make at most.
    pub fn capacity(&self) -> f64 {
        let query = self.time_of(self.main_query());
        let connections = f64::from(self.pool.size * u32::from(self.instances));
        let by_pool = connections / (query + self.origin.injected_latency).as_secs_f64();
        by_pool.min(f64::from(self.origin.cpus) / query.as_secs_f64())
    }

    /// When the load ends, unless the service is seen to be recovering by then.
    pub fn cap(&self) -> Duration {
        self.duration.max(self.last_event()).saturating_add(self.recovery_wait)
    }
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            format: file::FORMAT,
            name: String::new(),
            about: String::new(),
            instances: 1,
            matrix_instances: None,
            prime: Prime::Expiring,
            trigger: "trigger".into(),
            trigger_at: Duration::from_secs(10),
            duration: Duration::ZERO,
            recovery_wait: Duration::from_secs(40),
            origin: OriginSettings::default(),
            pool: PoolSettings::default(),
            cache: Tuning::default(),
            redis: RedisSettings::default(),
            client: ClientSettings::default(),
            herd: HerdSettings::default(),
            steady: Flow::default(),
            surge: Surge::default(),
            bystander: Bystander::default(),
            write: Flow::default(),
            faults: Vec::new(),
            judge: Judge::default(),
            audit: None,
            small: None,
            self_test: IgnoredAny,
            limit_trial: None,
        }
    }
}

impl Default for OriginSettings {
    fn default() -> Self {
        Self {
            query_time: Duration::from_millis(800),
            product_time: Duration::from_millis(5),
            products: 1000,
            slow_products: 10,
            slow_time: Duration::from_secs(3),
            max_connections: 100,
            cpus: 1,
            injected_latency: Duration::ZERO,
        }
    }
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self { size: 20, acquire_timeout: Duration::from_secs(3) }
    }
}

impl Default for RedisSettings {
    fn default() -> Self {
        Self { room_kb: None, lock_nodes: 3, latency: Duration::ZERO }
    }
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), retries: 0, backoff: Duration::ZERO }
    }
}

impl Default for HerdSettings {
    fn default() -> Self {
        Self { users: 0, window: Duration::from_millis(500), keys: None }
    }
}

impl Default for Judge {
    fn default() -> Self {
        Self { origin_budget: 1, slo: None, premise: Vec::new(), survive: Vec::new() }
    }
}
