//! What a page draws, as plain data. Its size does not grow with the history, and no peak is averaged away.

mod axis;
mod bars;
mod distribution;
mod lanes;
mod limit;
#[cfg(test)]
mod tests;
mod timeline;

use serde::Serialize;

pub use distribution::distribution;
pub use lanes::lanes;
pub use limit::{against_rate, against_time};
pub use timeline::timelines;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Chart {
    pub id: &'static str,
    pub title: String,
    /// How to read it.
    pub about: String,
    pub unit: Unit,
    pub log: bool,
    pub x: X,
    /// The ends of the value axis, which charts share when they are compared.
    pub low: f64,
    pub high: f64,
    pub series: Vec<Series>,
    pub bars: Vec<Bar>,
    pub limit: Option<Line>,
    /// The trigger and the faults, in seconds.
    pub marks: Vec<Line>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Count,
    PerSecond,
    Ms,
    Cores,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum X {
    /// `buckets` of `step` seconds each from the start of load, on an axis that runs to `end`.
    Time {
        step: f64,
        buckets: usize,
        end: f64,
    },
    Labels {
        labels: Vec<String>,
    },
    /// On a logarithmic axis. A series need not have a value at each.
    Rates {
        rates: Vec<u32>,
        labels: Vec<String>,
    },
}

impl Default for X {
    fn default() -> Self {
        Self::Labels { labels: Vec::new() }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Series {
    pub label: String,
    /// An index into the page's palette.
    pub colour: usize,
    pub shape: Shape,
    /// `None` where nothing was measured.
    pub values: Vec<Option<f64>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Area,
    Line,
    Dashes,
    Dots,
}

/// The palette of `page.css`, by position.
pub mod colour {
    pub const BLUE: usize = 0;
    pub const ORANGE: usize = 1;
    pub const GREEN: usize = 2;
    pub const PINK: usize = 3;
    pub const RED: usize = 4;
    pub const SKY: usize = 5;
    pub const GREY: usize = 6;
}

/// One origin query, in seconds.
#[derive(Clone, Debug, Serialize)]
pub struct Bar {
    pub start: f64,
    pub end: f64,
    pub failed: bool,
    pub label: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub at: f64,
    pub label: String,
    pub fault: bool,
}

impl Series {
    pub fn new(label: impl Into<String>, colour: usize, shape: Shape, values: Vec<Option<f64>>) -> Self {
        Self { label: label.into(), colour, shape, values }
    }
}

impl Chart {
    pub fn new(id: &'static str, title: &str, about: &str, unit: Unit, mut series: Vec<Series>) -> Self {
        series.retain(|series| series.values.iter().any(Option::is_some));
        Self { id, title: title.into(), about: about.into(), unit, series, ..Self::default() }.fitted()
    }

    pub fn with_limit(self, label: &str, at: Option<f64>) -> Self {
        Self { limit: at.map(|at| Line { at, label: label.into(), fault: false }), ..self }.fitted()
    }

    pub fn logarithmic(self) -> Self {
        Self { log: true, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.series.is_empty() && self.bars.is_empty()
    }

    fn fitted(self) -> Self {
        let values = || {
            let measured = self.series.iter().flat_map(|series| series.values.iter().flatten().copied());
            measured.chain(self.limit.as_ref().map(|limit| limit.at))
        };
        let low = values().reduce(f64::min).unwrap_or(0.0);
        let high = values().fold(0.0, f64::max);
        Self { low, high, ..self }
    }
}

/// Gives charts of the same figure the same axes, so that they can be compared by eye.
pub fn share_axes(charts: &mut [&mut Chart]) {
    let end = |chart: &Chart| if let X::Time { end, .. } = chart.x { end } else { 0.0 };
    let latest = charts.iter().map(|chart| end(chart)).fold(0.0, f64::max);
    let ranges: Vec<_> = charts.iter().map(|chart| (chart.id, chart.low, chart.high)).collect();
    for chart in charts {
        for (_, low, high) in ranges.iter().filter(|(id, ..)| *id == chart.id) {
            (chart.low, chart.high) = (chart.low.min(*low), chart.high.max(*high));
        }
        if let X::Time { end, .. } = &mut chart.x {
            *end = latest;
        }
    }
}

/// Cuts a text from elsewhere to a length that a chart can hold.
fn clip(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.to_owned(), |(at, _)| format!("{}…", &text[..at]))
}
