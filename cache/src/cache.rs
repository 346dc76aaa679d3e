//! The handle that applications hold.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use redis::RedisResult;
use tokio_util::sync::DropGuard;
use tracing::Instrument;

use crate::builder::Sibling;
use crate::clock::{Tick, duration};
use crate::policy::lifetime::Verdict;
use crate::read::{Caller, Loader, Reader};
use crate::redis::Shared;
use crate::tasks::Tasks;
use crate::tiers::{Found, Tiers};
use crate::upkeep::Upkeep;
use crate::write::Writer;
use crate::{Backlog, Builder, Error, Event, Seed, Served, Source, Strategy, Value, Warmer};

/// How long a shutdown spends on writes. What is left of the write-behind queue stays in Redis.
const LAST_FLUSH: Duration = Duration::from_secs(5);

/// A cache of values of one type, by text key. Clones share it, and its tasks end with the last of them.
pub struct Cache<V>(Arc<Parts<V>>);

pub(crate) struct Parts<V> {
    pub tiers: Arc<Tiers<V>>,
    pub reader: Arc<Reader<V>>,
    pub writer: Arc<Writer<V>>,
    /// The subscription holds it only weakly.
    pub upkeep: Arc<Upkeep<V>>,
    pub shared: Option<Arc<Shared>>,
    pub tasks: Tasks,
    pub _stops_tasks: DropGuard,
}

impl<V: Value> Cache<V> {
    /// Begins a cache.
    pub fn builder() -> Builder<V> {
        Builder::new(None)
    }

    /// Begins a cache of another type, under a prefix of its own, with this one's strategy to start from.
    ///
    /// The two share their connections to Redis, and one [`max_loads`](Strategy::max_loads), as befits
    /// caches before one database pool. Either may outlive the other.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use stampede_cache::Cache;
    ///
    /// let prices: Cache<u32> = Cache::builder().prefix("prices").build().await?;
    /// let names: Cache<String> = prices.sibling("names").build().await?;
    /// # Ok(()) }
    /// ```
    pub fn sibling<W: Value>(&self, prefix: impl Into<String>) -> Builder<W> {
        let sibling = Sibling {
            strategy: self.strategy().clone(),
            prefix: self.0.tiers.redis.as_ref().map(|redis| redis.names.prefix.clone()),
            shared: self.0.shared.clone(),
            admission: self.0.reader.admission.clone(),
        };
        Builder::new(Some(sibling)).prefix(prefix)
    }

    pub(crate) fn new(parts: Arc<Parts<V>>) -> Self {
        Self(parts)
    }

    /// The strategy in use.
    pub fn strategy(&self) -> &Strategy {
        &self.0.tiers.strategy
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
    ///
    /// # Loaders that read a cache
    ///
    /// A loader may read other keys, of any cache and to any depth. That cache first hears every invalidation that
    /// came before the load began, so nesting adds nothing to `memory_lag`. If a loader is given an `Unverified`
    /// value, its own is marked too, and is not shared. One that reads its own key gets `Error::Recursive`. Two that
    /// read each other's keys wait until `load_deadline`.
    ///
    /// A loader has no turn while its read waits. A task that it spawns on its own runtime cannot be told from other
    /// tasks for certain, so:
    ///
    /// - Its reads go to the head of the queue. If no load has ended for `queue_wait`, the loader lends its turn. On
    ///   a runtime with several threads, that can mistake another task, so a stalled origin can get loads over
    ///   `max_loads`: four at most, until one ends.
    /// - With no stated cap, once a loader has turned out to wait for such a read, loaders lend their turns at once.
    ///   That ends at the first mistake. Until then, or under a stated cap, a chain of such reads can be four deep
    ///   when every turn is taken.
    /// - With no stated cap, up to nine turns are added while no load ends, one a second. That also frees reads that
    ///   a loader has handed to some other task, or on which it blocks its thread. Under a stated cap, those wait
    ///   until `load_deadline`. If other loads do end, an added turn stays in place of each load that hangs.
    /// - Its reads are up to date for caches on the same Redis. They pass an `Unverified` mark on, and a task that is
    ///   mistaken for the loader's costs one more load. A task that it spawns in turn, or on another runtime, passes
    ///   no mark on.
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
        let Parts { tiers, reader, .. } = &*self.0;
        if let Some(began) = Caller::load_began() {
            Box::pin(tiers.catch_up(began)).await;
        }
        let arrival = tiers.clock.tick();
        let (found, now) = match tiers.recall(key, arrival).map(|found| reader.judge(found, arrival)) {
            Some((found, Verdict::Fresh)) => (found, arrival),
            recalled => {
                let read = reader.read(key, Loader::new(async { load().await }), arrival, recalled);
                // Boxed, so that a hit in memory moves no large future.
                let read = Box::pin(read.instrument(tracing::debug_span!("cache.read", key)));
                (read.await.map_err(|error| error.typed())?, tiers.clock.tick())
            }
        };
        Ok(self.serve(key, found, now))
    }

