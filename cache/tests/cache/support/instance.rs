//! One instance of an application: a cache of row versions over the origin, and the events that it has seen.

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use stampede_cache::{Builder, Cache, Error, Event, Seed, Served, Source, Strategy, Warmer};
use tokio::task::JoinHandle;

use super::{Down, HUNG, Origin, eventually, prefixed, soon};

pub type Answer = Result<Served<Option<Arc<u64>>>, Error<Down>>;

#[derive(Clone)]
pub struct Instance {
    cache: Cache<u64>,
    origin: Origin,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Deref for Instance {
    type Target = Cache<u64>;

    fn deref(&self) -> &Cache<u64> {
        &self.cache
    }
}

impl Instance {
    pub async fn new(strategy: &Strategy, url: String, origin: &Origin) -> Self {
        Self::built(prefixed().strategy(strategy.clone()).redis_url(url), origin).await
    }

    pub async fn built(builder: Builder<u64>, origin: &Origin) -> Self {
        let events = Arc::<Mutex<Vec<Event>>>::default();
        let seen = events.clone();
        let builder = builder.on_event(move |event, _| seen.lock().unwrap().push(event));
        Self { cache: builder.build().await.unwrap(), origin: origin.clone(), events }
    }

    /// Begins a read.
    pub fn read(&self, key: &str) -> JoinHandle<Answer> {
        let (cache, load, key) = (self.cache.clone(), self.origin.load(key), key.to_owned());
        tokio::spawn(async move { cache.get_optional_with(&key, || load).await })
    }

    /// A read in the caller's own task.
    pub fn read_here(&self, key: &str) -> BoxFuture<'static, u64> {
        let (cache, load, key) = (self.cache.clone(), self.origin.load(key), key.to_owned());
        Box::pin(async move { *cache.get_optional_with(&key, || load).await.unwrap().value.unwrap() })
    }

    /// Begins reads, and waits until each has made its first look-up.
    pub async fn herd(&self, key: &str, readers: usize) -> Vec<JoinHandle<Answer>> {
        let herd = (0..readers).map(|_| self.read(key)).collect();
        // Tasks run in the order of their spawning, and one connection answers in order.
        for _ in 0..2 {
            let cache = self.cache.clone();
            let _ = soon(tokio::spawn(async move { cache.warmed_at("").await })).await;
        }
        herd
    }

    pub async fn served(&self, key: &str) -> (u64, Source) {
        let served = soon(self.read(key)).await.unwrap().unwrap();
        (*served.value.unwrap(), served.source)
    }

    pub async fn get(&self, key: &str) -> u64 {
        self.served(key).await.0
    }

    pub async fn get_optional(&self, key: &str) -> Option<u64> {
        soon(self.read(key)).await.unwrap().unwrap().value.as_deref().copied()
    }

    /// Reads until it is served so.
    pub async fn comes_to_serve(&self, key: &str, wanted: (u64, Source)) {
        let began = Instant::now();
        loop {
            let served = self.served(key).await;
            if served == wanted {
                return;
            }
            assert!(began.elapsed() < HUNG, "{key} is still served as {served:?}, and not as {wanted:?}");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub async fn put(&self, key: &str, row: impl Into<Option<u64>>) -> Result<(), Error<Down>> {
        let (origin, owned, row) = (self.origin.clone(), key.to_owned(), row.into());
        let commit = move || async move {
            origin.set(&owned, row);
            Ok(())
        };
        soon(self.write(key, row, commit)).await
    }

    /// Stores a value that expired a second ago.
    pub async fn seed_expired(&self, key: &str, value: u64) {
        assert_eq!(self.strategy().jitter, 0.0);
        let mut seed = Seed::default();
        seed.age = self.strategy().ttl + Duration::from_secs(1);
        self.seed(key, value, seed).await.unwrap();
    }

    /// Stores a fresh value whose load took so long that the next read is sure to refresh it early.
    pub async fn seed_ageing(&self, key: &str, value: u64) {
        let mut seed = Seed::default();
        seed.load_time = Duration::from_secs(1 << 40);
        self.seed(key, value, seed).await.unwrap();
    }

    pub fn warm(&self, key: &'static str) -> Warmer {
        let origin = self.origin.clone();
        self.keep_warm(key, move || {
            let load = origin.load(key);
            async { load.await.map(Option::unwrap) }
        })
    }

    pub fn count(&self, event: Event) -> usize {
        self.events.lock().unwrap().iter().filter(|seen| **seen == event).count()
    }

    pub async fn has_seen(&self, event: Event, times: usize) {
        eventually(|| self.count(event) >= times).await;
    }

    pub async fn is_idle(&self) {
        eventually(|| self.in_flight() == 0).await;
    }
}

pub async fn answers(reads: impl IntoIterator<Item = JoinHandle<Answer>>) -> Vec<Answer> {
    soon(futures_util::future::try_join_all(reads)).await.unwrap()
}

pub async fn values(reads: impl IntoIterator<Item = JoinHandle<Answer>>) -> Vec<u64> {
    answers(reads).await.into_iter().map(|answer| *answer.unwrap().value.unwrap()).collect()
}
