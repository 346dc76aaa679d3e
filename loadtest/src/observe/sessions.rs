//! Counts origin queries where Postgres's log is not ours to read, by samples of our own sessions.
//!
//! Each query that is recorded did run, for at least its span. One that falls between two samples is missed.

use std::collections::HashMap;
use std::convert::Infallible;

use anyhow::Result;
use async_trait::async_trait;
use sqlx::PgConnection;
use stampede_service::database;
use stampede_service::seed::Query;
use tokio_util::sync::CancellationToken;

use super::Observer;
use crate::model::history::{Doubt, Key, Micros, OriginCount, Record, Recorder};
use crate::model::units::count;
use crate::subject::demo::{APPLICATION, Demo};

pub struct Sessions<'a> {
    demo: &'a Demo,
    connection: PgConnection,
    comment: &'a str,
    every_ms: u64,
    sent_before: Vec<u64>,
    seen: u64,
}

impl<'a> Sessions<'a> {
    /// Follows the statements that open with `comment`, often enough for the time that they take.
    pub async fn connect(demo: &'a Demo, comment: &'a str) -> Result<Self> {
        let connection = database::connect(&demo.servers.database()?).await?;
        let every_ms = (demo.time_of(Query::Trending).as_millis() / 4).clamp(2, 10) as u64;
        Ok(Self { demo, connection, comment, every_ms, sent_before: Vec::new(), seen: 0 })
    }

    async fn sample(&mut self, recorder: &Recorder) -> Result<Infallible> {
        let mut ticks = super::every(self.every_ms);
        let mut running = HashMap::new();
        let mut last_asked = 0;
        loop {
            ticks.tick().await;
            let asked = recorder.clock.now();
            let sample = sqlx::query_as(include_str!("sessions.sql"));
            let rows: Vec<(i32, i64, String, Micros)> =
                sample.bind(self.comment).fetch_all(&mut self.connection).await?;
            let answered = recorder.clock.now();
            let mut ended = std::mem::take(&mut running);
            for (backend, began, application, age) in rows {
                let instance = application.strip_prefix(APPLICATION).and_then(|number| number.parse().ok());
                let id = ended.remove(&(backend, began)).unwrap_or_else(|| {
                    // No later than `asked`, so that all queries of one sample overlap, as they did.
                    let at = (answered - age).min(asked - 1).max(last_asked);
                    self.seen += 1;
                    recorder.record(Record::QueryStart { id: self.seen, at, key: Key::HOT, instance });
                    self.seen
                });
                running.insert((backend, began), id);
            }
            ended
                .into_values()
                .for_each(|id| recorder.record(Record::QueryEnd { id, at: last_asked, error: None }));
            last_asked = asked;
        }
    }

    /// Each instance's own count, or 0 for one that a fault took out.
    async fn sent(&self) -> Vec<u64> {
        let mut sent = vec![0; self.demo.instances.len()];
        for (number, instance) in self.demo.in_service() {
            sent[number] = instance.call("queries", &()).await.unwrap_or(0);
        }
        sent
    }
}

#[async_trait(?Send)]
impl Observer for Sessions<'_> {
    async fn baseline(&mut self) -> Result<()> {
        self.sent_before = self.sent().await;
        Ok(())
    }

    /// The service's own count is never the result, but it bounds what the samples missed.
    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        tokio::select! {
            Err(error) = self.sample(recorder) => return Err(error),
            () = super::quiet_after(stop, recorder) => {}
        }
        let sent: u64 = self
            .sent()
            .await
            .iter()
            .zip(&self.sent_before)
            .map(|(now, then)| now.saturating_sub(*then))
            .sum();
        let missed = sent.saturating_sub(self.seen);
        let problem = format!("samples missed {} of the service's {sent} queries", count(missed, ""));
        let gap = (missed > 0).then(|| Doubt::new(problem, "use --schema, where every query is counted"));
        let method =
            format!("samples of pg_stat_activity every {} ms, which miss shorter queries", self.every_ms);
        let at_most = Some(sent.max(self.seen));
        recorder.record(Record::OriginCount(OriginCount { method, at_most, gap, ..OriginCount::default() }));
        Ok(())
    }
}