    /// Returns what is cached for the key, if anything. It never loads, refreshes or prolongs a value.
    /// A row that is cached as missing has the value `None`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let cache = stampede_cache::Cache::builder().build().await?;
    /// assert!(cache.peek("stock").await.is_none());
    /// cache.get_with("stock", || async { Ok::<_, std::io::Error>(12) }).await?;
    /// assert_eq!(cache.peek("stock").await.and_then(|served| served.value).as_deref(), Some(&12));
    /// # Ok(()) }
    /// ```
    pub async fn peek(&self, key: &str) -> Option<Served<Option<Arc<V>>>> {
        if let Some(began) = Caller::load_began() {
            self.0.tiers.catch_up(began).await;
        }
        let found = self.0.reader.peek(key).await?;
        Some(self.serve(key, found, self.0.tiers.clock.tick()))
    }

    #[inline]
    fn serve(&self, key: &str, found: Found<V>, now: Tick) -> Served<Option<Arc<V>>> {
        let Tiers { events, clock, .. } = &*self.0.tiers;
        events.emit(Event::Served(found.source), key);
        if found.source == Source::Unverified {
            Caller::note_unverified();
        }
        let age = duration(clock.at(now).saturating_sub(found.entry.life.stored_at));
        Served { value: found.entry.value, source: found.source, age }
    }

    /// Changes a key at the origin and in the cache, as [`Strategy::writes`] says. `None` deletes it.
    ///
    /// `commit` makes the change at the origin; write-behind queues `value` and does not call it.
    /// The write runs to its end even if this call is dropped. Under the fence, a process that dies in it
    /// leaves the old value for one [`lease`](Strategy::lease), and 2 s at most.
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
        let (writer, span, key) =
            (self.0.writer.clone(), tracing::debug_span!("cache.write", key), key.to_owned());
        self.to_the_end(
            async move { writer.write(&key, value, async { commit().await }).await }.instrument(span),
        )
        .await
    }

    /// Runs a change in a task, which neither its caller's leaving nor the end of the last handle cuts short.
    async fn to_the_end<E: Send + Sync + 'static>(
        &self,
        change: impl Future<Output = Result<(), Error<E>>> + Send + 'static,
    ) -> Result<(), Error<E>> {
        let (cache, tasks, change) = (self.clone(), &self.0.tasks, Box::pin(change));
        let change = async move {
            let _keeps_tasks_running = cache;
            change.await
        };
        tasks.detach(tasks.writes.track_future(change)).await
    }

    /// The same, but after a shutdown it runs in its caller, since an invalidation is never wrong.
    async fn invalidation(
        &self,
        change: impl Future<Output = RedisResult<()>> + Send + 'static,
    ) -> Result<(), Error> {
        match self.0.tasks.stop.is_cancelled() || self.0.tiers.redis.is_none() {
            true => Ok(Box::pin(change).await?),
            false => self.to_the_end(async { Ok(change.await?) }).await,
        }
    }

    /// Drops a key here, in Redis and in every instance's memory. Call it after the origin has changed.
    /// A process can die between the two, which only [`write`](Self::write) makes safe.
    ///
    /// It runs to its end even if this call is dropped.
    /// If Redis does not confirm it, this returns [`Error::Redis`], and only this instance stops serving the old value.
    /// With [`ride_out_outages`](Strategy::ride_out_outages) it is sent again when Redis returns.
    pub async fn invalidate(&self, key: &str) -> Result<(), Error> {
        let span = tracing::debug_span!("cache.invalidate", key);
        let (writer, key) = (self.0.writer.clone(), key.to_owned());
        self.invalidation(async move { writer.invalidate(&key).await }.instrument(span)).await
    }

    /// Drops every key of this prefix at once, by moving the namespace's version on. Nothing is scanned.
    pub async fn invalidate_all(&self) -> Result<(), Error> {
        let writer = self.0.writer.clone();
        self.invalidation(async move { writer.invalidate_all().await }).await
    }

    /// Stores a value that was loaded elsewhere, over whatever is there. No fence applies.
    pub async fn seed(&self, key: &str, value: V, seed: Seed) -> Result<(), Error> {
        let (writer, key) = (self.0.writer.clone(), key.to_owned());
        self.to_the_end(async move { writer.seed(&key, value, seed).await }).await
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
        self.0.reader.keep_warm(key, loader)
    }

    /// When any instance last warmed this key. Alert when that is longer ago than the interval.
    pub async fn warmed_at(&self, key: &str) -> Result<Option<SystemTime>, Error> {
        Ok(self.0.reader.warmed_at(key).await?)
    }

    /// The state of the write-behind queue.
    pub async fn write_backlog(&self) -> Result<Backlog, Error> {
        let Some(queue) = &self.0.writer.queue else { return Ok(Backlog::default()) };
        Ok(queue.backlog().await?)
    }

    /// The shared loads and refreshes that are under way in this process.
    pub fn in_flight(&self) -> usize {
        self.0.reader.in_flight()
    }

    /// Gives writes and invalidations that are under way, pending or queued up to 5 s, also if Redis is out.
    /// Then ends every task, and releases their locks.
    pub async fn shutdown(&self) {
        let Parts { writer, tasks, .. } = &*self.0;
        let drain = async {
            tasks.writes.close();
            tasks.writes.wait().await;
            writer.drain().await;
        };
        if tokio::time::timeout(LAST_FLUSH, drain).await.is_err() {
            tracing::error!("the cache is shut down with writes or invalidations that it could not finish");
        }
        tasks.shutdown().await;
    }
}

impl<V> Clone for Cache<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> fmt::Debug for Cache<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("strategy", &self.0.tiers.strategy).finish_non_exhaustive()
    }
}
