//! The rules of evidence, for every command. `docs/evidence.md` gives them in words.
//!
//! Each figure is taken as the range of values that the history leaves possible. A term is decided only if it
//! comes out the same over that whole range, so a pass needs an upper bound and a failure needs a lower one.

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
