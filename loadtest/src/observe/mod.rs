//! Watches the servers during a run, and records what it sees. Nothing here changes what they do.

mod database;
mod instances;
mod redis;
mod sessions;
mod statements;

pub use database::Database;
pub use instances::Instances;
pub use redis::Nodes;
pub use sessions::Sessions;
pub use statements::Statements;

/// Ticks that keep their pace, and do not hurry to make up for a slow sample.
fn every(millis: u64) -> tokio::time::Interval {
    let mut ticks = tokio::time::interval(std::time::Duration::from_millis(millis));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticks
}
