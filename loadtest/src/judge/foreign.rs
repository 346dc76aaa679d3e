//! What it takes to believe that a service which we did not start spared its origin.
//!
//! Unprotected code gets away with one query if that query ends before the next request arrives.
//! So a low count stands only if a crowd arrived while a query is known to have run.

use crate::model::history::{Counting, Doubt, History, MarkKind, Micros, millis, passing_count};
use crate::model::summary::Summary;
use crate::model::units::count;

const CROWD: usize = 20;
/// How long after the first answer a sampled counter may show the query behind it.
const COUNTER_LAG: Micros = 250_000;

pub fn applies(history: &History) -> bool {
    history.header.strategy.is_none() && history.header.rules.counting == Counting::Estimated
}

pub fn doubt(history: &History, summary: &Summary) -> Option<Doubt> {
    let rules = &history.header.rules;
    let queries = summary.origin.queries.unwrap_or(0);
    if queries == 0 {
        return Some(Doubt::new(
            "no query matched while the load ran",
            "check that the miss empties every layer of the cache, and what is counted: \
             without --match, --database-url lists the statements that ran",
        ));
    }
    let mut sends: Vec<Micros> = history.reads().map(|read| read.sent).collect();
    sends.sort_unstable();
    let before = |time| sends.partition_point(|sent| *sent < time);
    let crowd = spans(history).iter().map(|(from, to)| before(*to).saturating_sub(before(*from))).max();
    let problem = match crowd {
        _ if queries > passing_count(rules.origin_budget, &rules.require) => return None,
        Some(CROWD..) => return None,
        Some(few) => {
            format!(
                "only {} arrived while the origin query ran ({CROWD} are needed)",
                count(few as u64, "request")
            )
        }
        None => format!("the origin query ended too soon to see {CROWD} requests arrive while it ran"),
    };
    let remedy = match (history.faults.iter().any(|fault| fault.kind == "stall"), crowd) {
        (false, _) => "slow the query with --stall TABLE, or raise --users or --rate",
        (true, Some(_)) => "raise --users, --rate or --stall-for, or shorten --window",
        (true, None) => {
            "--stall did not hold it: name a table that it reads, match within its first 1,000 bytes, \
             and let nothing refill the entry before the herd lands, as --rate can after --trigger"
        }
    };
    Some(Doubt::new(problem, remedy))
}

/// Steady readers may see a well-protected entry refreshed twice, which the budget cannot tell from a duplicate.
pub fn note(history: &History, summary: &Summary) -> Option<String> {
    let (budget, seen) = (history.header.rules.origin_budget, history.queries.len() as u64);
    let in_turn = summary.origin.queries == Some(seen) && summary.origin.peak_concurrent == Some(1);
    (applies(history) && in_turn && seen > budget && summary.steady.scheduled > 0).then(|| {
        "The queries ran one at a time. If each was a refresh that was due, raise --origin-budget.".into()
    })
}

/// How long a user must expect to wait: the stall, or a query that had the origin to itself.
pub fn wait_ms(history: &History) -> Option<f64> {
    let spans = spans(history);
    let overlapping =
        |(from, to): &(Micros, Micros)| spans.iter().filter(|(a, b)| a < to && b > from).count();
    let alone = spans.first().filter(|first| overlapping(first) == 1).map(|(from, to)| to - from);
    let stall = |repair| history.faults.iter().find(|fault| fault.kind == "stall" && fault.repair == repair);
    let stalled = stall(true).zip(stall(false)).map(|(end, start)| end.at - start.at);
    alone.max(stalled).map(millis)
}

/// Times at which one origin query is known to have run.
fn spans(history: &History) -> Vec<(Micros, Micros)> {
    let end = history.end();
    let mut spans: Vec<_> =
        history.queries.iter().map(|query| (query.start, query.end.unwrap_or(end))).collect();
    spans.extend(history.origin_count.iter().flat_map(|count| &count.timed));
    spans.extend(silence(history));
    spans
}

