//! Runs a load under the observers, and closes the books on it: the origin's count, and what Postgres holds.

use std::time::Duration;

use anyhow::Result;
use stampede_cache::Writes;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Plan;
use super::rig::{Probes, Rig};
use crate::history::{OriginCount, Record, Recorder};
use crate::load::Client;
use crate::observe::{Database, Instances, Statements};

const QUIET_WITHIN: Duration = Duration::from_secs(120);
const FLUSHED_WITHIN: Duration = Duration::from_secs(15);
const LOG_ARRIVES_WITHIN: Duration = Duration::from_secs(15);

/// Counts from this call, so that priming is left out. `load` gets the log's view of the origin.
pub async fn observed(
    plan: &Plan,
    rig: &Rig,
    probes: &mut Probes,
    client: &Client,
    load: impl AsyncFnOnce(&Statements) -> Result<()>,
) -> Result<()> {
    let (Probes { database, redis, log, sessions }, recorder) = (probes, &client.recorder);
    let statements = Statements::new(recorder.clock.epoch_us() + database.clock_offset().await?);
    let (instances, stop) = (Instances(&rig.instances), CancellationToken::new());
    database.execute(Statements::BEGIN).await?;
    instances.reset().await?;
    let sent_before = if sessions.is_some() { queries_sent(rig).await } else { Vec::new() };
    recorder.clock.sleep_until(-50_000).await;
    redis.reset().await?;

    let whole = async {
        let load = async {
            let _stops_sampling = stop.drop_guard_ref();
            load(&statements).await?;
            client.drained().await;
            // Queries whose callers gave up are still running, and still count.
            let _ = timeout(QUIET_WITHIN, until(async || statements.is_quiet())).await;
            anyhow::Ok(())
        };
        let (loaded, ..) = tokio::join!(
            load,
            database.sample(recorder, &stop),
            redis.sample(recorder, &stop),
            instances.sample(recorder, &stop),
        );
        loaded?;
        record_stored(plan, rig, database, recorder).await;
        let Some(sessions) = sessions.as_ref() else {
            return record_count(rig, database, &statements, recorder).await;
        };
        let rises =
            queries_sent(rig).await.into_iter().zip(sent_before).map(|(now, then)| now.saturating_sub(then));
        sessions.close(rises.sum(), plan.scenario.judge.origin_budget, recorder);
        Ok(())
    };
    let follow = async {
        match sessions.as_ref() {
            Some(sessions) => sessions.follow(&statements, recorder).await,
            None => statements.follow(log, recorder).await,
        }
    };
    tokio::select! {
        done = whole => done?,
        never = follow => match never {},
        never = client.sample_offered_load() => match never {},
    }
    client.record_offered_load();
    doubt_the_dead(rig, recorder).await
}

/// What ended without a fault has tested the strategy in a way that the scenario does not say.
async fn doubt_the_dead(rig: &Rig, recorder: &Recorder) -> Result<()> {
    let remedy = "check this machine's memory, and what else may have ended it";
    for (number, instance) in rig.in_service() {
        if let Some(words) = instance.last_words() {
            recorder.doubt(format!("instance {number} ended by itself ({words})"), remedy);
        }
    }
    let nodes = rig.stack.redis.iter().map(|node| ("Redis", node));
    for (name, server) in nodes.chain([("Postgres", &rig.stack.postgres)]) {
        if server.has_died().await? {
            recorder.doubt(format!("{name} ended by itself"), remedy);
        }
    }
    Ok(())
}

/// Each instance's own count, or 0 for one that a fault took out.
async fn queries_sent(rig: &Rig) -> Vec<u64> {
    let mut sent = vec![0; rig.instances.len()];
    for (number, instance) in rig.in_service() {
        sent[number] = instance.control.call("queries", &()).await.unwrap_or(0);
    }
    sent
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        sleep(Duration::from_millis(20)).await;
    }
}

async fn record_stored(plan: &Plan, rig: &Rig, database: &mut Database, recorder: &Recorder) {
    let scenario = &plan.scenario;
    if scenario.write.rate == 0.0 && scenario.faults.iter().all(|fault| !fault.kind.writes()) {
        return;
    }
    if plan.strategy.writes == Writes::Behind {
        let queued = async || rig.control().ok()?.call::<u64>("queued", &()).await.ok();
        if timeout(FLUSHED_WITHIN, until(async || queued().await == Some(0))).await.is_err() {
            return recorder
                .note("The write-behind queue did not drain, so lost writes could not be counted.");
        }
    }
    match database.stored(scenario.origin.products).await {
        Ok(stored) => stored.into_iter().for_each(|stored| recorder.record(Record::Stored(stored))),
        Err(_) => recorder.note("Postgres was down at the end, so lost writes could not be counted."),
    }
}

/// The count is exact once a statement made after the last query has been read back from the log.
async fn record_count(
    rig: &Rig,
    database: &mut Database,
    statements: &Statements,
    recorder: &Recorder,
) -> Result<()> {
    let next = statements.marks() + 1;
    // The log of a Postgres that a fault left stopped has already ended.
    let exact = !rig.stack.postgres.is_running().await?
        || (database.execute(Statements::MARK).await.is_ok()
            && timeout(LOG_ARRIVES_WITHIN, statements.reaches(next)).await.is_ok());
    if !exact {
        recorder.doubt("the end of Postgres's log did not arrive", "use --backend local, or a lower rate");
    }
    let method = "each execution in Postgres's statement log".into();
    recorder.record(Record::OriginCount(OriginCount { exact, method, ..OriginCount::default() }));
    Ok(())
}
