//! The records of a history. Their names on disk are a stored format: add, but never rename.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::operation::{MappedEntry, Operation};
use super::sample::{DatabaseSample, InstanceSample, MachineSample, RedisSample, SentSample};
use crate::model::cause::Finding;
use crate::model::named;

/// Microseconds since the header's `epoch_us`, which is the planned start of load.
pub type Micros = i64;

pub const SECOND: Micros = 1_000_000;

pub fn micros(duration: std::time::Duration) -> Micros {
    Micros::try_from(duration.as_micros()).unwrap_or(Micros::MAX)
}

pub fn millis(micros: Micros) -> f64 {
    micros as f64 / 1000.0
}

pub fn seconds(micros: Micros) -> f64 {
    micros as f64 / SECOND as f64
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Mark(Mark),
    /// Written when the request ends.
    Request(Request),
    QueryStart {
        id: u64,
        at: Micros,
        key: Key,
        instance: Option<u16>,
    },
    QueryEnd {
        id: u64,
        at: Micros,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// Postgres turned a connection away with "too many connections" (53300).
    Refusal {
        at: Micros,
    },
    Fault(Fault),
    /// The kind of a fault that was left out, because the subject does not use what it breaks.
    Untouched(String),
    /// Every answer of this shape was wrong, as warm answers showed after the load.
    WrongShape(u16),
    Instance(InstanceSample),
    Database(DatabaseSample),
    Redis(RedisSample),
    Sent(SentSample),
    Machine(MachineSample),
    Rate(Rate),
    Stored(Stored),
    OriginCount(OriginCount),
    Entry(EntryCount),
    /// A statement or a store that belongs to no entry, set-up or timer, in words.
    LeftOver(String),
    /// Before the run, a write that raced nothing had not shown after this long.
    OldAfterPlainWrite {
        for_ms: f64,
    },
    Operation(Operation),
    Mapped(MappedEntry),
    /// What single requests showed, outside the load.
    Finding(Finding),
    Generator(Generator),
    Doubt(Doubt),
    /// A limit of this run that its reader should know, which does not void it.
    Note(String),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub at: Micros,
    pub kind: MarkKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkKind {
    /// The moment under test. It is written ahead of time where it is planned.
    Trigger,
    /// No request was planned after this.
    LoadEnd,
    /// The run came to its own end. A history without this was cut short.
    Finished,
}

/// A cached thing: the hot key, or a product by its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(pub u32);

impl Key {
    pub const HOT: Self = Self(0);
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => f.write_str("the hot key"),
            id => write!(f, "product {id}"),
        }
    }
}

named! {
    #[derive(Default)]
    pub enum Stream {
        #[default]
        Herd = "herd",
        Steady = "steady",
        Bystander = "bystander",
        Write = "write",
    }
}

impl Stream {
    pub fn reads_cache(self) -> bool {
        matches!(self, Self::Herd | Self::Steady)
    }
}

/// One user's request, from its planned time to its last byte, retries included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub stream: Stream,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Key,
    /// The instance that got the last attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: u16,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shard: u16,
    pub planned: Micros,
    pub sent: Micros,
    pub done: Micros,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<Source>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub age_ms: Option<u32>,
    /// The version of the data that a read returned, or that a write set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u8,
    /// The server had closed the connection that was opened for this request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reconnected: bool,
    /// It was in an instance when a fault killed or froze it, so it is reported apart from its stream.
    #[serde(default, skip_serializing_if = "is_default")]
    pub caught: bool,
    /// Which kind of body it got, where no warm answer was known yet to hold that against.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shape: Option<u16>,
}

impl Request {
    pub fn latency(&self) -> Micros {
        self.done - self.planned
    }

