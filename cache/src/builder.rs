//! Puts a cache together, and refuses one that could not work.

use std::sync::{Arc, Weak};
use std::time::Duration;

use deadpool_redis::Pool;
use redis::RedisResult;
use tokio::sync::oneshot;

use crate::cache::Parts;
use crate::clock::Clock;
use crate::event::Events;
use crate::read::{Admission, Reader};
use crate::redis::{Link, Listener, Locks, Names, Redis, Shared, Topology, preflight};
use crate::tasks::Tasks;
use crate::tiers::{Tiers, TtlRule};
use crate::upkeep::Upkeep;
use crate::write::{Flush, Queue, Writer};
use crate::{BuildError, Cache, Event, FlushError, Lock, QueuedWrite, Store, Strategy, Value, Writes};

/// Settings for a [`Cache`]. With none, it is [`Strategy::shield`] in memory alone.
#[must_use]
pub struct Builder<V> {
    strategy: Strategy,
    ttl: Option<Duration>,
    ttl_rule: Option<TtlRule<V>>,
    url: Option<String>,
    pool: Option<Pool>,
    starts_without_redis: bool,
    sibling: Option<Sibling>,
    lock_nodes: Vec<String>,
    prefix: Option<String>,
    events: Events,
    flush: Option<Flush<V>>,
}

/// The cache that a new one is to share with.
pub(crate) struct Sibling {
    pub strategy: Strategy,
    pub prefix: Option<String>,
    pub shared: Option<Arc<Shared>>,
    pub admission: Option<Arc<Admission>>,
}

