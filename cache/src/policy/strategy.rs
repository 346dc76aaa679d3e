//! A strategy is a value: the parts of the one read path that are switched on, and their settings.

use std::time::Duration;

use crate::BuildError;

pub(super) const SHORTEST: Duration = Duration::from_millis(1);
pub(super) const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const UNBOUNDED_LOAD: Duration = Duration::from_secs(600);

/// The parts and settings of a cache. Start from a preset, and change any field.
///
/// ```
/// use std::time::Duration;
/// use stampede_cache::{Early, Strategy};
///
/// let mut strategy = Strategy::singleflight();
/// strategy.early = Early::Background;
/// strategy.ttl = Duration::from_secs(300);
/// assert!(strategy.validate().is_ok());
/// ```
///
/// # Defaults
///
/// While Redis is out, every textbook preset sends its reads to the origin, and only `singleflight` still shares
/// them. They start from the values of `naive`.
///
/// | Field | `naive` | `shield` |
/// |---|---|---|
/// | `ttl` | 60 s | 60 s |
/// | `missing_ttl` | 5 s | 5 s |
/// | `jitter` | 0 | 0.1 |
/// | `sliding` | off | off |
/// | `beta` | 1 | 1 |
/// | `stale_for` | 0 | 60 s |
/// | `refresh_wait` | 0 | 250 ms |
/// | `lease` | 10 s | 1 s |
/// | `lock_wait` | 15 s | 5 min |
/// | `lock_poll` | 50 ms | 250 ms |
/// | `max_loads` | none | none |
/// | `follow_origin` | off | on |
/// | `queue_wait` | 500 ms | 500 ms |
/// | `load_deadline` | none | 30 s |
/// | `memory_ttl` | 30 s | 30 s |
/// | `memory_capacity` | 10,000 | 10,000 |
/// | `memory_bytes` | 64 MiB | 64 MiB |
/// | `memory_lag` | 1 s | 1 s |
/// | `redis_timeout` | 2 s | 500 ms |
/// | `flush_every`, `queue_limit` | 100 ms, 10,000 | the same |
/// | `warm_every` | ¾ of `ttl` | ¾ of `ttl` |
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Strategy {
    /// The preset that this began as.
    pub name: &'static str,
    /// Where values are kept.
    pub store: Store,
    /// How long a value is fresh.
    pub ttl: Duration,
    /// How long a missing row is remembered, and never longer than `ttl`.
    pub missing_ttl: Duration,
    /// Spreads each lifetime by up to this share, either way. From 0 up to, but not including, 1.
    pub jitter: f64,
    /// Whether reads prolong a value's life. It then expires 0.9 to 1 lifetimes after its last read.
    pub sliding: bool,
    /// Whether a value is refreshed before it expires, by the XFetch rule.
    pub early: Early,
    /// How eager that rule is. Above 1 refreshes earlier.
    pub beta: f64,
    /// How long after expiry a value is still served while it is refreshed. Zero for never.
    pub stale_for: Duration,
    /// How long the one reader that starts such a refresh waits for it before taking the expired value.
    pub refresh_wait: Duration,
    /// Whether readers of one key in one process share a load.
    pub coalesce: bool,
    /// What keeps instances from loading one key at once.
    pub lock: Lock,
    /// How long a lock lasts unless it is renewed or released.
    ///
    /// One that is not renewed must outlast the slowest load on a busy database. A renewed one need only outlast a
    /// pause of its holder and a round trip to Redis, so raise it only if your processes stall for longer.
    pub lease: Duration,
    /// How long a reader waits for another holder, or for a turn under `max_loads`.
    pub lock_wait: Duration,
    /// How often a waiter looks again.
    pub lock_poll: Duration,
    /// What a waiter does when another holder outlasts `lock_wait`.
    pub on_lock_timeout: OnLockTimeout,
    /// Whether a load that began before an invalidation is kept from passing as newer.
    pub fence: bool,
    /// The most loads at once in this process, over all keys. Keep it below the database pool's size,
    /// as [`Strategy::for_pool`] does.
    pub max_loads: Option<usize>,
    /// Whether, with no `max_loads`, loads are capped at as many as the origin bears without slowing down.
    pub follow_origin: bool,
    /// How long the queue for those loads may stand before newer readers go ahead of older ones. No reader gets
    /// [`Error::Overloaded`](crate::Error::Overloaded) sooner. It is stretched to twice the usual load time.
    pub queue_wait: Duration,
    /// When a load is given up.
    pub load_deadline: Option<Duration>,
    /// How long memory keeps a value before asking Redis again.
    pub memory_ttl: Duration,
    /// The most entries in memory. When it is full, one that has not been read lately makes room.
    pub memory_capacity: u64,
    /// The most bytes in memory, where an entry counts as its key, its value as JSON, and 200 more.
    ///
    /// A larger value is kept in Redis only.
    pub memory_bytes: Option<u64>,
    /// The longest that this instance may remain unaware of another's invalidation.
    pub memory_lag: Duration,
    /// How long Redis may be silent before a command is given up. The wait behind other commands does not count.
    /// While Redis answers on a second connection, a large value gets up to ten timeouts. A connection that has died
    /// silently is given up when its heartbeat is missed, or after those ten timeouts under a strategy that does not
    /// subscribe.
    pub redis_timeout: Duration,
    /// Whether a Redis that fails is left alone until it takes writes again, with memory answering meanwhile.
    pub ride_out_outages: bool,
    /// What [`Cache::write`](crate::Cache::write) does.
    pub writes: Writes,
    /// How often the write-behind queue is flushed.
    pub flush_every: Duration,
    /// The most keys in the write-behind queue.
    pub queue_limit: u64,
    /// Whether the application is expected to call [`Cache::keep_warm`](crate::Cache::keep_warm).
    pub prewarm: bool,
    /// How often a warmed key is loaded. `None` for three quarters of `ttl`.
    pub warm_every: Option<Duration>,
}

