//! Sorts records, which arrive in no promised order, into even steps of time.
//!
//! A record that comes after its step has closed goes into the next one, so none is lost.

use std::collections::{BTreeMap, HashMap};

use crate::model::history::{Micros, Record};

/// What happened in the step that ends at `at`.
pub struct Tick {
    pub at: Micros,
    pub records: Vec<Record>,
    /// The most origin queries that ran at once.
    pub running: u64,
}

#[derive(Default)]
struct Slot {
    records: Vec<Record>,
    /// Queries starting (1) and ending (-1).
    changes: Vec<(Micros, i64)>,
}

#[derive(Default)]
pub struct Ticks {
    step: Micros,
    next: Micros,
    slots: BTreeMap<Micros, Slot>,
    starts: HashMap<u64, Micros>,
    running: i64,
}

impl Ticks {
    /// The first step is the one that holds `from`.
    pub fn new(step: Micros, from: Micros) -> Self {
        Self { step, next: end_of_step(from, step), ..Self::default() }
    }

    /// When the first open step ends.
    pub fn next(&self) -> Micros {
        self.next
    }

    pub fn add(&mut self, now: Micros, records: &[Record]) {
        for record in records {
            let (at, change) = match *record {
                Record::QueryStart { id, at, .. } => {
                    self.starts.insert(id, at);
                    (at, Some(1))
                }
                Record::QueryEnd { id, at, .. } => match self.starts.remove(&id) {
                    Some(start) => (at.max(start + 1), Some(-1)),
                    None => continue,
                },
                _ => (time(record).unwrap_or(now), None),
            };
            let slot = self.slots.entry(end_of_step(at, self.step).max(self.next)).or_default();
            slot.changes.extend(change.map(|change| (at, change)));
            slot.records.push(record.clone());
        }
    }

    /// Closes the next step, if it ends by `until`.
    pub fn close(&mut self, until: Micros) -> Option<Tick> {
        let at = Some(self.next).filter(|next| *next <= until)?;
        self.next += self.step;
        let Slot { records, mut changes } = self.slots.remove(&at).unwrap_or_default();
        // As in the summary, a query that ends as another starts does not overlap it.
        changes.sort_unstable();
        let mut peak = self.running;
        for (_, change) in changes {
            self.running += change;
            peak = peak.max(self.running);
        }
        Some(Tick { at, records, running: peak.max(0).unsigned_abs() })
    }
}

fn end_of_step(at: Micros, step: Micros) -> Micros {
    at.saturating_add(step - 1).div_euclid(step) * step
}

fn time(record: &Record) -> Option<Micros> {
    match record {
        Record::Mark(mark) => Some(mark.at),
        Record::Request(request) => Some(request.done),
        Record::Refusal { at } => Some(*at),
        Record::Fault(fault) => Some(fault.at),
        Record::Instance(sample) => Some(sample.at),
        Record::Database(sample) => Some(sample.at),
        Record::Redis(sample) => Some(sample.at),
        Record::Sent(sample) => Some(sample.at),
        Record::Rate(planned) => Some(planned.at),
        _ => None,
    }
}
