//! What an audit's relays saw a service do, and what its map says of each entry. Causes are told from these.

use serde::{Deserialize, Serialize};

use super::record::{Micros, is_default};
use crate::model::named;

/// Workers are numbered from here, above any instance.
pub const FIRST_WORKER: u16 = 1000;

pub fn node_name(number: u16) -> String {
    number.checked_sub(FIRST_WORKER).map_or(format!("instance {number}"), |worker| format!("worker {worker}"))
}

/// A look or a refusal that only repeats a recent one is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Operation {
    /// When the server acted on it.
    pub at: Micros,
    /// When a statement's answer came.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: Micros,
    pub node: u16,
    pub act: Act,
    /// Its key or channel, as it may be shown.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Tells apart keys that are shown alike.
    #[serde(skip_serializing_if = "is_default")]
    pub key: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub part: Part,
    #[serde(skip_serializing_if = "is_default")]
    pub entry: Option<String>,
    /// It is how a write tells the cache.
    #[serde(skip_serializing_if = "is_default")]
    pub invalidates: bool,
    /// What it set its key's life to.
    #[serde(skip_serializing_if = "is_default")]
    pub life: Option<Micros>,
}

named! {
    #[derive(Default)]
    pub enum Act {
        Hit = "hit",
        Miss = "miss",
        /// By a script, whose replies are not seen.
        #[default]
        Look = "look",
        Store = "store",
        /// It stored a key on condition that it was missing, and it was.
        Claim = "claim",
        RefusedClaim = "refused_claim",
        /// By a script.
        TriedClaim = "tried_claim",
        Renew = "renew",
        Remove = "remove",
        /// `PUBLISH` or `NOTIFY`.
        Announce = "announce",
        /// `SUBSCRIBE`, `LISTEN` or `CLIENT TRACKING`.
        Listen = "listen",
        /// A command that was sent, and whose connection ended before any reply.
        Unanswered = "unanswered",
        /// The last read of an entry's fill.
        Fill = "fill",
        FailedFill = "failed_fill",
        /// It makes a write's change visible.
        Commit = "commit",
        /// The statement that takes an entry's lock in Postgres.
        AwaitLock = "await_lock",
    }
}

named! {
    /// What a key is to the cache.
    #[derive(Default)]
    pub enum Part {
        Value = "value",
        Lock = "lock",
        Version = "version",
        Session = "session",
        #[default]
        Other = "other",
    }
}

impl Act {
    pub fn looks(self) -> bool {
        matches!(self, Self::Hit | Self::Miss | Self::Look)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MappedEntry {
    pub id: String,
    /// The entry whose lock covers its fill: itself, or one around it.
    pub locked_by: Option<String>,
    /// The entries around it, the nearest first.
    pub within: Vec<String>,
    /// Two instances shared one fill of it.
    pub is_shared: bool,
    /// A second reader who met its lock waited, if only for a while.
    pub is_lock_awaited: bool,
    pub lacks_sql: bool,
    /// At least so many in this run, even if the scenario does not judge it.
    pub fills: u64,
    pub is_in_redis: bool,
    pub is_in_memory: bool,
    /// Its keys are those of several rows, so one request may fill it more than once.
    pub has_rows: bool,
    /// It keeps what `--write` changes.
    pub holds_write: bool,
}
