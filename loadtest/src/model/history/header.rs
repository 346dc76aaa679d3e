//! The first line of a history: what was run, and the rules by which it is judged.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Key;
use crate::model::term::{Measure, Operator, Term};

/// The version of the history's layout. Fields may be added within a version.
pub const FORMAT: u32 = 1;
pub const DEFAULT_TERM: &str = "outcome==protected";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub format: u32,
    /// The user's own words for this run.
    pub name: String,
    pub scenario: String,
    /// Absent for a service that we did not start.
    pub strategy: Option<String>,
    /// Time zero of every record, in microseconds since 1970.
    pub epoch_us: i64,
    /// What happens at the trigger mark, in a word or two: "expiry", "cold miss".
    pub trigger: String,
    /// The command that repeats the run, without secrets.
    pub command: String,
    pub settings: Vec<(String, String)>,
    pub versions: Vec<(String, String)>,
    pub instances: u16,
    /// How long the origin query takes with the database at rest.
    pub query_ms: Option<f64>,
    /// How long the quickest answer from the warm cache took.
    pub warm_ms: Option<f64>,
    /// How long `--stall` was to hold the query.
    pub stall_ms: Option<f64>,
    /// The lock's lease, and how long a reader waits for its holder. Absent where there is no lock.
    pub lease_ms: Option<f64>,
    pub lock_wait_ms: Option<f64>,
    /// The longest that the terms and the timeout let a user wait.
    pub patience_ms: Option<f64>,
    /// Connections in each instance's pool.
    pub pool_size: Option<u32>,
    pub max_connections: Option<u32>,
    pub shard: Option<Shard>,
    pub rules: Rules,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub counting: Counting,
    pub origin_budget: u64,
    /// Absent for the default: three times the query or the stall, and at least a second.
    pub slo_ms: Option<f64>,
    /// How long good answers must last for a recovery. Absent for the default.
    pub recovery_window_ms: Option<f64>,
    /// What the history must show for the terms to have been tested.
    pub premise: Vec<String>,
    /// The scenario's terms of survival.
    pub survive: Vec<String>,
    pub require: Vec<String>,
    /// Whether the parts of the default term that no requirement replaces decide the exit status too.
    pub requires_default: bool,
}

/// How origin queries were seen, which decides what the origin budget limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counting {
    /// Not at all, so the run has no outcome.
    #[default]
    Unseen,
    /// Each execution, in Postgres's statement log. The budget limits queries for one key at once.
    Logged,
    /// Each execution that samples of our own sessions saw. The budget is as for `Logged`.
    Sampled,
    /// From statistics and samples of someone else's origin. The budget limits all matching queries.
    Estimated,
    /// Each execution that passed our relay. The budget is as for `Estimated`.
    Relayed,
    /// The same, with the key of each. The budget is as for `Logged`.
    RelayedByKey,
}

impl Rules {
    /// The terms as they were stated: the scenario's, or else the requirements, or else the default.
    pub fn terms(&self) -> Vec<String> {
        let choices = [self.survive.clone(), self.required_figures().map(String::from).collect()];
        choices.into_iter().find(|terms| !terms.is_empty()).unwrap_or(vec![DEFAULT_TERM.into()])
    }

    /// Whether requirements stand in for the default term, and so leave some parts of it in force.
    pub fn keeps_rest_of_default(&self) -> bool {
        self.survive.is_empty()
            && self.required_figures().next().is_some()
            && !self.required_figures().any(|term| term.measure() == Measure::Outcome)
    }

    fn required_figures(&self) -> impl Iterator<Item = Term> {
        Term::all(&self.require).filter(|term| term.measure() != Measure::Judgement)
    }
}

/// What an observer can prove. The judge asks these, and never which kind it is.
impl Counting {
    pub fn sees_origin(self) -> bool {
        self != Self::Unseen
    }

    /// Whether the origin's own account is read, which has its errors and refusals, and no query too quick to see.
    pub fn reads_log(self) -> bool {
        self == Self::Logged
    }

    /// Whether the count is a total, which tells neither when each query ran nor which process sent it.
    pub fn by_totals(self) -> bool {
        self == Self::Estimated
    }

    /// Whether the query records are themselves the count.
    pub fn by_records(self) -> bool {
        matches!(self, Self::Logged | Self::Sampled | Self::Relayed | Self::RelayedByKey)
    }

    /// What to call a key. The relay numbers those that it sees as they come.
    pub fn name_of(self, key: Key) -> String {
        if self == Self::RelayedByKey { format!("unnamed key {}", key.0) } else { key.to_string() }
    }

    /// Whether the budget limits all queries of the run, and not those for one key at once.
    pub fn limits_total(self) -> bool {
        matches!(self, Self::Estimated | Self::Relayed)
    }
}

/// Part `index` (from 0) of a schedule divided among `count` machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u16,
    pub count: u16,
}

impl Header {
    /// The SLO, given how long the query takes if that was not known before the load.
    pub fn slo_ms(&self, seen_query_ms: Option<f64>) -> f64 {
        let waits = [self.query_ms.or(seen_query_ms), self.stall_ms].into_iter().flatten();
        self.rules.slo_ms.unwrap_or_else(|| waits.map(|wait_ms| 3.0 * wait_ms).fold(1000.0, f64::max))
    }

    pub(super) fn parse(line: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let Version { format } = serde_json::from_str(line).context("it is not a stampede history")?;
        ensure!(
            format <= FORMAT,
            "it has format {format}, and this stampede reads up to {FORMAT}: upgrade stampede"
        );
        serde_json::from_str(line).context("its header is damaged")
    }
}

/// The highest count that could pass: the budget, or what the requirements allow if that is more.
pub fn passing_count(budget: u64, requirements: &[String]) -> u64 {
    let on_count = Term::all(requirements).filter(|term| term.measure() == Measure::Queries);
    let limits = on_count.filter_map(|term| match (term.operator, term.limit.as_f64()?) {
        (Operator::AtMost | Operator::Is, limit) => Some(limit as u64),
        (Operator::Below, limit) => Some((limit.ceil() - 1.0) as u64),
        _ => None,
    });
    limits.min().map_or(budget, |limit| limit.max(budget))
}
