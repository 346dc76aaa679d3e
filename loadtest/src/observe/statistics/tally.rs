//! What the sources at someone else's Postgres prove together, and what they leave open.
//!
//! Samples give a lower bound. An upper one comes from `pg_stat_statements`, if nothing shows that it left a query
//! out, or from the turnstile, if every query had to pass it.
//!
//! Some drivers prepare a statement in one or two transactions before they run it, and each of those waits for the
//! table too. So for the lower bound, up to three brief waits in a row on one session count as one query. For the
//! upper bound each wait counts. The exception is when users were waiting throughout the later step and none was
//! answered, which shows that the steps were one fill.
//!
//! `pg_stat_statements` leaves out a query that fails, and stampede notices that only if it ran for about 200 ms or
//! on a session of its own.
//!
//! `pg_stat_statements` counts statements that differ only by a comment as one. So where the text is in a comment, or
//! several comments are seen, its count can clear a service but not convict it.

use std::collections::HashMap;

use super::executions::{Executions, MANY_COMMENTS};
use super::scope::{HIDDEN, Scope, is_legible};
use super::view::{Total, Totals};
use crate::model::history::{Doubt, OriginCount, Statement, millis};
use crate::net::sql::text as sql_text;

const STATEMENTS_SHOWN: usize = 5;
/// Parsing and planning are seen by samples, but are not in a statement's time.
const UNTIMED_MS: f64 = 200.0;

#[derive(Default)]
pub struct Tally {
    pub executions: Executions,
    /// How often each statement that does not match was seen to begin.
    pub others: HashMap<String, u64>,
    /// How far each statement rose in `pg_stat_statements`.
    pub rises: Option<Vec<Total>>,
    pub was_reset: bool,
    /// Absent without a turnstile. Otherwise, why it could not vouch for the count, if so.
    pub turnstile: Option<Result<(), Doubt>>,
}

impl Tally {
    pub fn take_totals(&mut self, scope: &Scope, before: Totals, after: Totals) {
        let fell = |(id, then): (&i64, &Total)| after.get(id).is_none_or(|now| now.calls < then.calls);
        self.was_reset = before.iter().filter(|(_, then)| scope.matches(&then.text)).any(fell);
        let rise = |(id, now): (i64, Total)| {
            // A count that fell began again from nothing.
            let then = before.get(&id).filter(|then| then.calls <= now.calls).cloned().unwrap_or_default();
            Total { calls: now.calls - then.calls, took_ms: now.took_ms - then.took_ms, ..now }
        };
        self.rises = Some(after.into_iter().map(rise).filter(|rise| rise.calls > 0).collect());
    }

    pub fn count(&self, scope: &Scope) -> OriginCount {
        let seen = &self.executions;
        let rises: Vec<&Total> =
            self.rises.iter().flatten().filter(|rise| scope.matches(&rise.text)).collect();
        let completed: u64 = rises.iter().map(|rise| rise.calls).sum();
        let sampled = seen.counted.len() as u64;
        let by_statement = match completed >= sampled {
            true => merged(rises.iter().map(|rise| (&rise.text, rise.calls))),
            false => merged(seen.counted.iter().map(|text| (text, 1))),
        };
        let queries = completed.max(sampled);
        let (at_most, method) = match (&self.turnstile, scope.has_totals()) {
            (Some(turnstile), _) => (
                turnstile.clone().and_then(|()| self.all_passed_the_turnstile(queries)),
                "the sessions that waited for the stalled table".into(),
            ),
            (None, true) => (
                self.all_completed(scope, &rises),
                format!("pg_stat_statements ({completed}), and samples of pg_stat_activity ({sampled})"),
            ),
            (None, false) => {
                (Err(self.only_samples()), "samples of pg_stat_activity, which miss short queries".into())
            }
        };
        let mut closing = OriginCount { queries: Some(queries), method, ..OriginCount::default() };
        closing.at_most = at_most.clone().ok();
        closing.gap = at_most.err();
        if self.turnstile.is_some() && closing.gap.is_none() && !seen.repeats.is_empty() {
            closing.repeats = seen.repeats.clone();
            closing.gap = Some(Doubt::new(
                "a session waited for the table more than once, which may be one query's steps or several queries",
                "install pg_stat_statements, or count with --origin-metric",
            ));
        }
        // Only one of several statements need be the cached one, and it may be the rarest.
        if let [_, .., rarest] = &by_statement[..] {
            closing.unsure = queries - rarest.calls;
            let problem = format!("{} different statements matched", by_statement.len());
            closing.gap.get_or_insert(Doubt::new(problem, "match a text that only the cached statement has"));
            closing.statements = by_statement.into_iter().take(STATEMENTS_SHOWN).collect();
        } else if queries == 0 {
            closing.statements = self.listed();
        }
        // pg_stat_statements adds up statements that differ only by a comment, under the text that it saw first.
        let surely_cached = if completed > 0 && (2..MANY_COMMENTS).contains(&seen.comments.len()) {
            1
        } else if rises.iter().any(|rise| !scope.matches(&sql_text::without_comments(&rise.text))) {
            sampled
        } else {
            queries
        };
        if surely_cached < queries {
            closing.unsure = closing.unsure.max(queries - surely_cached);
            closing.gap.get_or_insert(Doubt::new(
                "pg_stat_statements counts statements that differ only by a comment as one",
                "match the cached statement's own comment and add --stall TABLE, or count with --origin-metric",
            ));
        }
        closing
    }

