//! The handle that applications hold.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::clock::duration;
use crate::core::Core;
use crate::lifetime::Verdict;
use crate::load::Loader;
use crate::{Backlog, Builder, Error, Event, Seed, Served, Strategy, Value, Warmer};

/// How long a shutdown spends on writes. What is left of the write-behind queue stays in Redis.
const LAST_FLUSH: Duration = Duration::from_secs(5);

/// A cache of values of one type, by text key. Clones share it, and its tasks end with the last of them.
pub struct Cache<V> {
    core: Arc<Core<V>>,
    _stops_tasks: Arc<DropGuard>,
}

impl<V: Value> Cache<V> {
    /// Begins a cache.
    pub fn builder() -> Builder<V> {
        Builder::new()
    }

    pub(crate) fn new(core: Arc<Core<V>>) -> Self {
        Self { _stops_tasks: Arc::new(core.tasks.stop.clone().drop_guard()), core }
    }

    /// The strategy in use.
    pub fn strategy(&self) -> &Strategy {
        &self.core.strategy
    }

    /// Returns the key's value, from the cache or else from `load`.
    ///
    /// `load` may be called later, to refresh the value, and may outlive this call, so it owns what it uses.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use std::io::{self, ErrorKind};
    /// use stampede_cache::{Cache, Error};
    ///
    /// let cache: Cache<u32> = Cache::builder().build().await?;
    /// let failed = cache.get_with("stock", || async { Err(io::Error::from(ErrorKind::TimedOut)) }).await;
    /// assert!(matches!(failed, Err(Error::Origin(error)) if error.kind() == ErrorKind::TimedOut));
    ///
    /// let served = cache.get_with("stock", || async { Ok::<_, io::Error>(12) }).await?;
    /// assert_eq!(*served.value, 12);
    /// # Ok(()) }
    /// ```
    pub async fn get_with<F, E>(
        &self,
        key: &str,
        load: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Served<Arc<V>>, Error<E>>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
        E: Send + Sync + 'static,
    {
        let Served { value, source, age } =
            self.get_optional_with(key, || async { load().await.map(Some) }).await?;
        Ok(Served { value: value.ok_or(Error::Missing)?, source, age })
    }

    /// The same for a row that may not exist. `None` is cached too, for [`missing_ttl`](Strategy::missing_ttl).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let cache = stampede_cache::Cache::<u32>::builder().build().await?;
    /// let no_row = || async { Ok::<_, std::io::Error>(None) };
    /// assert_eq!(cache.get_optional_with("stock", no_row).await?.value, None);
    /// assert!(cache.get_optional_with("stock", no_row).await?.source.is_hit());
    /// # Ok(()) }
    /// ```
    pub async fn get_optional_with<F, E>(
        &self,
        key: &str,
        load: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Served<Option<Arc<V>>>, Error<E>>
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Send + Sync + 'static,
    {
        let (core, arrival) = (&self.core, self.core.clock.tick());
        let (found, now) = match core.recall(key, arrival).map(|found| core.judge(found, arrival)) {
            Some((found, Verdict::Fresh)) => (found, arrival),
            recalled => {
                let read = core.read(key, Loader::new(async { load().await }), arrival, recalled);
                // Boxed, so that a hit in memory moves no large future.
                let read = Box::pin(read.instrument(tracing::debug_span!("cache.read", key)));
                (read.await.map_err(|error| error.typed())?, core.clock.tick())
            }
        };
        core.events.emit(Event::Served(found.source), key);
        let age = duration(core.clock.at(now).saturating_sub(found.entry.life.stored_at));
        Ok(Served { value: found.entry.value, source: found.source, age })
    }

    /// Changes a key at the origin and in the cache, as [`Strategy::writes`] says. `None` deletes it.
    ///
    /// `commit` makes the change at the origin; write-behind queues `value` and does not call it.
    /// The write runs to its end even if this call is dropped.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use stampede_cache::{Cache, Strategy};
    ///
    /// let cache = Cache::builder().strategy(Strategy::write_through()).build().await?;
    /// cache.write("stock", Some(11), || async { /* UPDATE … */ Ok::<_, std::io::Error>(()) }).await?;
    /// let served = cache.get_with("stock", || async { Err("not asked") }).await?;
    /// assert_eq!(*served.value, 11);
    /// # Ok(()) }
    /// ```
    pub async fn write<F, E>(
        &self,
        key: &str,
        value: Option<V>,
        commit: impl FnOnce() -> F + Send + 'static,
    ) -> Result<(), Error<E>>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Send + Sync + 'static,
    {
        let (cache, span, key) = (self.clone(), tracing::debug_span!("cache.write", key), key.to_owned());
        let write = async move {
            // The whole handle, or dropping the last other one would end a write between commit and invalidation.
            let cache = cache;
            cache.core.write(&key, value, async { commit().await }).await
        };
        let tasks = &self.core.tasks;
        tasks.detach(Box::pin(tasks.writes.track_future(write.instrument(span)))).await
    }

    /// Drops a key here, in Redis and in every instance's memory. Call it after the origin has changed.
    ///
    /// If Redis does not confirm it, this returns [`Error::Redis`], and only this instance is bound.
    /// With [`ride_out_outages`](Strategy::ride_out_outages) it is sent again when Redis returns.
    pub async fn invalidate(&self, key: &str) -> Result<(), Error> {
        self.core.invalidate(key).instrument(tracing::debug_span!("cache.invalidate", key)).await
    }

    /// Drops every key of this prefix at once, by moving the namespace's version on. Nothing is scanned.
    pub async fn invalidate_all(&self) -> Result<(), Error> {
        self.core.invalidate_all().await
    }

    /// Stores a value that was loaded elsewhere, over whatever is there. No fence applies.
    pub async fn seed(&self, key: &str, value: V, seed: Seed) -> Result<(), Error> {
        self.core.seed(key, value, seed).await
    }

    /// Loads a key now and every [`warm_interval`](Strategy::warm_interval), on one instance at a time.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let cache = stampede_cache::Cache::builder().build().await?;
    /// let _warmer = cache.keep_warm("stock", || async { Ok::<_, std::io::Error>(12) });
    /// while cache.warmed_at("stock").await?.is_none() {
    ///     tokio::task::yield_now().await;
    /// }
    /// assert_eq!(*cache.get_with("stock", || async { Err("not asked") }).await?.value, 12);
    /// # Ok(()) }
    /// ```
    pub fn keep_warm<F, E>(&self, key: &str, load: impl Fn() -> F + Send + Sync + 'static) -> Warmer
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
        E: Send + Sync + 'static,
    {
        let load = Arc::new(load);
        let loader = move || {
            let load = load.clone();
            Loader::new(async move { load().await.map(Some) })
        };
        Warmer(AbortOnDropHandle::new(
            self.core.tasks.spawn(self.core.clone().keep_warm(key.to_owned(), loader)),
        ))
    }

    /// When any instance last warmed this key. Alert when that is longer ago than the interval.
    pub async fn warmed_at(&self, key: &str) -> Result<Option<SystemTime>, Error> {
        Ok(self.core.warmed_at(key).await?)
    }

    /// The state of the write-behind queue.
    pub async fn write_backlog(&self) -> Result<Backlog, Error> {
        Ok(self.core.backlog().await?)
    }

    /// The shared loads and refreshes that are under way in this process.
    pub fn in_flight(&self) -> usize {
        self.core.fetches.len() + self.core.refreshes.len()
    }

    /// Gives writes that are under way or queued up to 5 s, then ends every task and waits for them.
    pub async fn shutdown(&self) {
        let drain = async {
            self.core.tasks.writes.close();
            self.core.tasks.writes.wait().await;
            while self.core.flush_all().await.is_some()
                && self.write_backlog().await.is_ok_and(|left| left.queued > 0)
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = tokio::time::timeout(LAST_FLUSH, drain).await;
        self.core.tasks.shutdown().await;
    }
}

impl<V> Clone for Cache<V> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), _stops_tasks: self._stops_tasks.clone() }
    }
}

impl<V> fmt::Debug for Cache<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("strategy", &self.core.strategy).finish_non_exhaustive()
    }
}
