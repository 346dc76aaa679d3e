//! An audit for the terminal, a pull request and a CI system: one line, row or test for each scenario.

use std::path::Path;

use anyhow::Result;
use comfy_table::{Cell, Color, ColumnConstraint, ContentArrangement, Table, presets};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus};

use super::sheet::Sheet;
use super::{html, junit, markdown};
use crate::host::folder;
use crate::judge::Status;
use crate::model::plain;
use crate::model::summary::Verdict;
use crate::model::units::count;
use crate::study::audit::{Audit, Entry};

pub fn save(folder: &Path, audit: &Audit) -> Result<()> {
    folder::write(&folder.join("audit.json"), &(serde_json::to_string_pretty(audit)? + "\n"))?;
    folder::write(&folder.join(folder::REPORT), &html::audit(audit)?)
}

/// The whole result in a sentence.
pub fn headline(audit: &Audit) -> String {
    if audit.none_applied() {
        return "No scenario applied, so nothing was tested.".into();
    }
    let [lost, survived, unclear, idle] =
        [Verdict::Lost, Verdict::Survived, Verdict::Inconclusive, Verdict::NotApplicable]
            .map(|it| audit.count(it));
    let applied = count((lost + survived + unclear) as u64, "scenario");
    let accepted =
        audit.results.iter().filter(|entry| entry.is_accepted && entry.result == Verdict::Lost).count();
    let parts = [
        Some(if lost > 0 {
            format!("Lost {lost} of {applied}")
        } else {
            format!("Survived {survived} of {applied}")
        }),
        (accepted > 0).then(|| format!(" ({accepted} accepted)")),
        (lost > 0 && survived > 0).then(|| format!(", and survived {survived}")),
        (unclear > 0).then(|| format!("; {unclear} inconclusive")),
        (idle > 0).then(|| format!("; {idle} more did not apply")),
    ];
    parts.into_iter().flatten().collect::<String>() + "."
}

pub fn label(entry: &Entry) -> String {
    match entry.result {
        Verdict::Lost | Verdict::Inconclusive if entry.is_accepted => {
            format!("{}, accepted", entry.result.words())
        }
        result => result.words(),
    }
}

/// Where the cures can be seen at work, if a scenario was lost.
pub fn worked_cure(audit: &Audit) -> Option<&'static str> {
    let cure = "To see every cure at work, read examples/cure/herd_cache.py in stampede's source: one Python module \
        on redis-py that survives this audit. docs/field-guide.md has the safest settings of well-known libraries.";
    (audit.count(Verdict::Lost) > 0).then_some(cure)
}

/// What to do about the losses and the gate.
fn next_steps(audit: &Audit) -> Vec<String> {
    let names = |result, is_accepted| {
        let entries = audit.results.iter().filter(|it| it.result == result && it.is_accepted == is_accepted);
        Some(entries.map(|entry| entry.scenario.as_str()).collect::<Vec<_>>())
            .filter(|names| !names.is_empty())
    };
    let adopt = names(Verdict::Lost, false)
        .map(|lost| format!("To fail only on new losses, add these to `accept` in stampede.toml: {lost:?}"));
    let tighten = names(Verdict::Survived, true).map(|mended| {
        format!("These are accepted but survived, so stop accepting them: {}", mended.join(", "))
    });
    worked_cure(audit).map(String::from).into_iter().chain(adopt).chain(tighten).collect()
}

pub fn terminal(audit: &Audit, may_colour: bool) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    if !may_colour || std::env::var_os("NO_COLOR").is_some_and(|set| !set.is_empty()) {
        table.force_no_tty();
    }
    for entry in &audit.results {
        let result = match entry.result {
            Verdict::Lost if !entry.is_accepted => Cell::new("LOST").fg(Color::Red),
            Verdict::Survived => Cell::new(label(entry)).fg(Color::Green),
            Verdict::NotApplicable => Cell::new(label(entry)),
            _ => Cell::new(label(entry)).fg(Color::Yellow),
        };
        table.add_row([
            Cell::new(plain::line(&entry.scenario)),
            result,
            Cell::new(plain::line(&entry.reason)),
        ]);
    }
    table.set_constraints([ColumnConstraint::ContentWidth; 2]);
    let ending = [headline(audit)].into_iter().chain(next_steps(audit)).map(|line| plain::line(&line));
    format!("{}\n\n{}", table.trim_fmt(), ending.collect::<Vec<_>>().join("\n"))
}

pub fn markdown(audit: &Audit) -> String {
    let text = markdown::text;
    let rows =
        audit.results.iter().map(|entry| vec![entry.scenario.clone(), label(entry), entry.reason.clone()]);
    let header = ["Scenario", "Result", "What was seen"].map(String::from).into();
    let table = Sheet { header, rows: rows.collect(), first_figure: 3 }.markdown();
    let advice = audit.results.iter().flat_map(|entry| {
        let advice = audit.advice(entry).into_iter();
        advice.map(|advice| format!("- **{}**: {} {}", text(&entry.scenario), advice.cause, advice.cure))
    });
    let facts = audit.facts.iter().map(|(name, value)| format!("- {name}: {}", text(value)));
    let name = if audit.name.is_empty() { "Stampede audit" } else { &audit.name };
    let parts = [
        format!("### {}: {}", text(name), headline(audit)),
        table.trim_end().into(),
        advice.collect::<Vec<_>>().join("\n"),
        worked_cure(audit).map(text).unwrap_or_default(),
        format!("What the audit found:\n\n{}", facts.collect::<Vec<_>>().join("\n")),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}

/// It has a failure or an error exactly when the exit status is not 0.
pub fn junit(audit: &Audit) -> Result<String> {
    let case = |entry: &Entry| {
        let advice =
            audit.advice(entry).into_iter().map(|advice| format!("{} {}", advice.cause, advice.cure));
        let name = &entry.scenario;
        let advice = advice.collect::<Vec<_>>().join("\n");
        match (entry.status(), entry.result) {
            (Status::Held, Verdict::Survived) => TestCase::new(name, TestCaseStatus::success()),
            (Status::Held, _) => junit::skipped(name, &format!("{}: {}", label(entry), entry.reason)),
            (_, Verdict::Lost) => junit::unsuccessful(name, NonSuccessKind::Failure, &entry.reason, &advice),
            _ => junit::unsuccessful(name, NonSuccessKind::Error, &entry.reason, &label(entry)),
        }
    };
    let mut cases: Vec<TestCase> = audit.results.iter().map(case).collect();
    if audit.none_applied() {
        cases.push(junit::unsuccessful("a scenario applies", NonSuccessKind::Error, &headline(audit), ""));
    }
    junit::document(if audit.name.is_empty() { "audit" } else { &audit.name }, cases, &headline(audit))
}
