//! What keeps a run within bounds on a database that we did not start.
//!
//! - The pools together hold at most 20 connections, or `--max-connections`, and at most half of those that are free.
//!   Two more watch. A scenario's pool is cut to fit, with a note; a `--pool` that does not fit is refused.
//! - Nothing is created, written or stopped there. When a run ends, also by Ctrl-C, its queries are cancelled.
//! - Any role that can run the query will do. Give the password in the URL, `PGPASSWORD` or `~/.pgpass`; it appears
//!   in no output.
//!
//! Queries are counted by sampling `pg_stat_activity` every 2 to 10 ms, for the comment `/* origin:stampede … */`
//! that opens each. If the service sent more queries than the samples saw, the run can still lose, but cannot pass.
//!
//! A Postgres on the same machine competes with the load generator, and may make an unprotected run inconclusive.
//! Lower `--users` or `--pool`, or use `--schema`.
//!
//! Postgres's CPU, failed queries and refused connections are not measured there.

use std::fmt;

use anyhow::Result;
use sqlx::{Connection, PgConnection};
use stampede_service::database;
use url::Url;

use crate::model::error::bad_input;
use crate::model::scenario::Scenario;
use crate::model::secrets;
use crate::model::units::count;
use crate::rig::foreign;

pub struct Foreign {
    pub url: Url,
    /// The most connections in all pools together.
    pub cap: u32,
}

impl Foreign {
    pub const DEFAULT_CAP: u32 = 20;

    pub fn describe_load(&self, scenario: &Scenario) -> String {
        let Scenario { herd, steady, bystander, pool, instances, .. } = scenario;
        format!(
            "{} in {:?}, {} reads and {} trivial queries a second on {self:?}. Up to {} copies of the query may \
             run at once, for up to {:?} a run. The times are for a query of {:?}, and are scaled to yours",
            count(herd.users.into(), "user"),
            herd.window,
            steady.rate,
            bystander.rate,
            self.cap.min(pool.size * u32::from(*instances)),
            scenario.cap(),
            scenario.origin.query_time,
        )
    }

    /// The size of each pool, within the cap and half of the `free` slots. One that the user chose never shrinks.
    pub fn pool_size(&self, scenario: &Scenario, chosen: bool, free: u32) -> Result<u32> {
        let wanted = scenario.pool.size;
        let instances = u32::from(scenario.instances);
        let size = wanted.min(self.cap.min(free / 2) / instances);
        // In a pool of one, any query blocks every bystander.
        if size == wanted || (size >= 2 && !chosen) {
            return Ok(size);
        }
        let (limit, remedy) = match self.cap <= free / 2 {
            true => (format!("{} is the cap", self.cap), "raise --max-connections"),
            false => (format!("a run takes at most half of the {free} that are free"), "use --schema"),
        };
        let all = wanted * instances;
        let instances = count(instances.into(), "instance");
        Err(bad_input(format!(
            "{instances} with a pool of {wanted} would open {all} connections, and {limit}: \
             lower --pool or --instances, or {remedy}"
        )))
    }
}

impl fmt::Debug for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&secrets::url(&self.url))
    }
}

pub async fn slots(connection: &mut PgConnection) -> Result<(u32, u32)> {
    let (limit, free): (i32, i32) = sqlx::query_as(include_str!("slots.sql")).fetch_one(connection).await?;
    Ok((limit.unsigned_abs(), free.unsigned_abs()))
}

/// Postgres goes on with a query whose client has gone. Only this run's queries open with `comment`.
pub async fn end_queries(url: &Url, comment: &str) -> Result<()> {
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity \
                  WHERE state = 'active' AND backend_type = 'client backend' AND starts_with(query, $1)";
    let mut connection = database::connect(&foreign::options(url)?).await?;
    sqlx::query(cancel).bind(comment).execute(&mut connection).await?;
    Ok(connection.close().await?)
}
