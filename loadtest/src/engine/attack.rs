//! The parts of `attack`: a service that we did not start, the view of its origin, and the way to a miss.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, ensure};

use super::{Experiment, Output, Workload, doubt_late_shard};
use crate::fault::{Evictor, Miss, Stall};
use crate::host::{interrupt, limits, progress};
use crate::model::error::{BadInput, bad_input};
use crate::model::history::{Generator, History, passing_count};
use crate::observe::{self, Counter, Observer, RemoteObserver, Sampler, Settle};
use crate::subject::remote::reach::{self, Trust};
use crate::subject::remote::{AttackPlan, Count, Remote, Site};

/// Servers close idle connections within seconds, so shards connect only shortly before their start.
const CONNECT_AHEAD: Duration = Duration::from_secs(2);
const CONNECT_EACH: Duration = Duration::from_millis(1);
/// For warming, and for the clock's estimate.
const WARM_AHEAD: Duration = Duration::from_secs(5);
/// From a query's end until its result is surely in the cache.
const STORING: Duration = Duration::from_millis(30);

type Origin = Option<Box<dyn RemoteObserver>>;

/// Refuses what can be refused without contacting any server.
pub async fn check(plan: &AttackPlan) -> Result<()> {
    let shards = plan.shard.map_or(1, |shard| shard.count.into());
    limits::check_herd(plan.users.div_ceil(shards), if shards > 1 { 1 } else { plan.urls.len() })?;
    Trust::read(plan)?;
    reach::guard(plan).await
}

/// Makes a checked attack.
pub async fn run(plan: &AttackPlan, output: &Output<'_>) -> Result<History> {
    // A server or a command may quote what it was given.
    conduct(plan, output).await.map_err(|error| {
        let message = plan.secrets.scrub(&format!("{error:#}"));
        if error.is::<BadInput>() { bad_input(message) } else { anyhow!(message) }
    })
}

async fn conduct(plan: &AttackPlan, output: &Output<'_>) -> Result<History> {
    let mut generator =
        Generator { shard: plan.shard.map_or(0, |shard| shard.index), ..Generator::default() };
    if let Some(start) = plan.start_at.filter(|start| *start < SystemTime::now()) {
        let decline = async |recorder: &_| {
            doubt_late_shard(recorder, generator.shard);
            Ok(recorder.clock.now())
        };
        // A watcher would go through every moment since the start, which may be years ago.
        let unwatched = Output { watchers: &|_, _| Ok(Vec::new()), ..*output };
        return unwatched.record(plan.header(), start, decline).await;
    }
    let (remote, origin, miss) = interrupt::unless(warm(plan, &mut generator)).await?;
    let workload = Workload { shard: plan.shard, miss, ..Workload::new(plan.scenario(), plan.seed) };
    let origin = origin.map(|origin| origin as Box<dyn Observer>);
    let secrets = &plan.secrets;
    Experiment { subject: &remote, workload, origin, gauges: Vec::new(), generator, secrets }
        .conduct(output)
        .await
}

/// Reaches each server, and warms the entry.
async fn warm<'a>(plan: &'a AttackPlan, generator: &mut Generator) -> Result<(Remote<'a>, Origin, Miss<'a>)> {
    let trust = Trust::read(plan)?;
    let site = Arc::new(Site::reach(plan, &trust).await?);
    let mut origin = None;
    let mut miss = Miss::default();
    let mut expiry = None;
    if plan.leads() {
        if let Some(eviction) = &plan.miss {
            miss.evictor = Some(Evictor::connect(eviction, &trust).await?);
        }
        if let Some((url, (table, hold))) = plan.database_url.as_ref().zip(plan.stall.as_ref()) {
            miss.stall = Some(Stall::prepare(url, table, *hold).await?);
        }
        origin = observer(plan, miss.stall.as_ref(), &trust).await?;
    }
    let connecting =
        CONNECT_AHEAD + CONNECT_EACH * plan.users / plan.shard.map_or(1, |shard| shard.count.into());
    if let Some(start) = plan.start_at {
        progress::step(format_args!("waiting for {}", humantime::format_rfc3339_seconds(start)));
    }
    // Other shards warm at the same time as this one, so its control comes before, if there is time for that.
    let has_time = |start| SystemTime::now() + Settle::LONGEST_CONTROL + WARM_AHEAD + connecting < start;
    let mut settle = Settle::new(plan.settle, plan.start_at.is_none_or(has_time));
    if plan.shard.is_some() {
        control(&mut origin, settle).await?;
    }
    plan.sleep_until_start_is(connecting + WARM_AHEAD).await;
    if let Some(evictor) = &mut miss.evictor {
        progress::step("warming the entry");
        settle.query_took(site.warm().await?);
        evictor.check().await?;
    }
    if plan.shard.is_some() {
        let mut kept = None;
        let clock = observe::estimate_offset(async || site.greet(&mut kept).await).await;
        (generator.clock_offset_ms, generator.clock_error_ms) = clock.unzip();
    } else {
        control(&mut origin, settle).await?;
    }
    if let Some(fresh_for) = plan.fresh_for {
        if let Some(mut evictor) = miss.evictor.take() {
            evictor.evict().await?;
        }
        expiry = Some(fill(plan, &site, &mut origin, fresh_for).await? + fresh_for);
    }
    plan.sleep_until_start_is(connecting).await;
    Ok((Remote { plan, site, expiry }, origin, miss))
}

async fn control(origin: &mut Origin, settle: Settle) -> Result<()> {
    let Some(origin) = origin else { return Ok(()) };
    progress::step("watching the origin without load");
    origin.control(settle).await
}

async fn observer(plan: &AttackPlan, stall: Option<&Stall>, trust: &Trust) -> Result<Origin> {
    let matching = if let Count::Matching(text) = &plan.count { Some(text.as_str()) } else { None };
    let stall = stall.map(|stall| (stall.table.clone(), stall.hold));
    let passing = passing_count(plan.origin_budget, &plan.require);
    Ok(match (&plan.count, &plan.database_url) {
        (Count::Metrics(counters), _) => Some(Box::new(Counter::connect(counters, plan, trust).await?)),
        (_, Some(url)) => Some(Box::new(Sampler::connect(url, matching, passing, stall).await?)),
        (_, None) => None,
    })
}

/// Returns when the entry was filled. One that was cached already is of unknown age, so this asks
/// until the origin is seen to run. With no count to tell by, the first request is taken as the fill.
async fn fill(
    plan: &AttackPlan,
    site: &Site,
    origin: &mut Origin,
    fresh_for: Duration,
) -> Result<SystemTime> {
    progress::step("waiting for a fill");
    let Some(origin) = origin else { return site.fill().await.map(|()| SystemTime::now() + STORING) };
    let before = origin.total().await?;
    let began = Instant::now();
    loop {
        site.fill().await?;
        if before.is_none() || origin.total().await? != before {
            // The entry may have been stored in the background, while a stale one was served.
            tokio::time::sleep(STORING).await;
            return Ok(SystemTime::now());
        }
        ensure!(
            began.elapsed() < fresh_for + plan.timeout.min(Duration::from_secs(10)),
            "no query was seen for longer than --fresh-for: {}",
            origin.remedy()
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
