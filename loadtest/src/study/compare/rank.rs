//! The rule that orders entries, and the sentence that sums a comparison up. Neither looks at a name.

use super::{Comparison, Entry, Figure};
use crate::model::summary::{Outcome, Verdict};

pub const RULE: &str = "Ranked by surviving the scenario, then by outcome (protected, duplicated, degraded, \
    stampede), then by fewest failed requests, stale reads and origin queries, then by p99 in steps of 100 ms. \
    The ranking holds for this scenario and these settings only.";

const P99_STEP_MS: f64 = 100.0;

/// Lower is better. An entry without a verdict has no place.
fn merit(entry: &Entry) -> Option<(Verdict, u8, [u64; 4])> {
    let outcome = entry.outcome.map_or(u8::MAX, |outcome| outcome as u8);
    // Doubled, because a median may end in a half. What was not measured comes last.
    let counted = |figure| entry.median(figure).map_or(u64::MAX, |median| (2.0 * median) as u64);
    let p99 = entry.median(Figure::P99Ms).map_or(u64::MAX, |ms| (ms / P99_STEP_MS) as u64);
    let figures = [counted(Figure::Failed), counted(Figure::StaleReads), counted(Figure::OriginQueries), p99];
    matches!(entry.result, Verdict::Survived | Verdict::Lost).then_some((entry.result, outcome, figures))
}

pub fn rank(entries: &mut [Entry]) {
    let merits: Vec<_> = entries.iter().filter_map(merit).collect();
    for entry in entries.iter_mut() {
        entry.rank = merit(entry).map(|own| 1 + merits.iter().filter(|other| **other < own).count());
    }
    entries.sort_by_key(|entry| entry.rank.unwrap_or(usize::MAX));
}

pub fn verdict(comparison: &Comparison) -> String {
    let entries = &comparison.entries;
    if let Some(setting) = &comparison.varied {
        return sweep(setting, entries);
    }
    if comparison.scenario.is_none() {
        return "These runs are of different scenarios, so they are shown but not ranked.".into();
    }
    let ranked: Vec<&Entry> = entries.iter().filter(|entry| entry.rank.is_some()).collect();
    let level_with = |one: &Entry| -> Vec<&str> {
        ranked.iter().filter(|entry| entry.rank == one.rank).map(|entry| &*entry.label).collect()
    };
    match ranked[..] {
        [] => "No run has a verdict, so none is ranked.".into(),
        [only] => format!("Only {} has a verdict: {}.", only.label, cost(only)),
        [first, .., last] if first.rank == last.rank => {
            format!("{} are level, with {}.", list(&level_with(first)), cost(first))
        }
        [first, .., last] => {
            let best = list(&level_with(first));
            let worst = list(&level_with(last));
            if cost(first) == cost(last) {
                return format!("{best} did best and {worst} worst, each with {}.", cost(first));
            }
            format!("{best} did best, with {}; {worst} did worst, with {}.", cost(first), cost(last))
        }
    }
}

fn cost(entry: &Entry) -> String {
    let amount = |figure: Figure, one: &str, many: &str| match entry.median(figure) {
        None => format!("uncounted {many}"),
        Some(0.0) => format!("no {one}"),
        Some(1.0) => format!("1 {one}"),
        Some(median) => format!("{} {many}", figure.show(median)),
    };
    let floor =
        if entry.is_estimate() && entry.median(Figure::OriginQueries) > Some(0.0) { "at least " } else { "" };
    let mut costs = vec![
        floor.to_owned() + &amount(Figure::OriginQueries, "origin query", "origin queries"),
        amount(Figure::Failed, "failed request", "failed requests"),
    ];
    if entry.median(Figure::StaleReads) > Some(0.0) {
        costs.push(amount(Figure::StaleReads, "stale read", "stale reads"));
    }
    list(&costs)
}

fn sweep(setting: &str, entries: &[Entry]) -> String {
    let clause = |row: &[Entry]| {
        let values = |wanted: fn(Option<Outcome>) -> bool| -> Vec<&str> {
            row.iter()
                .filter(|entry| wanted(entry.outcome))
                .filter_map(|entry| entry.value.as_deref())
                .collect()
        };
        let protected = values(|outcome| outcome == Some(Outcome::Protected));
        let unknown = values(|outcome| outcome.is_none());
        let at = match protected.len() {
            0 if unknown.len() == row.len() => return format!("{} has no verdict", row[0].label),
            0 => "no value".into(),
            all if all == row.len() && all > 1 => "every value".into(),
            _ => list(&protected),
        };
        let caveat =
            if unknown.is_empty() { String::new() } else { format!(" (no verdict at {})", list(&unknown)) };
        format!("{} was protected at {at}{caveat}", row[0].label)
    };
    let clauses: Vec<String> = entries.chunk_by(|a, b| a.label == b.label).map(clause).collect();
    format!("As {setting} varied, {}.", clauses.join("; "))
}

/// "a, b and c".
pub fn list(words: &[impl AsRef<str>]) -> String {
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    match words.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => words.concat(),
    }
}
