//! An audit for the terminal, a pull request and a CI system: one line, row or test for each scenario of each page.

mod exports;
pub mod map;
mod terminal;

use std::path::Path;

use anyhow::Result;

pub use exports::{junit, markdown};
pub use terminal::terminal;

use super::html;
use crate::host::folder;
use crate::model::summary::{EntryResult, Verdict};
use crate::model::units::{count, listed, thousands};
use crate::study::audit::{Audit, Change, ChangeKind, ScenarioResult};

/// Of the entries that share a line, so many are named.
const NAMED: usize = 4;

pub fn save(folder: &Path, audit: &Audit) -> Result<()> {
    folder::write(&folder.join("audit.json"), &(serde_json::to_string_pretty(audit)? + "\n"))?;
    folder::write(&folder.join(folder::REPORT), &html::audit(audit)?)
}

/// The whole result in a sentence.
pub fn headline(audit: &Audit) -> String {
    if audit.results.is_empty() {
        let pages = count(audit.map.pages.len() as u64, "page");
        return format!("Mapped {} on {pages}.", count(audit.map.entries.len() as u64, "entry"));
    }
    let untested: Vec<&str> = audit.results.iter().filter_map(|result| result.needs).collect();
    let mut flags = untested.clone();
    flags.sort_unstable();
    flags.dedup();
    let untested_clause = (!untested.is_empty())
        .then(|| format!("; {} not tested, for want of {}", untested.len(), listed(&flags, NAMED)));
    if audit.none_applied() {
        return format!("No scenario applied, so nothing was tested{}.", untested_clause.unwrap_or_default());
    }
    let [lost, survived, unclear] =
        [Verdict::Lost, Verdict::Survived, Verdict::Inconclusive].map(|it| audit.count(it));
    let idle = audit.count(Verdict::NotApplicable) - untested.len();
    let applied = count((lost + survived + unclear) as u64, "scenario");
    let losses = || audit.results.iter().filter(|result| result.result == Verdict::Lost);
    let accepted = losses().filter(|result| result.is_accepted()).count();
    let known = losses().filter(|result| result.is_known && !result.is_accepted()).count();
    let pages = paths(audit).len();
    let parts = [
        Some(if lost > 0 {
            format!("Lost {lost} of {applied}")
        } else {
            format!("Survived {survived} of {applied}")
        }),
        (pages > 1).then(|| format!(" on {pages} pages")),
        (accepted > 0).then(|| format!(" ({accepted} accepted)")),
        (known > 0).then(|| format!(" ({known} as in the baseline)")),
        (lost > 0 && survived > 0).then(|| format!(", and survived {survived}")),
        (unclear > 0).then(|| format!("; {unclear} inconclusive")),
        (idle > 0).then(|| format!("; {idle} more did not apply")),
        untested_clause,
    ];
    parts.into_iter().flatten().collect::<String>() + "."
}

/// Those that have results.
pub fn paths(audit: &Audit) -> Vec<&str> {
    let mut paths: Vec<&str> = audit.results.iter().map(|result| result.path.as_str()).collect();
    paths.dedup();
    paths
}

/// With its page, where there are several.
fn name(audit: &Audit, result: &ScenarioResult) -> String {
    if paths(audit).len() > 1 {
        format!("{} on {}", result.scenario, result.path)
    } else {
        result.scenario.clone()
    }
}

pub fn label(result: &ScenarioResult) -> String {
    let words = result.result.words();
    match result.result {
        Verdict::Lost | Verdict::Inconclusive if result.is_accepted() => format!("{words}, accepted"),
        Verdict::Lost | Verdict::Inconclusive if result.is_known => format!("{words}, as before"),
        Verdict::NotApplicable if result.needs.is_some() => "not tested".into(),
        _ => words,
    }
}

/// One entry's result, or that of several small ones.
#[derive(serde::Serialize)]
pub struct EntryLine {
    pub ids: String,
    pub result: Verdict,
    pub reason: String,
}

/// None if the page has one entry, whose result is the page's.
pub fn entry_lines(audit: &Audit, result: &ScenarioResult) -> Vec<EntryLine> {
    let is_small = |(place, entry): &(usize, &EntryResult)| {
        let is_a_lookup = audit.map.entries.iter().any(|known| known.id == entry.id && known.is_small);
        *place > 0 && (is_a_lookup || entry.result == Verdict::NotApplicable)
    };
    let entries = result.entries.iter().enumerate().filter(|_| result.entries.len() > 1);
    let (small, large): (Vec<_>, Vec<_>) = entries.partition(is_small);
    let results = [Verdict::Lost, Verdict::Inconclusive, Verdict::Survived, Verdict::NotApplicable];
    let groups = results
        .map(|result| small.iter().map(|(_, entry)| *entry).filter(|it| it.result == result).collect());
    let line = |group: Vec<&EntryResult>| {
        let first = group.first()?;
        let most = group.iter().map(|entry| entry.fills).max()?;
        let reason = match first.result {
            _ if group.len() == 1 => first.reason.clone(),
            Verdict::Lost => {
                format!("{} small entries, each filled up to {} times", group.len(), thousands(most))
            }
            Verdict::Survived => format!("{} small entries", group.len()),
            Verdict::Inconclusive => format!("{} small entries, which could not be proved safe", group.len()),
            Verdict::NotApplicable => format!("{} entries, which did not expire", group.len()),
        };
        let ids: Vec<&String> = group.iter().map(|entry| &entry.id).collect();
        Some(EntryLine { ids: listed(&ids, NAMED), result: first.result, reason })
    };
    large.into_iter().map(|(_, entry)| vec![entry]).chain(groups).filter_map(line).collect()
}

/// What differs from the baseline, if there is one.
pub fn changes(audit: &Audit) -> Vec<String> {
    let line = |Change { kind, scenario, path, entry, what }: &Change| {
        let kind = match kind {
            ChangeKind::Mended => "Mended",
            ChangeKind::NewLoss => "New loss",
            ChangeKind::Worse => "Worse",
            ChangeKind::NoLongerApplies => "No longer applies",
        };
        format!(
            "{kind}: {scenario}{} on {path}: {what}",
            entry.as_ref().map_or(String::new(), |id| format!(":{id}"))
        )
    };
    match &audit.changes {
        Some(changes) if changes.is_empty() => {
            vec!["No result is mended or clearly worse since the baseline.".into()]
        }
        changes => changes.iter().flatten().map(line).collect(),
    }
}

/// Where the cures can be seen at work, if a scenario was lost.
pub fn worked_cure(audit: &Audit) -> Option<&'static str> {
    let cure = "To see every cure at work, read examples/cure/herd_cache.py in stampede's source: one Python module \
        on redis-py that survives this audit. docs/field-guide.md has the safest settings of well-known libraries.";
    (audit.count(Verdict::Lost) > 0).then_some(cure)
}
