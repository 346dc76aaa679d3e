//! The shape of `summary.json`. Fields may be added within a format, and none is renamed.
//!
//! What was not measured is `None`, never zero.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::history::Stream;
use crate::model::history::{Doubt, Failure, Statement};
use crate::model::named;
use crate::model::term::Term;
use crate::model::units::thousands;

pub const FORMAT: u32 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub format: u32,
    pub name: String,
    pub scenario: String,
    pub strategy: Option<String>,
    pub result: Verdict,
    /// Why that is the result, without a capital or a stop.
    pub reason: String,
    pub outcome: Option<Outcome>,
    pub query_ms: Option<f64>,
    pub slo_ms: f64,
    pub recovered: Option<bool>,
    pub recovery_ms: Option<f64>,
    pub origin: Origin,
    pub pool: Pool,
    pub herd: Requests,
    pub steady: Requests,
    pub bystander: Requests,
    pub write: Requests,
    /// All four streams together.
    pub requests: Requests,
    pub cache: Cache,
    pub freshness: Freshness,
    pub warmer: Warmer,
    pub redis: Redis,
    pub generator: Generator,
    /// Of a page whose entries were told apart, the costliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<EntryResult>,
    pub violations: Vec<Violation>,
    pub doubts: Vec<Doubt>,
    pub notes: Vec<String>,
    pub terms: Vec<Checked>,
}

named! {
    /// Whether the terms held. The worst of several is their maximum.
    #[derive(Default)]
    pub enum Verdict {
        Survived = "survived",
        NotApplicable = "not_applicable",
        #[default]
        Inconclusive = "inconclusive",
        Lost = "lost",
    }
}

impl Verdict {
    pub fn words(self) -> String {
        self.name().replace('_', " ")
    }
}

named! {
    pub enum Outcome {
        Protected = "protected",
        Duplicated = "duplicated",
        Degraded = "degraded",
        Stampede = "stampede",
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub queries: Option<u64>,
    /// What is proved of the true count. There is no most where queries could have gone unseen.
    pub at_least: Option<u64>,
    pub at_most: Option<u64>,
    /// The most queries running at once, over all keys.
    pub peak_concurrent: Option<u64>,
    /// The most queries running at once for one key.
    pub peak_per_key: Option<u64>,
    pub peak_per_second: Option<u64>,
    pub failed: Option<u64>,
    pub method: Option<String>,
    /// Cores kept busy: 1.0 is one core at 100%.
    pub cpu_peak: Option<f64>,
    pub peak_connections: Option<u32>,
    /// Connections that Postgres refused with 53300.
    pub refused: Option<u64>,
    pub statements: Vec<Statement>,
}

impl Origin {
    /// Whether the true count may be another than `queries`.
    pub fn is_estimate(&self) -> bool {
        self.at_least != self.at_most
    }

    /// The count as far as it is proved: "4", "at least 4" or "1 to 4".
    pub fn range(&self) -> Option<String> {
        let least = thousands(self.at_least?);
        Some(match self.at_most {
            _ if !self.is_estimate() => least,
            Some(most) => format!("{least} to {}", thousands(most)),
            None => format!("at least {least}"),
        })
    }
}

/// Size and peaks are those of one instance's pool, the worst. Timeouts are summed over instances.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub size: Option<u32>,
    pub peak_in_use: Option<u32>,
    pub peak_waiting: Option<u32>,
    pub timeouts: Option<u64>,
}

/// `scheduled = ok + failed`. Latency runs from the planned time, and includes failures and timeouts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    pub scheduled: u64,
    pub ok: u64,
    pub failed: u64,
    pub mean_ms: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
    /// Requests caught in a killed or frozen instance, which are in none of the other figures.
    pub caught: u64,
    pub retries: u64,
    /// Attempts for each request.
    pub amplification: Option<f64>,
    pub reconnections: u64,
    /// Every cause, also those that did not occur.
    pub failures: Failures,
    /// Those of the cause `status`, by their number.
    pub statuses: BTreeMap<u16, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failures(pub BTreeMap<Failure, u64>);

impl Default for Failures {
    fn default() -> Self {
        Self(Failure::ALL.map(|cause| (cause, 0)).into())
    }
}

impl std::ops::Deref for Failures {
    type Target = BTreeMap<Failure, u64>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cache {
    /// The share of reads that were answered without waiting for a load. A failed read is a miss.
    pub hit_rate: Option<f64>,
    pub peak_misses_per_second: Option<u64>,
    /// Reads answered with an expired or unverified value.
    pub stale_hits: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Freshness {
    pub max_age_ms: Option<f64>,
    pub stale_reads: Option<u64>,
    pub max_stale_ms: Option<f64>,
    /// Of a write that was sent while Redis was out: how long after its return the old value was still served.
    pub stale_after_outage_ms: Option<f64>,
    /// Keys on which Postgres ended with a value that an acknowledged write had replaced.
    pub lost_writes: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Warmer {
    pub max_silence_ms: Option<f64>,
    /// How long before the next miss the warmer's metric showed that it was overdue.
    pub warning_ms: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Redis {
    pub commands: Option<u64>,
    pub evictions: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Generator {
    /// Over all requests or over the herd alone, whichever is worse.
    pub late_p99_ms: Option<f64>,
    pub peak_rss_mb: Option<f64>,
    pub connect_ms: Option<f64>,
    /// From the herd's first send to its last.
    pub send_span_ms: Option<f64>,
    /// The widest gap between two shards' clocks.
    pub clock_offset_ms: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EntryResult {
    pub id: String,
    pub result: Verdict,
    /// At least so many.
    pub fills: u64,
    pub reason: String,
    /// Whether the page's result depends on it.
    pub decides: bool,
}

/// A broken promise, with the few events that prove its worst case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Violation {
    pub kind: String,
    pub claim: String,
    pub evidence: Vec<Evidence>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// Since the start of load.
    pub at_ms: f64,
    pub event: String,
}

/// A term, the value that it met, and whether it held.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {
    pub term: Term,
    pub actual: serde_json::Value,
    pub held: bool,
    /// Whether the run decided it, either way. What is not proven has not held.
    pub proven: bool,
    pub decides_result: bool,
    /// Whether it decides the exit status.
    pub required: bool,
}

impl Summary {
    pub fn required(&self) -> impl Iterator<Item = &Checked> {
        self.terms.iter().filter(|term| term.required)
    }

    /// The terms by which the run was lost.
    pub fn broken(&self) -> impl Iterator<Item = &Checked> {
        self.terms.iter().filter(|term| term.decides_result && term.failed())
    }

    pub fn is_overrun(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Duplicated | Outcome::Stampede))
    }

    pub fn stream(&self, stream: Stream) -> &Requests {
        match stream {
            Stream::Herd => &self.herd,
            Stream::Steady => &self.steady,
            Stream::Bystander => &self.bystander,
            Stream::Write => &self.write,
        }
    }
}

impl Checked {
    pub fn failed(&self) -> bool {
        self.proven && !self.held
    }

    /// "held", "failed" or "unproven".
    pub fn state(&self) -> &'static str {
        match (self.proven, self.held) {
            (false, _) => "unproven",
            (true, true) => "held",
            (true, false) => "failed",
        }
    }

    /// The term, with the value that it met.
    pub fn broken(&self) -> String {
        let was = if self.actual.is_null() { "" } else { "was " };
        format!("{} ({was}{})", self.term, self.found().trim_matches('"'))
    }

    pub fn found(&self) -> String {
        if self.actual.is_null() { "not measured".into() } else { self.actual.to_string() }
    }
}
