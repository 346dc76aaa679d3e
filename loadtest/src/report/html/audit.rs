//! The report of a whole audit: its map, each scenario's result and lanes, and for a loss its cause and cure.

use anyhow::Result;
use serde_json::{Value, json};

use crate::model::map::{Entry, Page};
use crate::model::summary::{Summary, Verdict};
use crate::report::audit::{changes, entry_lines, headline, label, map, paths, worked_cure};
use crate::report::chart::lanes;
use crate::study::audit::{Audit, ScenarioResult};

pub fn audit(audit: &Audit) -> Result<String> {
    let is_alone = paths(audit).len() == 1;
    let result = |(result, number): (&ScenarioResult, u32)| {
        // A page's folder is there only if there are several.
        let names =
            result.folder.iter().flat_map(|folder| folder.iter().rev().take(if is_alone { 1 } else { 2 }));
        let folder = names
            .map(|name| name.to_string_lossy().into_owned())
            .reduce(|inner, outer| format!("{outer}/{inner}"));
        json!({
            "scenario": result.scenario,
            "path": result.path,
            "result": result.result,
            "label": label(result),
            "reason": result.reason,
            "entries": entry_lines(audit, result),
            "link": folder.map(|folder| super::link(&folder)),
            "id": format!("result-{number}"),
            "summary": result.summary,
            "lanes": result.history.as_ref().map(lanes),
            "unproven": result.summary.as_ref().map(unproven),
            "causes": result.causes,
        })
    };
    let context = json!({
        "name": audit.name,
        "headline": headline(audit),
        "changes": changes(audit),
        "has_many_pages": !is_alone,
        "results": audit.results.iter().zip(1..).map(result).collect::<Vec<_>>(),
        "worked_cure": worked_cure(audit),
        "entries": audit.map.entries.iter().map(|it| entry(audit, it)).collect::<Vec<_>>(),
        "pages": audit.map.pages.iter().map(page).collect::<Vec<_>>(),
        "observations": audit.map.observations,
        "timers": audit.map.timers,
        "facts": audit.facts,
        "origin_model": audit.origin_model,
        "command": audit.command,
        "versions": audit.versions,
    });
    super::page("audit.html", context)
}

fn entry(audit: &Audit, entry: &Entry) -> Value {
    let results = audit.results.iter().flat_map(|result| {
        let own =
            result.entries.iter().filter(|own| own.id == entry.id && own.result != Verdict::NotApplicable);
        own.map(|own| (own.result, result.scenario.as_str()))
    });
    let mut results: Vec<_> = results.collect();
    results.sort_by_key(|(result, scenario)| (std::cmp::Reverse(*result), *scenario));
    results.dedup();
    json!({
        "id": entry.id,
        "about": map::about(entry),
        "keys": entry.keys,
        "statements": entry.statements,
        "is_small": entry.is_small,
        "results": results,
    })
}

fn page(page: &Page) -> Value {
    json!({
        "path": page.path,
        "entries": page.entries,
        "uncached": page.uncached,
        "set_up": page.set_up,
        "versions": page.versions,
        "audited_as": page.audited_as,
        "cold": page.cold,
        "warm": page.warm,
    })
}

fn unproven(summary: &Summary) -> String {
    let noted = summary.notes.iter().find_map(|note| note.strip_prefix("The result stands, although "));
    let doubted = summary.doubts.first().map(|doubt| doubt.problem.as_str());
    let why = doubted.or(noted).unwrap_or(&summary.reason).trim_end_matches('.');
    format!("A term is unproven if the run might have broken it unseen. Here, {why}.")
}
