//! What a cache tells its caller and its metrics.

use std::sync::Arc;
use std::time::Duration;

/// An answer to a read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Served<T> {
    /// The value.
    pub value: T,
    /// How it was served.
    pub source: Source,
    /// The time since it was loaded or written.
    pub age: Duration,
}

/// How a read was served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// Fresh, from this process.
    Memory,
    /// Fresh, from Redis.
    Redis,
    /// From this caller's own loader.
    Loaded,
    /// From another caller's load, here or on another instance, for which this one waited.
    Shared,
    /// Expired but not invalidated, and within [`stale_for`](crate::Strategy::stale_for).
    Stale,
    /// It could be old. It is from memory while Redis is out or may just have lost data, or was loaded from such
    /// a value, or from the origin while the write-behind queue could not be asked.
    Unverified,
}

impl Source {
    /// Every source, for setting counters to zero.
    pub const ALL: &[Self] =
        &[Self::Memory, Self::Redis, Self::Loaded, Self::Shared, Self::Stale, Self::Unverified];

    /// A name for a metric's label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Redis => "redis",
            Self::Loaded => "loaded",
            Self::Shared => "shared",
            Self::Stale => "stale",
            Self::Unverified => "unverified",
        }
    }

    /// Whether the reader was spared the wait for a load.
    #[inline]
    pub fn is_hit(self) -> bool {
        !matches!(self, Self::Loaded | Self::Shared)
    }
}

macro_rules! events {
    ($($(#[$doc:meta])* $event:ident $name:literal,)*) => {
        /// Something that happened in a cache: see [`Builder::on_event`](crate::Builder::on_event).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Event {
            /// A read was answered.
            Served(Source),
            $($(#[$doc])* $event,)*
        }

        impl Event {
            /// The name of every event but `Served`, for setting counters to zero.
            pub const NAMES: &[&str] = &[$($name),*];

            /// A name for a metric's label.
            pub fn name(self) -> &'static str {
                match self {
                    Self::Served(_) => "served",
                    $(Self::$event => $name,)*
                }
            }
        }
    };
}

events! {
    /// A loader was called.
    LoadStarted "load_started",
    /// A loader failed, panicked or ran past its deadline.
    LoadFailed "load_failed",
    /// A background refresh began.
    RefreshStarted "refresh_started",
    /// A read began to wait for another holder of the lock.
    LockContended "lock_contended",
    /// A wait ran past `lock_wait`.
    LockTimedOut "lock_timed_out",
    /// A renewal found the lease gone.
    LeaseLost "lease_lost",
    /// The fence kept a load from becoming the current value.
    FillFenced "fill_fenced",
    /// This instance invalidated a key, or all of them.
    Invalidated "invalidated",
    /// An entry could not be decoded, or a value encoded.
    Unreadable "unreadable",
    /// A Redis command, or a batch of look-ups sent together, failed or timed out.
    RedisFailed "redis_failed",
    /// The subscription broke, or missed its heartbeat.
    SubscriptionLost "subscription_lost",
    /// The warmer stored a value.
    Warmed "warmed",
    /// A queued write reached the origin.
    WriteFlushed "write_flushed",
    /// A flush failed, and will be tried again.
    FlushFailed "flush_failed",
    /// The origin refused a queued write, which was set aside.
    WriteRejected "write_rejected",
    /// Redis had lost queued writes, and this instance's were queued again.
    WritesRequeued "writes_requeued",
    /// A load was refused, because it could not have begun before its readers left.
    LoadRefused "load_refused",
    /// A load was not begun, because all its readers had left.
    LoadAbandoned "load_abandoned",
}

type Handler = dyn Fn(Event, &str) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Events(pub Option<Arc<Handler>>);

impl Events {
    #[inline]
    pub fn emit(&self, event: Event, key: &str) {
        if let Some(handler) = &self.0 {
            handler(event, key);
        }
    }
}