impl<V: Value> Builder<V> {
    pub(crate) fn new(sibling: Option<Sibling>) -> Self {
        Self {
            strategy: sibling.as_ref().map(|sibling| sibling.strategy.clone()).unwrap_or_default(),
            ttl: None,
            ttl_rule: None,
            url: None,
            pool: None,
            starts_without_redis: false,
            sibling,
            lock_nodes: Vec::new(),
            prefix: None,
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

    /// Chooses a lifetime for each value that is loaded or written. `None` leaves it the usual one.
    ///
    /// [`jitter`](Strategy::jitter) and [`stale_for`](Strategy::stale_for) apply to it too, so set both to
    /// zero for values that must not be served past their time. It is kept between 1 ms and ten years.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let builder = stampede_cache::Cache::<Vec<u32>>::builder()
    ///     .ttl_with(|_key, results| results.is_empty().then_some(Duration::from_secs(2)));
    /// ```
    pub fn ttl_with(self, rule: impl Fn(&str, &V) -> Option<Duration> + Send + Sync + 'static) -> Self {
        Self { ttl_rule: Some(Box::new(rule)), ..self }
    }

    /// Where Redis is. With the `tls` feature, each may begin `rediss` in place of `redis`.
    ///
    /// ```text
    /// redis://[USER:PASSWORD@]HOST[:PORT][/DB]
    /// redis+sentinel://[USER:PASSWORD@]HOST:PORT[,HOST:PORT…]/NAME[/DB][?sentinel_password=…]
    /// redis+cluster://[USER:PASSWORD@]HOST:PORT[,HOST:PORT…]
    /// ```
    ///
    /// Percent-encode special characters in a password. In a Sentinel URL the login before the `@` is the primary's,
    /// and the options `sentinel_password` and `sentinel_username` are the Sentinels' own. TLS uses the system's
    /// authorities, or those in `SSL_CERT_FILE`.
    ///
    /// A Cluster's nodes may announce an IP address while their certificate has only a host name, as Azure's do. If
    /// the name in your URL leads to that one address, the cache calls them by the name, and still checks the
    /// certificate in full.
    ///
    /// # Finding the primary
    ///
    /// Every third of `memory_lag`, an instance checks that it still talks to the primary. It never reads from a
    /// replica.
    ///
    /// - One address, as a managed service has: it leaves the old primary when it falls silent, closes the
    ///   connection, or has become a replica. Also when the address leads to another server, which is asked every 5 s
    ///   and needs `INFO`.
    /// - Sentinel: it leaves the old primary when it falls silent or has become a replica, or the Sentinel with the
    ///   newest configuration names another.
    /// - Cluster: it leaves the old primary when it falls silent, or the Cluster lists other primaries. Slots that
    ///   move are followed, and are no outage.
    ///
    /// Until it has a primary again, `shield` rides out an outage: no read fails, and invalidations return
    /// `Error::Redis` and are sent later. In a Cluster, one dead primary is an outage for all keys.
    ///
    /// # When Redis goes back in time
    ///
    /// A server that restarts from a snapshot, or a replica that is promoted, may lack the last invalidations. Its
    /// data does not show that. But Redis neither saves nor replicates scripts, so the cache leaves a script on each
    /// primary as a **witness**. On a primary that lacks it, the cache drops every entry before it reads one. This
    /// holds for `shield`, `write-through` and `write-behind`, needs no right to `INFO`, and works when no instance
    /// from before is left.
    ///
    /// So a restart, a failover, a new primary in a Cluster, or `SCRIPT FLUSH` costs one load of each key that is
    /// read. A lost connection to the same server costs none. Under `shield` those loads are locked and capped as
    /// always. For 10 s, memory answers with what it has meanwhile, marked `Unverified`.
    ///
    /// For a moment, an old primary can go on taking writes beside the new one. So each instance remembers its
    /// invalidations of the last 10 s, up to 100,000, and repeats them when it comes to the new primary. If it dies
    /// in that moment, they are lost.
    ///
    /// Without `INFO`, the cache cannot tell that a running primary was made a replica and then a primary again. Nor
    /// can it tell when data is put back into a running server by hand, as with `RESTORE`. Call `invalidate_all`
    /// after that.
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

    /// Builds the cache even if Redis does not answer. It then begins as in an outage, and joins Redis
    /// when that comes. A wrong password is still an error, and a wrong address is only a warning.
    pub fn start_without_redis(self, starts_without_redis: bool) -> Self {
        Self { starts_without_redis, ..self }
    }

    /// The URLs of three or more independent servers, for [`Lock::Redlock`].
    pub fn lock_nodes(self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { lock_nodes: urls.into_iter().map(Into::into).collect(), ..self }
    }

    /// What every Redis key and channel begins with. A cache on Redis needs one. Caches with the same prefix
    /// share their keys, so give each service and each type of value its own.
    ///
    /// When a value's type changes incompatibly, use a new prefix, and let the old write-behind queue drain. While
    /// both builds run, invalidate under both prefixes. Channels span database numbers, so caches in two databases
    /// need two prefixes too.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: Some(prefix.into()), ..self }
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

    /// Connects, and starts the background tasks.
    ///
    /// Redis must answer now, so that a wrong address shows, unless [`start_without_redis`](Self::start_without_redis)
    /// is set. If it lacks room or rights, that is a warning through `tracing`. Write-behind is refused where
    /// eviction could take its queue.
    ///
    /// # What is checked
    ///
    /// No finding lets an old value pass for current. `CONFIG` is never sent, and where `INFO` is forbidden, the
    /// eviction policy is not checked.
    ///
    /// - The user lacks a command or the prefix's keys. The cache then acts as in an outage.
    /// - The user may not use the channel, as is the default for new users since Redis 7. The cache then keeps its
    ///   promises by polling. After each of its invalidations, other instances check their whole memory against
    ///   Redis.
    /// - Redis is full, is a replica, lacks replicas or cannot save. The cache then acts as in an outage, until Redis
    ///   takes writes.
    /// - The eviction policy would take something other than an old entry. The cache then works, with the risk below.
    ///
    /// This user is enough for the prefix `shop`. Add `+info` to have the eviction policy checked.
    ///
    /// ```text
    /// ACL SETUSER app on >PASSWORD ~shop:* &shop:events* +@all -@admin -@dangerous
    /// ```
    ///
    /// # Eviction
    ///
    /// What each `maxmemory-policy` takes, of what the cache keeps:
    ///
    /// - `volatile-lru` takes the entries read longest ago, which does no harm. Use this one.
    /// - `allkeys-lru` takes those, and then a warmer's time of last success. Write-behind is refused, as under every
    ///   `allkeys` policy.
    /// - `volatile-ttl` takes locks, which expire soonest, so a key is loaded twice.
    /// - `…-lfu` takes the newest keys, which are the locks and generations of loads under way, with the same harm.
    /// - `…-random` takes locks as readily as entries. Under `allkeys` it can also take the namespace's version,
    ///   which empties the whole cache.
    /// - `noeviction` takes nothing, so a full Redis is an outage.
    ///
    /// No eviction brings an invalidated value back. Where scripts may not publish, as on ElastiCache Serverless, the
    /// cache publishes with a command of its own.
    pub async fn build(mut self) -> Result<Cache<V>, BuildError> {
        self.strategy.ttl = self.ttl.unwrap_or(self.strategy.ttl);
        self.strategy.validate()?;
        self.check_servers()?;
        let starts_without_redis = self.starts_without_redis;
        // Made first, so that its tasks end if the rest fails.
        let parts = Arc::new(self.assemble()?);
        let (cache, Parts { tiers, writer, upkeep, shared, tasks, .. }) =
            (Cache::new(parts.clone()), &*parts);
        let swept = tiers.clone();
        tasks.spawn(async move { swept.keep_sweeping().await });
        let (Some(shared), Some(redis)) = (shared, &tiers.redis) else { return Ok(cache) };

        let address = redis.link.topology.address();
        let checked = preflight::check(redis, &tiers.strategy).await;
        let is_checked = checked.is_ok();
        if let Err(error) = checked {
            if !starts_without_redis || preflight::is_bad_login(&error) {
                return Err(BuildError::Unreachable { address, source: error });
            }
            tracing::warn!(%error, "starting without Redis at {address}, which is joined when it answers");
        }
        if is_checked
            && writer.queue.is_some()
            && let Ok(Some(why)) = preflight::endangers_queue(&redis.link).await
        {
            return Err(BuildError::Invalid(format!("Redis at {address}: {why}")));
        }
        // A server that has let this user in is never refused: the check has named what it lacks.
        let has_met = is_checked && tiers.sync(redis).await.is_ok();
        let subscribed = subscribe(upkeep, shared, redis, tasks);
        if !has_met {
            tiers.outage.iter().for_each(|outage| outage.begin());
        } else if let Some(subscribed) = subscribed
            && let Ok(Err(error)) = subscribed.await
        {
            tracing::warn!(%error, "cannot subscribe at {address}, so memory asks Redis until that works");
        }
        let upkeep = upkeep.clone();
        tasks.spawn(async move { upkeep.run(is_checked).await });
        if let Some((queue, writer)) = writer.queue.clone().zip(Some(writer.clone())) {
            tasks.spawn(
                async move { tokio::join!(queue.keep_flushing(&writer), queue.keep_reviewing(&writer)) },
            );
        }
        Ok(cache)
    }

    fn check_servers(&self) -> Result<(), BuildError> {
        let Strategy { lock, writes, .. } = &self.strategy;
        let has_own_redis = self.url.is_some() || self.pool.is_some();
        let has_redis =
            has_own_redis || self.sibling.as_ref().is_some_and(|sibling| sibling.shared.is_some());
        let distinct: std::collections::HashSet<_> = self.lock_nodes.iter().collect();
        let in_common =
            |s: &Strategy| (s.redis_timeout, s.memory_lag, s.max_loads, s.follow_origin, s.queue_wait);
        let prefix = self.prefix.as_deref();
        let sibling = self.sibling.as_ref();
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
                has_redis && prefix.is_none(),
                "a cache on Redis needs a prefix that no other cache has: give it one with Builder::prefix. \
                 What was stored without one is under the prefix \"stampede\"",
            ),
            (
                prefix.is_some_and(|prefix| prefix.is_empty() || prefix.contains(['{', '}'])),
                "the prefix must not be empty or contain braces",
            ),
            (
                sibling.is_some() && has_own_redis,
                "a sibling uses the Redis of the cache that it was begun from",
            ),
            (
                sibling.is_some_and(|sibling| sibling.prefix.as_deref() == prefix),
                "a sibling needs a prefix of its own",
            ),
            (
                sibling.is_some_and(|sibling| in_common(&sibling.strategy) != in_common(&self.strategy)),
                "siblings share redis_timeout, memory_lag, max_loads, follow_origin and queue_wait, so those must not differ",
            ),
        ];
        rules
            .into_iter()
            .find(|(broken, _)| *broken)
            .map_or(Ok(()), |(_, why)| Err(BuildError::Invalid(why.into())))
    }

