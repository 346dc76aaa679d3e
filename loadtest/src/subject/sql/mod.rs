//! A user's own query behind our strategies: on their data in our Postgres, or on a database of theirs.
//!
//! The file holds one `SELECT`, `WITH`, `VALUES` or `TABLE` statement in UTF-8, with any comments and column types.
//! Postgres turns its rows into one JSON array of up to 4 MB, which is the cached value. A mistake shows Postgres's
//! message and the line, and exits with 2.
//!
//! `--param VALUE` binds `$1`, the next binds `$2`, and so on. Write `$1` where your driver has `?` or `%s`. Write a
//! value as Postgres reads it: `42`, `2030-01-31`, `{a,b}`. Each takes the type that Postgres infers; write `$1::int`
//! where it cannot. Values appear in the report.
//!
//! Every execution is a read-only transaction that is rolled back. Postgres cancels it after `--statement-timeout`
//! (default 60s). That stops writes to tables, but not a function that acts outside the transaction, such as
//! `dblink`.
//!
//! There is one key and nothing is written, so scenarios that read many keys or make writes are refused. Bystanders
//! send a trivial `SELECT` through the same pool.
//!
//! # Timing
//!
//! The query runs once to warm Postgres, and up to three more times to be timed. The scenario's times are then
//! stretched or shrunk to fit it. `expiry` is written for an 800 ms query, so a 2.4 s query triples them: the key
//! expires after 30 s, and a request waits 9 s for the pool. The factor is rounded to a quarter, and is never less
//! than a quarter.
//!
//! These are scaled: the trigger, faults and length of the load; the herd's window, though not to more than 6,000
//! users a second; client and pool timeouts, backoff and the SLO; TTLs, leases and waits that the scenario sets.
//! These are not: whatever you give as a flag; users and rates; the figures in `survive`; a strategy's own defaults,
//! such as `mutex`'s 10 s lease. All runs of a comparison are scaled by the first one's measurement.

mod dump;
mod encoding;
mod foreign;
mod query;
mod script;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection};
use stampede_service::database;
use stampede_service::own::OwnQuery;

pub use foreign::{Foreign, end_queries};
use script::Script;

use crate::host::progress;
use crate::model::error::bad_input;

#[derive(Debug)]
pub struct Sql {
    query: Script,
    parameters: Vec<String>,
    timeout: Duration,
    pub data: Data,
    /// Opens each execution: Postgres's log is read for `origin:`, and the number tells ours from another run's.
    pub comment: String,
    /// The flags that the user gave, which nothing here overrides.
    given: Vec<String>,
}

#[derive(Debug)]
pub enum Data {
    Dump(PathBuf),
    Foreign(Foreign),
}

/// What a run found before its load.
#[derive(Clone, Copy)]
pub struct Measured {
    pub time: Duration,
    /// On a foreign database: its limit on connections, and how many of them were free to us.
    pub slots: Option<(u32, u32)>,
}

impl Sql {
    pub fn new(
        query: &Path,
        parameters: &[String],
        timeout: Duration,
        data: Data,
        given: Vec<String>,
    ) -> Result<Self> {
        let query = Script::read(query)?;
        query::only_statement(&query)?;
        if let Data::Dump(path) = &data
            && !path.is_file()
        {
            return Err(bad_input(match path.is_dir() {
                true => format!(
                    "{} is a folder: if pg_dump made it, turn it into SQL with `pg_restore -f`",
                    path.display()
                ),
                false => format!("there is no file {} for --schema", path.display()),
            }));
        }
        let comment = format!("/* origin:stampede {:08x} */", rand::random::<u32>());
        Ok(Self { query, comment, parameters: parameters.into(), timeout, data, given })
    }

    pub fn name(&self) -> &str {
        &self.query.name
    }

    pub fn foreign(&self) -> Option<&Foreign> {
        if let Data::Foreign(foreign) = &self.data { Some(foreign) } else { None }
    }

    pub fn was_given(&self, flag: &str) -> bool {
        self.given.iter().any(|given| given == flag)
    }

    /// Loads the data if there is any to load, then checks and times the query.
    pub async fn measure(&self, options: &PgConnectOptions) -> Result<(OwnQuery, Measured)> {
        if let Data::Dump(path) = &self.data {
            load_dump(path, options).await?;
        }
        let mut connection = database::connect(&options.clone().disable_statement_logging()).await?;
        // Even preparing waits for a locked table.
        let limit = format!("SET statement_timeout = {}", self.timeout.as_millis());
        sqlx::raw_sql(AssertSqlSafe(limit)).execute(&mut connection).await?;
        let query = query::prepare(self, &mut connection).await?;
        progress::step(format_args!("timing {}", self.name()));
        let time = query::time(self, &query, &mut connection).await?;
        let slots = match self.foreign() {
            Some(_) => Some(foreign::slots(&mut connection).await?),
            None => None,
        };
        connection.close().await?;
        Ok((query, Measured { time, slots }))
    }
}

pub async fn load_dump(path: &Path, options: &PgConnectOptions) -> Result<()> {
    progress::step(format_args!("loading {}", path.display()));
    dump::load(&Script::read(path)?, options).await
}
