//! The report of a whole audit: each scenario's result, its lanes, and for a loss its cause and cure.

use anyhow::Result;
use serde_json::json;

use crate::host::folder;
use crate::report::audit::{headline, label, worked_cure};
use crate::report::chart::lanes;
use crate::study::audit::{Audit, Entry};
use crate::subject::app::LIMITS;

pub fn audit(audit: &Audit) -> Result<String> {
    let entry = |entry: &Entry| {
        let slug = folder::slug(&entry.scenario);
        json!({
            "scenario": entry.scenario,
            "result": entry.result,
            "label": label(entry),
            "reason": entry.reason,
            "link": entry.folder.as_ref().map(|_| super::link(&slug)),
            "id": slug,
            "summary": entry.summary,
            "lanes": entry.history.as_ref().map(lanes),
            "advice": audit.advice(entry),
        })
    };
    let context = json!({
        "name": audit.name,
        "headline": headline(audit),
        "entries": audit.results.iter().map(entry).collect::<Vec<_>>(),
        "worked_cure": worked_cure(audit),
        "facts": audit.facts,
        "limits": LIMITS,
        "command": audit.command,
        "versions": audit.versions,
    });
    super::page("audit.html", context)
}
