//! The origin behind the cache: what is read and written under which key.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use stampede_cache::{Cache, Error, Event, FlushError, QueuedWrite, Served, Warmer, Writes};

use crate::metrics::Metrics;
use crate::origin::{Origin, Product};
use crate::{Config, upkeep};

/// What the cache's keys in Redis begin with.
pub const PREFIX: &str = "stampede";
pub const TRENDING_KEY: &str = "trending";

pub type Failure = Error<sqlx::Error>;

/// A cached body, kept as JSON text so that a hit encodes nothing, and the version of the data in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub version: i64,
    pub body: Box<RawValue>,
}

impl Answer {
    pub fn of(product: &Product) -> sqlx::Result<Self> {
        Ok(Self { version: product.version, body: to_raw_value(product).map_err(undecodable)? })
    }
}

/// The body of `PUT /products/{id}`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProductChange {
    pub name: String,
    pub price_cents: u32,
    /// By default, the time in microseconds.
    pub version: Option<i64>,
}

pub struct Catalog {
    pub cache: Cache<Answer>,
    pub origin: Arc<Origin>,
    pub metrics: Arc<Metrics>,
    warmer: Mutex<Option<Warmer>>,
}

impl Catalog {
    pub async fn open(config: &Config) -> Result<Self> {
        let metrics = Arc::new(Metrics::new(config.pool_size)?);
        let origin = Arc::new(Origin::connect(config, metrics.clone()).await?);
        let (counted, flushed) = (metrics.clone(), origin.clone());
        let mut cache = Cache::builder()
            .strategy(config.strategy.clone())
            .redis_url(&config.redis_url)
            .start_without_redis(config.start_without_redis)
            .prefix(PREFIX)
            .lock_nodes(&config.lock_nodes)
            .on_event(move |event, _| {
                counted.count(event);
                if event == Event::Warmed {
                    counted.warmer_success.set(upkeep::now());
                }
            });
        if config.strategy.writes == Writes::Behind {
            cache = cache.flush_with(move |writes| flush(flushed.clone(), writes));
        }
        Ok(Self { cache: cache.build().await?, origin, metrics, warmer: Mutex::default() })
    }

    pub async fn trending(&self) -> Result<Served<Arc<Answer>>, Failure> {
        let origin = self.origin.clone();
        self.cache.get_with(TRENDING_KEY, || load_trending(origin)).await
    }

    pub async fn product(&self, id: i32) -> Result<Served<Option<Arc<Answer>>>, Failure> {
        let origin = self.origin.clone();
        let load = move || async move { origin.product(id).await?.as_ref().map(Answer::of).transpose() };
        self.cache.get_optional_with(&product_key(id), load).await
    }

    pub async fn save(&self, product: Product) -> Result<(), Failure> {
        let (origin, key) = (self.origin.clone(), product_key(product.id));
        let answer = Answer::of(&product).map_err(origin_failure)?;
        self.cache.write(&key, Some(answer), || async move { origin.save(&[(product, 0)]).await }).await
    }

    /// Does nothing for a strategy that has no warmer.
    pub fn start_warmer(&self) {
        let strategy = self.cache.strategy();
        if strategy.prewarm {
            self.metrics.warmer_success.set(upkeep::now());
            self.metrics.warmer_interval.set(strategy.warm_interval().as_secs_f64());
            let origin = self.origin.clone();
            let warmer = self.cache.keep_warm(TRENDING_KEY, move || load_trending(origin.clone()));
            *self.warmer.lock().unwrap_or_else(PoisonError::into_inner) = Some(warmer);
        }
    }

    /// Returns whether there was one.
    pub fn stop_warmer(&self) -> bool {
        self.warmer.lock().unwrap_or_else(PoisonError::into_inner).take().is_some()
    }
}

pub fn product_key(id: i32) -> String {
    format!("product:{id}")
}

pub fn origin_failure(error: sqlx::Error) -> Failure {
    Error::Origin(Arc::new(error))
}

pub async fn load_trending(origin: Arc<Origin>) -> sqlx::Result<Answer> {
    let (version, list) = origin.trending().await?;
    Ok(Answer { version, body: RawValue::from_string(list).map_err(undecodable)? })
}

async fn flush(origin: Arc<Origin>, writes: Vec<QueuedWrite<Answer>>) -> Result<(), FlushError> {
    let decode = |write: QueuedWrite<Answer>| {
        Some((serde_json::from_str(write.value?.body.get()).ok()?, write.sequence))
    };
    let products: Option<Vec<_>> = writes.into_iter().map(decode).collect();
    let products = products.ok_or_else(|| FlushError::Reject("the write is not of a product".into()))?;
    origin.save(&products).await.map_err(|error| {
        let state = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
        // Bad data and broken constraints will be as bad next time.
        let lasting = state.starts_with("22") || state.starts_with("23");
        if lasting { FlushError::Reject(error.to_string()) } else { FlushError::Retry(error.to_string()) }
    })
}

fn undecodable(error: serde_json::Error) -> sqlx::Error {
    sqlx::Error::Decode(error.into())
}
