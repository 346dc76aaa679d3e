//! A matrix as a terminal grid, Markdown and CSV, and the folder that holds them.

use std::path::Path;

use anyhow::Result;

use super::html;
use super::markdown::text as escaped;
use super::sheet::{self, Sheet};
use crate::host::folder::{REPORT, write};
use crate::model::plain;
use crate::study::compare::Figure;
use crate::study::matrix::{Cell, Matrix, State};

pub(super) const KEY: &str = "✓ survived, ✗ lost, ? no verdict, · not run yet, – does not apply.";

pub fn save(folder: &Path, matrix: &Matrix) -> Result<()> {
    write(&folder.join("matrix.json"), &(serde_json::to_string_pretty(matrix)? + "\n"))?;
    write(&folder.join("matrix.md"), &markdown(matrix))?;
    write(&folder.join("matrix.csv"), &csv(matrix)?)?;
    write(&folder.join(REPORT), &html::matrix(matrix)?)
}

pub fn terminal(matrix: &Matrix) -> String {
    let lines =
        |lines: Vec<String>| lines.iter().map(|line| plain::line(line)).collect::<Vec<_>>().join("\n");
    let records = matrix.strategies.iter().map(|name| format!("{name} {}.", matrix.record(name)));
    let parts = [
        tally(matrix),
        grid(matrix, |cell| sign(cell.state).into()).terminal(),
        KEY.into(),
        lines(records.collect()),
        lines(matrix.troubles()),
        plain::line(&matrix.advice),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn tally(matrix: &Matrix) -> String {
    let of = |state: State| (state.name(), matrix.cells.iter().filter(|cell| cell.state == state).count());
    super::tally(State::ALL.map(of))
}

/// Stands alone: it links to no run, so it can be published without them.
pub fn markdown(matrix: &Matrix) -> String {
    let queries = |cell: &Cell| {
        let judged = cell.summary.as_ref().filter(|_| cell.state.is_judged());
        let queries = judged.and_then(|summary| Figure::OriginQueries.of(summary));
        let queries = queries.map(|queries| format!("\u{a0}{}", Figure::OriginQueries.show(queries)));
        sign(cell.state).to_owned() + &queries.unwrap_or_default()
    };
    let record = |name: &String| format!("- **{}** {}.", escaped(name), escaped(&matrix.record(name)));
    let mut parts = vec![
        grid(matrix, queries).markdown().trim_end().to_owned(),
        format!("{KEY} The number is the run's origin queries."),
        escaped(&matrix.advice),
        matrix.strategies.iter().map(record).collect::<Vec<_>>().join("\n"),
    ];
    parts.extend(matrix.troubles().iter().map(|text| escaped(text)));
    parts.push(format!("Made by:\n\n    {}\n", plain::line(&matrix.command)));
    parts.join("\n\n")
}

pub fn csv(matrix: &Matrix) -> Result<String> {
    let words = ["scenario", "strategy", "state", "reason", "outcome", "folder"];
    let row = |cell: &Cell| {
        let summary = cell.summary.as_ref();
        let words = [
            Some(cell.scenario.clone()),
            Some(cell.strategy.clone()),
            Some(cell.state.name().into()),
            cell.reason.clone(),
            summary.and_then(|summary| summary.outcome).map(|outcome| outcome.name().into()),
            cell.folder.clone(),
        ];
        let figures = Figure::ALL.map(|figure| figure.of(summary?).map(sheet::number));
        words.into_iter().chain(figures).map(Option::unwrap_or_default).collect()
    };
    let header = words.into_iter().chain(Figure::ALL.map(Figure::name)).map(Into::into).collect();
    Sheet { header, rows: matrix.cells.iter().map(row).collect(), first_figure: words.len() }.csv()
}

pub(super) fn sign(state: State) -> &'static str {
    match state {
        State::Survived => "✓",
        State::Lost => "✗",
        State::Inconclusive | State::Error => "?",
        State::Pending => "·",
        State::NotApplicable => "–",
    }
}

fn grid(matrix: &Matrix, show: impl Fn(&Cell) -> String) -> Sheet {
    let row = |row: &[Cell]| [row[0].scenario.clone()].into_iter().chain(row.iter().map(&show)).collect();
    let header = ["Scenario".to_owned()].into_iter().chain(matrix.strategies.iter().cloned()).collect();
    Sheet { header, rows: matrix.rows().map(row).collect(), first_figure: 1 }
}
