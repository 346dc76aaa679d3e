//! Why a scenario was lost, as far as the service's operations show it.

use serde::{Deserialize, Serialize};

use super::named;

named! {
    /// Their names are a stored format: add, but never rename.
    pub enum CauseKind {
        /// Several fills began at once, and no lock made a reader on another instance wait.
        NoLock = "no-lock",
        /// Each instance has a key of its own for the entry.
        KeysDiffer = "keys-differ",
        /// Each instance has a key of its own for the lock.
        LocksDiffer = "locks-differ",
        /// Two readers took the lock at once, with a plain store. The lock may be a placeholder in the entry's own
        /// key.
        LockNotAtomic = "lock-not-atomic",
        /// A fill did not ask for the lock that a cold request takes.
        LockBypassed = "lock-bypassed",
        /// A reader was refused the lock, and filled at once.
        LockNotAwaited = "lock-not-awaited",
        /// The lock ran out before its holder had stored the value.
        LeaseLapsed = "lease-lapsed",
        /// The lock was deleted before its holder had stored the value.
        LockFreedEarly = "lock-freed-early",
        /// The next holder filled what the last had just stored.
        NoSecondLook = "no-second-look",
        /// A fill had its answer, and stored nothing.
        NotStored = "not-stored",
        /// The entry was deleted with no write under way.
        DeletedWhileFresh = "deleted-while-fresh",
        /// Readers who had a value to serve each refreshed it.
        RefreshedByAll = "refreshed-by-all",
        /// While Redis was out, one instance filled again and again.
        NoFallback = "no-fallback",

        /// A reader waited for the lock, and then filled without it or was sent away.
        WaitersGiveUp = "waiters-give-up",
        /// Those who came during the fill got an answer without its data.
        WaitersGetNothing = "waiters-get-nothing",
        /// Those who came during the fill were answered long after the value was there.
        WaitersWakeLate = "waiters-wake-late",
        /// A dead or frozen holder's lease ran out, and nobody took over.
        WaitersNeverRetry = "waiters-never-retry",
        /// The holder of a lock in Postgres began no fill, while its instance's other connections waited for that
        /// lock.
        PoolStarved = "pool-starved",
        /// A dead or frozen holder kept the lock for longer than users wait.
        LongLease = "long-lease",
        /// A dead or frozen holder kept the lock for ever.
        LockWithoutLease = "lock-without-lease",
        /// A fill failed or was cancelled, and its lock was never freed.
        LockLeaked = "lock-leaked",
        /// The fill ended with its caller, and its waiters failed.
        FillCancelled = "fill-cancelled",
        /// A value was stored while Postgres gave none, and users got it.
        ErrorCached = "error-cached",
        /// The entry expired while Postgres was away, and users got no previous value.
        NoStaleCopy = "no-stale-copy",
        /// A request failed when the entry went between its two looks.
        CheckThenRead = "check-then-read",
        /// Answers from process memory repeated a row, with no write.
        ValueChangedInMemory = "value-changed-in-memory",
        /// The entry's key lives 1,000 times as long as `--fresh-for`, and was not filled again.
        LifetimeInWrongUnit = "lifetime-in-wrong-unit",

        /// The request failed with a command of the cache.
        RedisErrorFailsRequest = "redis-error-fails-request",
        /// A request waited over 1.5 s for a command of the cache, or to connect.
        NoRedisTimeout = "no-redis-timeout",
        /// Each request waited for Redis anew.
        NoCircuitBreaker = "no-circuit-breaker",
        /// A request failed or waited at a key that is no part of the cache, such as a session or a rate limit.
        OtherKeyNeedsRedis = "other-key-needs-redis",
        /// Long after the outage, an instance still did without the entry in Redis.
        NoReconnect = "no-reconnect",
        /// An instance went on failing, and sent Postgres nothing. It keeps an old error, or a dead connection.
        FailureRemembered = "failure-remembered",
        /// Long after the outage, an instance still did without the lock.
        SharingNotResumed = "sharing-not-resumed",
        /// Redis had lost a script, and the service did not send it again.
        ScriptsNotReloaded = "scripts-not-reloaded",
        /// A process ended when its connections failed.
        Exited = "exited",

        /// The write left alone the key that readers use.
        NotInvalidated = "not-invalidated",
        /// An instance went on serving the copy in its memory.
        MemoryNotInvalidated = "memory-not-invalidated",
        /// A fill began between the invalidation and the commit.
        InvalidatedBeforeCommit = "invalidated-before-commit",
        /// Between two invalidations, the first copy was made again from the second.
        InvalidatedOutOfOrder = "invalidated-out-of-order",
        /// The invalidation came only well after the write was answered.
        InvalidatedLate = "invalidated-late",
        /// The write was acknowledged in an outage or just after one, and its invalidation never reached Redis.
        InvalidationLost = "invalidation-lost",
        /// An instance had not subscribed again after an outage.
        NoResubscribe = "no-resubscribe",
        /// An instance subscribed again only after the write.
        MessageMissed = "message-missed",
        /// The copy that stood in for Redis was still served once Redis was back.
        FallbackOutlivesOutage = "fallback-outlives-outage",
        /// A fill that began before the commit was kept after the invalidation.
        OvertakenFillStored = "overtaken-fill-stored",
        /// Readers who came after the write waited for a fill that began before it, and got its value.
        JoinedOldFill = "joined-old-fill",
        /// The old value was served for as long as the next fill took.
        OldValueWhileRefreshing = "old-value-while-refreshing",

        /// Users who differ by their sign-in read one key and got one page.
        KeyOmitsUser = "key-omits-user",
        /// Users who differ by a header read one key and got one page.
        KeyOmitsHeader = "key-omits-header",
        /// A user who came during another's fill got its result.
        FillSharedAcrossUsers = "fill-shared-across-users",
        /// The answer to a conditional request, a range or a `HEAD` was served as the page.
        PartialAnswerCached = "partial-answer-cached",
        /// A user got the cookie that was set for the filler, or the CSRF token that goes with it.
        CookieCached = "cookie-cached",
        /// A body was not encoded as its head said, or as its user had asked.
        EncodingLost = "encoding-lost",

        /// The operations prove no cause. The evidence lists the first of them, and `history.jsonl` has them all.
        Unknown = "unknown",
    }
}

/// A cause with the operations that prove it, in words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: CauseKind,
    /// Whole sentences.
    pub evidence: String,
    /// The entry that is to blame, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    /// Harm that was seen outside the load, and loses the scenario by itself. Without a capital or a stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harm: Option<String>,
}

impl Finding {
    pub fn new(kind: CauseKind, evidence: impl Into<String>) -> Self {
        let mut evidence = evidence.into();
        evidence.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        Self { kind, evidence, entry: None, harm: None }
    }

    pub fn of_entry(self, id: &str) -> Self {
        Self { entry: Some(id.into()), ..self }
    }

    pub fn harming(self, harm: impl Into<String>) -> Self {
        Self { harm: Some(harm.into()), ..self }
    }
}

/// As it is reported.
#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub kind: CauseKind,
    pub evidence: String,
    pub cure: &'static str,
}
