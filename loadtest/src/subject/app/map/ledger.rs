//! Puts every statement and store of a run down to an entry, or to something that is known to be no fill.
//! Each entry's count is a pair of bounds, as the count of queries is.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::{Background, Marker, Page, Shown, Work, names};
use crate::model::history::{Doubt, EntryCount, FIRST_WORKER};
use crate::model::units::count;
use crate::net::postgres::End;
use crate::net::resp::{Key, Use};
use crate::subject::app::traffic::{Role, STORE_HELD_FOR, Sent, Trace, is_data};

/// Two fills are no duplicates if most of the entry's life lay between them.
const MOST_OF_A_LIFE: f64 = 0.8;
/// A key that each node writes no more often than this after an outage is part of its connection's set-up.
const STORES_ON_RETURN: usize = 3;

/// What a scenario asks of a page's entries.
#[derive(Clone, Copy, Default)]
pub struct Judging {
    pub aim: Option<usize>,
    pub lists_all: bool,
    /// The user has named the one entry that decides.
    pub is_matched: bool,
    /// Every entry was missing, and so must have been filled.
    pub is_cold: bool,
    pub instances: u16,
    /// The budget allows for that.
    pub may_each_instance_fill: bool,
    /// The user has said that a lock which the audit cannot see holds across machines.
    pub has_external_lock: bool,
}

impl Judging {
    pub fn lists(&self, entry: usize) -> bool {
        self.lists_all || self.aim == Some(entry)
    }
}

/// The statements and stores of a run that belong to nothing that is known.
#[derive(Clone, Default)]
pub struct Strangers {
    /// One execution of each.
    pub work: Work,
    /// Each is a key's name without its ids.
    pub kinds_of_key: BTreeSet<String>,
}

impl Strangers {
    pub fn len(&self) -> usize {
        self.work.0.len() + self.kinds_of_key.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A statement that only changes data is no fill.
    pub fn may_be_a_fill(&self) -> bool {
        self.work.has_a_read() || !self.kinds_of_key.is_empty()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.work.executions().any(|sent| other.work.has(sent.form))
            || !self.kinds_of_key.is_disjoint(&other.kinds_of_key)
    }
}

/// When a key was written and by which node, as far as that is sure.
type Stores = Vec<(Instant, u16)>;
/// How often each node looked, and the key may have been missing.
type Misses = BTreeMap<u16, u64>;

pub struct Ledger<'a> {
    page: &'a Page,
    /// For each marker: when each execution began, and whether it is known to have run.
    marked: Vec<Vec<(Instant, bool)>>,
    /// The statements that a write in this run sends too.
    writers: HashSet<u64>,
    stores: HashMap<Key, Stores>,
    misses: HashMap<Key, Misses>,
    removed: BTreeSet<Key>,
    /// By form: one execution, and how many there were.
    statements: BTreeMap<u64, (Sent, u64)>,
}

impl<'a> Ledger<'a> {
    pub fn new(page: &'a Page, writers: HashSet<u64>) -> Self {
        Self {
            page,
            writers,
            marked: vec![Vec::new(); page.markers.len()],
            stores: HashMap::new(),
            misses: HashMap::new(),
            removed: BTreeSet::new(),
            statements: BTreeMap::new(),
        }
    }

    pub fn enter(&mut self, trace: &Trace) {
        for sent in trace.statements.iter().filter(|sent| sent.role != Role::Timed) {
            for (marker, times) in self.page.markers.iter().zip(&mut self.marked) {
                times.extend(marker.selection.has(sent).then_some((sent.at, sent.end != End::Unknown)));
            }
            self.statements.entry(sent.form).or_insert_with(|| (sent.clone(), 0)).1 += 1;
        }
        for touch in &trace.touches {
            if touch.missed() {
                *self.misses.entry(touch.key().clone()).or_default().entry(touch.node).or_default() += 1;
            }
            if touch.access.how == Use::Remove {
                self.removed.insert(touch.key().clone());
            } else if touch.wrote() {
                // Whether a script's claim was taken is not seen.
                let is_sure = touch.access.how != Use::Claim || touch.access.succeeded.is_some();
                self.stores
                    .entry(touch.key().clone())
                    .or_default()
                    .extend(is_sure.then_some((touch.at, touch.node)));
            }
        }
    }

    /// One for each of the page's entries. `timed` has the keys that timers write too, whose stores say nothing of fills.
    pub fn counts(&self, judging: Judging, timed: &BTreeSet<Key>) -> Vec<EntryCount> {
        let mut stores = vec![Vec::new(); self.page.entries.len()];
        for (key, times) in self.stores.iter().filter(|(key, _)| !timed.contains(key)) {
            self.page.entry_of(key).into_iter().for_each(|entry| stores[entry].push(times));
        }
        let mut misses = vec![Misses::new(); self.page.entries.len()];
        for (entry, missed) in self.misses.iter().filter_map(|(key, it)| Some((self.page.entry_of(key)?, it)))
        {
            missed.iter().for_each(|(node, times)| *misses[entry].entry(*node).or_default() += times);
        }
        (0..self.page.entries.len())
            .map(|entry| self.count(entry, &stores[entry], &misses[entry], judging))
            .collect()
    }

