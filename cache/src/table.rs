//! A map that keeps to a limit on its entries, and one on their weight. It knows nothing of caches.
//!
//! It evicts by CLOCK: a hand goes round, and takes the first entry that was not read since it last came by.
//! So a read changes one flag and no list, and a new entry is always admitted.
//!
//! Readers lock only their key's shard, so those of different keys seldom meet. Writers take turns, which keeps the
//! limits exact for the table as a whole.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError, RwLock, RwLockWriteGuard};

use indexmap::IndexMap;
use indexmap::map::RawEntryApiV1;

use crate::lock;

const SHARDS: usize = 64;

pub struct Table<T> {
    capacity: u64,
    limit: u64,
    /// Every shard's too, so that a read hashes its key once.
    hasher: RandomState,
    shards: Box<[Shard<T>]>,
    /// Taken before any shard, to add or remove an entry.
    totals: Mutex<Totals>,
}

/// On cache lines of its own, or the cores would pass its neighbours' locks around with it.
#[repr(align(128))]
struct Shard<T>(RwLock<Slots<T>>);

type Slots<T> = IndexMap<Box<str>, Slot<T>>;

struct Slot<T> {
    value: T,
    weight: u64,
    was_used: AtomicBool,
}

#[derive(Default)]
struct Totals {
    entries: u64,
    weight: u64,
    hand: Place,
}

/// A point on the way round all the entries. The default is its start.
#[derive(Clone, Copy, Default)]
pub struct Place {
    shard: usize,
    index: usize,
}

/// Values that leave are dropped after the locks, since freeing a large one would keep others waiting.
impl<T> Table<T> {
    pub fn new(capacity: u64) -> Self {
        Self::weighed(capacity, u64::MAX)
    }

    /// `capacity` is at least 1.
    pub fn weighed(capacity: u64, limit: u64) -> Self {
        let hasher = RandomState::new();
        let shards = (0..SHARDS).map(|_| Shard(IndexMap::with_hasher(hasher.clone()).into())).collect();
        Self { capacity, limit, hasher, shards, totals: Mutex::default() }
    }

    pub fn read<R>(&self, key: &str, look: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let hash = self.hasher.hash_one(key);
        let slots = self.shard(hash).0.read().unwrap_or_else(PoisonError::into_inner);
        let (_, slot) = slots.raw_entry_v1().from_key_hashed_nocheck(hash, key)?;
        // A store by every reader of a hot key would pass its cache line from core to core.
        if !slot.was_used.load(Ordering::Relaxed) {
            slot.was_used.store(true, Ordering::Relaxed);
        }
        look(&slot.value)
    }

    pub fn get(&self, key: &str) -> Option<T>
    where
        T: Copy,
    {
        self.read(key, |value| Some(*value))
    }

    pub fn change(&self, key: &str, change: impl FnOnce(&mut T)) {
        if let Some(slot) = self.shard_of(key).write().get_mut(key) {
            change(&mut slot.value);
        }
    }

    /// A value that outweighs the limit is not kept, and neither is the one that it replaces.
    pub fn insert(&self, key: &str, value: T, weight: u64) {
        let Some(room) = self.limit.checked_sub(weight) else { return self.remove(key) };
        let shard = self.shard_of(key);
        let mut gone = Vec::new();
        let mut totals = lock(&self.totals);
        // The old value goes only as the new one comes, so that no reader misses in between.
        let mut slots = loop {
            let slots = shard.write();
            let (entries, replaced) = slots.get(key).map_or((0, 0), |old| (1, old.weight));
            if totals.weight - replaced <= room && totals.entries - entries < self.capacity {
                break slots;
            }
            drop(slots);
            gone.push(self.evict(&mut totals));
        };
        let replaced = slots.insert(key.into(), Slot { value, weight, was_used: true.into() });
        let _replaced = replaced.map(|slot| totals.subtract(slot));
        totals.entries += 1;
        totals.weight += weight;
        drop((slots, totals));
    }

    pub fn remove(&self, key: &str) {
        let shard = self.shard_of(key);
        let mut totals = lock(&self.totals);
        let _gone = shard.write().swap_remove(key).map(|slot| totals.subtract(slot));
        drop(totals);
    }

    /// Removes the dead among `count` entries from `place` on. Returns where to go on, or `None` at the end.
    pub fn sweep(&self, mut place: Place, count: usize, is_dead: impl Fn(&T) -> bool) -> Option<Place> {
        let mut gone = Vec::new();
        let mut totals = lock(&self.totals);
        for _ in 0..count {
            gone.extend(
                self.visit(&mut place, |slot| is_dead(&slot.value))?.map(|slot| totals.subtract(slot)),
            );
        }
        Some(place)
    }