/// Where values are kept. A cache built without Redis keeps them in memory alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Store {
    /// Nowhere: every read loads.
    Nothing,
    /// In Redis.
    Redis,
    /// In process memory over Redis, with invalidations heard by subscription.
    Tiered,
}

/// Who refreshes a value that the XFetch rule has picked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Early {
    /// Nobody.
    Off,
    /// A task, one at a time per key and process.
    Background,
    /// The reader itself, however many others are doing the same.
    Inline,
}

/// What keeps instances from loading one key at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lock {
    /// Nothing.
    None,
    /// `SET NX PX`, with waiters that poll.
    Mutex,
    /// The same for background refreshes only. Misses take no lock.
    RefreshOnly,
    /// The same over a majority of [`lock_nodes`](crate::Builder::lock_nodes).
    Redlock,
    /// A lock that is renewed while its load runs, and wakes its waiters.
    Lease,
}

/// What a waiter does when another holder outlasts its patience.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLockTimeout {
    /// It fails with [`Error::LockTimeout`](crate::Error::LockTimeout).
    Fail,
    /// It loads without the lock. A background refresh never does.
    Load,
}

/// What a write does to the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Writes {
    /// It commits, then invalidates.
    Invalidate,
    /// It commits, then stores the value.
    Through,
    /// It queues the value in Redis for [`flush_with`](crate::Builder::flush_with), and stores it.
    Behind,
}

impl Strategy {
    /// The time between two loads of a warmed key.
    pub fn warm_interval(&self) -> Duration {
        self.warm_every.unwrap_or(self.ttl / 4 * 3)
    }

    /// How long a load may rely on its generation and its lease.
    pub(crate) fn longest_load(&self) -> Duration {
        self.load_deadline.unwrap_or(UNBOUNDED_LOAD)
    }

