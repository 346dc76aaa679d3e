//! An audit's results as a table, with each entry under its scenario, and what to do next.

use std::collections::HashSet;

use comfy_table::{Cell, Color, ColumnConstraint, ContentArrangement, Table, presets};

use super::{changes, entry_lines, headline, label, map, paths, worked_cure};
use crate::judge::Status;
use crate::model::plain;
use crate::model::summary::Verdict;
use crate::study::audit::{Audit, ScenarioResult};

/// With more than this to accept, a baseline is the simpler gate.
const MOST_TO_ACCEPT: usize = 12;

pub fn terminal(audit: &Audit, may_colour: bool) -> String {
    let paths = paths(audit);
    let of_page = |path: &&str| {
        let table = table(audit, audit.results.iter().filter(|result| result.path == *path), may_colour);
        if paths.len() > 1 { format!("{}\n{table}", plain::line(path)) } else { table }
    };
    let ending =
        map::observations(&audit.map).chain(changes(audit)).chain([headline(audit)]).chain(next_steps(audit));
    let ending = ending.map(|line| plain::line(&line)).collect::<Vec<_>>().join("\n");
    paths.iter().map(of_page).chain([ending]).collect::<Vec<_>>().join("\n\n")
}

fn table<'a>(audit: &Audit, results: impl Iterator<Item = &'a ScenarioResult>, may_colour: bool) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    if !may_colour || std::env::var_os("NO_COLOR").is_some_and(|set| !set.is_empty()) {
        table.force_no_tty();
    }
    let mut cured = HashSet::new();
    for result in results {
        let label = match result.result {
            Verdict::Lost if result.status() == Status::RequirementFailed => Cell::new("LOST").fg(Color::Red),
            Verdict::Survived => Cell::new(label(result)).fg(Color::Green),
            Verdict::NotApplicable => Cell::new(label(result)),
            _ => Cell::new(label(result)).fg(Color::Yellow),
        };
        table.add_row([
            Cell::new(plain::line(&result.scenario)),
            label,
            Cell::new(plain::line(&result.reason)),
        ]);
        for line in entry_lines(audit, result) {
            let words = if line.result == Verdict::NotApplicable { "-".into() } else { line.result.words() };
            table.add_row([
                String::new(),
                format!("  {words}"),
                plain::line(&format!("{}: {}", line.ids, line.reason)),
            ]);
        }
        for cause in &result.causes {
            let told = format!("{}: {}", cause.kind.name(), cause.evidence);
            table.add_row([String::new(), "  cause".into(), plain::line(&told)]);
            if cured.insert(cause.cure) {
                table.add_row(["", "  cure", cause.cure]);
            }
        }
    }
    table.set_constraints([ColumnConstraint::ContentWidth; 2]);
    table.trim_fmt()
}

/// What to do about the losses and the gate.
fn next_steps(audit: &Audit) -> Vec<String> {
    let mut to_accept = Vec::new();
    let mut to_drop = Vec::new();
    for result in &audit.results {
        let named = |id: &String| format!("{}:{id}", result.scenario);
        let losers: Vec<String> = result.unaccepted(Verdict::Lost).map(|entry| named(&entry.id)).collect();
        // A whole scenario would be accepted for every entry of every page.
        let is_whole = audit.map.entries.len() <= 1 || losers.is_empty();
        if result.status() == Status::RequirementFailed {
            to_accept.extend(if is_whole { vec![result.scenario.clone()] } else { losers });
        }
        let same = || audit.results.iter().filter(|other| other.scenario == result.scenario);
        if result.accepted.whole && same().all(|other| other.result == Verdict::Survived) {
            to_drop.push(result.scenario.clone());
        }
        let has_survived = |id: &&String| {
            let mut entries =
                same().flat_map(|other| &other.entries).filter(|entry| entry.id == **id).peekable();
            entries.peek().is_some() && entries.all(|entry| entry.result == Verdict::Survived)
        };
        to_drop.extend(result.accepted.entries.iter().filter(has_survived).map(named));
    }
    for names in [&mut to_accept, &mut to_drop] {
        names.sort();
        names.dedup();
    }
    let adopt = match to_accept.len() {
        _ if audit.changes.is_some() => None,
        0 => None,
        1..=MOST_TO_ACCEPT => Some(format!(
            "To fail only on new losses, give this audit's audit.json to --baseline, or add these to `accept` in stampede.toml: {to_accept:?}"
        )),
        _ => Some("To fail only on new losses, give this audit's audit.json to --baseline.".into()),
    };
    let tighten = (!to_drop.is_empty())
        .then(|| format!("These are accepted but survived, so stop accepting them: {}", to_drop.join(", ")));
    worked_cure(audit).map(String::from).into_iter().chain(adopt).chain(tighten).collect()
}
