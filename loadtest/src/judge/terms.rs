//! What a run is held to. Where the default applies, a requirement replaces only the part about its own figure.
//!
//! The default, `outcome==protected`, has three parts: the origin's budget, no failed request, and each stream's p99
//! within the SLO. With a requirement on a figure, those that remain become terms of their own.
//!
//! Each part is replaced by a requirement on these:
//!
//! - Queries within the origin budget: `origin.queries`; under `run`, also `origin.peak_per_key`.
//! - No failed request: `requests.failed`; for one stream or one kind alone, such as `herd.failed` or
//!   `herd.failures.timeout`.
//! - Each stream's p99 within the SLO: `requests.p99_ms`; for one stream alone, such as `herd.p99_ms`.
//! - All three: `outcome`.
//!
//! Under `attack` the parts that remain also decide the exit status, unless `result` is required. If the origin is
//! not watched, a run with requirements is judged on failures and latency alone.

use super::outcome;
use crate::model::history::{Doubt, Failure, History, Stream};
use crate::model::summary::Summary;
use crate::model::term::{Measure, Term};
use crate::model::units::duration;

pub struct Terms {
    /// These decide the result.
    pub survive: Vec<Term>,
    /// These decide the exit status.
    pub require: Vec<Term>,
    /// Why a part of the default could not be decided.
    pub doubt: Option<Doubt>,
}

pub fn of(history: &History, summary: &Summary) -> Terms {
    let rules = &history.header.rules;
    let survive = Term::all(&rules.terms()).collect();
    let mut terms = Terms { survive, require: Term::all(&rules.require).collect(), doubt: None };
    if !rules.keeps_rest_of_default() {
        return terms;
    }
    let stated = Stated(terms.require.clone());
    let streams: Vec<Stream> =
        Stream::ALL.into_iter().filter(|stream| summary.stream(*stream).scheduled > 0).collect();
    let mut rest: Vec<String> = budget(history, &stated).into_iter().collect();
    rest.extend(no_failures(&stated, &streams));
    for stream in streams.into_iter().filter(|stream| !stated.of_scope(stream.name(), "p99_ms")) {
        let Some(p99_ms) = summary.stream(stream).p99_ms else { continue };
        if p99_ms <= summary.slo_ms || outcome::slo_is_known(history) {
            rest.push(format!("{}.p99_ms<={}", stream.name(), summary.slo_ms));
        } else {
            let problem = format!("a p99 was {}, and the query's own time is not known", duration(p99_ms));
            terms.doubt = Some(Doubt::new(problem, "give --slo"));
        }
    }
    if rules.requires_default && !stated.has("result") {
        terms.require.extend(Term::all(&rest));
    }
    terms.survive.extend(Term::all(&rest));
    terms
}

struct Stated(Vec<Term>);

impl Stated {
    fn has(&self, field: &str) -> bool {
        self.0.iter().any(|term| term.field == field)
    }

    /// A figure of all requests is one of each stream too.
    fn of_scope(&self, scope: &str, figure: &str) -> bool {
        self.has(&format!("{scope}.{figure}")) || self.has(&format!("requests.{figure}"))
    }
}

fn budget(history: &History, stated: &Stated) -> Option<String> {
    let rules = &history.header.rules;
    let field = if rules.counting.limits_total() { "origin.queries" } else { "origin.peak_per_key" };
    let is_replaced = stated.has(field) || stated.has("origin.queries");
    // With no view of the origin, a run with requirements is a test of latency and errors.
    (rules.counting.sees_origin() && !is_replaced).then(|| format!("{field}<={}", rules.origin_budget))
}

/// The fewest terms that forbid every failure which no requirement speaks of.
fn no_failures(stated: &Stated, streams: &[Stream]) -> Vec<String> {
    let kinds = Failure::ALL.map(|kind| format!("failures.{}", kind.name()));
    let mut scopes: Vec<&str> = streams.iter().map(|stream| stream.name()).collect();
    let is_named = |scope: &&str| {
        stated.0.iter().any(|term| term.measure() == Measure::Failures && term.parts().0 == *scope)
    };
    if !scopes.iter().any(is_named) {
        scopes = vec!["requests"];
    }
    let mut terms = Vec::new();
    for scope in scopes.into_iter().filter(|scope| !stated.of_scope(scope, "failed")) {
        let unstated: Vec<&String> = kinds.iter().filter(|kind| !stated.of_scope(scope, kind)).collect();
        if unstated.len() == kinds.len() {
            terms.push(format!("{scope}.failed==0"));
        } else {
            terms.extend(unstated.iter().map(|kind| format!("{scope}.{kind}==0")));
        }
    }
    terms
}
