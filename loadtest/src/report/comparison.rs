//! A comparison as a terminal table, Markdown and CSV, and the folder that holds them.

use std::path::Path;

use anyhow::Result;

use super::html;
use super::markdown::text as escaped;
use super::sheet::{self, Sheet};
use crate::host::folder::{REPORT, write};
use crate::model::history::History;
use crate::model::plain;
use crate::model::summary::Verdict;
use crate::study::compare::{Comparison, Entry, Figure};

pub fn save(folder: &Path, comparison: &Comparison) -> Result<()> {
    write(&folder.join("comparison.json"), &(serde_json::to_string_pretty(comparison)? + "\n"))?;
    write(&folder.join("comparison.md"), &markdown(comparison))?;
    write(&folder.join("comparison.csv"), &csv(comparison)?)?;
    write(
        &folder.join(REPORT),
        &html::comparison(comparison, |run| History::read(&folder.join(&run.folder)))?,
    )
}

pub fn terminal(comparison: &Comparison) -> String {
    let text = footnotes(comparison).into_iter().chain([comparison.verdict.clone()]);
    let text: Vec<String> = text.map(|text| plain::line(&text)).collect();
    format!(
        "{}\n\n{}\n\n{}",
        plain::line(&heading(comparison)),
        table(comparison).terminal(),
        text.join("\n\n")
    )
}

pub fn markdown(comparison: &Comparison) -> String {
    let mut parts = vec![
        format!("## {}", escaped(&heading(comparison))),
        escaped(&comparison.verdict),
        table(comparison).markdown().trim_end().to_owned(),
    ];
    parts.extend(footnotes(comparison).iter().map(|text| escaped(text)));
    parts.push(format!("    {}\n", plain::line(&comparison.command)));
    parts.join("\n\n")
}

pub fn csv(comparison: &Comparison) -> Result<String> {
    let words = ["rank", "label", "setting", "value", "outcome", "result", "runs"];
    let spread = |figure: Figure| ["", "_min", "_max"].map(|end| format!("{}{end}", figure.name()));
    let header = words.map(String::from).into_iter().chain(Figure::ALL.into_iter().flat_map(spread));
    let row = |entry: &Entry| {
        let words = [
            entry.rank.map(|rank| rank.to_string()),
            Some(entry.label.clone()),
            comparison.varied.clone(),
            entry.value.clone(),
            entry.outcome.map(|outcome| outcome.name().into()),
            Some(entry.result.name().into()),
            Some(entry.runs.len().to_string()),
        ];
        let figures = Figure::ALL.into_iter().flat_map(|figure| {
            entry.figures[&figure]
                .map_or([None, None, None], |s| [s.median, s.min, s.max].map(sheet::number).map(Some))
        });
        words.into_iter().chain(figures).map(Option::unwrap_or_default).collect()
    };
    let rows = comparison.entries.iter().map(row).collect();
    Sheet { header: header.collect(), rows, first_figure: words.len() }.csv()
}

pub(super) fn heading(comparison: &Comparison) -> String {
    let kind =
        comparison.varied.as_ref().map_or("Comparison".into(), |setting| format!("Sweep of {setting}"));
    let scenario = comparison.scenario.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    let name = if comparison.name.is_empty() { String::new() } else { format!(": {}", comparison.name) };
    let of =
        |result: Verdict| (result.name(), comparison.entries.iter().filter(|it| it.result == result).count());
    format!("{kind}{scenario}{name}: {}", super::tally(Verdict::ALL.map(of)))
}

pub(super) fn footnotes(comparison: &Comparison) -> Vec<String> {
    let repeated = comparison.entries.iter().any(|entry| entry.runs.len() > 1);
    let repeats =
        repeated.then(|| "Figures are medians, with their range; the result is the worst repeat's.".into());
    let reasons = comparison
        .entries
        .iter()
        .filter(|entry| matches!(entry.result, Verdict::Lost | Verdict::NotApplicable));
    let reasons = reasons.filter_map(|entry| {
        let run = entry.runs.iter().find(|run| run.summary.result == entry.result)?;
        Some(format!("{}: {}.", comparison.title(entry), super::heading(&run.summary)))
    });
    reasons.chain(comparison.rule.clone()).chain(repeats).chain(comparison.notes.iter().cloned()).collect()
}

/// A figure's median, and its range where the repeats differed.
pub(super) fn cell(entry: &Entry, figure: Figure) -> (String, Option<String>) {
    let Some(spread) = entry.figures[&figure] else { return ("–".into(), None) };
    let floor = if figure == Figure::OriginQueries && entry.is_estimate() { "≥ " } else { "" };
    let [median, min, max] = [spread.median, spread.min, spread.max].map(|value| figure.show(value));
    (floor.to_owned() + &median, (min != max).then(|| format!("{min} to {max}")))
}

fn table(comparison: &Comparison) -> Sheet {
    let first = comparison.varied.as_deref().unwrap_or("Rank");
    let header =
        [first, "Run", "Result", "Outcome"].into_iter().chain(Figure::ALL.map(|figure| figure.words().0));
    let row = |entry: &Entry| {
        let words = [
            entry.value.clone().or(entry.rank.map(|rank| rank.to_string())),
            Some(entry.label.clone()),
            Some(if entry.result == Verdict::Lost { "LOST".into() } else { entry.result.words() }),
            entry.outcome.map(|outcome| outcome.name().into()),
        ];
        let figures = Figure::ALL.map(|figure| match cell(entry, figure) {
            (median, Some(range)) => format!("{median} ({range})"),
            (median, None) => median,
        });
        words.map(|word| word.unwrap_or("–".into())).into_iter().chain(figures).collect()
    };
    Sheet {
        header: header.map(Into::into).collect(),
        rows: comparison.entries.iter().map(row).collect(),
        first_figure: 4,
    }
}
