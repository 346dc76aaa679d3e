//! Puts a cache together, and refuses one that could not work.

use std::sync::Arc;
use std::time::Duration;

use deadpool_redis::Pool;
use redis::Client;

use crate::clock::Clock;
use crate::core::Core;
use crate::event::Events;
use crate::flight::Flights;
use crate::gate::Gate;
use crate::link::{self, Link};
use crate::lock::Locks;
use crate::names::Names;
use crate::store::{Memory, Redis};
use crate::tasks::Tasks;
use crate::write::Flush;
use crate::{BuildError, Cache, Event, FlushError, Lock, QueuedWrite, Store, Strategy, Value, Writes};

/// Settings for a [`Cache`]. With none, it is [`Strategy::shield`] in memory alone.
#[must_use]
pub struct Builder<V> {
    strategy: Strategy,
    ttl: Option<Duration>,
    url: Option<String>,
    pool: Option<Pool>,
    lock_nodes: Vec<String>,
    prefix: String,
    events: Events,
    flush: Option<Flush<V>>,
}

impl<V: Value> Builder<V> {
    pub(crate) fn new() -> Self {
        Self {
            strategy: Strategy::default(),
            ttl: None,
            url: None,
            pool: None,
            lock_nodes: Vec::new(),
            prefix: "stampede".into(),
            events: Events::default(),
            flush: None,
        }
    }

    /// The parts and their settings.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// How long a value is fresh, in place of the strategy's own [`ttl`](Strategy::ttl).
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// `redis://[user:password@]host[:port][/database]`, or `rediss://` with the `tls` feature.
    pub fn redis_url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// Takes the connection for commands from your own pool.
    ///
    /// The cache keeps one connection, and the pool opens another in its place.
    /// A pool cannot subscribe. Unless [`redis_url`](Self::redis_url) is given too, waiters poll, and
    /// memory asks Redis again every [`memory_lag`](Strategy::memory_lag). The promises are the same.
    pub fn redis_pool(self, pool: Pool) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// The URLs of three or more independent servers, for [`Lock::Redlock`].
    pub fn lock_nodes(self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { lock_nodes: urls.into_iter().map(Into::into).collect(), ..self }
    }

    /// What every Redis key and channel begins with. Give each type of value its own.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Calls `handler` with each event and its key, which is empty where there is none. It must not block.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use stampede_cache::Cache;
    ///
    /// let (sender, events) = std::sync::mpsc::channel();
    /// let cache = Cache::builder().on_event(move |event, _key| { let _ = sender.send(event.name()); }).build().await?;
    /// cache.get_with("stock", || async { Ok::<_, std::io::Error>(12) }).await?;
    /// assert_eq!(Vec::from_iter(events.try_iter()), ["load_started", "served"]);
    /// # Ok(()) }
    /// ```
    pub fn on_event(self, handler: impl Fn(Event, &str) + Send + Sync + 'static) -> Self {
        Self { events: Events(Some(Arc::new(handler))), ..self }
    }

