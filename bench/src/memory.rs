//! The cost of one hit in memory, on one thread.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use stampede_cache::{Source, Strategy};

use crate::hits::{KEY, body, filled, miss};

const BATCH: u32 = 10_000;
const LENGTH: Duration = Duration::from_millis(500);

#[derive(Clone, clap::ValueEnum)]
pub enum Contender {
    Shield,
    Moka,
}

pub async fn time(contender: Contender, redis_url: &str) -> Result<()> {
    let shield = Strategy::shield();
    let nanoseconds = match contender {
        Contender::Shield => {
            let cache = filled(shield, redis_url).await?;
            let hit = async || {
                let served = black_box(cache.get_with(black_box(KEY), miss).await);
                served.is_ok_and(|served| served.source == Source::Memory)
            };
            each(hit).await?
        }
        Contender::Moka => {
            let builder = moka::sync::Cache::builder().max_capacity(shield.memory_capacity);
            let cache = builder.time_to_live(shield.memory_ttl).build();
            cache.insert(KEY.to_owned(), Arc::new(body()?));
            each(async || black_box(cache.get(black_box(KEY))).is_some()).await?
        }
    };
    println!("{nanoseconds}");
    Ok(())
}

async fn each(hit: impl AsyncFn() -> bool) -> Result<f64> {
    for _ in 0..BATCH {
        hit().await;
    }
    let (began, mut reads, mut hits) = (Instant::now(), 0, 0);
    while began.elapsed() < LENGTH {
        for _ in 0..BATCH {
            hits += u32::from(hit().await);
        }
        reads += BATCH;
    }
    ensure!(hits == reads, "only {hits} of {reads} reads were answered from memory");
    Ok(began.elapsed().as_nanos() as f64 / f64::from(reads))
}
