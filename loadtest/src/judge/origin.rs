//! Figures about the origin and the pools in front of it.

use std::collections::HashMap;
use std::hash::Hash;

use super::coverage;
use super::requests::{busiest_second, largest};
use crate::model::history::{History, Micros, OriginCount, Query, millis};
use crate::model::summary::{Evidence, Origin, Pool, Summary, Violation};

/// The most queries that ran at once within any one group, and the query whose start made that peak.
/// A query that ends as another starts does not overlap it.
pub fn peak<G: Eq + Hash>(queries: &[Query], group: impl Fn(&Query) -> G) -> Option<(u64, &Query)> {
    let mut changes: Vec<(Micros, i64, &Query)> =
        queries.iter().flat_map(|query| [(query.start, 1, query), (end(query), -1, query)]).collect();
    changes.sort_by_key(|(at, change, _)| (*at, *change));
    let mut running = HashMap::<G, i64>::new();
    let mut peak = None;
    for (_, change, query) in changes {
        let count = running.entry(group(query)).or_default();
        *count += change;
        if *count as u64 > peak.map_or(0, |(most, _)| most) {
            peak = Some((*count as u64, query));
        }
    }
    peak
}

fn end(query: &Query) -> Micros {
    query.end.map_or(Micros::MAX, |end| end.max(query.start + 1))
}

pub fn figures(history: &History) -> (Origin, Option<Violation>) {
    let queries = &history.queries;
    let closing = history.origin_count.clone().unwrap_or_default();
    let counting = history.header.rules.counting;
    let logged = counting.reads_log();
    let has_spans = counting.by_records() || (counting.by_totals() && !queries.is_empty());
    let per_key = peak(queries, |query| query.key);
    let starts: Vec<Micros> = queries.iter().map(|query| query.start).collect();
    let total = closing.queries.or(has_spans.then_some(queries.len() as u64));

    let origin = Origin {
        queries: total,
        at_least: total.map(|total| total.saturating_sub(closing.unsure)),
        at_most: total.and_then(|total| at_most(history, &closing, total)),
        peak_concurrent: has_spans.then(|| peak(queries, |_| ()).map_or(0, |(most, _)| most)),
        peak_per_key: has_spans.then(|| per_key.map_or(0, |(most, _)| most)),
        peak_per_second: counting.by_records().then(|| busiest_second(&starts)),
        failed: logged.then(|| queries.iter().filter(|query| query.error.is_some()).count() as u64),
        method: Some(closing.method).filter(|method| !method.is_empty()),
        cpu_peak: largest(history.database.iter().filter_map(|sample| sample.cpu)),
        peak_connections: history.database.iter().map(|sample| sample.connections).max(),
        refused: logged.then_some(history.refusals.len() as u64),
        statements: closing.statements,
    };
    let over_budget =
        per_key.filter(|(most, _)| most.saturating_sub(closing.unsure) > history.header.rules.origin_budget);
    (origin, over_budget.map(|(most, last)| overlap(history, most, last)))
}

/// A query's answer reaches someone. So if users waited all through a session's repeated wait and none was
/// answered, the wait before it was a driver preparing the statement, and both are one fill.
fn at_most(history: &History, closing: &OriginCount, total: u64) -> Option<u64> {
    if coverage::gap(history).is_some() {
        return None;
    }
    let is_a_step = |(from, to): &&(Micros, Micros)| {
        history.reads().any(|read| read.sent < *from && read.done > *to)
            && !history.reads().any(|read| (*from..=*to).contains(&read.done))
    };
    let steps = closing.repeats.iter().filter(is_a_step).count() as u64;
    if closing.exact { Some(total) } else { Some(closing.at_most?.saturating_sub(steps).max(total)) }
}

/// Steady readers may see a well-protected entry refreshed twice, which the budget cannot tell from a duplicate.
pub fn note(history: &History, summary: &Summary) -> Option<String> {
    let rules = &history.header.rules;
    let seen = history.queries.len() as u64;
    let in_turn = summary.origin.queries == Some(seen) && summary.origin.peak_concurrent == Some(1);
    (rules.counting.by_totals() && in_turn && seen > rules.origin_budget && summary.steady.scheduled > 0)
        .then(|| {
            "The queries ran one at a time. If each was a refresh that was due, raise --origin-budget.".into()
        })
}

fn overlap(history: &History, most: u64, last: &Query) -> Violation {
    let queries = &history.queries;
    let together = queries
        .iter()
        .filter(|query| query.key == last.key && query.start <= last.start && end(query) > last.start);
    let evidence = together.take(4).map(|query| {
        let who = query.instance.map_or("a client".into(), |instance| format!("instance {instance}"));
        let until = query
            .end
            .map_or("past the end of the run".into(), |end| format!("until {:.3} s", millis(end) / 1000.0));
        Evidence { at_ms: millis(query.start), event: format!("{who} starts a query that runs {until}") }
    });
    Violation {
        kind: "overlapping_loads".into(),
        claim: format!("{most} queries for {} ran at once", history.header.rules.counting.name_of(last.key)),
        evidence: evidence.collect(),
    }
}

/// Acquire timeouts of each instance that was sampled.
pub fn timeouts(history: &History) -> HashMap<u16, u64> {
    let mut timeouts = HashMap::new();
    for sample in &history.instances {
        let most = timeouts.entry(sample.instance).or_default();
        *most = sample.timeouts.max(*most);
    }
    timeouts
}

pub fn pool(history: &History) -> Pool {
    Pool {
        size: history.header.pool_size,
        peak_in_use: history.instances.iter().map(|sample| sample.in_use).max(),
        peak_waiting: history.instances.iter().map(|sample| sample.waiting).max(),
        timeouts: timeouts(history).into_values().reduce(|a, b| a + b),
    }
}
