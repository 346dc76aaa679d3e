//! An attack as plain data, and the header of its history.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Method};
use url::Url;

use crate::model::history::{Counting, FORMAT, Header, Rules, Shard};
use crate::model::scenario::{Prime, Scenario};
use crate::model::secrets;
use crate::model::units::count;

/// Steady traffic runs this long before the miss, and shards wait this long after their start.
pub const LEAD_IN: Duration = Duration::from_secs(1);
/// Long enough after the herd for a recovery to show.
const AFTERMATH: Duration = Duration::from_secs(7);
const BYSTANDER_RATE: f64 = 20.0;

pub struct AttackPlan {
    /// One for each instance, and at least one.
    pub urls: Vec<Url>,
    pub exchange: Exchange,
    pub ca_cert: Option<PathBuf>,
    pub warm_url: Option<Url>,
    pub bystander_url: Option<Url>,
    pub allow_remote: bool,

    pub users: u32,
    pub window: Duration,
    pub rate: Option<f64>,
    pub duration: Option<Duration>,
    pub timeout: Duration,
    pub seed: u64,

    pub miss: Option<Eviction>,
    pub fresh_for: Option<Duration>,

    pub database_url: Option<Url>,
    pub count: Count,
    pub metric_headers: HeaderMap,
    pub settle: Option<Duration>,
    /// A table, and how long it stays locked after the herd lands.
    pub stall: Option<(String, Duration)>,

    pub shard: Option<Shard>,
    pub start_at: Option<SystemTime>,

    pub name: String,
    pub command: String,
    pub origin_budget: u64,
    pub slo: Option<Duration>,
    pub require: Vec<String>,
    /// Hides this plan's secrets in what other programs say.
    pub secrets: secrets::Known,
}

/// What to send, and what a good answer is.
pub struct Exchange {
    /// Absent if no flag calls for one.
    pub method: Option<Method>,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub ok_statuses: Vec<u16>,
    pub expect: Option<String>,
}

pub enum Eviction {
    Expire { redis: super::RedisAddress, keys: Vec<String> },
    Trigger(String),
}

/// Where origin queries are counted.
pub enum Count {
    Nowhere,
    /// Statements at the database that contain this text.
    Matching(String),
    /// The sum of these counters, each a page and a series on it.
    Metrics(Vec<(Url, String)>),
}

impl AttackPlan {
    /// Nothing may touch the URL before the herd.
    pub fn is_cold(&self) -> bool {
        self.miss.is_none() && self.fresh_for.is_none()
    }

    /// Only one shard makes the miss and watches the origin.
    pub fn leads(&self) -> bool {
        self.shard.is_none_or(|shard| shard.index == 0)
    }

    /// A variable's value may be anywhere in a URL.
    pub fn shown(&self, url: &Url) -> String {
        self.secrets.scrub(&secrets::url(url))
    }

    /// The flags as a scenario. Its load has a fixed length, and never waits for a recovery.
    pub fn scenario(&self) -> Scenario {
        let has_streams = self.rate.is_some() || self.bystander_url.is_some();
        let leads_in = self.shard.is_some() || has_streams && !self.is_cold();
        let mut scenario = Scenario { recovery_wait: Duration::ZERO, ..Scenario::default() };
        scenario.prime = if self.is_cold() { Prime::Cold } else { Prime::Warm };
        scenario.trigger_at = self.fresh_for.unwrap_or(if leads_in { LEAD_IN } else { Duration::ZERO });
        if has_streams {
            let usual = scenario.trigger_at + self.window + AFTERMATH;
            scenario.duration = self.duration.map_or(usual, |length| scenario.steady_start() + length);
        }
        (scenario.herd.users, scenario.herd.window) = (self.users, self.window);
        scenario.steady.rate = self.rate.unwrap_or(0.0);
        scenario.bystander.rate = self.bystander_url.as_ref().map_or(0.0, |_| BYSTANDER_RATE);
        scenario.client.timeout = self.timeout;
        scenario
    }

    /// Sleeps until the agreed start, if there is one, is only `ahead`.
    pub async fn sleep_until_start_is(&self, ahead: Duration) {
        if let Some(left) = self.start_at.and_then(|start| start.duration_since(SystemTime::now()).ok()) {
            tokio::time::sleep(left.saturating_sub(ahead)).await;
        }
    }

    pub fn header(&self) -> Header {
        let counting =
            if matches!(self.count, Count::Nowhere) { Counting::Unseen } else { Counting::Estimated };
        Header {
            format: FORMAT,
            name: self.name.clone(),
            scenario: "attack".into(),
            trigger: if self.fresh_for.is_some() { "expiry" } else { "cold miss" }.into(),
            command: self.command.clone(),
            settings: self.settings(),
            versions: vec![("stampede".into(), env!("CARGO_PKG_VERSION").into())],
            instances: self.urls.len() as u16,
            shard: self.shard,
            stall_ms: self.stall.as_ref().map(|(_, hold)| hold.as_secs_f64() * 1000.0),
            rules: Rules {
                counting,
                origin_budget: self.origin_budget,
                slo_ms: self.slo.map(|slo| slo.as_secs_f64() * 1000.0),
                require: self.require.clone(),
                requires_default: true,
                ..Rules::default()
            },
            ..Header::default()
        }
    }

    /// Shards must agree on every setting that they have in common.
    fn settings(&self) -> Vec<(String, String)> {
        let time = |duration| humantime::format_duration(duration).to_string();
        let urls: Vec<String> = self.urls.iter().map(|url| self.shown(url)).collect();
        let miss = self.miss.as_ref().map(|miss| match miss {
            Eviction::Expire { keys, .. } => format!("delete {}", keys.join(", ")),
            Eviction::Trigger(_) => "a command".into(),
        });
        let counted = match &self.count {
            Count::Nowhere => None,
            Count::Matching(text) => Some(format!("statements with `{text}`")),
            Count::Metrics(counters) => {
                let each = counters.iter().map(|(url, name)| format!("{name} at {}", self.shown(url)));
                Some(each.collect::<Vec<_>>().join(" + "))
            }
        };
        let method = self.exchange.method.clone().unwrap_or_default();
        let of_all = [
            ("target", Some(format!("{method} {}", urls.join(", ")))),
            ("bystander", Some(self.bystander_url.as_ref().map_or("none".into(), |url| self.shown(url)))),
            ("users", Some(count(self.users.into(), ""))),
            ("window", Some(time(self.window))),
            ("rate", Some(format!("{} a second", self.rate.unwrap_or(0.0)))),
            ("duration", Some(self.duration.map_or("default".into(), time))),
            ("timeout", Some(time(self.timeout))),
            ("seed", Some(self.seed.to_string())),
        ];
        let of_leader = [
            ("miss", miss),
            ("fresh for", self.fresh_for.map(time)),
            ("counted", counted),
            ("stall", self.stall.as_ref().map(|(table, hold)| format!("{table} for {}", time(*hold)))),
        ];
        let settings = of_all.into_iter().chain(of_leader.into_iter().filter(|_| self.leads()));
        settings.filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}