/// A bare counter does not say when its query ran. But if it rose while nobody was answered, the
/// query took that silence, less what the quickest answer shows to be the cost of any request.
fn silence(history: &History) -> Option<(Micros, Micros)> {
    let rose = history.origin_count.as_ref()?.first_rise?;
    let trigger = history.mark(MarkKind::Trigger)?;
    let after_miss = || history.reads().filter(|read| read.sent >= trigger);
    let from = after_miss().map(|read| read.sent).min()?;
    let first_answer = after_miss().map(|read| read.done).min()?;
    let quickest = history.reads().map(|read| read.done - read.sent).min()?;
    (trigger..=first_answer + COUNTER_LAG).contains(&rose).then_some((from, first_answer - quickest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::summarize;
    use crate::model::history::{Header, Key, Mark, OriginCount, Query, Record, Request, Rules, Stream};
    use crate::model::summary::Outcome::{self, *};

    /// A hundred requests, one each 5 ms, answered at `done` of their time. Times are in milliseconds.
    fn history(queries: u64, span: Option<i64>, done: fn(i64) -> i64) -> History {
        let rules = Rules { counting: Counting::Estimated, origin_budget: 1, ..Rules::default() };
        let requests = (0..500).step_by(5).map(|at| {
            Record::Request(Request {
                planned: at * 1000,
                sent: at * 1000,
                done: done(at) * 1000,
                ..Request::default()
            })
        });
        let span = span.into_iter().flat_map(|end| {
            [
                Record::QueryStart { id: 0, at: 0, key: Key::HOT, instance: None },
                Record::QueryEnd { id: 0, at: end * 1000, error: None },
            ]
        });
        let marks = [MarkKind::Trigger, MarkKind::Finished].map(|kind| Record::Mark(Mark { kind, at: 0 }));
        let closing = Record::OriginCount(OriginCount { queries: Some(queries), ..OriginCount::default() });
        History::from_records(
            Header { rules, ..Header::default() },
            requests.chain(span).chain(marks).chain([closing]),
        )
    }

    fn outcome(history: &History) -> Outcome {
        summarize(history).outcome.unwrap()
    }

    #[test]
    fn a_low_count_stands_only_with_twenty_requests_during_a_query() {
        let of = |queries, span| outcome(&history(queries, span, |at| at + 1));
        assert_eq!([of(1, Some(96)), of(1, Some(95)), of(1, None)], [Protected, Inconclusive, Inconclusive]);
        assert_eq!([of(0, None), of(2, None)], [Inconclusive, Duplicated]);
    }

    #[test]
    fn a_looser_requirement_needs_the_same_proof() {
        let mut three = history(3, None, |at| at + 1);
        three.header.rules.require = vec!["origin.queries<=5".into()];
        assert_eq!(outcome(&three), Inconclusive);
        three.header.rules.require = vec!["origin.queries==3".into()];
        assert_eq!(outcome(&three), Inconclusive);
        three.header.rules.require = vec!["origin.queries<3".into(), "origin.queries>=1".into()];
        assert_eq!(outcome(&three), Duplicated);
    }

    #[test]
    fn a_bare_counter_passes_on_a_shared_wait_but_not_on_a_slow_network() {
        let of = |rose: i64, done| {
            let mut history = history(1, None, done);
            history.origin_count.as_mut().unwrap().first_rise = Some(rose * 1000);
            outcome(&history)
        };
        assert_eq!(of(20, |at| at.max(300) + 1), Protected);
        assert_eq!(of(20, |at| at + 300), Inconclusive);
        assert_eq!(of(900, |at| at.max(300) + 1), Inconclusive);
    }

    #[test]
    fn refreshes_in_turn_fail_with_a_hint_and_overlapping_ones_without() {
        let of = |start| {
            let mut history = history(2, Some(200), |at| at + 1);
            history.requests[0].stream = Stream::Steady;
            history.queries.push(Query { start, end: Some(500_000), ..history.queries[0].clone() });
            let summary = summarize(&history);
            (summary.outcome, summary.notes.len())
        };
        assert_eq!([of(300_000), of(100_000)], [(Some(Duplicated), 1), (Some(Duplicated), 0)]);
    }

    #[test]
    fn users_may_wait_three_times_a_query_that_ran_alone() {
        let summary = summarize(&history(1, Some(1500), |_| 1600));
        assert_eq!((summary.slo_ms, summary.outcome), (4500.0, Some(Protected)));
    }
}
