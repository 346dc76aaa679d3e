//! `stampede attack`, against small services that each test starts on real Postgres and Redis.

mod answers;
mod bounds;
mod counting;
pub mod encodings;
mod metrics;
mod misses;
mod refusals;
mod requests;
mod results;
mod shards;
pub mod shop;
mod stall;
mod tls;
mod topologies;

use crate::program::{Ended, spawn, stampede};

/// An attack that is judged by its counts alone, however slow the machine.
fn attack(flags: &str) -> Ended {
    let users = if flags.contains("--users") { "" } else { "--users 100" };
    let settle = if flags.contains("--settle") { "" } else { "--settle 300ms" };
    attack_patiently(&format!("{flags} {users} {settle}"))
}

/// With the default wait for late queries.
fn attack_patiently(flags: &str) -> Ended {
    stampede(&format!("attack {flags} --slo 60s --json --out run"))
}

impl Ended {
    #[track_caller]
    fn is(self, outcome: &str) -> Self {
        let field = if outcome == "inconclusive" { "result" } else { "outcome" };
        assert_eq!(self.summary[field], outcome, "{}{}", self.stderr, self.account());
        self.exits(match outcome {
            "protected" => 0,
            "inconclusive" => 3,
            _ => 1,
        })
    }
}