    fn count(&self, place: usize, stores: &[&Stores], missed: &Misses, judging: Judging) -> EntryCount {
        let entry = &self.page.entries[place];
        let is_aimed = judging.aim == Some(place);
        let window = entry.life().filter(|_| !is_aimed).map(|life| life.mul_f64(MOST_OF_A_LIFE));
        let each_fill = entry.fills.iter().map(|fill| fill.stores).max().unwrap_or(1).max(1);
        let stored =
            stores.iter().map(|it| busiest(it.iter().map(|(at, _)| *at), window).div_ceil(each_fill)).max();
        let unrefreshed = stores
            .iter()
            .filter(|_| !entry.has_sql())
            .map(|it| beyond_refreshes(it, missed, each_fill))
            .max();
        let misses: u64 = missed.values().sum();
        let shared = self.markers_of(place).map(|(marker, times)| bounds(marker, times, window));
        let (mut at_least, at_most) = match self.own_bounds(place, window) {
            Some((least, most)) => (least, Some(most)),
            None => {
                (stored.unwrap_or(0).max(self.unexplained(place, window)), shared.map(|(_, most)| most).min())
            }
        };
        // A fill follows a miss or ends in a store. Beyond those, other code ran its statement.
        if !is_aimed && !entry.is_in_memory() {
            at_least = at_least.min(misses.max(stores.iter().map(|times| times.len() as u64).sum()));
        }
        EntryCount {
            id: entry.id.clone(),
            is_aimed,
            decides: is_aimed || !judging.is_matched,
            has_sql: entry.has_sql(),
            was_missing: judging.is_cold || is_aimed,
            at_least,
            at_most,
            refreshes: unrefreshed.map_or(0, |it| at_least.saturating_sub(it)),
            doubt: self
                .unseen_lock(place, at_least, judging)
                .or_else(|| self.unraced(place, misses, judging).filter(|_| !is_aimed)),
        }
    }

    fn markers_of(&self, entry: usize) -> impl Iterator<Item = (&Marker, &Vec<(Instant, bool)>)> {
        self.page.markers.iter().zip(&self.marked).filter(move |(marker, _)| marker.owners.contains(&entry))
    }

    /// By the statements that it alone runs, if there are any.
    fn own_bounds(&self, entry: usize, window: Option<Duration>) -> Option<(u64, u64)> {
        let own = self.markers_of(entry).filter(|(marker, _)| marker.is_one_entrys());
        let (writers, others): (Vec<_>, Vec<_>) =
            own.partition(|(marker, _)| self.writers.contains(&marker.selection.form));
        // A writer that runs them all is making a fill.
        let telling = if others.is_empty() { writers } else { others };
        let each = telling.into_iter().map(|(marker, times)| bounds(marker, times, window));
        each.reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
    }

    /// The fewest fills that explain its shared statements, beyond the most that the others can have run.
    fn unexplained(&self, entry: usize, window: Option<Duration>) -> u64 {
        let least = |(marker, times): (&Marker, _)| {
            let others = marker.owners.iter().filter(|owner| **owner != entry);
            let theirs: u64 =
                others.map(|other| Some(self.own_bounds(*other, None)?.1)).sum::<Option<u64>>()?;
            Some(bounds(marker, times, window).0.saturating_sub(theirs))
        };
        let telling = self.markers_of(entry).filter(|(marker, _)| !marker.is_waiters_too);
        telling.filter_map(|(marker, times)| least((marker, &times[..]))).max().unwrap_or(0)
    }

    fn unseen_lock(&self, place: usize, fills: u64, judging: Judging) -> Option<Doubt> {
        let is_in_memory_alone = self.page.entries[place].keys().next().is_none();
        let was_shared = self.page.is_shared_over(place) || (is_in_memory_alone && judging.is_cold);
        let is_explained = judging.has_external_lock || self.page.lock_over(place).is_some();
        (was_shared && !is_explained && fills < judging.instances.into()).then(|| {
            Doubt::new(
                format!("the instances shared a fill of {}, and no lock showed in Redis or Postgres", self.page.entries[place].id),
                "something on this machine did that, such as a file or a sidecar: if a whole fleet shares it too, add --lock external",
            )
        })
    }

    /// Discovery saw two instances fill it at once, so a count within the budget can only be luck.
    fn unraced(&self, place: usize, misses: u64, judging: Judging) -> Option<Doubt> {
        (misses > 0 && !self.page.is_shared_over(place) && !judging.may_each_instance_fill).then(|| {
            Doubt::new(
                format!(
                    "instances do not share the fill of {}, but no crowd met it",
                    self.page.entries[place].id
                ),
                "aim at it with --match",
            )
        })
    }

