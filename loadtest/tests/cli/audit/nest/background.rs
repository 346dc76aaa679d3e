//! What the made-to-order service does outside its requests.

use std::sync::Arc;
use std::time::Duration;

use redis::AsyncCommands;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{Failure, Finder, Poll, Service, Timer, now};

/// Shorter than the wait between emptying the cache and a scenario's first request.
const HEARTBEAT: Duration = Duration::from_millis(300);

impl Service {
    pub async fn work(&self) {
        loop {
            let job: Option<(String, String)> = self.redis.clone().brpop("jobs", 0.05).await.unwrap();
            let mut entries = self.nest.pages.iter().flat_map(|page| &page.entries);
            if let Some(entry) = job.and_then(|(_, key)| entries.find(|entry| entry.key == key)) {
                sleep(Duration::from_millis(self.nest.job_delay_ms)).await;
                self.fill(entry, &entry.key).await.unwrap();
            }
        }
    }

    pub async fn work_through(
        self: Arc<Self>,
        mut jobs: mpsc::UnboundedReceiver<String>,
    ) -> Result<(), Failure> {
        while let Some(sql) = jobs.recv().await {
            for _ in 0..4 {
                self.query(&sql).await?;
                sleep(Duration::from_millis(400)).await;
            }
        }
        Ok(())
    }

    pub async fn keep_time(self: Arc<Self>) -> Result<(), Failure> {
        let Some(Timer { period_ms, statement, key, is_chosen_in_postgres }) = &self.nest.timer else {
            return Ok(());
        };
        let mut redis = self.redis.clone();
        loop {
            sleep(Duration::from_millis(period_ms - now() / 1000 % period_ms)).await;
            let mut turn = redis::cmd("SET");
            turn.arg(("turn", 1, "NX", "PX", period_ms / 2));
            let mut session = self.locks.begin().await?;
            let is_ours = match key {
                None => true,
                Some(_) if *is_chosen_in_postgres => {
                    sqlx::query_scalar("SELECT pg_try_advisory_xact_lock(7)").fetch_one(&mut *session).await?
                }
                Some(_) => turn.query_async(&mut redis).await?,
            };
            if is_ours {
                let value = self.query(statement).await?;
                for key in key.iter() {
                    redis.set_ex::<_, _, ()>(key, format!("(){value} "), 3600).await?;
                }
                sleep(Duration::from_millis(period_ms / 4)).await;
            }
        }
    }

    pub async fn beat(self: Arc<Self>) -> Result<(), Failure> {
        while self.nest.notes_a_lost_version == Some(Finder::Heartbeat) {
            self.version(self.nest.version_key.as_ref(), Finder::Heartbeat).await?;
            sleep(HEARTBEAT).await;
        }
        Ok(())
    }

    pub async fn report_status(self: Arc<Self>) -> Result<(), Failure> {
        while let Some(key) = &self.nest.status_key {
            self.redis.clone().set_ex::<_, _, ()>(key, "up", 60).await?;
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    pub async fn poll(self: Arc<Self>) -> Result<(), Failure> {
        let Some(Poll { key, every_ms, begins_with_a_request }) = &self.nest.poll else { return Ok(()) };
        if *begins_with_a_request {
            self.was_asked.notified().await;
        }
        let mut redis = self.redis.clone();
        loop {
            if redis.get::<_, Option<String>>(key).await?.is_none() {
                redis.set::<_, _, ()>(key, now()).await?;
            }
            sleep(Duration::from_millis(*every_ms)).await;
        }
    }
}
