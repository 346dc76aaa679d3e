//! The named strategies. Each textbook one keeps its textbook weakness.

use std::time::Duration;

use crate::{BuildError, Early, Lock, OnLockTimeout, Store, Strategy, Writes};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A named strategy, described.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preset {
    /// As [`Strategy::named`] takes it.
    pub name: &'static str,
    /// What it does.
    pub summary: &'static str,
    /// How it fails.
    pub weakness: &'static str,
    /// The strategy itself.
    pub strategy: Strategy,
}

pub(crate) fn names() -> String {
    Strategy::presets().iter().map(|preset| preset.name).collect::<Vec<_>>().join(", ")
}

impl Strategy {
    /// Every preset, the simplest first.
    pub fn presets() -> Vec<Preset> {
        let described = [
            (Self::none(), "no cache", "every read is a query"),
            (
                Self::naive(),
                "cache-aside: look, else load and store",
                "every miss is a query; a slow fill undoes a write",
            ),
            (Self::jitter(), "naive, with lifetimes spread by ±20%", "does nothing for one hot key"),
            (Self::singleflight(), "one load per key in each process", "one query per instance"),
            (
                Self::mutex(),
                "one load per key, under a Redis lock",
                "waiters poll; a dead holder costs a lease",
            ),
            (Self::xfetch(), "refreshes early, in the background", "a cold or idle key"),
            (
                Self::xfetch_inline(),
                "refreshes early, in the reader, unguarded",
                "refreshes overlap and can run away",
            ),
            (Self::swr(), "serves stale while one holder refreshes", "staleness; a cold key"),
            (Self::prewarm(), "loads on a schedule", "the warmer dies quietly"),
            (Self::tiered(), "process memory over Redis", "a cold key"),
            (Self::write_through(), "writes go to the origin, then the cache", "slow writes; a cold key"),
            (Self::write_behind(), "writes are queued in Redis", "the origin lags; only as durable as Redis"),
            (Self::redlock(), "mutex over a majority of Redis nodes", "more servers, and still no fence"),
            (
                Self::shield(),
                "renewing lease, fence, early refresh, stale serving",
                "one load per instance while Redis is out",
            ),
        ];
        described
            .map(|(strategy, summary, weakness)| Preset { name: strategy.name, summary, weakness, strategy })
            .into()
    }

    /// The preset of this name, in any case.
    pub fn named(name: &str) -> Result<Self, BuildError> {
        let preset = Self::presets().into_iter().find(|preset| preset.name.eq_ignore_ascii_case(name));
        preset.map(|preset| preset.strategy).ok_or_else(|| BuildError::UnknownStrategy(name.into()))
    }

    /// No cache.
    pub fn none() -> Self {
        Self { name: "none", store: Store::Nothing, ..Self::naive() }
    }

    /// Cache-aside, with no protection.
    pub fn naive() -> Self {
        Self {
            name: "naive",
            store: Store::Redis,
            ttl: secs(60),
            missing_ttl: secs(5),
            jitter: 0.0,
            sliding: false,
            early: Early::Off,
            beta: 1.0,
            stale_for: Duration::ZERO,
            refresh_wait: Duration::ZERO,
            coalesce: false,
            lock: Lock::None,
            lease: secs(10),
            lock_wait: secs(15),
            lock_poll: ms(50),
            on_lock_timeout: OnLockTimeout::Fail,
            fence: false,
            max_loads: None,
            follow_origin: false,
            queue_wait: ms(500),
            load_deadline: None,
            memory_ttl: secs(30),
            memory_capacity: 10_000,
            memory_bytes: Some(64 << 20),
            memory_lag: secs(1),
            redis_timeout: secs(2),
            ride_out_outages: false,
            writes: Writes::Invalidate,
            flush_every: ms(100),
            queue_limit: 10_000,
            prewarm: false,
            warm_every: None,
        }
    }

    /// Cache-aside, with lifetimes spread by ±20%.
    pub fn jitter() -> Self {
        Self { name: "jitter", jitter: 0.2, ..Self::naive() }
    }

    /// One load per key in each process.
    pub fn singleflight() -> Self {
        Self { name: "singleflight", coalesce: true, ..Self::naive() }
    }

    /// One load per key under a Redis lock, for which the other readers poll.
    pub fn mutex() -> Self {
        Self { name: "mutex", lock: Lock::Mutex, ..Self::naive() }
    }

    /// The same over a majority of independent Redis nodes.
    pub fn redlock() -> Self {
        Self { name: "redlock", lock: Lock::Redlock, ..Self::naive() }
    }

    /// Early refresh in the background.
    pub fn xfetch() -> Self {
        Self { name: "xfetch", early: Early::Background, ..Self::naive() }
    }

    /// Early refresh as published: the reader recomputes.
    pub fn xfetch_inline() -> Self {
        Self { name: "xfetch-inline", early: Early::Inline, ..Self::naive() }
    }

    /// Stale while revalidating, with one lock holder refreshing.
    pub fn swr() -> Self {
        Self { name: "swr", stale_for: secs(60), lock: Lock::RefreshOnly, ..Self::naive() }
    }

    /// Process memory over Redis.
    pub fn tiered() -> Self {
        Self { name: "tiered", store: Store::Tiered, ttl: secs(300), ..Self::naive() }
    }

    /// Cache-aside for keys that [`Cache::keep_warm`](crate::Cache::keep_warm) loads on a schedule.
    pub fn prewarm() -> Self {
        Self { name: "prewarm", prewarm: true, ..Self::naive() }
    }

    /// Writes go to the origin, then to the cache.
    pub fn write_through() -> Self {
        Self { name: "write-through", writes: Writes::Through, fence: true, ..Self::naive() }
    }

    /// Writes go to a queue in Redis, which is flushed in batches.
    pub fn write_behind() -> Self {
        Self { name: "write-behind", writes: Writes::Behind, fence: true, ..Self::naive() }
    }

    /// [`shield`](Self::shield) for a database pool of this size. Loads leave one connection in twenty,
    /// and at least one, to other queries.
    ///
    /// ```
    /// assert_eq!(stampede_cache::Strategy::for_pool(20).max_loads, Some(19));
    /// ```
    pub fn for_pool(connections: usize) -> Self {
        let max_loads = Some((connections - connections.div_ceil(20)).clamp(1, 1_000_000));
        Self { max_loads, ..Self::shield() }
    }

    /// The parts together: the one to ship, and the default. It runs as many loads at once as the origin bears.
    pub fn shield() -> Self {
        Self {
            name: "shield",
            store: Store::Tiered,
            jitter: 0.1,
            early: Early::Background,
            stale_for: secs(60),
            refresh_wait: ms(250),
            coalesce: true,
            lock: Lock::Lease,
            lease: secs(1),
            // A holder that dies or hangs is replaced long before, so this only ends waits that make progress.
            lock_wait: secs(300),
            lock_poll: ms(250),
            fence: true,
            follow_origin: true,
            load_deadline: Some(secs(30)),
            redis_timeout: ms(500),
            ride_out_outages: true,
            ..Self::naive()
        }
    }
}

impl Default for Strategy {
    fn default() -> Self {
        Self::shield()
    }
}
