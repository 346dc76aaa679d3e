//! The outcome: whether the origin was overrun, and whether users were hurt.
//!
//! The database was overrun if more queries for one key ran at once than `--origin-budget` allows, which is 1 by
//! default. It was also overrun if those queries filled a pool until other requests timed out. `attack` cannot tell
//! keys apart, so there the budget limits all matching queries.
//!
//! If users were hurt and an overrun could be neither shown nor ruled out, the outcome is `degraded`.

use super::{origin, spans};
use crate::model::history::{History, Stream};
use crate::model::summary::{Outcome, Summary};

/// The outcomes that the history leaves possible, the best first. `untimed` queries may have run without a
/// record. Unless the run was `sound`, users may have fared worse than was seen.
pub fn possible(history: &History, summary: &Summary, untimed: f64, sound: bool) -> Vec<Outcome> {
    let rules = &history.header.rules;
    let origin = &summary.origin;
    let budget = rules.origin_budget;
    let peak = origin.peak_per_key.unwrap_or(0);
    let (overrun, maybe_overrun) = match rules.counting.limits_total() {
        true => (origin.at_least > Some(budget), !sound || origin.at_most.is_none_or(|most| most > budget)),
        false => (peak > budget || filled_a_pool(history), peak as f64 + untimed > budget as f64),
    };
    let hurt = summary.requests.failed > 0 || is_slow(summary) && slo_is_known(history);
    let maybe_hurt = !sound || is_slow(summary);
    let outcomes = [
        (Outcome::Protected, !overrun && !hurt),
        (Outcome::Duplicated, (overrun || maybe_overrun) && !hurt),
        (Outcome::Degraded, !overrun && (hurt || maybe_hurt)),
        (Outcome::Stampede, (overrun || maybe_overrun) && (hurt || maybe_hurt)),
    ];
    outcomes.into_iter().filter_map(|(outcome, is_possible)| is_possible.then_some(outcome)).collect()
}

/// A query that was never timed may itself take longer than the default SLO.
pub fn slo_is_known(history: &History) -> bool {
    let header = &history.header;
    header.rules.slo_ms.or(header.query_ms).is_some() || !spans::of_queries(history).is_empty()
}

/// Acquires also time out when Postgres is down, which is no overrun: origin queries must have held the pool.
fn filled_a_pool(history: &History) -> bool {
    let size = u64::from(history.header.pool_size.unwrap_or(u32::MAX));
    origin::timeouts(history).into_iter().filter(|(_, timeouts)| *timeouts > 0).any(|(instance, _)| {
        let own: Vec<_> =
            history.queries.iter().filter(|query| query.instance == Some(instance)).cloned().collect();
        origin::peak(&own, |_| ()).is_some_and(|(most, _)| 2 * most > size)
    })
}

fn is_slow(summary: &Summary) -> bool {
    slowest_stream(summary).is_some_and(|(_, p99_ms)| p99_ms > summary.slo_ms)
}

pub fn slowest_stream(summary: &Summary) -> Option<(Stream, f64)> {
    let p99s = Stream::ALL.into_iter().filter_map(|stream| Some((stream, summary.stream(stream).p99_ms?)));
    p99s.max_by(|a, b| a.1.total_cmp(&b.1))
}
