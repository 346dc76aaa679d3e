//! What a page's traffic shows with no scenario.

use std::collections::BTreeSet;

use super::{Entry, Lock, Page, Shown, Work, names};
use crate::model::map::{Observation, ObservationKind as Kind};
use crate::model::units::listed;
use crate::net::resp::{Key, Use};
use crate::subject::app::traffic::{Sent, Timer, Touch, Trace, aggregates, is_read};

const NAMED: usize = 6;

impl Page {
    pub fn observations(&self, shown: &Shown) -> Vec<Observation> {
        let path = shown.path(&self.request.path);
        let is_immortal = |_, entry: &Entry| entry.keys().next().is_some() && entry.life().is_none();
        let is_renewed = |place, _: &Entry| {
            let renews = |touch: &&Touch| touch.access.how == Use::Expire || touch.access.command == "GETEX";
            self.warm.trace.touches.iter().filter(renews).any(|it| self.entry_of(it.key()) == Some(place))
        };
        let together = [
            self.of_entries(Kind::NoExpiry, is_immortal, |ids| {
                format!("No expiry is set on {ids}, so a value that a write misses stays in Redis for ever.")
            }),
            self.of_entries(Kind::RenewedByReads, is_renewed, |ids| {
                format!("Each read renews the life of {ids}, so a busy key never expires, even if it is old.")
            }),
            self.of_entries(Kind::NotShared, |place, _| self.has_a_key_for_each_instance(place), |ids| {
                format!("No two instances share {ids}: each looks under a key of its own, and fills that.")
            }),
            self.of_entries(Kind::NotShared, |place, _| self.per_session.contains(&place), |ids| {
                format!("Two signed-in visitors of {path} did not share {ids}: the second found the cache warm, and still made a fill.")
            }),
            self.never_stored(shown),
            self.of_entries(Kind::AnswersGrow, |_, entry| entry.is_in_memory() && self.answers_grow(), |ids| {
                format!("Each warm answer is longer than the last, as when requests add to the value of {ids} in process memory.")
            }),
        ];
        let locks = self.entries.iter().filter_map(|entry| unleased_lock(entry, shown));
        locks.chain(together.into_iter().flatten()).collect()
    }

    fn of_entries(
        &self,
        kind: Kind,
        is_true_of: impl Fn(usize, &Entry) -> bool,
        text: impl Fn(&str) -> String,
    ) -> Option<Observation> {
        let entries = self.entries.iter().enumerate().filter(|(place, entry)| is_true_of(*place, entry));
        let entries: Vec<String> = entries.map(|(_, entry)| entry.id.clone()).collect();
        (!entries.is_empty()).then(|| Observation { kind, text: text(&listed(&entries, NAMED)), entries })
    }

    fn answers_grow(&self) -> bool {
        self.warm_answers.len() > 2
            && self.warm_answers.is_sorted_by(|one, next| one.body().len() < next.body().len())
    }

    fn has_a_key_for_each_instance(&self, place: usize) -> bool {
        let entry = &self.entries[place];
        let trace = &self.newcomer.trace;
        entry.within.is_empty()
            && entry.keys().all(|key| trace.of(key).next().is_none())
            && trace.written().iter().any(|key| self.entry_of(key) == Some(place))
    }

    /// A key that a warm request misses just before it queries, and that nothing stores.
    pub fn never_stored(&self, shown: &Shown) -> Option<Observation> {
        let trace = &self.warm.trace;
        let is_unstored = |key: &Key| {
            let samples = [&self.warm, &self.cold, &self.newcomer];
            samples.iter().all(|sample| sample.trace.of(key).all(Touch::missed))
        };
        let last_miss_before = |at| {
            let earlier = || trace.touches.iter().filter(|touch| touch.at < at);
            let miss = earlier().rfind(|touch| touch.access.how == Use::Read && is_unstored(touch.key()))?;
            let is_followed = earlier().any(|it| it.at > miss.at && !names::extends(it.key(), miss.key()))
                || trace.statements.iter().any(|it| miss.at < it.at && it.at < at && is_read(it.statement()));
            (!is_followed && miss.access.succeeded == Some(false))
                .then(|| format!("`{}`", shown.key(miss.key())))
        };
        // Beside entries, a lookup after a miss is more likely a look at some flag that is seldom set.
        let is_a_fill = |sent: &&Sent| {
            is_read(sent.statement()) && (self.entries.is_empty() || aggregates(sent.statement()))
        };
        let reads = trace.statements.iter().filter(is_a_fill);
        let keys: BTreeSet<String> = reads.filter_map(|sent| last_miss_before(sent.at)).collect();
        let keys = Vec::from_iter(keys);
        let text = format!(
            "Every request misses {} and then queries, but none stores a value there, as when one is too large or empty.",
            listed(&keys, NAMED)
        );
        (!keys.is_empty()).then_some(Observation { kind: Kind::NeverStored, entries: Vec::new(), text })
    }

    pub fn emptied_by(&self, timers: &[Timer]) -> Option<Observation> {
        let keys = || timers.iter().flat_map(|timer| &timer.emptied);
        self.of_entries(
            Kind::DeletedByTimer,
            |place, _| keys().any(|key| self.entry_of(key) == Some(place)),
            |ids| {
                format!(
                    "A timer deletes {ids} before it has the new value, so readers miss until its query ends."
                )
            },
        )
    }

    /// `writing` is the traffic of a write, and `reading` that of the requests which followed it.
    pub fn untouched_by(&self, writing: &Trace, reading: &Trace) -> Option<Observation> {
        let refills = Work::of(reading);
        let changes = || writing.touches.iter().chain(&reading.touches).filter(|touch| !touch.access.looks());
        let was_read = |place| reading.touches.iter().any(|touch| self.entry_of(touch.key()) == Some(place));
        let is_untouched = |place, entry: &Entry| {
            // An inner entry may have a new version, which only a request that gets as far as its key would show.
            (entry.within.is_empty() || was_read(place))
                && entry.keys().next().is_some()
                && changes().all(|touch| self.entry_of(touch.key()) != Some(place))
                && entry.statements().iter().all(|sent| !refills.has(sent.form))
        };
        self.of_entries(Kind::UntouchedByWrites, is_untouched, |ids| {
            format!("The write leaves {ids} untouched, and no new fill follows it.")
        })
    }
}

fn unleased_lock(entry: &Entry, shown: &Shown) -> Option<Observation> {
    let Lock::Redis { key, lease, is_leased_late, .. } = entry.lock()? else { return None };
    let (id, key) = (&entry.id, shown.key(key));
    let text = match lease {
        None => format!("The lock `{key}` of {id} has no lease, so a holder that dies keeps it for ever."),
        Some(_) if *is_leased_late => format!(
            "The lock `{key}` of {id} is taken with no lease, and gets one from a second command. A holder that dies in between keeps it for ever."
        ),
        Some(_) => return None,
    };
    Some(Observation { kind: Kind::LockWithoutLease, entries: vec![id.clone()], text })
}