    /// Moves the hand on to an entry that was not used, and takes it. The table must not be empty.
    fn evict(&self, totals: &mut Totals) -> T {
        // Readers could mark every entry again before the hand comes back, for ever.
        let mut spared = 0;
        let most_spared = totals.entries;
        loop {
            let is_unused =
                |slot: &mut Slot<T>| !std::mem::take(slot.was_used.get_mut()) || spared >= most_spared;
            match self.visit(&mut totals.hand, is_unused) {
                None => totals.hand = Place::default(),
                Some(None) => spared += 1,
                Some(Some(slot)) => return totals.subtract(slot),
            }
        }
    }

    /// Takes the next entry if it `leaves`, and else moves past it. `None` if there is no next.
    fn visit(&self, place: &mut Place, leaves: impl FnOnce(&mut Slot<T>) -> bool) -> Option<Option<Slot<T>>> {
        loop {
            let mut slots = self.shards.get(place.shard)?.write();
            let Some((_, slot)) = slots.get_index_mut(place.index) else {
                *place = Place { shard: place.shard + 1, index: 0 };
                continue;
            };
            if leaves(slot) {
                return Some(slots.swap_remove_index(place.index).map(|(_, slot)| slot));
            }
            place.index += 1;
            return Some(None);
        }
    }

    fn shard_of(&self, key: &str) -> &Shard<T> {
        self.shard(self.hasher.hash_one(key))
    }

    fn shard(&self, hash: u64) -> &Shard<T> {
        // A shard's own map goes by the lowest bits and the highest.
        &self.shards[(hash >> 32) as usize % SHARDS]
    }
}

impl<T> Shard<T> {
    fn write(&self) -> RwLockWriteGuard<'_, Slots<T>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Totals {
    fn subtract<T>(&mut self, slot: Slot<T>) -> T {
        self.entries -= 1;
        self.weight -= slot.weight;
        slot.value
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn get(table: &Table<u64>, key: impl ToString) -> Option<u64> {
        table.get(&key.to_string())
    }

    #[test]
    fn it_keeps_the_newest_value_or_none_and_never_outweighs_its_limit() {
        let (table, mut random, mut newest) =
            (Table::weighed(30, 100), SmallRng::seed_from_u64(1), [None; 30]);
        for _ in 0..5000 {
            let (key, weight) = (random.random_range(0..30), random.random_range(0..110));
            newest[key] = (weight > 0).then_some(weight);
            match weight {
                0 => table.remove(&key.to_string()),
                _ => table.insert(&key.to_string(), weight, weight),
            }
            assert_eq!(get(&table, key), newest[key].filter(|weight| *weight <= 100));
            let kept: Vec<_> = (0..30).filter_map(|key| Some((key, get(&table, key)?))).collect();
            assert!(kept.iter().all(|(key, value)| newest[*key] == Some(*value)));
            assert!(kept.iter().map(|(_, weight)| weight).sum::<u64>() <= 100);
        }
    }

    #[test]
    fn a_key_that_is_read_outlasts_a_stream_of_keys_that_are_not() {
        let table = Table::new(50);
        for key in 0..5000 {
            table.insert(&key.to_string(), key, 1);
            match key {
                100 => table.insert("hot", 7, 1),
                101.. => {
                    assert_eq!(
                        (get(&table, "hot"), lock(&table.totals).entries),
                        (Some(7), 50),
                        "after {key}"
                    )
                }
                _ => {}
            }
        }
    }

    #[test]
    fn writers_on_several_threads_keep_its_capacity_exactly() {
        let table = &Table::new(100);
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    (0..5000).for_each(|key| table.insert(&(key + thread).to_string(), key, 1))
                });
            }
        });
        assert_eq!((0..5004).filter_map(|key| get(table, key)).count(), 100);
    }

    #[test]
    fn a_sweep_in_steps_removes_all_the_dead() {
        let (table, mut next) = (Table::new(100), Some(Place::default()));
        (0..100).for_each(|key| table.insert(&key.to_string(), key, 1));
        while let Some(start) = next {
            next = table.sweep(start, 7, |value| value % 10 > 0);
        }
        assert_eq!(
            Vec::from_iter((0..100).filter_map(|key| get(&table, key))),
            Vec::from_iter((0..100).step_by(10))
        );
        assert_eq!(lock(&table.totals).weight, 10);
    }
}
