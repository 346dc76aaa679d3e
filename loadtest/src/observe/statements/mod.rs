//! Counts origin queries from Postgres's own log, so that the cache's word is never taken for them.

mod parse;

use std::time::{Duration, SystemTime};

use anyhow::Result;
use async_trait::async_trait;
use parse::Parser;
use tokio_util::sync::CancellationToken;

use super::Observer;
use crate::model::history::{Micros, OriginCount, Record, Recorder, unix_micros};
use crate::rig::{Log, Servers};

const LOG_ARRIVES_WITHIN: Duration = Duration::from_secs(15);

pub struct Statements<'a> {
    servers: &'a Servers,
    log: &'a mut Log,
    /// How far Postgres's clock is ahead of ours, as it can be in a virtual machine.
    offset: Micros,
}

impl<'a> Statements<'a> {
    pub fn new(servers: &'a Servers, log: &'a mut Log) -> Self {
        Self { servers, log, offset: 0 }
    }

    async fn clock_offset(&self) -> Result<Micros> {
        let now = || unix_micros(SystemTime::now());
        let mut best = (Micros::MAX, 0);
        for _ in 0..5 {
            let ask = sqlx::query_scalar("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint");
            let mut connection = self.servers.harness.acquire().await?;
            let before = now();
            let theirs: Micros = ask.fetch_one(&mut *connection).await?;
            let after = now();
            let offset = if (before..=after).contains(&theirs) { 0 } else { theirs - before.midpoint(after) };
            best = best.min((after - before, offset));
        }
        Ok(best.1)
    }
}

#[async_trait(?Send)]
impl Observer for Statements<'_> {
    async fn baseline(&mut self) -> Result<()> {
        self.offset = self.clock_offset().await?;
        Ok(sqlx::raw_sql(parse::BEGIN).execute(&self.servers.harness).await.map(drop)?)
    }

    /// The count is exact once a statement made after the last query has been read back from the log.
    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        let mut parser = Parser::new(recorder.clock.epoch_us + self.offset);
        let read_to_the_mark = async {
            while !parser.ended
                && let Some(line) = self.log.recv().await
            {
                parser.read(&line, &mut |record| recorder.record(record));
            }
            parser.ended
        };
        let mark = async {
            super::quiet_after(stop, recorder).await;
            // The log of a Postgres that a fault left stopped has already ended.
            let stopped = !self.servers.postgres.is_running().await?;
            if !stopped && sqlx::raw_sql(parse::END).execute(&self.servers.harness).await.is_ok() {
                tokio::time::sleep(LOG_ARRIVES_WITHIN).await;
            }
            anyhow::Ok(stopped)
        };
        let exact = tokio::select! {
            ended = read_to_the_mark => ended,
            stopped = mark => stopped?,
        };
        if !exact {
            recorder
                .doubt("the end of Postgres's log did not arrive", "use --backend local, or a lower rate");
        }
        let method = "each execution in Postgres's statement log".into();
        recorder.record(Record::OriginCount(OriginCount { exact, method, ..OriginCount::default() }));
        Ok(())
    }
}
