//! What is recorded of our own service once the load is over.

use std::time::Duration;

use anyhow::Result;
use stampede_cache::Writes;

use super::Demo;
use crate::model::history::{Key, Record, Recorder, Stored};
use crate::model::units::shown;

const FLUSHED_WITHIN: Duration = Duration::from_secs(15);
const STORED_VERSIONS: &str = "SELECT 0, trending_version FROM stampede.tuning \
    UNION ALL SELECT id, version FROM stampede.products WHERE id <= $1";

impl Demo {
    /// Where the set-up is not what was asked for.
    pub(super) fn note_limits(&self, recorder: &Recorder) {
        if !self.servers.postgres.pinned && self.plan.foreign_url().is_none() {
            recorder.note("Postgres could not be given CPUs of its own here, so it competed with the load.");
        }
        if let Some(own) = &self.own {
            return own.note_limits(recorder);
        }
        for (query, time) in &self.times {
            let wanted = self.plan.scenario.time_of(*query);
            if !wanted.is_zero() && time.abs_diff(wanted) > wanted / 5 {
                recorder.note(format!(
                    "The query took {} at rest, not the {wanted:?} asked for: the machine was busy, or too slow.",
                    shown(*time)
                ));
            }
        }
    }

    /// What Postgres holds of every key that could have been written.
    pub(super) async fn record_stored_versions(&self, recorder: &Recorder) {
        let scenario = &self.plan.scenario;
        if scenario.write.rate == 0.0 && scenario.faults.iter().all(|fault| !fault.kind.writes()) {
            return;
        }
        let flushed = async {
            let queued = async || self.any_instance().ok()?.call::<u64>("queued", &()).await.ok();
            while self.plan.strategy.writes == Writes::Behind && queued().await != Some(0) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        if tokio::time::timeout(FLUSHED_WITHIN, flushed).await.is_err() {
            return recorder
                .note("The write-behind queue did not drain, so lost writes could not be counted.");
        }
        let versions = sqlx::query_as::<_, (i32, i64)>(STORED_VERSIONS).bind(scenario.origin.products as i32);
        let Ok(versions) = versions.fetch_all(&self.servers.harness).await else {
            return recorder.note("Postgres was down at the end, so lost writes could not be counted.");
        };
        for (id, version) in versions {
            recorder.record(Record::Stored(Stored { key: Key(id.unsigned_abs()), version }));
        }
    }

    /// What ended without a fault has tested the strategy in a way that the scenario does not say.
    pub(super) async fn doubt_crashes(&self, recorder: &Recorder) -> Result<()> {
        let remedy = "check this machine's memory, and what else may have ended it";
        for (number, instance) in self.in_service() {
            if let Some(words) = instance.last_words().await? {
                recorder.doubt(format!("instance {number} ended by itself ({words})"), remedy);
            }
        }
        let nodes = self.servers.redis.iter().chain(&self.servers.replica).map(|node| ("Redis", node));
        for (name, server) in nodes.chain([("Postgres", &self.servers.postgres)]) {
            if server.has_died().await? {
                recorder.doubt(format!("{name} ended by itself"), remedy);
            }
        }
        Ok(())
    }
}