    fn all_passed_the_turnstile(&self, queries: u64) -> Result<u64, Doubt> {
        let seen = &self.executions;
        let (problem, remedy) = if seen.unheld > 0 || queries == 0 && seen.statements_begun() > 0 {
            ("a matching query did not wait for the stalled table", "name a table that it reads")
        } else if seen.has_repeat_in_transaction {
            ("a session ran the query again within one transaction", "install pg_stat_statements")
        } else {
            return Ok(queries + seen.repeats.len() as u64);
        };
        Err(Doubt::new(problem, remedy))
    }

    fn all_completed(&self, scope: &Scope, rises: &[&Total]) -> Result<u64, Doubt> {
        let seen = &self.executions;
        let completed: u64 = rises.iter().map(|rise| rise.calls).sum();
        let took_ms: f64 = rises.iter().map(|rise| rise.took_ms).sum();
        let sessions = seen.begun.values().filter(|begun| **begun > 0).count();
        if self.rises.iter().flatten().any(|rise| rise.text == HIDDEN) {
            Err(Doubt::new("queries of other roles ran, which this role cannot read", scope.grant()))
        } else if self.was_reset {
            Err(Doubt::new("pg_stat_statements was reset, or dropped the statement", "run it again"))
        } else if seen.cancelled > 0
            || seen.counted.len().max(sessions) as u64 > completed
            || millis(seen.ran) > took_ms + UNTIMED_MS
        {
            Err(Doubt::new(
                "pg_stat_statements left out a query that was seen, as it does those that fail or are cancelled",
                "look in Postgres's log for why, and check pg_stat_statements.track",
            ))
        } else {
            Ok(completed)
        }
    }

    fn only_samples(&self) -> Doubt {
        let remedy = match self.rises {
            Some(_) => "match a text without constants, which pg_stat_statements replaces",
            None => "add --stall TABLE, or install pg_stat_statements",
        };
        Doubt::new("samples alone can miss a quick query", remedy)
    }

    /// The statements that ran most.
    pub fn listed(&self) -> Vec<Statement> {
        let mut statements = match &self.rises {
            Some(rises) => {
                merged(rises.iter().filter(|it| is_legible(&it.text)).map(|it| (&it.text, it.calls)))
            }
            None if self.others.is_empty() => merged(self.executions.counted.iter().map(|text| (text, 1))),
            None => merged(self.others.iter().map(|(text, begun)| (text, *begun))),
        };
        statements.truncate(STATEMENTS_SHOWN);
        statements
    }
}

/// Whatever their constants, and the most frequent first.
fn merged<'a>(calls: impl Iterator<Item = (&'a String, u64)>) -> Vec<Statement> {
    let mut by_identity = HashMap::<String, Statement>::new();
    for (text, calls) in calls {
        let first = || Statement { text: sql_text::shown(text), calls: 0 };
        by_identity.entry(sql_text::identity(text)).or_insert_with(first).calls += calls;
    }
    let mut statements: Vec<_> = by_identity.into_values().collect();
    statements.sort_by(|a, b| b.calls.cmp(&a.calls).then_with(|| a.text.cmp(&b.text)));
    statements
}
