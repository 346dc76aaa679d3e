//! Rendering only: nothing here measures or judges.

pub mod chart;
pub mod comparison;
#[cfg(test)]
pub mod example;
mod figures;
pub mod html;
pub mod junit;
pub mod lab;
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
use crate::model::summary::Summary;

/// A run's name, unless it only repeats the scenario and the strategy.
pub fn given_name(header: &Header) -> Option<&str> {
    let stock = header.strategy.as_ref().map(|strategy| format!("{} under {strategy}", header.scenario));
    Some(header.name.as_str()).filter(|name| !name.is_empty() && Some(*name) != stock.as_deref())
}

/// Judges a history, and writes its summary and report into `folder`.
pub fn conclude(folder: &Path, history: &History) -> Result<Summary> {
    let summary = judge::summarize(history);
    folder::write(&folder.join(folder::SUMMARY), &(serde_json::to_string_pretty(&summary)? + "\n"))?;
    folder::write(&folder.join(folder::REPORT), &html::render(history, &summary)?)?;
    Ok(summary)
}
