//! What discovery found, as it may be shown: pages, their entries, and the fills and locks of those.
//! The fields that are serialized are part of `audit.json`. No measured time is among them, so that the same
//! application gives the same text.

use serde::Serialize;

use super::named;

#[derive(Clone, Default, Serialize)]
pub struct Map {
    pub pages: Vec<Page>,
    /// The costliest first.
    pub entries: Vec<Entry>,
    pub observations: Vec<Observation>,
    /// The statements that come with no request.
    #[serde(skip)]
    pub timers: Vec<String>,
}

/// What the traffic shows with no scenario. It may be meant, so it loses nothing.
#[derive(Clone, Serialize)]
pub struct Observation {
    pub kind: ObservationKind,
    pub entries: Vec<String>,
    /// Whole sentences.
    pub text: String,
}

named! {
    pub enum ObservationKind {
        /// A lock has no lease, or gets it from a second command.
        LockWithoutLease = "lock-without-lease",
        /// An entry's key never expires.
        NoExpiry = "no-expiry",
        /// Each read gives the key a new life.
        RenewedByReads = "renewed-by-reads",
        /// No two instances share the entry, or the two sessions that were tried do not.
        NotShared = "not-shared",
        /// Every request misses a key and then aggregates, or queries on a page with no entry, and none stores it.
        NeverStored = "never-stored",
        /// An entry is in process memory, and each warm answer is longer than the last.
        AnswersGrow = "answers-grow",
        /// A timer deletes the entry before it has the new value. This shows only once a scenario has met the timer.
        DeletedByTimer = "deleted-by-timer",
        /// `--write` leaves the entry's keys alone, and no fill follows. An inner entry is named only if a request
        /// then read it. This needs a scenario that writes.
        UntouchedByWrites = "untouched-by-writes",
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Page {
    pub path: String,
    /// Their ids, the costliest first.
    pub entries: Vec<String>,
    /// What every request runs.
    pub uncached: Vec<String>,
    /// What each process runs once.
    #[serde(skip)]
    pub set_up: Vec<String>,
    /// Keys that hold no work of their own, but say which other keys are current.
    #[serde(skip)]
    pub versions: Vec<String>,
    /// The page whose results cover this one's entries.
    #[serde(skip)]
    pub audited_as: Option<String>,
    #[serde(skip)]
    pub cold: Waterfall,
    #[serde(skip)]
    pub warm: Waterfall,
}

#[derive(Clone, Default, Serialize)]
pub struct Entry {
    pub id: String,
    /// None if it is in process memory.
    pub keys: Vec<String>,
    /// The costliest first.
    pub statements: Vec<String>,
    pub lock: Option<Lock>,
    /// The entry in whose fill it is read.
    pub within: Option<String>,
    /// Two instances shared one fill of it.
    #[serde(skip)]
    pub is_shared: bool,
    /// A process that has it does not ask Redis for it again.
    #[serde(skip)]
    pub is_in_memory: bool,
    /// Its fill is no more than a few quick lookups.
    #[serde(skip)]
    pub is_small: bool,
    /// One of its statements has the text of `--match`.
    #[serde(skip)]
    pub is_matched: bool,
    #[serde(skip)]
    pub fill_ms: f64,
    /// Its key's TTL.
    #[serde(skip)]
    pub life_ms: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct Lock {
    /// For a lock in Postgres, the statement that takes it.
    pub key: String,
    pub lease_ms: Option<u64>,
    #[serde(skip)]
    pub is_in_redis: bool,
}

/// One request, from its start.
#[derive(Clone, Default, Serialize)]
pub struct Waterfall {
    pub took_ms: f64,
    pub bars: Vec<Bar>,
}

#[derive(Clone, Serialize)]
pub struct Bar {
    pub kind: BarKind,
    pub label: String,
    /// For a statement, its tables in place of its columns.
    pub short: String,
    pub from_ms: f64,
    pub to_ms: f64,
    /// How many fills it lies within.
    pub depth: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BarKind {
    /// From an entry's miss to its store.
    Fill,
    Hit,
    Lock,
    Statement,
    Uncached,
}

impl Map {
    /// Pages that share an entry show the same of it.
    pub fn observe(&mut self, observations: impl IntoIterator<Item = Observation>) {
        for observation in observations {
            let is_the_same = |known: &Observation| {
                known.kind == observation.kind
                    && known.entries == observation.entries
                    && (!known.entries.is_empty() || known.text == observation.text)
            };
            if !self.observations.iter().any(is_the_same) {
                self.observations.push(observation);
            }
        }
    }

    pub fn entries_of<'a>(&'a self, page: &'a Page) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(|entry| page.entries.contains(&entry.id))
    }
}
