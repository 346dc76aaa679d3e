//! The rules of evidence, for every command.
//!
//! Each figure is taken as the range of values that the history leaves possible. A term is decided only if it
//! comes out the same over that whole range, so a pass needs an upper bound and a failure needs a lower one.
//!
//! 1. **A pass needs an upper bound.** "At least 1 query" does not prove "at most 1". A source that can miss a query
//!    can fail a service, but cannot pass one.
//! 2. **A failure needs a lower bound.** A query is not held against a service if it may have been counted twice, or
//!    may be another client's.
//! 3. **The scenario must really have happened.** Its **premise** says what the history has to show. For example, a
//!    lock has not been tested unless a crowd arrived while the query ran.
//! 4. **A fault that touches nothing does not apply.** Stopping a warmer says nothing about a strategy that has none.
//!    This is decided before rule 5. The run's `outcome` is `null`, and the matrix advises from the other scenarios.
//!    If only some of a scenario's faults touch nothing, the run is judged on the rest, with a note.
//! 5. **Harm that was seen stands.** Failed, wrong or stale answers beyond the terms lose the run, even if the count
//!    of queries is in doubt. Slow answers do so only if the SLO was given or the query was timed.
//! 6. **A success status is not yet an answer.** `subject/answers` says what is.
//! 7. **What was not tested is `null`,** never 0, and passes no requirement. Without a write and a later read, there
//!    is no figure for stale reads.
//! 8. **Terms are the users', not a strategy's.** They and the SLO are printed before the load.
//! 9. **A fault is proved by its effect.** In an audit, a killed or frozen instance must have stopped answering, and
//!    an outage must outlast what the terms let a user wait. An emptied cache must miss, and a racing write must land
//!    inside the fill.
//! 10. **A pass covers all that the page did.** An audit puts every statement and store down to an entry, to uncached
//!     work, to set-up or to a timer. What is left over is named, and the page does not pass. Its entries keep their
//!     own results.
//! 11. **Harm counts wherever it is seen.** An old value after a plain write loses the scenarios about writes, though
//!     no race was needed. An entry that is never filled again is a loss, and not a missing premise.
//! 12. **Surviving includes coming back.** After an audit's outage, the service must answer, use Redis again and
//!     share its fills again.
//! 13. **A cause is shown by events, or is not given.** It cites the operations that prove it. Where they prove none,
//!     it is `unknown`.
//!
//! Harm is set aside only if stampede's own load was at fault. That is so if the run was cut short, a shard is
//! missing, the generator ran out of descriptors or ports, or it sent late.
//!
//! Sending is late if its p99 is over 50 ms behind the plan. With a generous `--slo`, it may be behind by 2% of the
//! tightest limit on latency, up to 1 s. So small a share cannot change the result.
//!
//! The default SLO is three times the query's time, and at least 1 s. Under `--stall` it is also at least three times
//! the stall. `attack` cannot time the query first, so it prints that rule before the load and the figure afterwards.
//!
//! # What each count proves
//!
//! `origin.queries` is what was counted. The true number lies from `origin.at_least` to `origin.at_most`, which is
//! `null` where there is no upper bound.
//!
//! - Postgres's statement log, under `run` on its own Postgres, is exact.
//! - The relay, under `audit`, gives an upper bound unless it met a message that it cannot read, or two entries run
//!   the very same statement.
//! - Samples of our own sessions, under `run --database-url`, are bounded by the number of queries that the service
//!   sent.
//! - `pg_stat_statements`, under `attack --match`, gives an upper bound unless it was reset, hides another role's
//!   queries, or lacks a query that samples saw.
//! - Where that is not installed, the waits for the table of `--stall` give one, unless a matching query did not
//!   wait, or ran again within one transaction.
//! - Samples of `pg_stat_activity`, each 10 ms, never give one: they miss queries under about 30 ms.
//! - The service's counter, under `attack --origin-metric`, gives one if the same pages counted the whole load.
//!
//! `observe/` describes how each count is made, and what can mislead it.

use serde_json::Value;

use super::entries::{self, ByTerms};
use super::requirements::{self, Possible};
use super::terms::{self, Terms};
use super::{coverage, generator, outcome, premise, wording};
use crate::model::history::{Doubt, History, MarkKind};
use crate::model::premise::Event;
use crate::model::scenario::FaultKind;
use crate::model::summary::{Checked, Outcome, Summary, Verdict};
use crate::model::term::{Measure, Term};

/// How far the figures of a run can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    Full,
    /// Things were at least as bad as they were seen to be.
    HarmOnly,
    None,
}

/// What a history leaves possible, beside its figures.
#[derive(Clone)]
struct Evidence {
    trust: Trust,
    /// The best comes first.
    outcomes: Vec<Outcome>,
    /// Queries that may have run without a record of when.
    untimed: f64,
}

