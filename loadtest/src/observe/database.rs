//! Samples Postgres's connections and CPU, through any outage.

use std::collections::HashMap;

use anyhow::Result;
use async_trait::async_trait;
use sqlx::PgPool;
use tokio_util::sync::CancellationToken;

use super::Observer;
use crate::model::history::{DatabaseSample, Record, Recorder};

/// For a server whose files are not ours to read.
const WITHOUT_CPU: &str = "SELECT pid, datname IS NOT NULL AND usesysid IS NOT NULL AND pid <> pg_backend_pid() \
    AND backend_type IS DISTINCT FROM 'parallel worker', NULL::int8, 0::float8 FROM pg_stat_activity";

pub struct Database {
    harness: PgPool,
    activity: &'static str,
    /// When the processes' CPU times were last read, by Postgres's clock, and what they were.
    last: Option<(f64, HashMap<i32, i64>)>,
}

impl Database {
    pub fn new(harness: PgPool, is_ours: bool) -> Self {
        Self {
            harness,
            activity: if is_ours { include_str!("activity.sql") } else { WITHOUT_CPU },
            last: None,
        }
    }

    async fn sample_once(&mut self) -> Result<DatabaseSample> {
        let rows: Vec<(i32, bool, Option<i64>, f64)> =
            sqlx::query_as(self.activity).fetch_all(&self.harness).await?;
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
}

#[async_trait(?Send)]
impl Observer for Database {
    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        let mut ticks = super::every(200);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            match stop.run_until_cancelled(self.sample_once()).await {
                Some(Ok(sample)) => {
                    recorder.record(Record::Database(DatabaseSample { at: recorder.clock.now(), ..sample }))
                }
                _ => self.last = None,
            }
        }
        Ok(())
    }
}