    /// How [`Writes::Behind`] takes a batch to the origin. Return `Ok` only once it is committed.
    pub fn flush_with<F>(self, flush: impl Fn(Vec<QueuedWrite<V>>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), FlushError>> + Send + 'static,
    {
        Self { flush: Some(Box::new(move |writes| Box::pin(flush(writes)))), ..self }
    }

    /// Connects, and starts the background tasks. Redis must answer now, so that a wrong address shows.
    pub async fn build(mut self) -> Result<Cache<V>, BuildError> {
        self.strategy.ttl = self.ttl.unwrap_or(self.strategy.ttl);
        self.strategy.validate()?;
        self.check_servers()?;
        let client = self.url.as_deref().map(link::client).transpose()?;
        let core = Arc::new(self.assemble(client.as_ref())?);
        // Made first, so that its tasks end if the rest fails.
        let cache = Cache::new(core.clone());
        let Some(redis) = &core.redis else { return Ok(cache) };

        let unreachable = |source| {
            let address = client.as_ref().map(|client| client.get_connection_info().addr().to_string());
            BuildError::Unreachable { address: address.unwrap_or("the given pool".into()), source }
        };
        core.follow(redis).await.map_err(unreachable)?;
        core.tasks.spawn(core.clone().keep_pulse());
        if let Some(client) = client.clone().filter(|_| core.subscribes) {
            let subscription = core.subscribe(&client, redis).await.map_err(unreachable)?;
            core.tasks.spawn(core.clone().listen(client, subscription));
        }
        if core.flush.is_some() {
            core.tasks.spawn(core.clone().keep_flushing());
        }
        Ok(cache)
    }

    fn check_servers(&self) -> Result<(), BuildError> {
        let (Strategy { lock, writes, .. }, has_redis) =
            (&self.strategy, self.url.is_some() || self.pool.is_some());
        let distinct: std::collections::HashSet<_> = self.lock_nodes.iter().collect();
        let rules = [
            (
                matches!(lock, Lock::Mutex | Lock::Redlock) && !has_redis,
                "this lock needs Redis: in memory alone, use coalesce",
            ),
            (
                *lock == Lock::Redlock && distinct.len() < self.lock_nodes.len().max(3),
                "Redlock needs three or more lock nodes, all different",
            ),
            (
                *writes == Writes::Behind && !has_redis,
                "write-behind keeps its queue in Redis, so it needs one",
            ),
            (*writes == Writes::Behind && self.flush.is_none(), "write-behind needs flush_with"),
            (
                self.prefix.is_empty() || self.prefix.contains(['{', '}']),
                "the prefix must not be empty or contain braces",
            ),
        ];
        rules
            .into_iter()
            .find(|(broken, _)| *broken)
            .map_or(Ok(()), |(_, why)| Err(BuildError::Invalid(why.into())))
    }

    fn assemble(self, client: Option<&Client>) -> Result<Core<V>, BuildError> {
        let Self { strategy, events, .. } = self;
        let link = |pool| Arc::new(Link::new(pool, strategy.redis_timeout, events.clone()));
        let pool = self.pool.map(Ok).or_else(|| client.map(link::pool)).transpose()?;
        let pool = pool.filter(|_| strategy.store != Store::Nothing);
        let redis = pool.map(|pool| Redis::new(link(pool), Names { prefix: self.prefix }));
        let nodes = match (strategy.lock, &redis) {
            (Lock::None, _) | (_, None) => None,
            (Lock::Redlock, _) => {
                let node = |url: &String| Ok(link(link::pool(&link::client(url)?)?));
                Some(self.lock_nodes.iter().map(node).collect::<Result<_, BuildError>>()?)
            }
            (_, Some(redis)) => Some(vec![redis.link.clone()]),
        };
        let has_memory =
            strategy.store == Store::Tiered || (strategy.store == Store::Redis && redis.is_none());
        let tasks = Tasks::default();
        Ok(Core {
            clock: Clock::new(),
            memory: has_memory.then(|| Memory::new(strategy.memory_capacity)),
            subscribes: client.is_some() && (has_memory || strategy.lock == Lock::Lease),
            redis,
            locks: nodes.map(|nodes| Locks {
                nodes,
                lease: strategy.lease,
                tasks: tasks.clone(),
                events: events.clone(),
            }),
            gate: Gate::new(strategy.max_loads),
            namespace: Default::default(),
            namespace_known_until: Default::default(),
            fetches: Flights::new(),
            refreshes: Flights::new(),
            backoffs: moka::sync::Cache::builder()
                .max_capacity(strategy.memory_capacity)
                .time_to_live(Duration::from_secs(60))
                .build(),
            warmed: moka::sync::Cache::builder().build(),
            flush: self.flush.filter(|_| strategy.writes == Writes::Behind),
            owed: Default::default(),
            tasks,
            events,
            strategy,
        })
    }
}
