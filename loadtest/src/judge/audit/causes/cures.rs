//! The cure for each cause. None advises what the map or the traffic shows is there already.

use super::story::Story;
use crate::model::cause::CauseKind as Kind;
use crate::model::history::{Act, MappedEntry, Part};

pub(super) fn of(kind: Kind, entry: Option<&MappedEntry>, story: &Story) -> &'static str {
    let is_in_memory_alone = entry.is_some_and(|entry| !entry.is_in_redis);
    let has_versions = story.all().any(|it| it.part == Part::Version && it.invalidates);
    let has_listeners = story.all().any(|it| it.act == Act::Listen);
    match kind {
        Kind::NoLock if is_in_memory_alone => {
            "Keep the value in Redis too, behind one lock for each key. Or, if one fill for each instance is fine, say so with --origin-budget."
        }
        Kind::NoLock => {
            "Take one lock for each key in Redis, look in the cache again once it is held, and have the other readers wait for the value."
        }
        Kind::KeysDiffer => {
            "Build the key only from what the value depends on. Leave out host names, ports, memory addresses, and hashes that each process seeds for itself."
        }
        Kind::LocksDiffer => {
            "Name the lock after the entry alone. Put what tells its holders apart in its value."
        }
        Kind::LockNotAtomic => "Take the lock in one command: SET with NX and PX.",
        Kind::LockBypassed => {
            "Have every path that fills the entry go through its lock, also the one that refreshes it."
        }
        Kind::LockNotAwaited => {
            "Have readers who do not get the lock wait for the value, or serve them the previous one."
        }
        Kind::LeaseLapsed => "Have the holder renew its lease for as long as the query runs.",
        Kind::LockFreedEarly => {
            "Free the lock only after the value is stored, and only if it still holds your own token."
        }
        Kind::NoSecondLook => {
            "Look in the cache again after getting the lock, and use the value if it is there."
        }
        Kind::NotStored => {
            "Store the result of every fill that succeeds, whatever became of its caller, and however long it took."
        }
        Kind::DeletedWhileFresh => "Refresh by storing the new value over the old one, with no delete first.",
        Kind::RefreshedByAll => {
            "Let one reader refresh an entry that is getting old, by a lock that the others do not wait for."
        }
        Kind::NoFallback => {
            "While Redis is out, let each process fill a key once, and keep the value in memory until Redis is back."
        }

        Kind::WaitersGiveUp => {
            "Have waiters go on waiting for as long as the lock is held, and ask for it again once it is free. Or serve them the previous value."
        }
        Kind::WaitersGetNothing => {
            "Have readers who do not get the lock wait for the value, or serve them the previous one."
        }
        Kind::WaitersWakeLate => {
            "Have waiters look more often or wake them with a message, and let them read the value without the lock."
        }
        Kind::WaitersNeverRetry => {
            "Have waiters ask for the lock again as they wait, so that one takes over."
        }
        Kind::PoolStarved => {
            "Run the query on the connection that holds the lock, or let waiters wait without a connection."
        }
        Kind::LongLease => "Use a lease of a second or two, which the holder renews while it fills.",
        Kind::LockWithoutLease => "Take the lock and its lease in one command: SET with NX and PX.",
        Kind::LockLeaked => {
            "Free the lock however the fill ends: also on an error, and when it is cancelled."
        }
        Kind::FillCancelled => {
            "Run a shared fill apart from the request that started it, or have a waiter start it again when it is cancelled."
        }
        Kind::ErrorCached => {
            "Do not store the error: when a fill fails, store nothing in its place, and serve the previous value meanwhile."
        }
        Kind::NoStaleCopy => {
            "Keep an entry past its expiry, and serve it while a refresh fails (stale-if-error)."
        }

        Kind::CheckThenRead => "Read the entry in one command, and treat an empty reply as a miss.",
        Kind::ValueChangedInMemory => {
            "Copy a cached value before a request changes it, or keep it in a form that cannot be changed."
        }
        Kind::LifetimeInWrongUnit => {
            "Check whether the cache takes its lifetime in seconds or in milliseconds."
        }
        Kind::RedisErrorFailsRequest => {
            "Treat an error from Redis as a miss. Let each process then fill a key once, and keep it in memory until Redis is back."
        }
        Kind::NoRedisTimeout => {
            "Give calls to Redis a timeout well under a second, with few retries, and treat a timeout as a miss."
        }
        Kind::NoCircuitBreaker => {
            "After a call to Redis has timed out, do without Redis for a moment, so that not every request waits."
        }
        Kind::OtherKeyNeedsRedis => {
            "Let the code that uses that key do without Redis too, with a short timeout: a rate limit can let users through, and a session can fall back to a cookie or to Postgres."
        }
        Kind::NoReconnect => {
            "After an error, try the server again within a few seconds, on a new connection, and go on trying."
        }
        Kind::FailureRemembered => {
            "Forget a fill that has failed, and its connection, so that the next miss starts a new one."
        }
        Kind::SharingNotResumed => "Go back to the shared lock as soon as Redis answers again.",
        Kind::ScriptsNotReloaded => {
            "On NOSCRIPT, send the script again. Most clients have a script object that does."
        }
        Kind::Exited => {
            "Handle the errors of idle connections and of subscriptions, so that they do not end the process."
        }

        Kind::NotInvalidated => {
            "After the commit, invalidate the key that readers use. Or say with --stale-ok how long an old value may be served."
        }
        Kind::MemoryNotInvalidated if has_listeners => {
            "The instances have a subscription. Make sure that each write is announced on it, and that every instance drops its copy when it hears, the writer's too."
        }
        Kind::MemoryNotInvalidated => {
            "Tell every instance of a write, by a message or by a version that each read checks. Or say with --stale-ok how long an old value may be served."
        }
        Kind::InvalidatedBeforeCommit => {
            "Invalidate after the commit, as in a hook that runs once the transaction has ended."
        }
        Kind::InvalidatedOutOfOrder => {
            "Invalidate from the inside out: first what others are built from, and last the copies in process memory."
        }
        Kind::InvalidatedLate => {
            "Invalidate before the write is answered. Or say with --stale-ok how long an old value may be served."
        }
        Kind::InvalidationLost => {
            "Keep an invalidation that failed or was skipped, and send it again until Redis takes it."
        }
        Kind::NoResubscribe => {
            "Subscribe again after every lost connection, and serve nothing from memory that is older than the subscription."
        }
        Kind::OvertakenFillStored if has_versions => {
            "Writes already move a version on. Read it before the query and not after, and store the result under that version."
        }
        Kind::OvertakenFillStored if is_in_memory_alone => {
            "Count invalidations in each process, and keep a fill's result only if the count is what it was when the fill began."
        }
        Kind::OvertakenFillStored => {
            "Fence the store: have each write move a version on, and store a fill only if the version is still the one that it started with."
        }
        Kind::MessageMissed => {
            "Serve nothing from memory while the subscription is down, and empty the memory on subscribing again."
        }
        Kind::FallbackOutlivesOutage => {
            "Stop serving the copy that stood in for Redis as soon as Redis is back."
        }
        Kind::JoinedOldFill => {
            "Have a write detach the fill that is under way, so that later readers start a new one."
        }
        Kind::OldValueWhileRefreshing => {
            "Serve the previous value only after an expiry, and not after a write. Or raise --stale-ok above the time of a fill."
        }

        Kind::KeyOmitsUser => {
            "Put the user in the key, or cache only the part that is the same for all, and check access before the cache."
        }
        Kind::KeyOmitsHeader => "Put what the service makes of that header in the key.",
        Kind::FillSharedAcrossUsers => "Share a fill only between requests that have the same cache key.",
        Kind::PartialAnswerCached => "Store only whole answers to a GET, with status 200.",
        Kind::CookieCached => {
            "Do not store an answer that sets a cookie or has a CSRF token. Add those after the cache."
        }
        Kind::EncodingLost => {
            "Cache a body before it is compressed. Or cache it with its Content-Encoding, under a key that has the encoding."
        }

        Kind::Unknown => {
            "None is known. Read this run's timeline in the report, beside the service's own log."
        }
    }
}
