//! A map that keeps to a limit on its entries, and one on their weight. It knows nothing of caches.
//!
//! It evicts by CLOCK: a hand goes round, and takes the first entry that was not read since it last came by.
//! So a read changes one flag and no list, and a new entry is always admitted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use indexmap::IndexMap;

pub struct Table<T> {
    capacity: u64,
    limit: u64,
    ring: RwLock<Ring<T>>,
}

struct Ring<T> {
    slots: IndexMap<Box<str>, Slot<T>>,
    weight: u64,
    hand: usize,
}

struct Slot<T> {
    value: T,
    weight: u64,
    was_used: AtomicBool,
}

/// Values that leave are dropped after the lock, since freeing a large one would keep readers waiting.
impl<T> Table<T> {
    pub fn new(capacity: u64) -> Self {
        Self::weighed(capacity, u64::MAX)
    }

    /// `capacity` is at least 1.
    pub fn weighed(capacity: u64, limit: u64) -> Self {
        Self { capacity, limit, ring: RwLock::new(Ring { slots: IndexMap::new(), weight: 0, hand: 0 }) }
    }

    #[inline]
    pub fn read<R>(&self, key: &str, look: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let ring = self.ring.read().unwrap_or_else(PoisonError::into_inner);
        let slot = ring.slots.get(key)?;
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
        if let Some(slot) = self.write().slots.get_mut(key) {
            change(&mut slot.value);
        }
    }

    /// A value that outweighs the limit is not kept, and neither is the one that it replaces.
    pub fn insert(&self, key: &str, value: T, weight: u64) {
        let mut ring = self.write();
        let mut gone = Vec::from_iter(ring.slots.get_index_of(key).and_then(|index| ring.take(index)));
        if let Some(room) = self.limit.checked_sub(weight) {
            while ring.weight > room || ring.slots.len() as u64 >= self.capacity {
                gone.extend(ring.turn());
            }
            ring.weight += weight;
            ring.slots.insert(key.into(), Slot { value, weight, was_used: true.into() });
        }
        drop(ring);
    }

    pub fn remove(&self, key: &str) {
        let mut ring = self.write();
        let _gone = ring.slots.get_index_of(key).and_then(|index| ring.take(index));
        drop(ring);
    }

    /// Removes the dead among `count` entries from `start` on. Returns where to go on, or `None` at the end.
    pub fn sweep(&self, start: usize, count: usize, is_dead: impl Fn(&T) -> bool) -> Option<usize> {
        let (mut gone, mut ring, mut index) = (Vec::new(), self.write(), start);
        for _ in 0..count {
            match is_dead(&ring.slots.get_index(index)?.1.value) {
                true => gone.extend(ring.take(index)),
                false => index += 1,
            }
        }
        Some(index)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Ring<T>> {
        self.ring.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Ring<T> {
    /// The last entry moves into its place.
    fn take(&mut self, index: usize) -> Option<T> {
        let (_, slot) = self.slots.swap_remove_index(index)?;
        self.weight -= slot.weight;
        Some(slot.value)
    }

    /// Moves the hand on by one entry, and evicts that if it was not used.
    fn turn(&mut self) -> Option<T> {
        let index = if self.hand < self.slots.len() { self.hand } else { 0 };
        self.hand = index + 1;
        let was_used = std::mem::take(self.slots[index].was_used.get_mut());
        if was_used { None } else { self.take(index) }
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
                    assert_eq!((get(&table, "hot"), table.write().slots.len()), (Some(7), 50), "after {key}")
                }
                _ => {}
            }
        }
    }

    #[test]
    fn a_sweep_in_steps_removes_all_the_dead() {
        let (table, mut next) = (Table::new(100), Some(0));
        (0..100).for_each(|key| table.insert(&key.to_string(), key, 1));
        while let Some(start) = next {
            next = table.sweep(start, 7, |value| value % 10 > 0);
        }
        assert_eq!(
            Vec::from_iter((0..100).filter_map(|key| get(&table, key))),
            Vec::from_iter((0..100).step_by(10))
        );
        assert_eq!(table.write().weight, 10);
    }
}
