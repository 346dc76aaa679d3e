//! Rendering only: nothing here measures or judges.

pub mod audit;
pub mod chart;
pub mod comparison;
#[cfg(test)]
pub mod example;
mod figures;
pub mod html;
pub mod junit;
pub mod lab;
pub mod limit;
pub mod live;
pub mod markdown;
pub mod matrix;
pub mod sheet;
pub mod table;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;

use crate::host::folder;
use crate::judge;
use crate::model::history::{Header, History};
use crate::model::summary::{Checked, Summary, Verdict};

/// A run's name, unless it only repeats the scenario and the strategy.
pub fn given_name(header: &Header) -> Option<&str> {
    let stock = header.strategy.as_ref().map(|strategy| format!("{} under {strategy}", header.scenario));
    Some(header.name.as_str()).filter(|name| !name.is_empty() && Some(*name) != stock.as_deref())
}

/// The result, and why unless it is a pass: what every report opens with.
pub fn heading(summary: &Summary) -> String {
    let result = summary.result.words().to_uppercase();
    match (summary.result, summary.outcome) {
        (Verdict::Survived, Some(outcome)) => format!("{result} ({})", outcome.name()),
        (Verdict::Survived, None) => result,
        _ => format!("{result}, because {}", summary.reason),
    }
}

/// The reason, as a sentence that stands alone.
pub fn sentence(Summary { result, reason, .. }: &Summary) -> String {
    match result {
        Verdict::Survived => format!("{}.", capitalised(reason)),
        Verdict::Lost => format!("Lost, because {reason}."),
        Verdict::NotApplicable => format!("This scenario does not apply, because {reason}."),
        Verdict::Inconclusive => format!("This run proves nothing, because {reason}."),
    }
}

fn capitalised(words: &str) -> String {
    let mut letters = words.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// How many runs had each result: "2 survived, 1 LOST".
fn tally(results: impl IntoIterator<Item = (&'static str, usize)>) -> String {
    let words = results.into_iter().filter(|(_, runs)| *runs > 0).map(|(name, runs)| match name {
        "lost" => format!("{runs} LOST"),
        _ => format!("{runs} {}", name.replace('_', " ")),
    });
    words.collect::<Vec<_>>().join(", ")
}

/// The terms of survival, unless they only repeat the requirements.
fn own_terms(summary: &Summary) -> Vec<&Checked> {
    let has_own = summary.terms.iter().any(|term| !term.required);
    summary.terms.iter().filter(|term| has_own && term.decides_result).collect()
}

/// Judges a history, and writes its summary and report into `folder`.
pub fn conclude(folder: &Path, history: &History) -> Result<Summary> {
    let summary = judge::summarize(history);
    folder::write(&folder.join(folder::SUMMARY), &(serde_json::to_string_pretty(&summary)? + "\n"))?;
    folder::write(&folder.join(folder::REPORT), &html::render(history, &summary)?)?;
    Ok(summary)
}
