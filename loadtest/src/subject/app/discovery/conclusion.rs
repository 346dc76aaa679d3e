//! What the requests of one experiment show its keys to be. Nothing here does I/O.

use std::time::Duration;

use super::Found;
use super::fills::{Baseline, Question};
use crate::net::resp::{Key, Use};
use crate::subject::app::map::{Fill, Sample, Work};
use crate::subject::app::traffic::Trigger;

/// A number that is stored sooner than this after its miss took no work.
const AT_ONCE: Duration = Duration::from_millis(20);

impl Question {
    fn takes_away(&self, key: &Key) -> bool {
        self.keys.contains(key) || self.around.contains(key)
    }

    /// Whether the key has nothing to do with what was taken away.
    fn is_foreign(&self, key: &Key, baseline: &Baseline) -> bool {
        ![&self.keys, &self.around, &self.outer_written, &baseline.rewritten]
            .iter()
            .any(|keys| keys.contains(key))
    }
}

/// It leaves out the fill of any other entry that happened to be made again, before or after this one.
pub(super) fn own_work(question: &Question, sample: &Sample, baseline: &Baseline) -> Work {
    let trace = &sample.trace;
    let work = Work::of(trace).without(&baseline.of(question.is_in_memory)).without(&question.outer);
    let Some((from, to)) = trace.span(&question.keys) else { return work };
    let foreign = trace.looked_at().into_iter().filter(|key| question.is_foreign(key, baseline));
    let apart: Vec<_> =
        foreign.filter_map(|key| trace.span(&[key])).filter(|span| span.1 < from || span.0 > to).collect();
    work.only(|sent| !apart.iter().any(|(from, to)| (*from..*to).contains(&sent.at)))
}

pub(super) fn quickest(samples: &[Sample], keys: &[Key]) -> Duration {
    let spans = samples.iter().filter_map(|sample| sample.trace.span(keys));
    spans.map(|(from, to)| to - from).min().unwrap_or_default()
}

/// It is stored before any work is done, and then other keys are missed and filled.
pub(super) fn is_a_version(question: &Question, sample: &Sample, usual: &Work, baseline: &Baseline) -> bool {
    let trace = &sample.trace;
    let writes = || trace.writes(&question.keys[0]);
    // A claim that a value then replaces was a lock in the entry's own key.
    let value = writes().find(|touch| touch.access.how == Use::Store && !touch.access.stores_number);
    let first = writes().find(|touch| touch.access.how != Use::Claim || value.is_none());
    let Some(stored) = first.map(|touch| touch.at) else { return false };
    let work = own_work(question, sample, baseline).common(usual);
    let is_refilled = |key: &Key| {
        let is_freed = trace.of(key).next_back().is_some_and(|touch| touch.access.how == Use::Remove);
        let is_after_work = |at| work.executions().next().is_none_or(|sent| sent.at < at);
        !is_freed && trace.writes(key).any(|touch| touch.at > stored && is_after_work(touch.at))
    };
    work.executions().all(|sent| sent.at > stored)
        && trace.looked_at().iter().any(|key| question.is_foreign(key, baseline) && is_refilled(key))
}

/// The keys that the fill reads. Other pages take them over, so none may be there only because this page reads it.
fn inner_keys(question: &Question, samples: &[Sample], baseline: &Baseline) -> Vec<Key> {
    let trace = &samples[samples.len() - 1].trace;
    let spans: Vec<_> =
        question.keys.iter().filter_map(|key| trace.span(std::slice::from_ref(key))).collect();
    let is_within = |at| spans.iter().any(|(from, to)| *from < at && at < *to);
    let is_inner = |key: &Key| {
        let is_read_anyway = baseline.touched.contains(key) || question.outer_read.contains(key);
        !question.takes_away(key)
            && (!is_read_anyway || trace.of(key).any(|touch| is_within(touch.at)))
            && samples.iter().rev().take(2).all(|sample| sample.trace.of(key).next().is_some())
    };
    trace.looked_at().into_iter().filter(is_inner).collect()
}

pub(super) fn conclude(
    question: &Question,
    samples: &[Sample],
    baseline: &Baseline,
    is_rewritten: bool,
) -> Found {
    let keys = &question.keys;
    let last = &samples[samples.len() - 1];
    let mut work = samples
        .iter()
        .fold(own_work(question, last, baseline), |work, it| work.common(&own_work(question, it, baseline)));
    if samples.iter().all(|sample| is_a_version(question, sample, &work, baseline)) {
        return Found::Version;
    }
    let takes = quickest(samples, keys);
    let Some(store) = last.trace.of(&keys[0]).rfind(|touch| touch.access.writes()) else {
        return Found::Other;
    };
    let stored = last.trace.span(keys).map_or(store.at, |(_, to)| to);
    work.0.iter_mut().for_each(|step| step.is_late = step.sent.at > stored);
    if !work.has_a_read() {
        let is_only_probed = last.trace.of(&keys[0]).all(|touch| touch.access.how != Use::Read);
        let may_govern = last
            .trace
            .touches
            .iter()
            .any(|touch| touch.at >= stored && touch.access.looks() && !keys.contains(touch.key()));
        if is_rewritten || is_only_probed || store.access.how == Use::Count {
            return Found::Other;
        } else if store.access.stores_number && takes < AT_ONCE && may_govern {
            return Found::Version;
        }
    }
    let mut written = last.trace.written();
    written.retain(|key| {
        !question.takes_away(key)
            && !question.outer_written.contains(key)
            && samples.iter().all(|sample| sample.trace.writes(key).next().is_some())
    });
    Found::Fill(Box::new(Fill {
        keys: keys.clone(),
        work,
        written,
        store: Some(Trigger::Store { key: keys[0].clone(), script: store.access.script }),
        stores: last.trace.writes(&keys[0]).count() as u64,
        takes,
        life: last.trace.of(&keys[0]).filter_map(|touch| touch.access.life).next_back(),
        is_in_memory: question.is_in_memory,
        inner: inner_keys(question, samples, baseline),
        ..Fill::default()
    }))
}
