//! The routes by which the harness primes, disturbs and samples an instance. They are off by default.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::routing::{post, put};
use axum::{Json, Router};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use stampede_cache::{Seed, Writes};

use crate::api::{Problem, Shared};
use crate::catalog::{Answer, Catalog, TRENDING_KEY, load_trending, origin_failure, product_key};
use crate::upkeep;

const PAGE: usize = 5000;

/// What the cache holds when the load starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Prime {
    /// Entries that expire exactly at the trigger.
    #[default]
    Expiring,
    /// Entries filled one TTL before the trigger, which expire when their strategy says.
    Together,
    /// Entries that were just filled.
    Warm,
    /// Nothing.
    Cold,
}

#[derive(Serialize, Deserialize)]
pub struct Priming {
    pub prime: Prime,
    /// The trigger is this long after the hot key has been loaded. The answer is its time.
    pub lead: Duration,
    /// How long the hot key takes to load, if it is to be primed.
    pub trending: Option<Duration>,
    pub products: u32,
    pub product_time: Duration,
}

/// Levels are peaks since the last sample.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub in_use: u32,
    pub waiting: u32,
    pub timeouts: u64,
    pub tasks: u64,
    pub warmer_silence_ms: Option<f64>,
    pub warmer_interval_ms: Option<f64>,
    pub queued_writes: Option<u64>,
    pub write_lag_ms: Option<f64>,
}

pub(crate) fn routes() -> Router<Arc<Catalog>> {
    Router::new()
        .route("/control/prime", post(prime))
        .route("/control/trending", put(change_trending))
        .route("/control/invalidate-all", post(invalidate_all))
        .route("/control/start-warmer", post(start_warmer))
        .route("/control/stop-warmer", post(async |State(catalog): Shared| Json(catalog.stop_warmer())))
        .route("/control/queued", post(queued))
        .route("/control/queries", post(async |State(catalog): Shared| Json(catalog.metrics.queries.get())))
        .route("/control/sample", post(sample))
}

async fn prime(State(catalog): Shared, Json(priming): Json<Priming>) -> Result<Json<SystemTime>, Problem> {
    let Catalog { cache, origin, .. } = &*catalog;
    let mut trending = None;
    if let Some(load_time) = priming.trending {
        trending = Some((load_trending(origin.clone()).await.map_err(origin_failure)?, load_time));
    }
    let past = |load_time, left| {
        let mut seed = Seed::default();
        seed.load_time = load_time;
        if priming.prime != Prime::Warm {
            seed.age = cache.strategy().ttl.saturating_sub(left);
        }
        seed.fresh_for = (priming.prime == Prime::Expiring).then_some(left);
        seed
    };
    if let Some((answer, load_time)) = trending {
        cache.seed(TRENDING_KEY, answer, past(load_time, priming.lead)).await?;
    }
    // Set only now, so that the hot key has surely expired by then, however long its seeding took.
    let trigger = SystemTime::now() + priming.lead;
    let last = i32::try_from(priming.products).unwrap_or(i32::MAX);
    for first in (1..=last).step_by(PAGE) {
        let page = origin.products_between(first, first.saturating_add(PAGE as i32 - 1).min(last)).await;
        let seeds = stream::iter(page.map_err(origin_failure)?).map(|product| async move {
            let answer = Answer::of(&product).map_err(origin_failure)?;
            let seed =
                past(priming.product_time, trigger.duration_since(SystemTime::now()).unwrap_or_default());
            Ok::<_, Problem>(cache.seed(&product_key(product.id), answer, seed).await?)
        });
        seeds.buffer_unordered(64).try_collect::<()>().await?;
    }
    Ok(Json(trigger))
}

/// An aggregate's new value is not known to its writer, so every strategy invalidates it.
async fn change_trending(State(catalog): Shared, Json(version): Json<i64>) -> Result<(), Problem> {
    if catalog.origin.has_products() {
        catalog.origin.set_trending_version(version).await.map_err(origin_failure)?;
    }
    Ok(catalog.cache.invalidate(TRENDING_KEY).await?)
}

async fn invalidate_all(State(catalog): Shared) -> Result<Json<()>, Problem> {
    Ok(Json(catalog.cache.invalidate_all().await?))
}

async fn start_warmer(State(catalog): Shared) -> Json<()> {
    catalog.start_warmer();
    Json(())
}

async fn queued(State(catalog): Shared) -> Result<Json<u64>, Problem> {
    Ok(Json(catalog.cache.write_backlog().await?.queued))
}

async fn sample(State(catalog): Shared) -> Json<Sample> {
    let metrics = &catalog.metrics;
    let warms = metrics.warmer_interval.get() > 0.0;
    let queues = catalog.cache.strategy().writes == Writes::Behind;
    catalog.origin.note_pool();
    Json(Sample {
        in_use: metrics.in_use.take_peak(),
        waiting: metrics.waiting.take_peak(),
        timeouts: metrics.pool_timeouts.get(),
        tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks() as u64,
        warmer_silence_ms: warms.then(|| (upkeep::now() - metrics.warmer_success.get()) * 1000.0),
        warmer_interval_ms: warms.then(|| metrics.warmer_interval.get() * 1000.0),
        queued_writes: queues.then(|| metrics.queued_writes.get() as u64),
        write_lag_ms: queues.then(|| metrics.write_lag.get() * 1000.0),
    })
}
