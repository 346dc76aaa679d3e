//! Everything before the clock starts: reach each server, warm the entry, connect the herd.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};

use super::Plan;
use super::miss::Evictor;
use super::origin::Origin;
use super::reach::Trust;
use super::site::Site;
use super::stall::Stall;
use crate::history::Generator;
use crate::load::{Herd, Target};
use crate::pace::{self, Keys};
use crate::summary::{count, duration};
use crate::{progress, shard};

/// Servers close idle connections within seconds, so shards connect only shortly before their start.
const CONNECT_AHEAD: Duration = Duration::from_secs(2);
const CONNECT_EACH: Duration = Duration::from_millis(1);
/// For warming, and for the clock's estimate.
const WARM_AHEAD: Duration = Duration::from_secs(5);
/// From a query's end until its result is surely in the cache.
const STORING: Duration = Duration::from_millis(30);

pub struct Ready<'a> {
    pub site: Arc<Site>,
    pub herd: Herd,
    pub users: u32,
    pub origin: Origin,
    /// Absent if the miss is made already, or is the entry's own expiry.
    pub evictor: Option<Evictor<'a>>,
    pub stall: Option<Stall>,
    pub expiry: Option<Instant>,
    pub generator: Generator,
}

pub async fn prepare<'a>(plan: &'a Plan, trust: &Trust) -> Result<Ready<'a>> {
    let site = Arc::new(Site::reach(plan, trust).await?);
    let mut origin = Origin::connect(plan, trust).await?;
    let (mut evictor, mut stall) = (None, None);
    if let Some(miss) = plan.miss.as_ref().filter(|_| plan.leads()) {
        evictor = Some(Evictor::connect(miss, trust).await?);
    }
    if let Some((url, (table, hold))) =
        plan.database_url.as_ref().zip(plan.stall.as_ref()).filter(|_| plan.leads())
    {
        stall = Some(Stall::prepare(url, table, *hold).await?);
    }
    let arrivals = pace::herd(plan.users, plan.window, Keys::default(), plan.seed);
    let arrivals: Vec<_> = shard::share(plan.shard, arrivals).collect();
    let users = arrivals.len() as u32;
    let connecting = CONNECT_AHEAD + CONNECT_EACH * users;
    let mut generator =
        Generator { shard: plan.shard.map_or(0, |shard| shard.index), ..Generator::default() };

    if let Some(start) = plan.start_at {
        progress::step(format_args!("waiting for {}", humantime::format_rfc3339_seconds(start)));
    }
    until(plan, connecting + WARM_AHEAD).await;
    if let Some(evictor) = &mut evictor {
        progress::step("warming the entry");
        site.warm().await?;
        evictor.check().await?;
    }
    if plan.shard.is_some() {
        let mut kept = None;
        let clock = shard::estimate_offset(async || site.greet(&mut kept).await).await;
        (generator.clock_offset_ms, generator.clock_error_ms) = clock.unzip();
    }
    let mut expiry = None;
    if let Some(fresh_for) = plan.fresh_for {
        if let Some(mut evictor) = evictor.take() {
            evictor.evict().await?;
        }
        expiry = Some(fill(plan, &site, &mut origin, fresh_for).await? + fresh_for);
    }

    until(plan, connecting).await;
    if users > 0 && site.warm_up(0).is_some() {
        progress::step(format_args!("connecting {}", count(users.into(), "user")));
    }
    let (herd, took) = Herd::assemble(site.clone(), arrivals).await?;
    generator.connect_ms = (users > 0).then_some(took.as_micros() as f64 / 1000.0);
    // Other shards may still be warming, so the leader takes its baseline at the last moment.
    until(plan, Duration::from_millis(200)).await;
    origin.baseline().await?;
    ensure!(
        expiry.is_none_or(|expiry| Instant::now() < expiry),
        "the entry expired while the herd connected, which took {}: lower --users, or give the entry a longer life",
        duration(took.as_secs_f64() * 1000.0)
    );
    Ok(Ready { site, herd, users, origin, evictor, stall, expiry, generator })
}

/// Sleeps until `ahead` of the agreed start, if there is one.
async fn until(plan: &Plan, ahead: Duration) {
    if let Some(left) = plan.start_at.and_then(|start| start.duration_since(SystemTime::now()).ok()) {
        tokio::time::sleep(left.saturating_sub(ahead)).await;
    }
}

/// Returns when the entry was filled. One that was cached already is of unknown age, so this asks
/// until the origin is seen to run. With no count to tell by, the first request is taken as the fill.
async fn fill(plan: &Plan, site: &Site, origin: &mut Origin, fresh_for: Duration) -> Result<Instant> {
    progress::step("waiting for a fill");
    let (before, began) = (origin.total().await?, Instant::now());
    loop {
        site.fill().await?;
        if before.is_none() || origin.total().await? != before {
            // The entry may have been stored in the background, while a stale one was served.
            tokio::time::sleep(STORING).await;
            return Ok(Instant::now());
        }
        ensure!(
            began.elapsed() < fresh_for + plan.timeout.min(Duration::from_secs(10)),
            "no query was seen for longer than --fresh-for: {}",
            origin.remedy()
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
