//! Small histories, written by hand or made at random, and what must be made of them. Times are in milliseconds.

mod causes;
mod evidence;
mod figures;
mod herds;
mod premises;
mod terms;

use super::{Status, summarize};
use crate::model::history::*;
use crate::model::summary::Outcome::{self, *};
use crate::model::summary::{Summary, Verdict};

/// An attack of a hundred requests, one each 5 ms and answered at `done` of that time, with a complete count.
fn attack(queries: u64, span: Option<i64>, done: fn(i64) -> i64) -> History {
    let require = vec!["outcome==protected".into()];
    let rules = Rules {
        counting: Counting::Estimated,
        origin_budget: 1,
        require,
        requires_default: true,
        ..Rules::default()
    };
    let request = |at: i64| Request {
        planned: at * 1000,
        sent: at * 1000,
        done: done(at) * 1000,
        ..Request::default()
    };
    let query =
        |end: i64| Query { start: 0, end: Some(end * 1000), key: Key::HOT, instance: None, error: None };
    History {
        header: Header { rules, ..Header::default() },
        marks: [MarkKind::Trigger, MarkKind::Finished].map(|kind| Mark { kind, at: 0 }).into(),
        requests: (0..500).step_by(5).map(request).collect(),
        queries: span.map(query).into_iter().collect(),
        origin_count: Some(OriginCount {
            queries: Some(queries),
            at_most: Some(queries),
            ..OriginCount::default()
        }),
        ..History::default()
    }
}

/// One query of 300 ms, for which everyone waits.
fn locked() -> History {
    attack(1, Some(300), |at| at.max(300) + 1)
}

/// The same as a run of our own, with these terms and no requirement.
fn run(premise: &[&str], survive: &[&str]) -> History {
    let mut history = locked();
    let [premise, survive] = [premise, survive].map(|terms| terms.iter().map(ToString::to_string).collect());
    history.header.rules =
        Rules { counting: Counting::Logged, origin_budget: 1, premise, survive, ..Rules::default() };
    history.origin_count = Some(OriginCount { exact: true, ..OriginCount::default() });
    history
}

fn closing(history: &mut History) -> &mut OriginCount {
    history.origin_count.as_mut().unwrap()
}

fn fault(kind: &str, at: i64, repair: bool) -> Fault {
    Fault { at: at * 1000, kind: kind.into(), label: String::new(), repair }
}

fn judged(history: &History) -> (Verdict, Option<Outcome>, u8) {
    let summary = summarize(history);
    (summary.result, summary.outcome, Status::of(&summary) as u8)
}

const SURVIVED: (Verdict, Option<Outcome>, u8) = (Verdict::Survived, Some(Protected), 0);
const INCONCLUSIVE: (Verdict, Option<Outcome>, u8) = (Verdict::Inconclusive, None, 3);

fn lost(outcome: Outcome) -> (Verdict, Option<Outcome>, u8) {
    (Verdict::Lost, Some(outcome), 1)
}
