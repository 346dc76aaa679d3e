//! What `limit` found, as `limit.json` has it. Field names are a stored format. Rates are requests a second.

use serde::{Deserialize, Serialize};

use super::named;

pub const FORMAT: u32 = 1;
pub const FILE: &str = "limit.json";
/// No search goes lower.
pub const LOWEST_RATE: u32 = 1;
const GOOD_PERCENT: u64 = 99;

/// The requests that were due in one second, and those of them that got a good answer within the SLO.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Second {
    pub due: u64,
    pub good: u64,
}

impl Second {
    pub fn sum(seconds: &[Self]) -> Self {
        let add = |sum: Self, one: &Self| Self { due: sum.due + one.due, good: sum.good + one.good };
        seconds.iter().fold(Self::default(), add)
    }

    pub fn is_good(self) -> bool {
        self.good * 100 >= self.due * GOOD_PERCENT
    }

    pub fn good_share(self) -> f64 {
        self.good as f64 / self.due.max(1) as f64
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub format: u32,
    pub name: String,
    /// The command that repeats the search, without secrets.
    pub command: String,
    pub scenario: String,
    pub deadline_ms: f64,
    /// The rate of the one trial, under `--at`.
    pub at: Option<u32>,
    pub finished: bool,
    pub results: Vec<Found>,
}

/// The limits of one strategy or service.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Found {
    pub subject: String,
    pub warm_limit: Option<u32>,
    pub recovery_limit: Option<u32>,
    pub heals_below: Option<u32>,
    /// The recovery limit over the warm limit, unless either is only a bound.
    pub ratio: Option<f64>,
    pub warm: Bracket,
    pub recovery: Bracket,
    pub requirements: Vec<Requirement>,
    pub settings: Vec<(String, String)>,
    pub notes: Vec<String>,
    /// A hash of all that decides a trial. A search goes on only from trials that share it.
    pub recipe: String,
    pub trials: Vec<Trial>,
}

impl Found {
    /// The trial that collapsed and was then shed.
    pub fn shed_collapse(&self) -> Option<&Trial> {
        self.trials.iter().find(|trial| trial.sheds && trial.collapse.is_some())
    }

    pub fn recovers_from_all_it_holds(&self) -> bool {
        self.warm.held.is_some() && self.recovery.held == self.warm.held
    }

    /// The least and the most that the ratio may be said to be.
    pub fn ratio_range(&self) -> (f64, f64) {
        let (least_warm, most_warm) = self.warm.range();
        let (least_recovery, most_recovery) = self.recovery.range();
        (least_recovery / most_warm.max(1.0), (most_recovery / least_warm.max(1.0)).min(1.0))
    }
}

/// The rates between which a limit lies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bracket {
    pub held: Option<u32>,
    pub failed: Option<u32>,
    /// Why the next rate up could not be tried, where the limit is only known to be at least `held`.
    pub bound: Option<String>,
}

impl Bracket {
    pub fn is_known(&self) -> bool {
        self.held.or(self.failed).is_some()
    }

    /// Whether the service itself failed just above the limit.
    pub fn is_closed(&self) -> bool {
        self.failed.is_some() && self.bound.is_none()
    }

    pub fn limit(&self) -> Option<u32> {
        self.held.or((self.failed == Some(LOWEST_RATE)).then_some(0))
    }

    /// The least and the most that the limit may be said to be.
    pub fn range(&self) -> (f64, f64) {
        match (self.held, self.failed) {
            (Some(held), _) if self.is_closed() => (held.into(), held.into()),
            (held, Some(failed)) => (held.unwrap_or(0).into(), f64::from(failed) - 1.0),
            (held, None) => (held.unwrap_or(0).into(), f64::INFINITY),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Requirement {
    pub term: String,
    /// Absent where the trials leave it open.
    pub held: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    pub rate: u32,
    pub faulted: bool,
    pub held: bool,
    /// Within the search's own.
    pub folder: String,
    /// Why it says nothing about the service.
    pub void: Option<String>,
    /// Of the requests that decided it: all without the fault, and those of the last seconds with it.
    pub good_share: f64,
    pub recovery_ms: Option<f64>,
    pub collapse: Option<Collapse>,
    /// What kept it stuck, each with its evidence.
    pub causes: Vec<Cause>,
    /// Its rate was stepped down after the deadline.
    pub sheds: bool,
    pub healed_at: Option<u32>,
    pub lowest_rate: u32,
    pub fault_at_ms: Option<f64>,
    pub seconds: Vec<Second>,
}

named! {
    /// How a service failed to recover.
    pub enum Collapse {
        SlowToRefill = "slow-to-refill",
        Stuck = "stuck",
        Relapsed = "relapsed",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    pub kind: CauseKind,
    pub evidence: String,
}

named! {
    pub enum CauseKind {
        AbandonedFills = "abandoned-fills",
        Expiry = "expiry",
        Retries = "retries",
        Queue = "queue",
        Errors = "errors",
    }
}

/// Rounded down, so that a share which falls short never reads as enough.
pub fn percent(share: f64) -> String {
    match (share * 1000.0 + 1e-6).floor() / 10.0 {
        exact @ (0.1..10.0 | 98.0..100.0) => format!("{exact}%"),
        coarse => format!("{}%", coarse.floor()),
    }
}

pub fn per_second(rate: u32) -> String {
    format!("{}/s", super::units::thousands(rate.into()))
}
