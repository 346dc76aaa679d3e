//! What discovery found, as the audit works with it. Nothing here does I/O.

mod assemble;
mod chronicle;
mod holders;
mod ledger;
mod markers;
mod names;
mod observations;
mod shown;
mod waterfall;
mod work;

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

pub use assemble::entries;
pub use chronicle::Chronicle;
pub use holders::Holder;
pub use ledger::{Judging, Ledger, Strangers};
pub use markers::Marker;
pub use names::{numbered_alike, skeleton};
pub use shown::Shown;
pub use work::{Step, Work};

use super::request::Request;
use super::traffic::{Sent, Touch, Trace, Trigger, weight};
use crate::load::Answer;
use crate::model::history::Part;
use crate::net::resp::Key;

/// A fill that takes this long counts for as much as an aggregate, and again each time that it is four times as long.
/// Finer steps would rank two audits of one application differently.
const SLOW_FILL: Duration = Duration::from_millis(40);
const WEIGHT_OF_SLOWNESS: u32 = 16;
/// A fill that reads other entries builds something from them. That never outweighs an aggregate.
const MOST_ENCLOSED: u32 = 8;

/// One request, and all that the servers saw of it.
#[derive(Clone)]
pub struct Sample {
    pub began: Instant,
    pub took: Duration,
    pub trace: Trace,
}

/// What came back when some keys alone were missing, with those around them.
#[derive(Clone, Default)]
pub struct Fill {
    /// None if it is kept in process memory alone.
    pub keys: Vec<Key>,
    /// The keys of the fills around it, the outermost first.
    pub around: Vec<Key>,
    /// Without what the page, or a fill around it, runs anyway.
    pub work: Work,
    /// Every key that was written meanwhile, but for those around it.
    pub written: BTreeSet<Key>,
    /// The last write of its first key, as something that can be held.
    pub store: Option<Trigger>,
    /// How often one fill writes one of its keys.
    pub stores: u64,
    pub takes: Duration,
    pub life: Option<Duration>,
    /// A process that has it does not ask Redis for it again.
    pub is_in_memory: bool,
    /// The keys that it reads.
    pub inner: Vec<Key>,
    pub sharing: Sharing,
}

/// What became of a second reader, on another instance, who came during the fill.
#[derive(Clone, Default)]
pub struct Sharing {
    /// It did not make a fill of its own.
    pub is_shared: bool,
    pub lock: Option<Lock>,
    /// Having met that lock, it waited, if only for a while.
    pub has_waited: bool,
    /// What it ran all the same.
    pub waiter: Work,
}

#[derive(Clone)]
pub enum Lock {
    /// Without a lease, it is held until its holder deletes it.
    Redis {
        key: Key,
        lease: Option<Duration>,
        /// The lease is set by a command of its own, after the reply to the claim.
        is_leased_late: bool,
        /// If a reader looks at it first, the command with which it then acts on the reply.
        after_the_look: Option<String>,
    },
    Postgres(Sent),
}

/// The fills of one kind: one, or one for each row.
#[derive(Clone)]
pub struct Entry {
    pub id: String,
    pub fills: Vec<Fill>,
    /// Of the page's entries, those around every one of its fills, the nearest first.
    pub within: Vec<usize>,
    /// How many entries lie within it.
    pub encloses: u32,
}

pub struct Page {
    pub request: Request,
    /// The costliest first.
    pub entries: Vec<Entry>,
    pub markers: Vec<Marker>,
    pub uncached: Work,
    /// What each process runs once.
    pub set_up: Work,
    /// Costly reads that ran once and never again, though the cache was emptied.
    pub out_of_reach: Work,
    pub versions: Vec<Key>,
    pub cold: Sample,
    pub warm: Sample,
    /// The first request to another instance, once the cache was warm.
    pub newcomer: Sample,
    pub warm_answers: Vec<Answer>,
    /// Warm requests send Postgres something, if only a check that it is there.
    pub needs_postgres: bool,
    /// The entries of which each session has its own.
    pub per_session: Vec<usize>,
}

/// Statements and keys that are known to be no fill's: those of set-up, timers, locks and writes.
#[derive(Default)]
pub struct Background {
    pub forms: HashSet<u64>,
    /// Those that the request of `--write` runs.
    pub writers: HashSet<u64>,
    pub keys: BTreeSet<Key>,
}

impl Background {
    pub fn add(&mut self, forms: impl IntoIterator<Item = u64>, keys: impl IntoIterator<Item = Key>) {
        self.forms.extend(forms);
        self.keys.extend(keys);
    }
}

/// How many of the steps of [`SLOW_FILL`] a time has reached.
pub fn slowness(time: Duration) -> u32 {
    (0..4).filter(|step| time >= SLOW_FILL * 4_u32.pow(*step)).count() as u32
}