    /// Refuses settings out of range and parts that make no sense together. Building a cache does this too.
    pub fn validate(&self) -> Result<(), BuildError> {
        self.out_of_range()
            .or_else(|| self.senseless().map(Into::into))
            .map_or(Ok(()), |why| Err(BuildError::Invalid(why)))
    }

    fn out_of_range(&self) -> Option<String> {
        let durations = [
            ("ttl", self.ttl, SHORTEST),
            ("missing_ttl", self.missing_ttl, SHORTEST),
            ("stale_for", self.stale_for, Duration::ZERO),
            ("refresh_wait", self.refresh_wait, Duration::ZERO),
            ("lease", self.lease, 10 * SHORTEST),
            ("lock_wait", self.lock_wait, Duration::ZERO),
            ("queue_wait", self.queue_wait, Duration::ZERO),
            ("lock_poll", self.lock_poll, SHORTEST),
            ("load_deadline", self.load_deadline.unwrap_or(SHORTEST), SHORTEST),
            ("memory_ttl", self.memory_ttl, SHORTEST),
            ("memory_lag", self.memory_lag, 10 * SHORTEST),
            ("redis_timeout", self.redis_timeout, SHORTEST),
            ("flush_every", self.flush_every, SHORTEST),
            ("warm_every", self.warm_every.unwrap_or(SHORTEST), SHORTEST),
        ];
        let bad = durations.into_iter().find(|(_, value, least)| !(*least..=LONGEST).contains(value));
        if let Some((name, value, least)) = bad {
            return Some(format!("{name} must be between {least:?} and ten years, not {value:?}"));
        }
        let numbers = [
            ((0.0..1.0).contains(&self.jitter), "jitter must be at least 0 and below 1"),
            (self.beta > 0.0 && self.beta.is_finite(), "beta must be a number above zero"),
            (
                self.max_loads.is_none_or(|most| (1..=1_000_000).contains(&most)),
                "max_loads must be between 1 and 1,000,000",
            ),
            (self.memory_capacity > 0, "memory_capacity must be at least 1"),
            (self.memory_bytes != Some(0), "memory_bytes must be at least 1"),
            (self.queue_limit > 0, "queue_limit must be at least 1"),
        ];
        numbers.into_iter().find(|(fine, _)| !fine).map(|(_, why)| why.into())
    }

    fn senseless(&self) -> Option<&'static str> {
        let refreshes = self.early != Early::Off || !self.stale_for.is_zero();
        let needs_a_store =
            refreshes || self.lock != Lock::None || self.fence || self.sliding || self.prewarm;
        let rules = [
            (
                self.store == Store::Nothing && needs_a_store,
                "refreshing, locking, fencing, sliding and warming need a store",
            ),
            (
                self.lock == Lock::Lease && !self.coalesce,
                "a lease wakes one waiter per process, so it needs coalesce",
            ),
            (
                self.lock == Lock::Lease && self.load_deadline.is_none(),
                "a lease needs a load_deadline, or a hung load holds it for ever",
            ),
            (
                self.lock == Lock::RefreshOnly && self.early != Early::Background && self.stale_for.is_zero(),
                "a lock for refreshes needs a background refresh: set early or stale_for",
            ),
            (
                self.early == Early::Inline && (self.coalesce || self.lock != Lock::None),
                "an inline refresh would go round the lock and the coalescing: use Early::Background",
            ),
            (
                self.writes != Writes::Invalidate && !self.fence,
                "writing to the cache needs the fence, or a slow load undoes a write",
            ),
            (
                self.ride_out_outages && self.store != Store::Tiered,
                "riding out a Redis outage needs Store::Tiered",
            ),
            (
                self.prewarm && self.warm_interval() >= self.ttl,
                "warm_every must be shorter than ttl, or the key expires between loads",
            ),
        ];
        rules.into_iter().find(|(broken, _)| *broken).map(|(_, why)| why)
    }
}
