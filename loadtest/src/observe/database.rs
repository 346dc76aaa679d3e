//! The harness's one connection to Postgres, made before the service can use up the slots.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use sqlx::PgConnection;
use sqlx::postgres::PgConnectOptions;
use stampede_service::database;
use tokio_util::sync::CancellationToken;

use crate::history::{DatabaseSample, Key, Micros, Record, Recorder, Stored, micros};

pub struct Database {
    options: PgConnectOptions,
    connection: Option<PgConnection>,
    activity: &'static str,
    /// When the processes' CPU times were last read, by Postgres's clock, and what they were.
    last: Option<(f64, HashMap<i32, i64>)>,
}

impl Database {
    pub fn new(options: PgConnectOptions) -> Self {
        Self { options, connection: None, activity: include_str!("activity.sql"), last: None }
    }

    /// For a server whose files are not ours to read.
    pub fn without_cpu(self) -> Self {
        let activity = "SELECT pid, datname IS NOT NULL AND usesysid IS NOT NULL AND pid <> pg_backend_pid() \
                        AND backend_type IS DISTINCT FROM 'parallel worker', NULL::int8, 0::float8 FROM pg_stat_activity";
        Self { activity, ..self }
    }

    pub async fn version(&mut self) -> Result<String> {
        let version: String =
            sqlx::query_scalar("SHOW server_version").fetch_one(self.connected().await?).await?;
        Ok(version.split(' ').next().unwrap_or_default().into())
    }

    /// How far Postgres's clock is ahead of ours, as it can be in a virtual machine.
    pub async fn clock_offset(&mut self) -> Result<Micros> {
        let now = || micros(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
        let mut best = (Micros::MAX, 0);
        for _ in 0..5 {
            let ask = sqlx::query_scalar("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint");
            let (connection, before) = (self.connected().await?, now());
            let theirs: Micros = ask.fetch_one(connection).await?;
            let after = now();
            let offset = if (before..=after).contains(&theirs) { 0 } else { theirs - before.midpoint(after) };
            best = best.min((after - before, offset));
        }
        Ok(best.1)
    }

    pub async fn execute(&mut self, statement: &'static str) -> Result<()> {
        let done = sqlx::raw_sql(statement).execute(self.connected().await?).await;
        Ok(done.map(drop).inspect_err(|_| self.connection = None)?)
    }

    /// Samples until `stop`, through any outage.
    pub async fn sample(&mut self, recorder: &Recorder, stop: &CancellationToken) {
        let mut ticks = super::every(200);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            match self.sample_once().await {
                Ok(sample) => {
                    recorder.record(Record::Database(DatabaseSample { at: recorder.clock.now(), ..sample }))
                }
                Err(_) => (self.connection, self.last) = (None, None),
            }
        }
    }

    /// What Postgres holds of every key that could have been written.
    pub async fn stored(&mut self, products: u32) -> Result<Vec<Stored>> {
        let versions = "SELECT 0, trending_version FROM stampede.tuning \
                        UNION ALL SELECT id, version FROM stampede.products WHERE id <= $1";
        let rows: Vec<(i32, i64)> = sqlx::query_as(versions)
            .bind(i32::try_from(products)?)
            .fetch_all(self.connected().await?)
            .await?;
        Ok(rows.into_iter().map(|(id, version)| Stored { key: Key(id.unsigned_abs()), version }).collect())
    }

    async fn sample_once(&mut self) -> Result<DatabaseSample> {
        let rows: Vec<(i32, bool, Option<i64>, f64)> =
            sqlx::query_as(self.activity).fetch_all(self.connected().await?).await?;
        let now = rows.iter().map(|row| row.3).sum::<f64>() / rows.len() as f64;
        let times: HashMap<i32, i64> = rows.iter().filter_map(|row| Some((row.0, row.2?))).collect();
        let connections = rows.iter().filter(|row| row.1).count() as u32;
        // A sample that was held up is followed at once by the next, and so short a span is all noise.
        if self.last.as_ref().is_some_and(|(then, _)| now - then < 0.15) {
            return Ok(DatabaseSample { connections, ..DatabaseSample::default() });
        }
        let cpu = self.last.as_ref().filter(|_| !times.is_empty()).map(|(then, before)| {
            let spent: i64 =
                times.iter().map(|(pid, time)| (time - before.get(pid).unwrap_or(&0)).max(0)).sum();
            (spent as f64 / 1e7 / (now - then)).round() / 100.0
        });
        self.last = Some((now, times));
        Ok(DatabaseSample { cpu, connections, ..DatabaseSample::default() })
    }

    async fn connected(&mut self) -> Result<&mut PgConnection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => database::connect(&self.options).await?,
        };
        Ok(self.connection.insert(connection))
    }
}