    /// What belongs to nothing that is known, and the same in words. `reconnected` is how many nodes lost Redis and came back.
    pub fn left_over(
        &self,
        background: &Background,
        timed: &[u64],
        reconnected: usize,
        shown: &Shown,
    ) -> (Strangers, Vec<String>) {
        let page = self.page;
        let fills = || page.entries.iter().flat_map(|entry| &entry.fills);
        let is_known = |sent: &Sent| {
            background.forms.contains(&sent.form) || fills().any(|fill| fill.work.has(sent.form))
        };
        let statements =
            self.statements.values().filter(|(sent, _)| is_data(sent.statement()) && !is_known(sent));

        let known: BTreeSet<&Key> =
            fills().flat_map(|fill| fill.keys.iter().chain(&fill.written)).chain(&background.keys).collect();
        let skeletons: BTreeSet<String> = known.iter().map(|key| names::skeleton(key)).collect();
        // A lock or a spare copy that is needed only now and then is named after its entry.
        let is_named_after_one =
            |key: &Key| fills().flat_map(|fill| &fill.keys).any(|own| names::extends(key, own));
        let is_known = |key: &Key| {
            skeletons.contains(&names::skeleton(key))
                || self.removed.contains(key)
                || is_named_after_one(key)
                || names::closest(key, known.iter().map(|key| (*key, ()))).is_some()
        };
        let keys = self
            .stores
            .iter()
            .filter(|(key, times)| {
                !is_known(key) && (reconnected == 0 || times.len() > reconnected * STORES_ON_RETURN)
            })
            .map(|(key, _)| key);
        let strangers = Strangers {
            work: Work::of(&Trace {
                statements: statements.clone().map(|(sent, _)| sent.clone()).collect(),
                ..Trace::default()
            }),
            kinds_of_key: keys.clone().map(names::skeleton).collect(),
        };

        let statements = statements
            .map(|(sent, runs)| format!("`{}` ran {}", shown.statement(sent), count(*runs, "time")));
        let keys: BTreeSet<_> = keys.map(|key| format!("`{}` was stored", shown.key(key))).collect();
        let unreached = page.out_of_reach.clone().only(|sent| !timed.contains(&sent.form));
        let unreached = shown.work(&unreached).into_iter();
        let unreached = unreached
            .map(|sql| format!("`{sql}` is cached where the audit cannot empty it, and so never ran"));
        (strangers, statements.chain(keys).chain(unreached).collect())
    }
}

/// The fewest and the most fills that these executions can have been.
fn bounds(marker: &Marker, executions: &[(Instant, bool)], window: Option<Duration>) -> (u64, u64) {
    let sure = executions.iter().filter(|(_, is_sure)| *is_sure).map(|(at, _)| *at);
    let all = executions.iter().map(|(at, _)| *at);
    let times = marker.selection.times;
    (busiest(sure, window).div_ceil(times), busiest(all, window).div_ceil(times))
}

/// The most that lie within one window, or all if there is none.
fn busiest(times: impl Iterator<Item = Instant>, window: Option<Duration>) -> u64 {
    let mut times: Vec<Instant> = times.collect();
    times.sort_unstable();
    let within = |(first, from): (usize, &Instant)| {
        window.map_or(times.len(), |window| times.partition_point(|at| *at <= *from + window)) - first
    };
    times.iter().enumerate().map(within).max().unwrap_or(0) as u64
}

/// The fills that overlapped, or that a miss on their own node explains. Any other may be an early refresh.
fn beyond_refreshes(stores: &Stores, missed: &Misses, each_fill: u64) -> u64 {
    let nodes: BTreeSet<u16> = stores.iter().map(|(_, node)| *node).collect();
    let answered = |node: u16| {
        let own = stores.iter().filter(|(_, by)| *by == node).count() as u64;
        // A worker fills what any node has missed.
        let misses = missed.iter().filter(|(by, _)| **by == node || node >= FIRST_WORKER);
        own.div_ceil(each_fill).min(misses.map(|(_, times)| times).sum())
    };
    // The fills of two stores overlapped if the second came while the first was held.
    let overlapping = busiest(stores.iter().map(|(at, _)| *at), Some(STORE_HELD_FOR)).div_ceil(each_fill);
    overlapping.max(nodes.into_iter().map(answered).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_store_that_answers_no_miss_is_no_duplicate() {
        let start = Instant::now();
        let fills = |stores: &[(u64, u16)], missed: &[(u16, u64)]| {
            let stores = stores.iter().map(|(ms, node)| (start + Duration::from_millis(*ms), *node));
            beyond_refreshes(&stores.collect(), &missed.iter().copied().collect(), 1)
        };
        let apart = [(0, 2), (700, 2), (900, 1)];
        assert_eq!(fills(&apart, &[(0, 1), (2, 1)]), 1);
        assert_eq!(fills(&apart, &[(1, 1), (2, 5)]), 3);
        assert_eq!(fills(&[(0, 0), (10, 1), (900, 1)], &[]), 2);
        assert_eq!(fills(&[(0, FIRST_WORKER), (700, FIRST_WORKER)], &[(0, 1), (1, 1)]), 2);
    }
}
