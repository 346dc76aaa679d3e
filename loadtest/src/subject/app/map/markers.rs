//! Chooses the executions by which each entry's fills are counted, and the one by which a fill is made slow.
//! A statement that only one entry runs counts whatever its values. One that others run too is told by its values.

use super::{Entry, Fill, Page, Step, Work, work};
use crate::subject::app::traffic::{Selection, Sent, Trigger, Values, aggregates, is_read};

pub struct Marker {
    pub selection: Selection,
    /// The entries whose fills run it. Mostly there is one.
    pub owners: Vec<usize>,
    /// Readers who wait for some fill run it too, so it proves no fill.
    pub is_waiters_too: bool,
    /// One of the executions.
    pub example: Sent,
}

impl Marker {
    /// `others` is what the page runs outside its fills, and `cold` all that it runs on an empty cache.
    pub fn all(entries: &[Entry], others: &Work, cold: &Work) -> Vec<Self> {
        let all = entries.iter().flat_map(|entry| &entry.fills).flat_map(|fill| &fill.work.0);
        let others = others.clone().and(&Work(all.filter(|step| step.is_late).cloned().collect()));
        let steps: Vec<(usize, Step)> = entries
            .iter()
            .enumerate()
            .flat_map(|(place, entry)| counted(entry).map(move |step| (place, step)))
            .collect();
        let mut markers: Vec<Self> = Vec::new();
        for (place, step) in &steps {
            let form = step.sent.form;
            let theirs = steps.iter().filter(|(owner, other)| owner != place && other.sent.form == form);
            let outside = others.0.iter().filter(|other| other.sent.form == form);
            let rivals: Vec<&Step> = theirs.map(|(_, other)| other).chain(outside.clone()).collect();
            let is_same = |other: &Step| other.sent.execution.values == step.sent.execution.values;
            // One that varies could take this one's values next time, and look like a second fill.
            let is_steady =
                steps.iter().all(|(owner, own)| owner != place || own.sent.form != form || own.is_stable);
            let exact = (is_steady && !outside.clone().any(is_same))
                .then_some(Values::Only(step.sent.execution.values));
            let rest = (rivals.is_empty() || !is_steady && outside.clone().all(|other| other.is_stable))
                .then(|| {
                    Values::Except(
                        rivals.iter().filter(|it| it.is_stable).map(|it| it.sent.execution.values).collect(),
                    )
                });
            for values in exact.into_iter().chain(rest) {
                match markers.iter_mut().find(|it| it.selection.form == form && it.selection.values == values)
                {
                    Some(marker) if marker.owners.contains(place) => {}
                    Some(marker) => marker.owners.push(*place),
                    None => markers.push(Self {
                        selection: Selection { form, values, times: 1 },
                        owners: vec![*place],
                        is_waiters_too: false,
                        example: step.sent.clone(),
                    }),
                }
            }
        }
        for Self { selection, owners, is_waiters_too, .. } in &mut markers {
            let mut all = entries.iter().flat_map(|entry| &entry.fills);
            *is_waiters_too = all.any(|fill| price(fill).executions().any(|sent| selection.has(sent)));
            let fills = owners.iter().flat_map(|owner| &entries[*owner].fills).map(|fill| &fill.work);
            let counts =
                fills.chain([cold]).map(|work| work.executions().filter(|sent| selection.has(sent)).count());
            selection.times = counts.max().unwrap_or(1).max(1) as u64;
        }
        markers
    }

    pub fn is_one_entrys(&self) -> bool {
        self.owners.len() == 1 && !self.is_waiters_too
    }
}

/// The small reads that a reader who shares another's fill runs too. They are the price of waiting.
fn price(fill: &Fill) -> Work {
    fill.sharing.waiter.clone().only(|sent| !aggregates(sent.statement()))
}

fn counted(entry: &Entry) -> impl Iterator<Item = Step> {
    entry
        .fills
        .iter()
        .flat_map(|fill| fill.work.without(&price(fill)).only(|sent| is_read(sent.statement())).0)
        .filter(|step| !step.is_late)
}

impl Page {
    /// What is held to make an entry's fill slow: its last read, or the last that is `wanted`. All of the fill's
    /// data has been read by then, so a write that lands in the hold races the whole fill.
    pub fn held(&self, entry: usize, is_wanted: &dyn Fn(&Marker) -> bool) -> Option<&Marker> {
        let own = self.markers.iter().filter(|marker| marker.owners.contains(&entry) && is_wanted(marker));
        let order = work::distinct(self.entries[entry].fills.iter().flat_map(|fill| fill.work.executions()));
        own.max_by_key(|marker| {
            let selection = &marker.selection;
            let place = order.iter().position(|sent| sent.form == selection.form);
            // A value that was the same twice may still be a time, and change.
            (
                marker.is_one_entrys(),
                selection.times == 1,
                place,
                matches!(selection.values, Values::Except(_)),
            )
        })
    }

    pub fn trigger(&self, entry: usize) -> Option<Trigger> {
        let statement =
            self.held(entry, &|_| true).map(|marker| Trigger::Statement(marker.selection.clone()));
        statement.or_else(|| self.entries[entry].fills[0].store.clone())
    }
}
