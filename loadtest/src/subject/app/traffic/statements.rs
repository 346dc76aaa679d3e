//! What a statement does, as far as its shape says.

use std::hash::{DefaultHasher, Hasher};

use crate::net::postgres::Statement;
use crate::net::sql::lexer::{self, Backslash};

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
const READS: [&str; 6] = ["select", "with", "table", "call", "declare", "copy"];
const WRITES: [&str; 5] = ["insert", "update", "delete", "merge", "refresh"];
const CLAUSES: [&str; 9] = ["select", "from", "where", "group", "having", "order", "limit", "set", "values"];
const AGGREGATES: [&str; 8] = ["count(", "sum(", "avg(", "min(", "max(", "_agg(", "group by ", " over ("];

const WEIGHT_OF_AGGREGATE: u32 = 12;
/// An ORM joins many tables to fetch one row, so further joins say little.
const MOST_JOINS: usize = 2;

/// Whether it reads the service's own data.
pub fn is_read(statement: &Statement) -> bool {
    let shape = statement.shape.to_lowercase();
    let has_source = !statement.is("select") || shape.contains("from") || shape.contains('(');
    // A query of the service's may well use one of these, but then it has a source of its own too.
    let is_housekeeping = HOUSEKEEPING.iter().any(|word| shape.contains(word))
        && (!shape.contains(" from ")
            || ["pg_", "information_schema"].iter().any(|word| reads_from(&shape, word)));
    READS.iter().any(|verb| statement.is(verb)) && has_source && !is_housekeeping
}

/// Whether it reads or changes the service's own data.
pub fn is_data(statement: &Statement) -> bool {
    is_change(statement) || is_read(statement)
}

pub fn is_change(statement: &Statement) -> bool {
    WRITES.iter().any(|verb| statement.is(verb))
}

/// Whether it could make another session wait, or turn it away.
pub fn is_lock(statement: &Statement) -> bool {
    let shape = statement.shape.to_lowercase();
    let takes_one = ["_advisory_lock", "_advisory_xact_lock", " for update", " for no key update"];
    takes_one.iter().any(|words| shape.contains(words))
        || ["lock", "insert", "update"].iter().any(|it| statement.is(it))
}

fn reads_from(shape: &str, prefix: &str) -> bool {
    let after = shape.match_indices("from ").map(|(at, word)| &shape[at + word.len()..]);
    after.map(|source| source.trim_start_matches('"')).any(|source| source.starts_with(prefix))
}

pub fn aggregates(statement: &Statement) -> bool {
    let shape = statement.shape.to_lowercase();
    AGGREGATES.iter().any(|word| shape.contains(word))
}

/// A guess at its cost on real data. A lookup weighs 1.
pub fn weight(statement: &Statement) -> u32 {
    let shape = statement.shape.to_lowercase();
    let joins = shape.matches(" join ").count() + shape.matches("(select ").count();
    1 + joins.min(MOST_JOINS) as u32 + WEIGHT_OF_AGGREGATE * u32::from(aggregates(statement))
}

/// A hash of the words of each clause, whatever their order within it.
pub(super) fn form(statement: &Statement) -> u64 {
    let mut clause = 0;
    let tokens = lexer::tokens(&statement.shape, Backslash::Plain).filter(|token| !token.is_layout());
    let hashes = tokens.map(|token| {
        clause = CLAUSES.iter().position(|word| token.text.eq_ignore_ascii_case(word)).unwrap_or(clause);
        let mut hasher = DefaultHasher::new();
        hasher.write_usize(clause);
        hasher.write(token.text.as_bytes());
        hasher.finish()
    });
    hashes.fold(0, u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_services_own_data_counts_as_a_read() {
        let reads = ["select count(*) from orders", "select * from orders where shop = current_setting('a')"];
        let others = [
            "SELECT set_config('a', 'b', false)",
            "WITH RECURSIVE tree AS (SELECT oid FROM pg_catalog.pg_type) SELECT * FROM tree",
            "SELECT pg_advisory_unlock_all()",
            "select 1",
            "COMMIT",
        ];
        assert_eq!(reads.map(|sql| is_read(&Statement::of(sql))), [true; 2]);
        assert_eq!(others.map(|sql| is_data(&Statement::of(sql))), [false; 5]);
    }

    #[test]
    fn the_order_of_columns_makes_no_other_form_but_their_clause_does() {
        let form = |sql| form(&Statement::of(sql));
        assert_eq!(form("select a, b from t where c = 1"), form("select b,a /* x */ from t where c = 2"));
        assert_ne!(form("select a from t where b = 1"), form("select b from t where a = 1"));
    }
}
