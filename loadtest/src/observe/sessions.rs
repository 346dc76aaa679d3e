//! Counts origin queries where Postgres's log is not ours to read, by samples of our own sessions.
//!
//! Each query that is recorded did run, for at least its span. One that falls between two samples is missed.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use sqlx::PgConnection;
use sqlx::postgres::PgConnectOptions;
use stampede_service::database;
use tokio::sync::Mutex;

use super::Statements;
use crate::history::{Key, Micros, OriginCount, Record, Recorder};
use crate::stack::APPLICATION;
use crate::summary::count;

pub struct Sessions {
    connection: Mutex<PgConnection>,
    comment: String,
    every_ms: u64,
    seen: AtomicU64,
    peak: AtomicUsize,
}

impl Sessions {
    /// Follows the statements that open with `comment`, often enough for those that take `query_time`.
    pub async fn connect(options: &PgConnectOptions, comment: &str, query_time: Duration) -> Result<Self> {
        Ok(Self {
            connection: database::connect(options).await?.into(),
            comment: comment.into(),
            every_ms: (query_time.as_millis() / 4).clamp(2, 10) as u64,
            seen: 0.into(),
            peak: 0.into(),
        })
    }

    pub async fn follow(&self, statements: &Statements, recorder: &Recorder) -> Infallible {
        let Err(error) = self.sample(statements, recorder).await;
        statements.set_sampled(Vec::new());
        recorder.doubt(format!("the database could not be watched to the end ({error})"), "run it again");
        std::future::pending().await
    }

    async fn sample(&self, statements: &Statements, recorder: &Recorder) -> sqlx::Result<Infallible> {
        let (mut connection, mut ticks) = (self.connection.lock().await, super::every(self.every_ms));
        let (mut running, mut last_asked) = (HashMap::new(), 0);
        loop {
            ticks.tick().await;
            let (asked, sample) = (recorder.clock.now(), sqlx::query_as(include_str!("sessions.sql")));
            let rows: Vec<(i32, i64, String, Micros)> =
                sample.bind(&self.comment).fetch_all(&mut *connection).await?;
            let (answered, mut ended, mut holders) =
                (recorder.clock.now(), std::mem::take(&mut running), Vec::new());
            for (backend, began, application, age) in rows {
                let instance = application.strip_prefix(APPLICATION).and_then(|number| number.parse().ok());
                let id = ended.remove(&(backend, began)).unwrap_or_else(|| {
                    // No later than `asked`, so that all queries of one sample overlap, as they did.
                    let (id, at) =
                        (self.seen.fetch_add(1, Relaxed), (answered - age).min(asked - 1).max(last_asked));
                    recorder.record(Record::QueryStart { id, at, key: Key::HOT, instance });
                    id
                });
                running.insert((backend, began), id);
                holders.push(instance);
            }
            ended
                .into_values()
                .for_each(|id| recorder.record(Record::QueryEnd { id, at: last_asked, error: None }));
            self.peak.fetch_max(running.len(), Relaxed);
            statements.set_sampled(holders);
            last_asked = asked;
        }
    }

    /// The service's own count, `sent`, is never the result, but it can show that samples missed some.
    pub fn close(&self, sent: u64, budget: u64, recorder: &Recorder) {
        let missed = sent.saturating_sub(self.seen.load(Relaxed));
        let problem = format!("samples missed {} of the service's {sent} queries", count(missed, ""));
        match missed {
            0 => {}
            _ if self.peak.load(Relaxed) as u64 > budget => {
                recorder.note(format!("The count is short: {problem}."))
            }
            _ => recorder.doubt(problem, "use --schema, where every query is counted"),
        }
        let method =
            format!("samples of pg_stat_activity every {} ms, which miss shorter queries", self.every_ms);
        recorder.record(Record::OriginCount(OriginCount { method, ..OriginCount::default() }));
    }
}
