//! The cost of memory where every core reads many keys, and one operation in a hundred is a write.
//!
//! Neither cache has a Redis, whose round trips would be all that was measured. A write to `shield` invalidates its
//! key, so its time includes the load that follows. moka is simply given the new value.

use std::hint::black_box;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use stampede_cache::{Cache, Source, Strategy};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::hits::{Json, body};
use crate::memory::Contender;

/// Half of what `shield` keeps by default, so that neither evicts.
const KEYS: usize = 5000;
const OPERATIONS_PER_WRITE: u32 = 100;
/// As in a server, a task that waits leaves its core to another.
const TASKS_PER_CORE: usize = 32;
const BATCH: u32 = 1000;
const WARM_UP: Duration = Duration::from_millis(200);
const LENGTH: Duration = Duration::from_secs(1);

trait Contended: Send + Sync + 'static {
    /// Returns whether memory had the value.
    fn read(&self, key: &str, value: &'static Json) -> impl Future<Output = Result<bool>> + Send;
    fn write(&self, key: &str, value: &'static Json) -> impl Future<Output = Result<()>> + Send;
}

impl Contended for Cache<Json> {
    async fn read(&self, key: &str, value: &'static Json) -> Result<bool> {
        let served = self.get_with(key, || async { io::Result::Ok(value.clone()) }).await?;
        Ok(black_box(served).source == Source::Memory)
    }

    async fn write(&self, key: &str, value: &'static Json) -> Result<()> {
        Ok(Cache::write(self, key, Some(value.clone()), || async { io::Result::Ok(()) }).await?)
    }
}

impl Contended for moka::sync::Cache<String, Arc<Json>> {
    async fn read(&self, key: &str, value: &'static Json) -> Result<bool> {
        let is_hit = black_box(self.get(key)).is_some();
        if !is_hit {
            Contended::write(self, key, value).await?;
        }
        Ok(is_hit)
    }

    async fn write(&self, key: &str, value: &'static Json) -> Result<()> {
        self.insert(key.to_owned(), Arc::new(value.clone()));
        Ok(())
    }
}

pub async fn time(contender: Contender) -> Result<()> {
    let shield = Strategy::shield();
    let nanoseconds = match contender {
        Contender::Shield => each(Cache::<Json>::builder().strategy(shield).build().await?).await?,
        Contender::Moka => {
            let builder = moka::sync::Cache::builder().max_capacity(shield.memory_capacity);
            each(builder.time_to_live(shield.memory_ttl).build()).await?
        }
    };
    println!("{nanoseconds}");
    Ok(())
}

/// The time for which one operation keeps a core.
async fn each(cache: impl Contended) -> Result<f64> {
    let cores = Handle::current().metrics().num_workers();
    let cache = Arc::new(cache);
    let keys: &[String] = Vec::from_iter((0..KEYS).map(|id| format!("product:{id}"))).leak();
    let value: &Json = Box::leak(Box::new(body()?));
    let mut nanoseconds = None;
    for length in [WARM_UP, LENGTH] {
        let began = Instant::now();
        let task = |seed| work(cache.clone(), keys, value, seed as u64, began + length);
        let counts = JoinSet::from_iter((0..cores * TASKS_PER_CORE).map(task)).join_all().await;
        let took = began.elapsed();
        let counts = counts.into_iter().collect::<Result<Vec<_>>>()?;
        let operations: u64 = counts.iter().map(|(operations, _)| operations).sum();
        let hits: u64 = counts.iter().map(|(_, hits)| hits).sum();
        // A write, and the load after it, are two in a hundred.
        ensure!(length == WARM_UP || hits * 100 >= operations * 97, "only {hits} of {operations} were hits");
        nanoseconds = Some(took.as_nanos() as f64 * cores as f64 / operations as f64);
    }
    nanoseconds.context("nothing was timed")
}

/// Returns how many operations it made, and how many of them were hits.
async fn work(
    cache: Arc<impl Contended>,
    keys: &[String],
    value: &'static Json,
    seed: u64,
    until: Instant,
) -> Result<(u64, u64)> {
    let mut random = SmallRng::seed_from_u64(seed);
    let (mut operations, mut hits) = (0, 0);
    while Instant::now() < until {
        for turn in 0..BATCH {
            let key = &keys[random.random_range(0..keys.len())];
            if turn % OPERATIONS_PER_WRITE == 0 {
                cache.write(key, value).await?;
            } else {
                hits += u64::from(cache.read(key, value).await?);
            }
        }
        operations += u64::from(BATCH);
        tokio::task::yield_now().await;
    }
    Ok((operations, hits))
}
