//! Counts unanswered requests by when they were planned, without a lock on the sending path.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::model::history::Micros;

const SLOT: Micros = 100_000;

pub struct Pending {
    slots: Box<[AtomicU32]>,
}

impl Pending {
    /// Requests planned after `horizon` share the last slot.
    pub fn new(horizon: Micros) -> Self {
        Self { slots: (0..=horizon.max(0) / SLOT).map(|_| AtomicU32::new(0)).collect() }
    }

    fn slot(&self, planned: Micros) -> &AtomicU32 {
        &self.slots[((planned.max(0) / SLOT) as usize).min(self.slots.len() - 1)]
    }

    pub fn begin(&self, planned: Micros) {
        self.slot(planned).fetch_add(1, Ordering::SeqCst);
    }

    pub fn end(&self, planned: Micros) {
        self.slot(planned).fetch_sub(1, Ordering::SeqCst);
    }

    /// A time no later than that of the oldest unanswered request.
    pub fn oldest(&self) -> Option<Micros> {
        self.slots.iter().position(|slot| slot.load(Ordering::SeqCst) > 0).map(|index| index as Micros * SLOT)
    }
}
