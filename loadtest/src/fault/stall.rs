//! Makes the origin query slow by locking a table that it reads. Nothing is written, and the
//! lock goes with the connection, or by the server's own timeout if this process freezes.
//!
//! If this process freezes, Postgres ends its sessions within about four seconds of the planned time. It waits at
//! most 2 s to get the lock. Behind PgBouncer it needs up to three server connections, and one more to watch. Queries
//! that wait in PgBouncer have not reached Postgres, so `origin.peak_concurrent` is at most the size of its pool.

use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::Row;
use url::Url;

use crate::model::error::bad_input;
use crate::model::history::{Fault, Micros, Record, Recorder, micros};
use crate::model::names::most_alike;
use crate::rig::foreign::{SimpleConnection, literal};

/// Beyond the planned time, before Postgres ends the session itself.
const GRACE: Duration = Duration::from_secs(1);
const TABLES: &str = "SELECT /* stampede observer */ oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p', 'v') \
    AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema') LIMIT 10000";

pub struct Stall {
    session: SimpleConnection,
    /// As Postgres quotes it.
    pub table: String,
    pub hold: Duration,
}

impl Stall {
    /// Checks that the table exists and may be locked, without locking it.
    pub async fn prepare(url: &Url, table: &str, hold: Duration) -> Result<Self> {
        let mut session = SimpleConnection::open(url).await?;
        let unusable = |why: String| bad_input(format!("--stall {table}: {why}"));
        let found = session.ask(include_str!("stall_check.sql").replace("{table}", &literal(table))).await;
        let found = found.map_err(|error| unusable(format!("{error:#}")))?;
        let Some(row) = found.first() else {
            let tables = session.ask(TABLES.into()).await?;
            let tables =
                most_alike(table, tables.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?);
            let others =
                if tables.is_empty() { ", or any other".into() } else { format!("; it has {tables}") };
            return Err(unusable(format!("this database has no such table{others}")));
        };
        let (quoted, role): (String, String) = (row.try_get("quoted")?, row.try_get("role")?);
        if !row.try_get::<bool, _>("lockable")? {
            return Err(unusable(
                "Postgres locks only tables and plain views: name one that the query reads".into(),
            ));
        }
        if !row.try_get::<bool, _>("may_lock")? {
            return Err(unusable(format!("this role may not lock it: GRANT UPDATE ON {quoted} TO {role}")));
        }
        Ok(Self { session, table: quoted, hold })
    }

    /// Takes the lock, for a herd that lands within `lead`.
    pub async fn lock(&mut self, recorder: &Recorder, lead: Duration) -> Result<()> {
        let limit_ms = (lead + self.hold + GRACE).as_millis().to_string();
        let sql = include_str!("stall.sql").replace("{limit_ms}", &limit_ms).replace("{table}", &self.table);
        self.session.ask(sql).await.with_context(|| {
            format!("cannot lock {} for --stall (does a long transaction hold it?)", self.table)
        })?;
        self.record(recorder, "locked", false);
        Ok(())
    }

    pub async fn release(mut self, recorder: &Recorder, landed: Micros) {
        recorder.clock.sleep_until(landed + micros(self.hold)).await;
        if let Err(error) = self.session.ask("ROLLBACK /* stampede observer */".into()).await {
            recorder.doubt(format!("the stall did not end as planned ({error:#})"), "run it again");
        }
        self.record(recorder, "unlocked", true);
    }

    fn record(&self, recorder: &Recorder, what: &str, repair: bool) {
        let at = recorder.clock.now();
        let label = format!("{} {what}", self.table);
        recorder.record(Record::Fault(Fault { at, kind: "stall".into(), label, repair }));
    }
}
