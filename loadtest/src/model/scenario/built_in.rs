//! The scenarios that ship in the binary. They are files like any other.
//!
//! Each has a `[small]` table, which keeps the premise and the terms, except that `collapse`'s limit on recovery
//! shrinks with its client timeout. Scenarios of one hot key mostly get 200 users, a 300 ms query and a pool of 5.
//! Scenarios of many keys keep their load, and end sooner.

use super::{Scenario, ScenarioFile};

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../scenarios/", $name, ".toml")))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "expiry",
    "cold-start",
    "fleet",
    "max-connections",
    "collapse",
    "retry-storm",
    "impatient-lock",
    "mass-expiry",
    "mass-invalidation",
    "redis-restart",
    "redis-hang",
    "eviction",
    "holder-dies",
    "short-lease",
    "holder-pauses",
    "lock-node-down",
    "write-race",
    "origin-down",
    "warmer-dies",
    "many-keys",
    "overload",
    "slow-keys",
    "redis-slow",
    "redis-failover",
    "partial-loss",
    "write-warm",
    "write-in-outage",
    "write-after-outage",
    "caller-leaves",
    "other-users",
];

/// Those with an `[audit]` table, in the order in which an audit runs them.
pub const AUDITED: [&str; 15] = [
    "cold-start",
    "expiry",
    "holder-dies",
    "holder-pauses",
    "short-lease",
    "caller-leaves",
    "retry-storm",
    "redis-restart",
    "redis-hang",
    "origin-down",
    "write-warm",
    "write-race",
    "write-in-outage",
    "write-after-outage",
    "other-users",
];

/// These can be run by name, but the matrix leaves them out: a file to copy, and those whose rate `limit` varies.
const OTHERS: &[(&str, &str)] = embed!["incident", "cache-loss", "metastable"];

pub fn names() -> Vec<&'static str> {
    FILES.iter().map(|(name, _)| *name).collect()
}

pub fn text_of(name: &str) -> Option<&'static str> {
    FILES.iter().chain(OTHERS).find(|(known, _)| *known == name).map(|(_, text)| *text)
}

pub fn built_in() -> Vec<Scenario> {
    let parse =
        |(name, text): &(&str, &str)| ScenarioFile { label: (*name).into(), text: (*text).into() }.parse();
    FILES.iter().map(|file| parse(file).expect("a test parses every built-in scenario")).collect()
}
