//! The report of a comparison or a sweep.

use anyhow::Result;
use serde_json::{Value, json};

use crate::model::history::History;
use crate::report::chart::{Chart, Series, Shape, Unit, X, colour, distribution, share_axes, timelines};
use crate::report::comparison::{cell, footnotes, heading};
use crate::study::compare::{Comparison, Entry, Figure, Run};

/// More would neither be legible nor fit in the page's 2 MB.
const MOST_DRAWN: usize = 12;
const DRAWN: [&str; 7] = ["pool", "origin", "failures", "latency", "bystanders", "redis", "distribution"];

/// Only the runs that are drawn are read, one at a time.
pub fn comparison(comparison: &Comparison, history_of: impl Fn(&Run) -> Result<History>) -> Result<String> {
    let entries = &comparison.entries;
    let typical: Vec<(&Entry, &Run)> =
        entries.iter().filter_map(|entry| Some((entry, entry.typical()?))).collect();
    let drawn = &typical[..typical.len().min(MOST_DRAWN)];
    let runs: Vec<&Run> = typical.iter().map(|(_, run)| *run).collect();
    let (shared, differing) = settings(&runs);
    let context = json!({
        "heading": heading(comparison),
        "verdict": comparison.verdict,
        "varied": comparison.varied,
        "command": comparison.command,
        "footnotes": footnotes(comparison),
        "columns": Figure::ALL.map(Figure::words),
        "rows": entries.iter().map(|entry| row(comparison, entry)).collect::<Vec<_>>(),
        "repeated": entries.iter().any(|entry| entry.runs.len() > 1),
        "curves": if comparison.varied.is_some() { curves(entries) } else { Vec::new() },
        "drawn": drawn.len(),
        "panels": panels(comparison, drawn, history_of)?,
        "shared": shared,
        "differing": differing,
    });
    super::page("comparison.html", context)
}

fn row(comparison: &Comparison, entry: &Entry) -> Value {
    let cells = Figure::ALL.map(|figure| {
        let finite = |entry: &Entry| entry.median(figure).filter(|median| median.is_finite());
        let most = comparison.entries.iter().filter_map(finite).fold(f64::MIN_POSITIVE, f64::max);
        let (median, range) = cell(entry, figure);
        let percent = entry.median(figure).map_or(0.0, |median| (100.0 * median / most).min(100.0).round());
        json!({ "median": median, "range": range, "percent": percent })
    });
    json!({
        "place": entry.value.clone().or(entry.rank.map(|rank| rank.to_string())),
        "label": entry.label,
        "title": comparison.title(entry),
        "outcome": entry.outcome,
        "result": entry.result,
        "links": entry.runs.iter().map(|run| super::link(&run.folder)).collect::<Vec<_>>(),
        "cells": cells,
    })
}

/// For each kind of chart, one for each run that has it, all on the same axes.
fn panels(
    comparison: &Comparison,
    drawn: &[(&Entry, &Run)],
    history_of: impl Fn(&Run) -> Result<History>,
) -> Result<Vec<Value>> {
    let mut charts: Vec<(&Entry, Chart)> = Vec::new();
    for (entry, run) in drawn {
        let history = history_of(run)?;
        let own =
            timelines(&history, &run.summary).into_iter().chain([distribution(&history, run.summary.slo_ms)]);
        charts.extend(own.map(|chart| (*entry, chart)));
    }
    share_axes(&mut charts.iter_mut().map(|(_, chart)| chart).collect::<Vec<_>>());
    let panel = |id: &str| {
        let same = charts.iter().filter(|(_, chart)| chart.id == id);
        let plots = same.map(|(entry, chart)| json!({ "title": comparison.title(entry), "chart": chart }));
        Some(plots.collect::<Value>()).filter(|plots| !plots[0].is_null())
    };
    Ok(DRAWN.into_iter().filter_map(panel).collect())
}

/// Each figure against the setting that was swept, with a line for each strategy.
fn curves(entries: &[Entry]) -> Vec<Chart> {
    let lines: Vec<&[Entry]> = entries.chunk_by(|a, b| a.label == b.label).collect();
    let longest = lines.iter().max_by_key(|line| line.len()).copied().unwrap_or_default();
    let labels: Vec<String> = longest.iter().filter_map(|entry| entry.value.clone()).collect();
    let curve = |figure: Figure| {
        let series = lines.iter().enumerate().map(|(index, line)| {
            let at = |label: &String| {
                let entry = line.iter().find(|entry| entry.value.as_ref() == Some(label))?;
                let trusted = entry.runs.iter().any(|run| run.summary.doubts.is_empty());
                entry.median(figure).filter(|median| trusted && median.is_finite())
            };
            let shape = if index % 2 == 0 { Shape::Line } else { Shape::Dashes };
            Series::new(&line[0].label, index % (colour::GREY + 1), shape, labels.iter().map(at).collect())
        });
        let id = figure.name();
        let (title, about) = figure.words();
        let unit = if figure.is_time() { Unit::Ms } else { Unit::Count };
        Chart {
            x: X::Labels { labels: labels.clone() },
            ..Chart::new(id, title, about, unit, series.collect())
        }
    };
    Figure::ALL.into_iter().map(curve).filter(|chart| !chart.is_empty()).collect()
}

type Shared<'a> = Vec<(&'a str, &'a str)>;
type Differing<'a> = Vec<(&'a str, Vec<Option<&'a str>>)>;

/// The settings and versions on which all runs agree, and each run's value of the others.
fn settings<'a>(runs: &[&'a Run]) -> (Shared<'a>, Differing<'a>) {
    let of = |run: &'a Run| run.header.settings.iter().chain(&run.header.versions);
    let mut seen = Vec::new();
    let mut shared = Vec::new();
    let mut differing = Vec::new();
    for (name, value) in runs.iter().flat_map(|run| of(run)) {
        if seen.contains(&name) {
            continue;
        }
        seen.push(name);
        let own = |run: &&'a Run| of(run).find(|(other, _)| other == name).map(|(_, value)| value.as_str());
        let values: Vec<Option<&str>> = runs.iter().map(own).collect();
        if values.iter().all(|other| *other == Some(value)) {
            shared.push((name.as_str(), value.as_str()));
        } else {
            differing.push((name.as_str(), values));
        }
    }
    (shared, differing)
}
