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
    ///
    /// Every read is a load.
    ///
    /// - Cost: nothing in Redis, everything at the origin.
    /// - It fails when reads arrive faster than the origin answers them.
    /// - Choose it as a baseline, or for a cheap query that must be current.
    pub fn none() -> Self {
        Self { name: "none", store: Store::Nothing, ..Self::naive() }
    }

    /// Cache-aside, with no protection.
    ///
    /// Cache-aside: look in Redis, else load and store.
    ///
    /// - Cost: one Redis command per hit. Under every strategy, look-ups that arrive together share one write.
    /// - It fails at each expiry of a hot key. The loads slow each other, and each dies with its reader, so with a
    ///   short client timeout the key may never be refilled. A load that began before a write stores the old value
    ///   after it.
    /// - Choose it when far less than one read of a key arrives per load time.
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
    ///
    /// `naive`, with each lifetime spread by ±20%.
    ///
    /// - Cost: a value may live a fifth longer than `ttl`.
    /// - It fails as `naive` does for any one hot key.
    /// - Choose it for many lukewarm keys that were filled together, as after a deploy.
    pub fn jitter() -> Self {
        Self { name: "jitter", jitter: 0.2, ..Self::naive() }
    }

    /// One load per key in each process.
    ///
    /// Readers of one key in one process share a load, which runs in a task of its own.
    ///
    /// - Cost: one Redis command per read. All its readers get a load's error.
    /// - It fails with the size of the fleet: 20 instances make 20 loads.
    /// - Choose it when the origin can bear one load per instance.
    pub fn singleflight() -> Self {
        Self { name: "singleflight", coalesce: true, ..Self::naive() }
    }

    /// One load per key under a Redis lock, for which the other readers poll.
    ///
    /// `SET NX PX` with a 10 s lease and an owner-checked release. The holder looks again before loading. Every other
    /// reader polls every 50 ms, for up to `lock_wait`.
    ///
    /// - Cost: two Redis commands per waiter per poll.
    /// - It fails four ways. A large herd's polling loads Redis. A dead holder stalls the key for a lease. A load
    ///   longer than the lease lets a second in. Waiters that run out of patience fail, or with `OnLockTimeout::Load`
    ///   stampede.
    /// - Choose it for small herds, when a load's time is well known.
    pub fn mutex() -> Self {
        Self { name: "mutex", lock: Lock::Mutex, ..Self::naive() }
    }

    /// The same over a majority of independent Redis nodes.
    ///
    /// `mutex`, with the lock taken on a majority of three or more independent servers. To allow for clock drift, the
    /// lease counts as 1% and 2 ms shorter. It does not wait for a node once it has a majority.
    ///
    /// - Cost: more servers, and `mutex`'s polling on each of them.
    /// - It fails as `mutex` does: there is still no fence. Without a majority it loads with no lock.
    /// - Choose it rarely. Losing a cache's lock costs one more load, which seldom justifies three servers.
    pub fn redlock() -> Self {
        Self { name: "redlock", lock: Lock::Redlock, ..Self::naive() }
    }

    /// Early refresh in the background.
    ///
    /// A read refreshes a value early when `-load_time × beta × ln(random) ≥ time left`. The refresh runs in the
    /// background, one at a time per key and process.
    ///
    /// - Cost: values are replaced some load times before they expire. There is no lock.
    /// - It fails on a cold key, and on one that had no readers just before it expired: it then acts as `naive`.
    /// - Choose it for keys under steady traffic, with a `ttl` of many load times.
    ///
    /// # Choosing beta
    ///
    /// Beta (β) sets how early `xfetch` refreshes. With n reads during one query, the first refresh comes about
    /// β·(ln(nβ) + 0.577) query times before the expiry. At β = 1, with 200 reads a second and an 800 ms query, that
    /// is 4.5 s.
    ///
    /// If nothing stops refreshes from overlapping, as in `xfetch-inline`, an expiry costs e^(1/β) queries on
    /// average. A test holds the library to both formulas within 15%, at β = 0.5, 1 and 2.
    ///
    /// The formulas assume that a query always takes the same time. On a small database, overlapping refreshes slow
    /// each other down. More readers are then picked to refresh, and `xfetch-inline` can run away until it fills the
    /// pool. The smaller β is, the more often that happens. In the repository, `python3 bench/runaway.py` measures
    /// how often on your machine.
    ///
    /// - Keep β = 1 with `xfetch` and `shield`, which run one refresh at a time. A larger β only refreshes sooner.
    ///   `xfetch` keeps to that only within an instance, so on a large fleet it can run away too.
    /// - Raise it if the key has few readers, or if the query's time varies a lot.
    /// - With less than one read per query time, no β is reliable. Serve stale values, or warm the key on a timer.
    /// - If readers must refresh inline, use β = 2 or more. That makes a runaway rare, though not impossible.
    /// - Keep the TTL well above the head start, or the key is refreshed all the time.
    pub fn xfetch() -> Self {
        Self { name: "xfetch", early: Early::Background, ..Self::naive() }
    }

    /// Early refresh as published: the reader recomputes.
    ///
    /// The same rule as published: the reader that is picked loads, however many others are loading.
    ///
    /// - Cost: on average e^(1/`beta`) loads per expiry, each of which a reader waits for.
    /// - It fails on a small database, where overlapping loads slow each other until the value expires.
    /// - Choose it where background tasks are impossible and the origin has cores to spare.
    pub fn xfetch_inline() -> Self {
        Self { name: "xfetch-inline", early: Early::Inline, ..Self::naive() }
    }

    /// Stale while revalidating, with one lock holder refreshing.
    ///
    /// For 60 s after expiry, readers get the old value while one lock holder refreshes it.
    ///
    /// - Cost: answers up to `ttl + stale_for` old.
    /// - It fails on a cold key, an invalidated one, or one left idle past the stale limit.
    /// - Choose it when a quick answer matters more than a current one, and keys are never cold.
    pub fn swr() -> Self {
        Self { name: "swr", stale_for: secs(60), lock: Lock::RefreshOnly, ..Self::naive() }
    }

    /// Process memory over Redis.
    ///
    /// Process memory (30 s) over Redis (300 s). Invalidations reach every memory by subscription.
    ///
    /// - Cost: a copy in each instance, and a few Redis commands a second per instance. A hit costs Redis nothing.
    /// - It fails as `naive` does on a miss.
    /// - Choose it when Redis's load or latency is the problem.
    pub fn tiered() -> Self {
        Self { name: "tiered", store: Store::Tiered, ttl: secs(300), ..Self::naive() }
    }

    /// Cache-aside for keys that [`Cache::keep_warm`](crate::Cache::keep_warm) loads on a schedule.
    ///
    /// `Cache::keep_warm` loads a key at start and every three quarters of `ttl`, on one instance at a time.
    ///
    /// - Cost: loads that nobody may read.
    /// - It fails quietly: once the warmer stops, the next expiry is `naive`'s. Alert on `Cache::warmed_at`. That
    ///   time moves only when the warmer itself loads, so it also stands still if readers always refresh the key
    ///   first.
    /// - Choose it for a few keys known in advance. `keep_warm` works with `shield` too.
    pub fn prewarm() -> Self {
        Self { name: "prewarm", prewarm: true, ..Self::naive() }
    }

    /// Writes go to the origin, then to the cache.
    ///
    /// A write commits at the origin, then stores its value. Of two writes that overlap, the later to finish
    /// invalidates the key, because the origin may have taken them in either order.
    ///
    /// - Cost: two Redis round trips on top of each commit, as under `shield`.
    /// - It fails as `naive` does on a miss.
    /// - Choose it when rows are read soon after they are written, and the written value is what a read would load.
    pub fn write_through() -> Self {
        Self { name: "write-through", writes: Writes::Through, fence: true, ..Self::naive() }
    }

    /// Writes go to a queue in Redis, which is flushed in batches.
    ///
    /// A write is acknowledged once it is queued in Redis. One instance at a time flushes batches of up to 100, and
    /// removes each only after the origin has committed it. A key's later write replaces its queued one. A miss looks
    /// in the queue before it loads.
    ///
    /// - Cost: the origin lags. `Cache::write_backlog` says by how much. At `queue_limit` keys, writes fail with
    ///   `QueueFull`. So they do once an instance's unflushed writes, which it keeps a copy of, come to
    ///   `memory_bytes`.
    /// - It fails if Redis loses a write and its instance has ended too.
    /// - Choose it for frequent writes of which you can afford to lose a few, such as last-seen times.
    ///
    /// # What happens to acknowledged writes
    ///
    /// - An instance stops or is killed, or a flush fails. None is lost. A batch may be delivered twice.
    /// - Redis restarts, fails over, is flushed, or goes back to a snapshot. Each living instance queues its own
    ///   again, under their old sequence numbers, so none undoes a later write. It also drops writes that have come
    ///   back although it saw them flushed. Those of an instance that has ended are lost, since no copy is left.
    /// - An instance returns to Redis after 100,000 other keys were flushed. Its lost writes are set aside, because
    ///   it cannot be told whether they are the latest.
    /// - Redis has a `maxmemory` and an `allkeys-*` policy. The cache is not built. If it started without Redis, its
    ///   writes fail.
    /// - The origin rejects a write, or this build cannot decode it. It is set aside in the Redis hash
    ///   `PREFIX:{queue}:rejected`, and its key is invalidated.
    /// - A flusher freezes past its lease (2 s), then commits. It can overwrite a newer write, unless you store
    ///   `QueuedWrite::sequence` and skip lower ones.
    ///
    /// Order is kept for each key, not between keys. A write that returned `Error::Redis` may still have been queued.
    /// While Redis is out, writes fail. Reads get this instance's own queued write, or else the origin's older row,
    /// marked `Unverified`. An instance that sees the queue lost marks its answers so for one more second. `shutdown`
    /// waits up to 5 s to hand its writes over.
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
    ///
    /// Values are kept in process memory, over Redis. Readers in one process share each look-up and load. Across
    /// instances, the loader holds a lock in Redis whose short **lease** it keeps renewing. A **fence** refuses to
    /// store a load that began before an invalidation. Hot keys are refreshed early, expired values are served while
    /// a refresh runs, and lifetimes are spread by ±10%. There is also a cap on loads.
    ///
    /// Each instance keeps two Redis connections, and sends a few commands a second. A load takes three round trips,
    /// and a write two. A loader that reads a cache, or a key that was only just invalidated, takes one more. A herd
    /// costs a few commands for each instance, however many readers it has.
    ///
    /// It fails in these ways. While Redis is out, each instance loads for itself. Readers of a cold key have to wait
    /// for its load. After Redis has restarted or failed over, every key is loaded again. Errors are not cached, so a
    /// failed load of a cold key is tried again at once, one at a time. If keys miss faster than they can be loaded,
    /// readers who would leave first get `Overloaded`.
    ///
    /// # What it promises
    ///
    /// 1. One load of a key runs at a time across all instances, for as long as Redis keeps the lease. The lease is
    ///    renewed until the load ends or reaches `load_deadline`, also while a loader blocks its thread or a large
    ///    value is sent. If the holder dies or freezes, another instance takes over after one lease, while the
    ///    abandoned query may still be running. With `OnLockTimeout::Load`, readers who have nothing to be served may
    ///    load anyway.
    /// 2. Waiters are woken by a message. If the message is lost, they look again after `lock_poll`.
    /// 3. A load never becomes the current value if it began before an invalidation. Even under a storm of
    ///    invalidations, everyone is answered. An invalidated load keeps its key for two leases, or twice the key's
    ///    last load time if that is longer. Then it may have hung, so another begins, and is given twice as long.
    /// 4. Hot keys are refreshed early. While the origin fails, an expired value is served for up to `stale_for`, and
    ///    the pause between refreshes grows from 0.1 to 3.2 s. A value that was invalidated is never served that way.
    /// 5. While Redis is down, hung or refusing writes, each process loads a key once and serves it from memory, up
    ///    to the stale limit. Answers from memory are marked `Unverified`. It serves only what it knew to be good
    ///    when the outage began. If Redis may have lost data, memory goes on answering for up to 10 s, while one
    ///    instance loads each key again.
    /// 6. Each process caps its loads over all keys, and begins none for readers who have all left.
    ///
    /// # Consistency
    ///
    /// Change the origin through `write`, or change it and then call `invalidate`. Once that has returned `Ok`, at
    /// time T:
    ///
    /// - A read that begins after T, on the same instance, returns a value whose load began after the change.
    /// - A read that begins after T + `memory_lag` (1 s), on any instance, returns the same.
    /// - A read that begins in between, on another instance, returns the same, or the old value from that instance's
    ///   memory.
    /// - A read that begins before T returns either value.
    ///
    /// Other instances usually hear of an invalidation within one round trip, by a message. The 1 s holds even if
    /// that message is lost. Each instance sends heartbeats through its subscription, and trusts its memory only if
    /// one has come back within the last `memory_lag`. Otherwise it asks Redis. An instance that has no subscription
    /// asks Redis again every `memory_lag`.
    ///
    /// `invalidate_all` takes effect within the same time. Until then, another instance may also read an old value
    /// from Redis.
    ///
    /// With no invalidation, a value is at most `ttl × (1 + jitter) + stale_for` old, counted from the end of its
    /// load: 126 s by default. `Served::age` gives the age. Sliding expiry removes that limit for a key that keeps
    /// being read.
    ///
    /// `write` marks its key in Redis before it commits, and renews the mark. If the process dies at any point, the
    /// mark lapses within one `lease` (1 s, and 2 s at most), which invalidates the key. A commit can reach the
    /// origin after its process has died. So the key is invalidated again for a minute, each time after half as long
    /// as has passed since the death, and at least 1 s.
    ///
    /// The promise ends only where Redis cannot know of a change, or an instance cannot ask it:
    ///
    /// - An instance cannot reach Redis. It hears of no invalidation but its own, and could only stop answering. The
    ///   answer is marked `Unverified`.
    /// - A write or invalidation returned `Error::Redis`. Other instances cannot be told. It binds its own instance
    ///   at once, and is sent when Redis returns if the process still lives. `shutdown` waits up to 5 s for that.
    ///   Beyond 100,000 such keys, the whole namespace is invalidated instead. The answer is old elsewhere, and the
    ///   writer is told.
    /// - A process dies inside a `write` during all of which it could not reach Redis. It could leave no mark. The
    ///   answer is old until it expires.
    /// - The origin is changed outside `write`, and `invalidate` is never reached. Nothing was said to the cache. The
    ///   answer is old until it expires.
    /// - A loader reads a lagging replica. The cache cannot see what a loader reads. The answer is what the loader
    ///   read.
    /// - Two primaries take writes at once. Neither knows of the other. The answer is old until the writer has come
    ///   to the new one.
    ///
    /// All deadlines are on Redis's clock, so an instance's wall clock does not matter.
    ///
    /// # Admission
    ///
    /// By default the cap on the loads of one process follows the origin. It begins at 9, which fits a pool of 10.
    /// While keys wait, it grows for as long as loads take no more than 1.15 times as long as among few others, up to
    /// 1,000. It falls back when they slow down or fail. That can fill a pool for a moment, so other queries may wait
    /// a little.
    ///
    /// `max_loads` states a fixed cap. `Strategy::for_pool(N)` sets it for a database pool of N connections, and
    /// leaves one in twenty, and at least one, to your other queries.
    ///
    /// A load takes one of these **turns** only while its query runs. It gets its lock just before, so a distant
    /// Redis does not waste turns. When more keys miss than there are turns, they queue, oldest first. A key leaves
    /// the queue if all its readers have left, or another instance has loaded it.
    ///
    /// - When a waiting key gains another reader, the queue gives every other turn to the last such key, so a hot key
    ///   does not wait behind cold ones.
    /// - When it has stood for `queue_wait`, the queue gives one turn in four to the newest key, so a lone reader
    ///   does not wait for a batch.
    /// - When it grows steadily, or readers are leaving, the queue serves the newest first, since their readers are
    ///   the likeliest to be still there.
    /// - When readers have kept leaving for `queue_wait`, and none has outlasted them, the queue gives
    ///   `Error::Overloaded` to those whose load could not end before they leave too.
    /// - When nobody leaves, and it has grown steadily for 64 times `queue_wait`, the queue gives `Error::Overloaded`
    ///   to the readers of a key, once the latest has waited for `queue_wait`.
    ///
    /// Slow keys cannot take every turn. A key is slow if its last load took 250 ms or more, and eight times as long
    /// as is usual. Such keys get at most half of the turns. Nothing is known of a key that was never loaded, so when
    /// a crowd of new keys comes at once, a ninth of the turns (rounded down) is kept for later keys. New slow keys
    /// that arrive one after another can still take every turn, until the first of them ends.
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
