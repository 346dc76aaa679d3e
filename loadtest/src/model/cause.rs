//! Why a scenario was lost, as far as the service's operations show it.

use serde::{Deserialize, Serialize};

use super::named;

named! {
    /// Their names are a stored format: add, but never rename.
    pub enum CauseKind {
        NoLock = "no-lock",
        KeysDiffer = "keys-differ",
        LocksDiffer = "locks-differ",
        LockNotAtomic = "lock-not-atomic",
        LockBypassed = "lock-bypassed",
        LockNotAwaited = "lock-not-awaited",
        LeaseLapsed = "lease-lapsed",
        LockFreedEarly = "lock-freed-early",
        NoSecondLook = "no-second-look",
        NotStored = "not-stored",
        DeletedWhileFresh = "deleted-while-fresh",
        RefreshedByAll = "refreshed-by-all",
        NoFallback = "no-fallback",

        WaitersGiveUp = "waiters-give-up",
        WaitersGetNothing = "waiters-get-nothing",
        WaitersWakeLate = "waiters-wake-late",
        WaitersNeverRetry = "waiters-never-retry",
        PoolStarved = "pool-starved",
        LongLease = "long-lease",
        LockWithoutLease = "lock-without-lease",
        LockLeaked = "lock-leaked",
        FillCancelled = "fill-cancelled",
        ErrorCached = "error-cached",
        NoStaleCopy = "no-stale-copy",
        CheckThenRead = "check-then-read",
        ValueChangedInMemory = "value-changed-in-memory",
        LifetimeInWrongUnit = "lifetime-in-wrong-unit",

        RedisErrorFailsRequest = "redis-error-fails-request",
        NoRedisTimeout = "no-redis-timeout",
        NoCircuitBreaker = "no-circuit-breaker",
        OtherKeyNeedsRedis = "other-key-needs-redis",
        NoReconnect = "no-reconnect",
        FailureRemembered = "failure-remembered",
        SharingNotResumed = "sharing-not-resumed",
        ScriptsNotReloaded = "scripts-not-reloaded",
        Exited = "exited",

        NotInvalidated = "not-invalidated",
        MemoryNotInvalidated = "memory-not-invalidated",
        InvalidatedBeforeCommit = "invalidated-before-commit",
        InvalidatedOutOfOrder = "invalidated-out-of-order",
        InvalidatedLate = "invalidated-late",
        InvalidationLost = "invalidation-lost",
        NoResubscribe = "no-resubscribe",
        MessageMissed = "message-missed",
        FallbackOutlivesOutage = "fallback-outlives-outage",
        OvertakenFillStored = "overtaken-fill-stored",
        JoinedOldFill = "joined-old-fill",
        OldValueWhileRefreshing = "old-value-while-refreshing",

        KeyOmitsUser = "key-omits-user",
        KeyOmitsHeader = "key-omits-header",
        FillSharedAcrossUsers = "fill-shared-across-users",
        PartialAnswerCached = "partial-answer-cached",
        CookieCached = "cookie-cached",
        EncodingLost = "encoding-lost",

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