/// Fills in the result, and all that follows from it.
pub(super) fn judge(history: &History, summary: &mut Summary) {
    let Terms { survive: terms, require, doubt } = terms::of(history, summary);
    let mut doubts = generator::doubts(history, summary);
    doubts.extend(history.doubts.iter().cloned().chain(doubt));
    let untouched = untouched(history);
    if untouched.is_none() && doubts.iter().all(|doubt| !doubt.of_generator) {
        doubts.extend(
            entries::without_sql(history).map_or_else(|| premise::doubts(history, summary), |it| vec![it]),
        );
    }
    let mut evidence = Evidence::new(history, summary, &doubts);
    summary.outcome = evidence.outcomes.first().copied();
    let checked = evidence.check(&terms, summary);
    let is_lost = checked.iter().any(|term| term.failed() && is_measured(term, summary));
    let idle = untouched.or_else(|| premise::has_no_lease(history).filter(|_| !is_lost && doubts.is_empty()));
    if doubts.is_empty() && idle.is_none() {
        doubts.extend(
            checked.iter().find(|term| !term.held).filter(|_| !is_lost).map(|term| undecided(history, term)),
        );
    }
    let mut by_entries = entries::judge(history, &ByTerms { is_lost, checked: &checked, doubts: &doubts });
    let is_lost_by_entries = !is_lost && by_entries.is_lost();
    let is_lost = is_lost || is_lost_by_entries;
    doubts.append(&mut by_entries.doubts);
    summary.entries = by_entries.results;
    summary.result = match idle {
        Some(_) => Verdict::NotApplicable,
        None if is_lost => Verdict::Lost,
        None if doubts.is_empty() => Verdict::Survived,
        None => Verdict::Inconclusive,
    };

    let is_blind = !history.header.rules.counting.sees_origin() && evidence.trust == Trust::Full;
    let has_outcome = !is_blind && matches!(summary.result, Verdict::Survived | Verdict::Lost);
    let is_proved = |best: &Outcome| *best != Outcome::Protected || evidence.outcomes.len() == 1;
    summary.outcome = summary.outcome.filter(|best| has_outcome && is_proved(best) && !is_lost_by_entries);
    let trust = if idle.is_some() { Trust::None } else { evidence.trust };
    let checked = Evidence { trust, ..evidence.clone() }.check(&terms, summary);
    summary.terms = checked.into_iter().map(|term| Checked { decides_result: true, ..term }).collect();
    report_doubts(history, summary, doubts);
    summary.reason =
        idle.unwrap_or_else(|| entries::reason(history, summary, wording::reason(history, summary)));
    // An outcome that was never tested fails a requirement, as any other figure does.
    if is_blind || summary.result == Verdict::NotApplicable {
        evidence.outcomes.clear();
    }
    for checked in evidence.check(&require, summary) {
        match summary.terms.iter_mut().find(|same| same.term == checked.term) {
            Some(same) => *same = Checked { required: true, decides_result: same.decides_result, ..checked },
            None => summary.terms.push(Checked { required: true, ..checked }),
        }
    }
}

/// Why the scenario does not apply, if none of its faults had anything to break.
fn untouched(history: &History) -> Option<String> {
    let is_whole = history.mark(MarkKind::Finished).is_some() && history.doubts.is_empty();
    // A write alone is no test of an outage.
    let is_about_one = history.header.rules.premise.iter().any(|it| it == Event::ReadsAfterOutage.name());
    history
        .untouched
        .first()
        .filter(|_| is_whole && (history.faults.is_empty() || is_about_one))
        .map(|kind| touched_nothing(kind))
}

pub fn touched_nothing(kind: &str) -> String {
    let known = FaultKind::ALL.into_iter().find(|known| known.name() == kind);
    format!("the service uses no {}, so {kind} touched nothing", known.map_or("such part", FaultKind::target))
}

/// A service that never recovered has no recovery time, but that was measured.
fn is_measured(term: &Checked, summary: &Summary) -> bool {
    !term.actual.is_null() || term.term.measure() == Measure::RecoveryTime && summary.recovered == Some(false)
}

/// Why the bounds of the count lie apart.
fn gap(history: &History) -> Option<Doubt> {
    history.origin_count.as_ref()?.gap.clone().or_else(|| coverage::gap(history))
}

