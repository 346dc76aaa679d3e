//! Watches the servers during a run, and records what it sees. Only the turnstile makes them wait.
//!
//! How the figures of a run of our own service are measured:
//!
//! - **Origin queries** are read from Postgres's own statement log, each with its key, instance, start, end and
//!   error. A query counts even if its caller gave up. Queries that fill the cache before the load do not. The run
//!   waits for the last one to end.
//! - **Query time.** The query adds up generated orders, and stampede adjusts their number until it takes the time
//!   that you asked for. `query_ms` is what it then took on an idle database. The report notes a difference of over
//!   20%.
//! - **The pool.** Each instance reports its peaks since the last sample, so no spike is missed. A connection counts
//!   as in use while it is being opened, and until its query ends, even if the caller has left.
//! - **Redis commands** are Redis's own count over all nodes, less those of stampede itself. A script counts as one,
//!   plus each command within it. When Redis is killed, up to 100 ms of commands go uncounted.
//! - **Postgres's CPU** is the time of all its processes, read five times a second. It needs Linux or containers.

mod clock;
mod database;
mod fills;
mod instances;
mod machine;
mod metric;
mod redis;
mod relayed;
mod sessions;
mod settle;
mod statements;
mod statistics;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

pub use clock::estimate_offset;
pub use database::Database;
pub use fills::Fills;
pub use instances::Instances;
pub use machine::Machine;
pub use metric::{Counter, Selector};
pub use redis::Nodes;
pub use relayed::Relayed;
pub use sessions::Sessions;
pub use settle::Settle;
pub use statements::Statements;
pub use statistics::Sampler;

use crate::host::waiting;
use crate::model::history::Recorder;

const QUIET_WITHIN: Duration = Duration::from_secs(120);

#[async_trait(?Send)]
pub trait Observer {
    /// Notes where things stand after priming, so that only the load is counted.
    async fn baseline(&mut self) -> Result<()> {
        Ok(())
    }
    /// Records until `stop`. One that counts the origin's queries goes on until they end, and records its count.
    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()>;
}

/// An observer of someone else's origin.
#[async_trait(?Send)]
pub trait RemoteObserver: Observer {
    /// A count that rises with each origin query, however short, where there is one.
    async fn total(&mut self) -> Result<Option<u64>>;
    /// Looks for other clients' queries before any load, and says how long to wait for late ones after it.
    async fn control(&mut self, settle: Settle) -> Result<()>;
    /// What to do if nothing is ever counted.
    fn remedy(&self) -> String;
}

/// Queries whose callers gave up are still running after the load, and still count.
async fn quiet_after(stop: &CancellationToken, recorder: &Recorder) {
    stop.cancelled().await;
    waiting::until(QUIET_WITHIN, || recorder.loading().is_empty()).await;
}

/// Ticks that keep their pace, and do not hurry to make up for a slow sample.
fn every(millis: u64) -> tokio::time::Interval {
    let mut ticks = tokio::time::interval(Duration::from_millis(millis));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticks
}

/// A server that is frozen to the end never gives its last sample.
async fn last_answer_is_overdue(stop: &CancellationToken) {
    stop.cancelled().await;
    tokio::time::sleep(Duration::from_secs(2)).await;
}
