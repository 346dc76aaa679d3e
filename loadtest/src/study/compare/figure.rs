//! The figures by which runs are compared, and their spread over repeats.

use serde::{Serialize, Serializer};

use crate::model::history::Stream;
use crate::model::named;
use crate::model::summary::Summary;
use crate::model::units::{count, duration};

named! {
    pub enum Figure {
        OriginQueries = "origin_queries",
        Failed = "failed",
        P99Ms = "p99_ms",
        MaxAgeMs = "max_age_ms",
        StaleReads = "stale_reads",
        RedisCommands = "redis_commands",
        RecoveryMs = "recovery_ms",
    }
}

impl Figure {
    /// Its title, and what it means.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::OriginQueries => ("Origin queries", "Queries that reached the database."),
            Self::Failed => ("Failed", "Requests that failed, bystanders included."),
            Self::P99Ms => ("p99", "The p99 latency of the slowest stream."),
            Self::MaxAgeMs => ("Oldest answer", "The age of the oldest value that was served."),
            Self::StaleReads => ("Stale reads", "Reads of a value that a write had replaced."),
            Self::RedisCommands => ("Redis commands", "Over the whole run, however long."),
            Self::RecoveryMs => ("Recovery", "From the trigger until good answers lasted."),
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::P99Ms | Self::MaxAgeMs | Self::RecoveryMs)
    }

    /// A run that never recovered took forever, so that it counts in a median and sorts last.
    pub fn of(self, summary: &Summary) -> Option<f64> {
        let number = |value: Option<u64>| value.map(|value| value as f64);
        match self {
            Self::OriginQueries => number(summary.origin.queries),
            Self::Failed => number((summary.requests.scheduled > 0).then_some(summary.requests.failed)),
            Self::P99Ms => Stream::ALL.iter().filter_map(|of| summary.stream(*of).p99_ms).reduce(f64::max),
            Self::MaxAgeMs => summary.freshness.max_age_ms,
            Self::StaleReads => number(summary.freshness.stale_reads),
            Self::RedisCommands => number(summary.redis.commands),
            Self::RecoveryMs => summary.recovery_ms.or(summary.recovered.map(|_| f64::INFINITY)),
        }
    }

    pub fn show(self, value: f64) -> String {
        match self {
            _ if value.is_infinite() => "never".into(),
            Self::RecoveryMs if value == 0.0 => "0 s".into(),
            _ if self.is_time() => duration(value),
            // The median of an even number of counts may lie between two.
            _ if value.fract() > 0.0 => format!("{}.5", count(value as u64, "")),
            _ => count(value as u64, ""),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    #[serde(serialize_with = "or_never")]
    pub median: f64,
    #[serde(serialize_with = "or_never")]
    pub min: f64,
    #[serde(serialize_with = "or_never")]
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = values.collect();
        sorted.sort_by(f64::total_cmp);
        let min = *sorted.first()?;
        let max = *sorted.last()?;
        let median = (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0;
        Some(Self { median, min, max })
    }
}

/// JSON has no infinity, and `null` would say that nothing was measured.
fn or_never<S: Serializer>(value: &f64, to: S) -> Result<S::Ok, S::Error> {
    match *value {
        value if value.is_infinite() => to.serialize_str("never"),
        value if value.fract() == 0.0 => to.serialize_i64(value as i64),
        value => to.serialize_f64(value),
    }
}