/// Why a run that has no other doubt left this term open.
fn undecided(history: &History, term: &Checked) -> Doubt {
    let is_of_origin = matches!(term.term.parts(), ("origin", _) | ("", "outcome"));
    match gap(history).filter(|_| is_of_origin && !term.proven) {
        Some(gap) => gap,
        None if is_of_origin && !history.header.rules.counting.sees_origin() => {
            Doubt::new("the origin was not watched", "add --match with its database, or --origin-metric")
        }
        None if term.proven => Doubt::new(
            format!("the figure of {} was not measured", term.term),
            "give the run the traffic that it measures, or leave that term out",
        ),
        None => Doubt::new(
            format!("the count of queries is not exact enough to decide {}", term.term),
            "state the term in origin.queries, or count in another way",
        ),
    }
}

/// Only an inconclusive run has doubts. Where the result stands in spite of them, they are notes.
fn report_doubts(history: &History, summary: &mut Summary, mut doubts: Vec<Doubt>) {
    let gap = gap(history).into_iter();
    let mut gap: Vec<Doubt> =
        gap.filter(|gap| summary.origin.is_estimate() && !doubts.contains(gap)).collect();
    if summary.result == Verdict::Inconclusive {
        summary.doubts = doubts.drain(..).chain(gap.drain(..)).collect();
    }
    let open = doubts.iter().filter(|doubt| !summary.is_overrun() || history.doubts.contains(doubt));
    let notes = open.map(|doubt| format!("The result stands, although {}.", doubt.problem));
    let gap = gap.iter().filter(|_| !summary.is_overrun());
    let gap =
        gap.map(|gap| format!("The count is not exact, because {}. Remedy: {}.", gap.problem, gap.remedy));
    let left_out = history.untouched.iter().filter(|_| summary.result != Verdict::NotApplicable);
    let left_out = left_out.map(|kind| format!("One fault was left out: {}.", touched_nothing(kind)));
    let notes: Vec<String> = notes.chain(gap).chain(left_out).collect();
    summary.notes.extend(notes);
}

impl Evidence {
    fn new(history: &History, summary: &Summary, doubts: &[Doubt]) -> Self {
        let trust = match doubts {
            [] => Trust::Full,
            _ if doubts.iter().any(|doubt| doubt.of_generator) => Trust::None,
            _ => Trust::HarmOnly,
        };
        let most = summary.origin.at_most.filter(|_| trust == Trust::Full);
        let untimed =
            most.map_or(f64::INFINITY, |most| most.saturating_sub(history.queries.len() as u64) as f64);
        Self { trust, outcomes: outcome::possible(history, summary, untimed, trust == Trust::Full), untimed }
    }

    fn check(&self, terms: &[Term], summary: &Summary) -> Vec<Checked> {
        let check = |term| {
            requirements::check(term, summary, |actual| self.possible(summary, term.measure(), actual))
        };
        terms.iter().map(check).collect()
    }

    fn possible(&self, summary: &Summary, measure: Measure, actual: &Value) -> Possible {
        let is_judgement = measure == Measure::Judgement;
        let is_doubted = self.trust != Trust::Full && !is_judgement;
        match (measure, actual.as_f64()) {
            _ if self.trust == Trust::None && summary.result != Verdict::NotApplicable => Possible::Anything,
            _ if self.trust == Trust::None && !is_judgement => Possible::Anything,
            _ if is_judgement && summary.result == Verdict::Inconclusive => Possible::Anything,
            (Measure::Outcome, _) if !self.outcomes.is_empty() => {
                // An inconclusive run has no outcome, so it may be none of these.
                let is_open = summary.result == Verdict::Inconclusive && summary.outcome.is_none();
                let names = self.outcomes.iter().map(|outcome| outcome.name());
                Possible::OneOf(names.chain(is_open.then_some("")).map(Value::from).collect())
            }
            (Measure::RecoveryTime, None) if summary.recovered == Some(false) => {
                Possible::Between(f64::MAX, f64::MAX)
            }
            (_, Some(seen)) => self.range(summary, measure, seen),
            _ if is_doubted && (actual.is_null() || measure == Measure::Recovered && actual == true) => {
                Possible::Anything
            }
            _ => Possible::OneOf(vec![actual.clone()]),
        }
    }

    fn range(&self, summary: &Summary, measure: Measure, seen: f64) -> Possible {
        let origin = &summary.origin;
        let is_doubted = self.trust != Trust::Full;
        let least = origin.at_least.unwrap_or(0) as f64;
        let most = origin.at_most.filter(|_| !is_doubted).map_or(f64::INFINITY, |most| most as f64);
        match measure {
            Measure::Queries => Possible::Between(least, most),
            Measure::PeakQueries => {
                let unsure = origin.queries.unwrap_or(0) as f64 - least;
                Possible::Between((seen - unsure).max(0.0), seen + self.untimed)
            }
            _ if !is_doubted => Possible::Between(seen, seen),
            Measure::Successes => Possible::Between(0.0, seen),
            _ => Possible::Between(seen, f64::INFINITY),
        }
    }
}
