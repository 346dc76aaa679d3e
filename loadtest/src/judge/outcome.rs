//! The outcome, and the reasons not to give one.

use super::{foreign, origin};
use crate::model::history::{Counting, Doubt, Failure, History, MarkKind, Stream};
use crate::model::summary::{Outcome, Summary};
use crate::model::units::{count, duration};

const LATE_LIMIT_MS: f64 = 50.0;

pub fn doubts(history: &History, summary: &Summary) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    if history.mark(MarkKind::Finished).is_none() {
        doubts.push(Doubt::new("the run was cut short", "let it run to its end"));
    }
    doubts.extend(history.doubts.iter().cloned());
    doubts.extend(history.header.shard.map(|shard| {
        let problem = format!("it is only shard {} of {}", shard.index, shard.count);
        Doubt::new(problem, "give `stampede report` the history of every shard")
    }));
    if let Some(late) = summary.generator.late_p99_ms.filter(|late| *late > LATE_LIMIT_MS) {
        doubts.push(Doubt::new(
            format!("the generator fell behind (p99 lateness {}, limit {LATE_LIMIT_MS} ms)", duration(late)),
            "stop other work on this machine, lower --users or the rate, or widen --window",
        ));
    }
    let unsent = summary.requests.failures[&Failure::Generator];
    if unsent > 0 {
        doubts.push(Doubt::new(
            format!("the generator had no descriptor or port for {}", count(unsent, "request")),
            "raise the limits that `stampede doctor` names, or lower --users, the rate or --timeout",
        ));
    }
    if summary.herd.scheduled + summary.steady.scheduled == 0 && doubts.is_empty() {
        doubts.push(Doubt::new("no read was put to the test", "give the run a herd or steady readers"));
    }
    if doubts.is_empty() && !hurt(summary) && met_no_crowd(history) {
        doubts.push(Doubt::new(
            "no second read arrived while the origin query ran, so nothing was put to the test",
            "raise --users, --rate or --query-time, or shorten --window",
        ));
    }
    if doubts.is_empty() && foreign::applies(history) {
        doubts.extend(foreign::doubt(history, summary));
    }
    doubts
}

/// Any code gets away with a miss that only one reader meets. Faults and writes test something else.
fn met_no_crowd(history: &History) -> bool {
    let [query] = &history.queries[..] else { return false };
    let only_reads =
        history.faults.is_empty() && history.requests.iter().all(|it| it.stream != Stream::Write);
    let met = history
        .reads()
        .filter(|read| read.done >= query.start && query.end.is_none_or(|end| read.sent <= end));
    history.header.rules.counting == Counting::Logged && only_reads && met.count() < 2
}

pub fn outcome(history: &History, summary: &Summary) -> Option<Outcome> {
    if !summary.doubts.is_empty() {
        return Some(Outcome::Inconclusive);
    }
    Some(match (overrun(history, summary)?, hurt(summary)) {
        (false, false) => Outcome::Protected,
        (false, true) => Outcome::Degraded,
        (true, false) => Outcome::Duplicated,
        (true, true) => Outcome::Stampede,
    })
}

fn overrun(history: &History, summary: &Summary) -> Option<bool> {
    let budget = history.header.rules.origin_budget;
    match history.header.rules.counting {
        Counting::Unseen => None,
        Counting::Estimated => Some(summary.origin.queries? > budget),
        Counting::Logged | Counting::Sampled => {
            Some(summary.origin.peak_per_key? > budget || filled_a_pool(history))
        }
    }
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

fn hurt(summary: &Summary) -> bool {
    summary.requests.failed > 0 || slowest_stream(summary).is_some_and(|(_, p99_ms)| p99_ms > summary.slo_ms)
}

pub fn slowest_stream(summary: &Summary) -> Option<(Stream, f64)> {
    let p99s = Stream::ALL.into_iter().filter_map(|stream| Some((stream, summary.stream(stream).p99_ms?)));
    p99s.max_by(|a, b| a.1.total_cmp(&b.1))
}