    pub fn is_good(&self, slo_ms: f64) -> bool {
        self.failure.is_none() && millis(self.latency()) <= slo_ms
    }
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

named! {
    pub enum Failure {
        /// The service gave up waiting for a database connection.
        PoolTimeout = "pool_timeout",
        /// The service gave up waiting for another instance's load.
        LockTimeout = "lock_timeout",
        /// The database failed the query.
        Origin = "origin",
        /// Any other answer that does not count as a success.
        Status = "status",
        /// The client gave up.
        Timeout = "timeout",
        /// The connection was refused or broke.
        Transport = "transport",
        /// The generator had no descriptor or port to send with.
        Generator = "generator",
        /// The status was a success, but the body lacked the data.
        WrongAnswer = "wrong_answer",
        /// The service refused the read, because its queue for loads stood and grew.
        Overloaded = "overloaded",
    }
}

named! {
    /// How the service says that it answered a read.
    pub enum Source {
        Memory = "memory",
        Redis = "redis",
        /// By a load of its own.
        Loaded = "loaded",
        /// By waiting for another request's load.
        Shared = "shared",
        Stale = "stale",
        /// From memory, while Redis could not confirm the value.
        Unverified = "unverified",
    }
}

impl Source {
    pub fn is_hit(self) -> bool {
        !matches!(self, Self::Loaded | Self::Shared)
    }
}

/// A fault, or its repair, that took effect. One that missed is a [`Doubt`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub at: Micros,
    /// As in the scenario file: `kill-redis`.
    pub kind: String,
    /// For a reader: "Redis killed", "Redis back".
    pub label: String,
    /// Whether this undoes an earlier fault.
    pub repair: bool,
}

/// The steady reads a second that a trial of `limit` planned from this time on.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rate {
    pub at: Micros,
    pub rate: f64,
}

/// The version that Postgres held for a written key, once the run was over and queues had drained.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub key: Key,
    pub version: i64,
}

/// The observer's closing word on the origin.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OriginCount {
    /// Absent where the query records are themselves the count.
    pub queries: Option<u64>,
    /// Every execution was recorded, and nothing else. Otherwise the next four fields bound the count.
    pub exact: bool,
    /// How many of the queries may be another client's, or parts of one fill.
    pub unsure: u64,
    /// Absent where any number of queries could have gone unseen.
    pub at_most: Option<u64>,
    /// When a session's second or third wait for the table was held. Each is within `at_most`, since it may
    /// be a query of its own, but not within `queries`, since it may be the next step of the same one.
    pub repeats: Vec<(Micros, Micros)>,
    /// Why the bounds lie apart, and what would bring them together.
    pub gap: Option<Doubt>,
    /// How the count was made, and what it may miss.
    pub method: String,
    /// The statements that rose most, where none was named.
    pub statements: Vec<Statement>,
    /// When a counter of queries was first seen to have risen.
    pub first_rise: Option<Micros>,
    /// When single queries ran, by a metric that also sums their durations.
    pub timed: Vec<(Micros, Micros)>,
    /// How far the counters of requests rose, on the pages that gave the count. `at_most` holds only if one of
    /// them saw the whole load, which one shard cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_seen: Option<Vec<u64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub text: String,
    pub calls: u64,
}

/// The observer's closing word on one entry of a page. They are recorded with the costliest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EntryCount {
    pub id: String,
    /// The query records are its fills.
    pub is_aimed: bool,
    /// It does not if the user has named another.
    pub decides: bool,
    /// Without SQL it is counted by its stores, which miss a fill that was thrown away.
    pub has_sql: bool,
    /// The scenario made it miss, so it must have been filled.
    pub was_missing: bool,
    /// How often it was filled.
    pub at_least: u64,
    pub at_most: Option<u64>,
    /// Of `at_least`, those that may have been early refreshes, and so prove no duplicate.
    pub refreshes: u64,
    /// Why so few fills would prove nothing.
    pub doubt: Option<Doubt>,
}

/// The load generator's account of itself.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Generator {
    pub shard: u16,
    pub peak_rss_mb: Option<f64>,
    /// From launching the herd until every user stood at the gate.
    pub connect_ms: Option<f64>,
    /// How far this machine's clock is ahead of the target's, and the error of that estimate.
    pub clock_offset_ms: Option<f64>,
    pub clock_error_ms: Option<f64>,
}

/// A reason not to trust the run. No run passes with one, but harm that was seen still stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    pub problem: String,
    pub remedy: String,
    /// The load itself was not as planned, so not even harm proves anything.
    #[serde(default, skip_serializing_if = "is_default")]
    pub of_generator: bool,
}

impl Doubt {
    pub fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: remedy.into(), of_generator: false }
    }

    pub fn of_generator(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { of_generator: true, ..Self::new(problem, remedy) }
    }
}

/// Opens the note on answers that were not encoded as their head said.
pub const MISCODED: &str = "No client could read";

/// Is in the note on answers whose list repeated a row.
pub const REPEATED: &str = "had the same row more than once";

/// A service has recovered if each second of so long a time, at the end of the load, was a good one.
pub const RECOVERY_WINDOW: Micros = 5 * SECOND;
/// A service that has had no trouble for this long may be recovering.
pub const LULL: Micros = 2 * SECOND;
