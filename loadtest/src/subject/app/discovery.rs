//! Finds the cached statement and the lock: what a cold request does and a warm one does not.
//! It only compares samples. `probe.rs` takes them.

use std::time::Duration;

use super::keys::Listing;
use crate::net::postgres::{Execution, Statement};

/// What a driver or a lock asks of Postgres, which is nobody's cached work.
const HOUSEKEEPING: [&str; 12] = [
    "pg_catalog.pg_",
    "pg_type",
    "pg_class",
    "pg_attribute",
    "pg_namespace",
    "pg_settings",
    "information_schema",
    "_advisory_",
    "set_config(",
    "current_setting(",
    "current_schema",
    "version()",
];

/// The executions during each of some requests.
pub type Samples = [Vec<Execution>];

/// One statement that runs once in each fill.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub shape: String,
    /// Where the statement also runs with other values, the hash of those that count.
    pub values: Option<u64>,
}

impl Choice {
    pub fn is(&self, execution: &Execution) -> bool {
        self.shape == execution.statement.shape && self.values.is_none_or(|values| values == execution.values)
    }
}

/// Whether it reads the service's own data.
pub fn is_read(statement: &Statement) -> bool {
    let shape = statement.shape.to_lowercase();
    let reads = ["select", "with", "table", "call", "declare", "copy"].iter().any(|verb| statement.is(verb));
    let has_source = !statement.is("select") || shape.contains("from") || shape.contains('(');
    // A query of the service's may well use one of these, but then it has a source of its own too.
    let is_housekeeping = HOUSEKEEPING.iter().any(|word| shape.contains(word))
        && (!shape.contains(" from ")
            || ["pg_", "information_schema"].iter().any(|word| reads_from(&shape, word)));
    reads && has_source && !is_housekeeping
}

fn reads_from(shape: &str, prefix: &str) -> bool {
    let after = shape.match_indices("from ").map(|(at, word)| &shape[at + word.len()..]);
    after.map(|source| source.trim_start_matches('"')).any(|source| source.starts_with(prefix))
}

/// Whether most requests do it. A few warm ones may meet a worker that is still cold, or a timer's work.
pub fn is_usual(samples: &Samples, is: impl Fn(&Execution) -> bool) -> bool {
    2 * samples.iter().filter(|sample| sample.iter().any(&is)).count() > samples.len()
}

/// Of the `eligible` statements that every cold request ran once and warm ones do not run, the last.
/// All of a fill's data has been read by then, so a write that lands in its hold races the whole fill.
pub fn choose(cold: &Samples, warm: &Samples, eligible: &dyn Fn(&Statement) -> bool) -> Option<Choice> {
    let fits = |choice: &Choice| {
        cold.iter().all(|sample| sample.iter().filter(|execution| choice.is(execution)).count() == 1)
            && !is_usual(warm, |execution| choice.is(execution))
    };
    let candidates = cold.last()?.iter().rev().filter(|execution| eligible(&execution.statement));
    let choices = candidates.flat_map(|execution| {
        [None, Some(execution.values)]
            .map(|values| Choice { shape: execution.statement.shape.clone(), values })
    });
    choices.into_iter().find(fits)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// No lock showed in Redis.
    None,
    Of(Duration),
    /// The lock is held until its holder deletes it.
    Endless,
}

/// A lock is a key that a fill makes before its query returns. `during` has the longest life that each
/// key showed then. `again` has the keys that a warm request makes too, such as a rate limiter's.
pub fn lease(before: &Listing, during: &Listing, after: &Listing, again: &Listing) -> Lease {
    let made = || during.iter().filter(|(key, _)| !before.contains_key(key) && !again.contains_key(key));
    let released: Vec<_> =
        made().filter(|(key, _)| !after.contains_key(key)).map(|(_, life)| *life).collect();
    // Otherwise the entry replaces it, or it is left to lapse. A counter with no expiry is no lock.
    let lasting = || made().filter_map(|(_, life)| *life).min();
    // A little of it had gone by the time it was seen.
    let whole =
        |left: Duration| Lease::Of(Duration::from_millis((left.as_millis() as u64).next_multiple_of(100)));
    match released.iter().flatten().max().copied() {
        Some(left) => whole(left),
        None if !released.is_empty() => Lease::Endless,
        None => lasting().map_or(Lease::None, whole),
    }
}

#[cfg(test)]
mod tests {
    use super::super::keys::Key;
    use super::*;

    fn sample(statements: &[(&str, u64)]) -> Vec<Execution> {
        let execution = |(shape, values): &(&str, u64)| Execution {
            statement: Statement { shape: (*shape).into(), ..Statement::default() }.into(),
            values: *values,
            timeout: None,
        };
        statements.iter().map(execution).collect()
    }

    fn chosen(cold: &[&[(&str, u64)]], warm: &[(&str, u64)]) -> Option<(String, Option<u64>)> {
        let cold: Vec<_> = cold.iter().map(|each| sample(each)).collect();
        choose(&cold, &[sample(warm), sample(warm), cold[0].clone()], &is_read)
            .map(|it| (it.shape, it.values))
    }

    #[test]
    fn the_choice_is_the_last_read_that_every_fill_runs_once() {
        let (session, top) =
            (("select * from sessions where id = ?", 1), "select * from orders where at > ?");
        let fill = |now, once: &'static str| {
            [
                session,
                ("SELECT set_config(?, false)", 0),
                ("select count(*) from orders", 0),
                (top, now),
                (once, 0),
                ("WITH RECURSIVE tree AS (SELECT oid FROM pg_catalog.pg_type) SELECT * FROM tree", 0),
                ("SELECT pg_advisory_unlock_all()", 0),
                ("select ?", 0),
                ("COMMIT", 0),
            ]
        };
        let cold = [fill(1, "select * from settings"), fill(2, "select * from jobs")];
        assert_eq!(chosen(&[&cold[0], &cold[1]], &[session]), Some((top.into(), None)));
        assert_eq!(chosen(&[&cold[0], &cold[1]], &cold[0]), None);
        assert!(is_read(
            &sample(&[("select * from orders where shop = current_setting(?)", 0)])[0].statement
        ));
    }

    #[test]
    fn a_statement_that_runs_for_other_rows_too_is_known_by_its_values() {
        let row = |id| ("select * from products where id = ?", id);
        let fill = [row(7), row(8), row(9)];
        assert_eq!(chosen(&[&fill, &fill], &[row(9)]), Some((row(8).0.into(), Some(8))));
    }

    #[test]
    fn a_lease_is_the_life_of_the_key_that_only_a_fill_makes() {
        let keys = |keys: &[(&str, u64)]| -> Listing {
            let life = |seconds: u64| (seconds > 0).then_some(Duration::from_secs(seconds));
            keys.iter()
                .map(|(name, seconds)| (Key { database: 0, name: (*name).into() }, life(*seconds)))
                .collect()
        };
        let (before, limiter) = (keys(&[("session", 5)]), keys(&[("rate", 1)]));
        let of = |during: &[_], after: &[_]| lease(&before, &keys(during), &keys(after), &limiter);
        let seconds = |seconds| Lease::Of(Duration::from_secs(seconds));
        assert_eq!(of(&[("session", 5), ("rate", 1), ("fence", 0)], &[("fence", 0)]), Lease::None);
        assert_eq!(of(&[("lock", 3), ("fence", 2)], &[("fence", 2), ("top", 60)]), seconds(3));
        assert_eq!(of(&[("top", 4)], &[("top", 60)]), seconds(4));
        assert_eq!(of(&[("lock", 0)], &[("top", 60)]), Lease::Endless);
    }
}