impl Fill {
    /// Whether a cold request did without its lock, for one of its rows or for all.
    pub fn is_unlocked_in(&self, trace: &Trace) -> bool {
        match &self.sharing.lock {
            Some(Lock::Redis { key: lock, .. }) => {
                let is_like_it = |key: &&Key| names::closest(lock, [(*key, ())].into_iter()).is_some();
                let taken: BTreeSet<_> = trace.touches.iter().map(Touch::key).filter(is_like_it).collect();
                taken.len() < self.written.iter().filter(is_like_it).count().clamp(1, self.keys.len().max(1))
            }
            Some(Lock::Postgres(lock)) => trace.statements.iter().all(|sent| sent.form != lock.form),
            None => false,
        }
    }
}

impl Entry {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.fills.iter().flat_map(|fill| &fill.keys)
    }

    /// One execution of each statement, the costliest first.
    pub fn statements(&self) -> Vec<&Sent> {
        let mut statements = work::distinct(self.fills.iter().flat_map(|fill| fill.work.executions()));
        statements.sort_by_cached_key(|sent| std::cmp::Reverse(weight(sent.statement())));
        statements
    }

    pub fn has_sql(&self) -> bool {
        self.fills.iter().any(|fill| fill.work.has_a_read())
    }

    /// The middle one of its fills' times.
    pub fn takes(&self) -> Duration {
        let mut times: Vec<Duration> = self.fills.iter().map(|fill| fill.takes).collect();
        times.sort_unstable();
        times[(times.len() - 1) / 2]
    }

    pub fn life(&self) -> Option<Duration> {
        self.fills.iter().filter_map(|fill| fill.life).min()
    }

    pub fn cost(&self) -> u32 {
        let statements = self.statements();
        let repeats = self.fills.iter().map(|fill| fill.work.0.len()).sum::<usize>() - statements.len();
        let weights: u32 = statements.iter().map(|sent| weight(sent.statement())).sum();
        weights
            + (repeats + 1).ilog2()
            + self.encloses.min(MOST_ENCLOSED)
            + WEIGHT_OF_SLOWNESS * slowness(self.takes())
    }

    pub fn is_in_memory(&self) -> bool {
        self.fills.iter().any(|fill| fill.is_in_memory)
    }

    pub fn lock(&self) -> Option<&Lock> {
        self.fills.iter().find_map(|fill| fill.sharing.lock.as_ref())
    }

    pub fn is_shared(&self) -> bool {
        self.fills.iter().any(|fill| fill.sharing.is_shared)
    }
}

impl Page {
    /// Emptying Redis makes no miss of some entry, so a miss needs instances that have never been asked.
    pub fn outlives_redis(&self) -> bool {
        self.entries.iter().any(Entry::is_in_memory)
    }

    /// The entry, and then those around it.
    pub fn outwards(&self, entry: usize) -> impl Iterator<Item = &Entry> {
        [entry].into_iter().chain(self.entries[entry].within.clone()).map(|place| &self.entries[place])
    }

    /// Whether instances share its fill, or that of an entry around it.
    pub fn is_shared_over(&self, entry: usize) -> bool {
        self.outwards(entry).any(Entry::is_shared)
    }

    /// Its own, or else that of the nearest entry around it.
    pub fn lock_over(&self, entry: usize) -> Option<&Lock> {
        self.outwards(entry).find_map(Entry::lock)
    }

    /// What a key is to this page, and to which entry.
    pub fn part_of(&self, key: &Key) -> (Part, Option<usize>) {
        if let Some(entry) = self.entry_of(key) {
            return (Part::Value, Some(entry));
        }
        let locks = self.entries.iter().enumerate().filter_map(|(place, entry)| match entry.lock()? {
            Lock::Redis { key, .. } => Some((key, (Part::Lock, Some(place)))),
            Lock::Postgres(_) => None,
        });
        let versions = self.versions.iter().map(|key| (key, (Part::Version, None)));
        names::closest(key, locks.chain(versions)).unwrap_or_default()
    }

    /// The entry that a key belongs to. A version in its name may have changed since discovery.
    pub fn entry_of(&self, key: &Key) -> Option<usize> {
        let known = self
            .entries
            .iter()
            .enumerate()
            .flat_map(|(place, entry)| entry.keys().map(move |key| (key, place)));
        let others = self
            .versions
            .iter()
            .chain(self.entries.iter().flat_map(|it| &it.fills).flat_map(|it| &it.written));
        let known = known.map(|(key, place)| (key, Some(place))).chain(others.map(|key| (key, None)));
        names::closest(key, known).flatten()
    }
}