    fn assemble(self) -> Result<Parts<V>, BuildError> {
        let (strategy, events, tasks) = (self.strategy, self.events, Tasks::default());
        let (shared, admission) = match self.sibling {
            Some(sibling) => (sibling.shared, sibling.admission),
            None => {
                let topology = Topology::new(self.url.as_deref(), self.pool)?;
                (
                    topology.map(|topology| Arc::new(Shared::new(topology, &strategy))),
                    Admission::new(&strategy),
                )
            }
        };
        let shared = shared.filter(|_| strategy.store != Store::Nothing);
        let nodes = match (strategy.lock, &shared) {
            (Lock::None, _) | (_, None) => None,
            (Lock::Redlock, _) => {
                let node = |url: &String| {
                    let link = Link::new(Topology::parse(url)?, strategy.redis_timeout);
                    link.report_to(events.clone());
                    Ok(Arc::new(link))
                };
                Some(self.lock_nodes.iter().map(node).collect::<Result<_, BuildError>>()?)
            }
            (_, Some(shared)) => Some(vec![shared.link.clone()]),
        };
        let locks = nodes.map(|nodes| Locks {
            nodes,
            lease: strategy.lease,
            tasks: tasks.clone(),
            events: events.clone(),
        });
        let redis = shared.as_ref().map(|shared| {
            shared.link.report_to(events.clone());
            Redis::new(shared.link.clone(), Names { prefix: self.prefix.unwrap_or_default() })
        });
        let clock = shared.as_ref().map_or_else(|| Arc::new(Clock::new()), |shared| shared.clock.clone());
        let flush = self.flush.filter(|_| strategy.writes == Writes::Behind);
        let tiers = Arc::new(Tiers::new(strategy, clock, events, redis, self.ttl_rule));
        tiers.meet_neighbours();
        let queue = flush.and_then(|flush| Queue::new(&tiers, &tasks, flush)).map(Arc::new);
        let reader = Arc::new(Reader::new(tiers.clone(), locks, admission, queue.clone(), tasks.clone()));
        let writer = Arc::new(Writer::new(tiers.clone(), queue, tasks.clone()));
        let upkeep =
            Arc::new(Upkeep { tiers: tiers.clone(), reader: reader.clone(), writer: writer.clone() });
        let _stops_tasks = tasks.stop.clone().drop_guard();
        Ok(Parts { tiers, reader, writer, upkeep, shared, tasks, _stops_tasks })
    }
}

/// Returns how the first attempt ends, if this cache listens at all. It goes on trying either way.
fn subscribe<V: Value>(
    upkeep: &Arc<Upkeep<V>>,
    shared: &Arc<Shared>,
    redis: &Redis,
    tasks: &Tasks,
) -> Option<oneshot::Receiver<RedisResult<()>>> {
    let listens = upkeep.tiers.memory.is_some() || upkeep.tiers.strategy.lock == Lock::Lease;
    let subscribed = (listens && redis.link.topology.can_subscribe())
        .then(|| shared.subscriber.add(redis.names.channel(), Arc::downgrade(upkeep) as Weak<dyn Listener>));
    let shared = shared.clone();
    tasks.spawn(async move { shared.run().await });
    subscribed
}
