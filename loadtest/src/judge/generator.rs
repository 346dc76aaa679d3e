//! Whether the load was sent as it was planned. If not, the run shows nothing, good or bad.

use std::collections::HashMap;

use crate::model::history::{Doubt, Failure, History, MarkKind, Micros, Stream};
use crate::model::summary::Summary;
use crate::model::term::{Measure, Term};
use crate::model::units::{count, duration};

const LATE_LIMIT_MS: f64 = 50.0;
/// Lateness adds to latency. Where only far longer waits are judged, more of it cannot change the result.
const SHARE_OF_A_LIMIT: f64 = 0.02;
const WIDEST_LATE_LIMIT_MS: f64 = 1000.0;
/// An instance's samples are this far apart at most.
const SAMPLED_WITHIN: Micros = 200_000;

pub fn doubts(history: &History, summary: &Summary) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    if history.mark(MarkKind::Finished).is_none() {
        doubts.push(Doubt::of_generator("the run was cut short", "let it run to its end"));
    }
    doubts.extend(history.header.shard.map(|shard| {
        let problem = format!("it is only shard {} of {}", shard.index, shard.count);
        Doubt::of_generator(problem, "give `stampede report` the history of every shard")
    }));
    let limit = late_limit_ms(history);
    if let Some(late) = summary.generator.late_p99_ms.filter(|late| *late > limit) {
        doubts.push(Doubt::of_generator(
            format!("the generator fell behind (p99 lateness {}, limit {})", duration(late), duration(limit)),
            "stop other work on this machine, lower --users or the rate, or widen --window",
        ));
    }
    let unsent = summary.requests.failures[&Failure::Generator];
    if unsent > 0 {
        doubts.push(Doubt::of_generator(
            format!("the generator had no descriptor or port for {}", count(unsent, "request")),
            "raise the limits that `stampede doctor` names, or lower --users, the rate or --timeout",
        ));
    }
    if summary.herd.scheduled + summary.steady.scheduled == 0
        && doubts.is_empty()
        && history.doubts.is_empty()
    {
        doubts.push(Doubt::of_generator(
            "no read was put to the test",
            "give the run a herd or steady readers",
        ));
    }
    doubts
}

fn late_limit_ms(history: &History) -> f64 {
    let rules = &history.header.rules;
    let terms = Term::all(&rules.survive).chain(Term::all(&rules.require));
    let on_latency = terms.filter(|term| term.is_time() && term.measure() != Measure::Freshness);
    let tightest =
        on_latency.filter_map(|term| term.limit.as_f64()).fold(rules.slo_ms.unwrap_or(0.0), f64::min);
    (SHARE_OF_A_LIMIT * tightest).clamp(LATE_LIMIT_MS, WIDEST_LATE_LIMIT_MS)
}

/// Says so where waiting for a CPU could account for half of the herd's p99.
pub(super) fn machine_was_the_limit(history: &History, summary: &Summary) -> Option<String> {
    let p99_ms = summary.herd.p99_ms.filter(|p99_ms| *p99_ms >= LATE_LIMIT_MS)?;
    let mut herd = history.requests.iter().filter(|it| it.stream == Stream::Herd).map(|it| it.planned);
    let from = herd.next()?;
    let to = herd.next_back()? + SAMPLED_WITHIN;
    let mut waits = HashMap::<u16, (f64, f64)>::new();
    for sample in history.instances.iter().filter(|sample| sample.at <= to) {
        let Some(so_far) = sample.cpu_wait_ms else { continue };
        let (before, after) = waits.entry(sample.instance).or_insert((so_far, so_far));
        (*before, *after) = (if sample.at <= from { so_far } else { *before }, so_far);
    }
    let waited = waits.values().map(|(before, after)| after - before).fold(0.0, f64::max);
    let late = summary.generator.late_p99_ms.unwrap_or(0.0);
    let cause = match waited > late {
        true => format!("the service waited {} for a CPU while the herd arrived", duration(waited)),
        false => format!("requests were sent up to {} late", duration(late)),
    };
    (waited.max(late) >= p99_ms / 2.0).then(|| {
        format!(
            "This machine was the limit: {cause}, so the p99 of {} is not the cache's alone.",
            duration(p99_ms)
        )
    })
}
