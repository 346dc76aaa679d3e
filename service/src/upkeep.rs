//! Follows what the instances share in Redis, so that reading the metrics never waits for Redis.

use std::convert::Infallible;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use stampede_cache::Writes;

use crate::catalog::{Catalog, TRENDING_KEY};

const EVERY: Duration = Duration::from_millis(500);

/// Seconds since 1970.
pub fn now() -> f64 {
    seconds(SystemTime::now())
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

pub async fn follow(catalog: &Catalog) -> Infallible {
    let Catalog { cache, metrics, .. } = catalog;
    loop {
        if cache.strategy().prewarm
            && let Ok(Some(warmed)) = cache.warmed_at(TRENDING_KEY).await
        {
            metrics.warmer_success.set(seconds(warmed).max(metrics.warmer_success.get()));
        }
        if cache.strategy().writes == Writes::Behind
            && let Ok(backlog) = cache.write_backlog().await
        {
            metrics.queued_writes.set(backlog.queued as i64);
            metrics.write_lag.set(backlog.lag.as_secs_f64());
        }
        tokio::time::sleep(EVERY).await;
    }
}
