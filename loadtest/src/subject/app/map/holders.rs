//! Finds the fills that hold what a write changes. A race with any other fill would prove nothing.

use std::time::Instant;

use super::{Fill, Marker, Page, Work, names};
use crate::net::resp::{Key, Use};
use crate::subject::app::traffic::{Selection, Sent, Trace};

/// Of the rows that were mapped together. A write may change them all, and they run the same code.
const MOST_ROWS: usize = 3;

#[derive(Clone)]
pub struct Holder {
    pub entry: usize,
    /// Those by which it can be held once it has read that value. With none, it cannot be raced.
    pub selections: Vec<Selection>,
}

impl Page {
    /// The costliest first. `carriers` are the statements of a cold request's `trace` that brought the value.
    pub fn holders(&self, carriers: &Work, trace: &Trace) -> Vec<Holder> {
        let cold = &Work::of(trace);
        let holders = |(entry, fill): (usize, &Fill)| {
            let reads = self.reads_within(fill, carriers, cold);
            // What follows a store is the fill of another row.
            let stored = |read: &Sent| self.next_store(entry, read, trace);
            let rows = reads.chunk_by(|one, next| stored(one) == stored(next));
            let holders = rows.filter_map(|reads| self.holder(entry, fill, reads, stored(reads[0]), cold));
            holders.take(MOST_ROWS).collect::<Vec<_>>()
        };
        // An entry's statement brought the value for a row that the map lacks.
        let unmapped = carriers.executions().filter_map(|sent| {
            let is_known = self.uncached.has(sent.form)
                || self.set_up.has(sent.form)
                || self.fills().any(|(_, fill)| may_have_run(fill, sent, cold));
            let (entry, _) = self.fills().find(|(_, fill)| !is_known && fill.work.has(sent.form))?;
            Some(Holder { entry, selections: Vec::new() })
        });
        self.fills().flat_map(holders).chain(unmapped).collect()
    }

    /// Each with the place of its entry.
    fn fills(&self) -> impl Iterator<Item = (usize, &Fill)> {
        let entries = self.entries.iter().enumerate();
        entries.flat_map(|(place, entry)| entry.fills.iter().map(move |fill| (place, fill)))
    }

    /// The carriers that this fill runs, or one within it does.
    fn reads_within<'a>(&self, fill: &Fill, carriers: &'a Work, cold: &Work) -> Vec<&'a Sent> {
        let inner = self.fills().filter(|(_, inner)| fill.keys.iter().any(|key| inner.around.contains(key)));
        let readers: Vec<&Fill> = inner.map(|(_, inner)| inner).chain([fill]).collect();
        carriers.executions().filter(|sent| readers.iter().any(|it| may_have_run(it, sent, cold))).collect()
    }

    fn next_store(&self, entry: usize, read: &Sent, trace: &Trace) -> Option<Instant> {
        let mut stores = trace.touches.iter().filter(|it| it.access.how == Use::Store && it.at > read.at);
        stores.find(|it| self.entry_of(it.key()) == Some(entry)).map(|it| it.at)
    }

    /// For the one row that has these `reads` of the value, unless it needs no race of its own.
    fn holder(
        &self,
        entry: usize,
        fill: &Fill,
        reads: &[&Sent],
        stored: Option<Instant>,
        cold: &Work,
    ) -> Option<Holder> {
        let last = reads.last()?;
        let is_between = |sent: &Sent| sent.id >= last.id && stored.is_none_or(|at| sent.at < at);
        let follows = |marker: &&Marker| {
            let held = cold.executions().find(|sent| marker.selection.has(sent));
            marker.owners.contains(&entry)
                && held.is_some_and(|held| is_between(held) && may_have_run(fill, held, cold))
        };
        let selections: Vec<_> = self.markers.iter().filter(follows).map(|it| it.selection.clone()).collect();
        // The race of an inner fill is its race too. And a row that each write makes anew is never overwritten.
        let own = reads.iter().rfind(|sent| may_have_run(fill, sent, cold));
        let needs_its_own = own.is_some_and(|sent| !is_a_new_row(fill, sent));
        (needs_its_own || !selections.is_empty()).then_some(Holder { entry, selections })
    }

    /// Whether it is the key of another entry that lies around this one. A version in its name may be new.
    pub fn is_around(&self, entry: usize, key: &Key) -> bool {
        let inner = &self.entries[entry];
        let is_outer = |key: &Key| {
            inner.fills.iter().any(|fill| fill.around.contains(key)) && inner.keys().all(|own| own != key)
        };
        let known = self.entries.iter().flat_map(|entry| entry.keys()).chain(&self.versions);
        names::closest(key, known.map(|known| (known, is_outer(known)))) == Some(true)
    }
}

/// The fill's values may have changed since discovery, with the time or by the write.
fn may_have_run(fill: &Fill, sent: &Sent, cold: &Work) -> bool {
    let mut alike = fill.work.0.iter().filter(|step| !step.is_late && step.sent.form == sent.form);
    alike.any(|step| step.sent.execution.values == sent.execution.values || !cold.has_same(&step.sent))
}

fn is_a_new_row(fill: &Fill, sent: &Sent) -> bool {
    !fill.work.has_same(sent) && fill.work.0.iter().all(|step| step.sent.form != sent.form || step.is_stable)
}
