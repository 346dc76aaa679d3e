//! Tells a service that is slow to refill from one that is stuck, and says what keeps it so.
//!
//! The evidence for each cause, in the last 10 s:
//!
//! - Abandoned fills: the origin was busy, and 5% of fills were cut off or had been made before. One that outlasts
//!   its reader counts if any are made again.
//! - Expiry: the origin was full, and a quarter of fills were of entries that had expired again.
//! - Retries: there was a retry for every four requests.
//! - A queue: most bad requests had waited too long.
//! - Errors: most bad requests got an error or a wrong answer.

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
/// Where late fills are stored, none is made again. Where they are not, few may be, since the keys may be many.
const SOME_REPEATED: f64 = 0.01;
const MANY_RENEWED: f64 = 0.25;
/// Jitter and early refreshes may cut an entry's life to this share.
const SHORTEST_LIFE: f64 = 0.75;
/// The share of its capacity from which an origin counts as busy.
const BUSY: f64 = 0.25;
/// Retries for each request.
const MANY_RETRIES: f64 = 0.25;
const MOST_OF_THE_BAD: f64 = 0.5;

/// What a fill was, as far as the origin's record shows.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    First,
    /// Its entry had been filled since the fault, and has had time to expire.
    Renewed,
    /// It began a whole timeout after another of its key had ended, which shows that one to have been in vain.
    Repeated,
    /// It outlasted its reader, and may have been stored all the same.
    Late,
    CutOff,
}

fn share<T>(all: impl Iterator<Item = T>, is_counted: impl Fn(T) -> bool) -> f64 {
    super::mean(all.map(|one| f64::from(u8::from(is_counted(one))))).unwrap_or(0.0)
}

impl Tried<'_> {
    pub(super) fn collapse(&self, seconds: &[Second], slo_ms: f64) -> (Collapse, Vec<Cause>) {
        let mut windows = seconds.rchunks(WINDOW_SECONDS).map(|window| Second::sum(window).good_share());
        let rise = windows.next().unwrap_or(0.0) - windows.next().unwrap_or(1.0);
        let fills = self.recent_fills();
        let abandoned = self.abandoned_share(&fills);
        let expired = share(fills.iter(), |(_, fate)| *fate == Fate::Renewed);
        // A fill that is never stored is also made again later than its entry would have lived.
        let expires = expired >= MANY_RENEWED.max(abandoned) && self.is_origin_full();
        let is_refilling = abandoned < MANY_ABANDONED && !expires && self.is_origin_full();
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
                expires,
                CauseKind::Expiry,
                format!("{} of fills were of entries that had expired again", percent(expired)),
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
                format!("{} of bad reads were errors or wrong answers", percent(1.0 - waited)),
            ),
        ];
        let found = causes.into_iter().filter(|(applies, ..)| *applies);
        (collapse, found.map(|(_, kind, evidence)| Cause { kind, evidence }).collect())
    }

    fn recent_fills(&self) -> Vec<(&Query, Fate)> {
        let timeout = micros(self.scenario.client.timeout);
        let life = self.scenario.cache.ttl.map_or(Micros::MAX, |ttl| micros(ttl.mul_f64(SHORTEST_LIFE)));
        let window = self.last(LOOKS_BACK);
        let mut filled_at = HashMap::<Key, Micros>::new();
        let mut fills = Vec::new();
        for query in self.history.queries.iter().filter(|query| query.start >= self.trigger) {
            let end = query.end.unwrap_or(self.deadline);
            let filled_at = filled_at.entry(query.key).or_insert(end);
            let age = query.start - *filled_at;
            if age >= life {
                *filled_at = end;
            }
            let fate = match age {
                _ if query.error.is_some() => Fate::CutOff,
                _ if age >= life => Fate::Renewed,
                _ if age > timeout => Fate::Repeated,
                _ if end - query.start > timeout => Fate::Late,
                _ => Fate::First,
            };
            fills.extend(window.contains(&query.start).then_some((query, fate)));
        }
        fills
    }

    /// The share of fills that gave no reader a value.
    pub(super) fn cut_off_share(&self) -> f64 {
        let timeout = micros(self.scenario.client.timeout);
        let is_late = |query: &Query| query.end.unwrap_or(self.deadline) - query.start > timeout;
        share(self.recent_fills().iter(), |(query, fate)| *fate == Fate::CutOff || is_late(query))
    }

    fn abandoned_share(&self, fills: &[(&Query, Fate)]) -> f64 {
        let loses_late_fills = share(fills.iter(), |(_, fate)| *fate == Fate::Repeated) >= SOME_REPEATED;
        let is_abandoned = |(_, fate): &(&Query, Fate)| match fate {
            Fate::Repeated | Fate::CutOff => true,
            Fate::Late => loses_late_fills,
            Fate::First | Fate::Renewed => false,
        };
        let window = self.last(LOOKS_BACK);
        let length = seconds(window.end - window.start);
        let latency = micros(self.scenario.origin.injected_latency);
        // A fill that is cut off during the injected latency has held its connection, but Postgres never sees it.
        if latency > 0 && self.is_pool_full() && !self.is_origin_full() {
            let held =
                |(query, _): &(&Query, Fate)| latency + query.end.unwrap_or(self.deadline) - query.start;
            let to_some_purpose = fills.iter().filter(|fill| !is_abandoned(fill)).map(held).sum();
            let connections = f64::from(self.scenario.pool.size) * f64::from(self.scenario.instances);
            return 1.0 - seconds(to_some_purpose) / (connections * length);
        }
        // A few fills at an idle origin hold nothing down, whatever becomes of them.
        let is_busy = fills.len() as f64 >= BUSY * self.capacity * length;
        if is_busy || self.is_origin_full() || self.is_pool_full() {
            share(fills.iter(), is_abandoned)
        } else {
            0.0
        }
    }
}

fn has_waited(read: &Request) -> bool {
    use Failure::{LockTimeout, Overloaded, PoolTimeout, Timeout};
    matches!(read.failure, None | Some(Timeout | PoolTimeout | LockTimeout | Overloaded))
}
