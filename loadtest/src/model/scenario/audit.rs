//! A scenario's `[audit]` table: what `stampede audit` does in place of the file's load, faults and terms.
//! It has no times of day, since those follow from the service under audit.

use std::time::Duration;

use serde::Deserialize;

use super::{FaultKind, Prime};

/// What a term may have in braces.
pub const LIMITS: [&str; 5] = ["budget", "slo", "slo_and_query", "stale_ok", "stale_ok_after_outage"];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Audit {
    /// By default, these three are the scenario's own.
    pub about: Option<String>,
    pub prime: Option<Prime>,
    pub premise: Option<Vec<String>>,
    /// In place of `--users`.
    pub users: Option<u32>,
    pub readers: Option<Readers>,
    /// An outage begins just ahead of the herd. The others strike in this order, during the first fill, or `when` they say.
    #[serde(default)]
    pub faults: Vec<AuditFault>,
    pub outlasts_lease: Option<Outlasts>,
    pub survive: Vec<String>,
}

/// When steady readers come, besides the herd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readers {
    Throughout,
    /// Once the fill is over and the faults are repaired, to see what they left.
    Afterwards,
    /// Two runs, since each shows faults that the other hides.
    AfterwardsThenThroughout,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuditFault {
    pub kind: FaultKind,
    /// For the default query time and SLO. It grows and shrinks with them, and an outage outlasts the wait that the terms allow.
    #[serde(default, rename = "for", with = "humantime_serde")]
    pub lasts: Option<Duration>,
    pub when: Option<When>,
}

/// When a write is made, if not during the first fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    /// On each instance in turn, with its commit delayed.
    InTurn,
    InOutage,
    AfterOutage,
}

/// What is made to last longer than the lease of the service's lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outlasts {
    Query,
    Freeze,
}

impl Audit {
    /// The terms, with these values for [`LIMITS`].
    pub fn terms(&self, values: [u64; 5]) -> Vec<String> {
        let fill = |term: &String| {
            let limits = LIMITS.iter().zip(values);
            limits.fold(term.clone(), |term, (name, value)| {
                term.replace(&format!("{{{name}}}"), &value.to_string())
            })
        };
        self.survive.iter().map(fill).collect()
    }
}
