//! Tells a service that is slow to refill from one that is stuck, and says what keeps it so.

use std::collections::HashMap;

use super::{Tried, WINDOW_SECONDS};
use crate::judge::recovery;
use crate::model::history::{Failure, Key, Micros, Query, RECOVERY_WINDOW, Request, micros, seconds};
use crate::model::limit::{Cause, CauseKind, Collapse, Second, percent};

/// The evidence is from so long before the deadline.
const LOOKS_BACK: Micros = 2 * RECOVERY_WINDOW;
/// A rise in the share of good answers, from one window to the next, that is progress.
const PROGRESS: f64 = 0.05;
/// Hardly any fill of a service that is refilling is in vain.
const MANY_ABANDONED: f64 = 0.05;
/// The share of its capacity from which an origin counts as busy.
const BUSY: f64 = 0.25;
/// Retries for each request.
const MANY_RETRIES: f64 = 0.25;
const MOST_OF_THE_BAD: f64 = 0.5;

fn share<T>(all: impl Iterator<Item = T>, is_counted: impl Fn(T) -> bool) -> f64 {
    super::mean(all.map(|one| f64::from(u8::from(is_counted(one))))).unwrap_or(0.0)
}

impl Tried<'_> {
    pub(super) fn collapse(&self, seconds: &[Second], slo_ms: f64) -> (Collapse, Vec<Cause>) {
        let mut windows = seconds.rchunks(WINDOW_SECONDS).map(|window| Second::sum(window).good_share());
        let rise = windows.next().unwrap_or(0.0) - windows.next().unwrap_or(1.0);
        let abandoned = self.abandoned_share();
        let is_refilling = abandoned < MANY_ABANDONED && self.is_origin_full();
        let collapse = if recovery::relapses(seconds.iter().copied()) {
            Collapse::Relapsed
        } else if is_refilling || rise >= PROGRESS || recovery::good_at_the_end(seconds) > 0 {
            return (Collapse::SlowToRefill, Vec::new());
        } else {
            Collapse::Stuck
        };

        let window = self.last(LOOKS_BACK);
        let reads = || self.history.reads().filter(|read| window.contains(&read.planned));
        let retries = super::mean(reads().map(|read| read.retries.into())).unwrap_or(0.0);
        let waited = share(reads().filter(|read| !read.is_good(slo_ms)), has_waited);
        let causes = [
            (
                abandoned >= MANY_ABANDONED,
                CauseKind::AbandonedFills,
                format!(
                    "{} of fills were cut off, outlasted their reader, or had been made before",
                    percent(abandoned)
                ),
            ),
            (
                retries >= MANY_RETRIES,
                CauseKind::Retries,
                format!("each read was sent {:.1} times", 1.0 + retries),
            ),
            (
                waited >= MOST_OF_THE_BAD,
                CauseKind::Queue,
                format!("{} of bad reads had waited too long", percent(waited)),
            ),
            (
                waited < MOST_OF_THE_BAD,
                CauseKind::Errors,
                format!("{} of bad reads were errors", percent(1.0 - waited)),
            ),
        ];
        let found = causes.into_iter().filter(|(applies, ..)| *applies);
        (collapse, found.map(|(_, kind, evidence)| Cause { kind, evidence }).collect())
    }

    /// A fill that begins a whole timeout after another of its key has ended shows that one to have been in vain.
    fn abandoned_share(&self) -> f64 {
        let timeout = micros(self.scenario.client.timeout);
        let since_fault = || self.history.queries.iter().filter(|query| query.start >= self.trigger);
        let mut first_ends = HashMap::<Key, Micros>::new();
        for query in since_fault() {
            first_ends.entry(query.key).or_insert(query.end.unwrap_or(self.deadline));
        }
        let is_abandoned = |query: &Query| {
            query.error.is_some()
                || query.end.unwrap_or(self.deadline) - query.start > timeout
                || query.start > first_ends[&query.key] + timeout
        };
        let window = self.last(LOOKS_BACK);
        let recent = || since_fault().filter(|query| window.contains(&query.start));
        let latency = micros(self.scenario.origin.injected_latency);
        // A fill that is cut off during the injected latency has held its connection, but Postgres never sees it.
        if latency > 0 && self.is_pool_full() && !self.is_origin_full() {
            let held = |query: &Query| latency + query.end.unwrap_or(self.deadline) - query.start;
            let to_some_purpose: Micros = recent().filter(|query| !is_abandoned(query)).map(held).sum();
            let connections = i64::from(self.scenario.pool.size) * i64::from(self.scenario.instances);
            return 1.0 - seconds(to_some_purpose) / seconds(connections * (window.end - window.start));
        }
        // A few fills at an idle origin hold nothing down, whatever becomes of them.
        let is_busy = recent().count() as f64 >= BUSY * self.capacity * seconds(window.end - window.start);
        if is_busy || self.is_origin_full() || self.is_pool_full() {
            share(recent(), is_abandoned)
        } else {
            0.0
        }
    }
}

fn has_waited(read: &Request) -> bool {
    use Failure::{LockTimeout, Overloaded, PoolTimeout, Timeout};
    matches!(read.failure, None | Some(Timeout | PoolTimeout | LockTimeout | Overloaded))
}
