//! The pattern lab's figures and its tables.
//!
//! Of the 1,000 products, a fifth get four fifths of the reads. Unlike a scenario's users, each caller waits for an
//! answer before it asks again. The lab exits with 1 if Postgres lacks a write at the end, and saves `lab.json`
//! beside each pattern's run.

use serde::Serialize;

use super::sheet::Sheet;
use crate::model::history::{History, Stream};
use crate::model::summary::{Requests, Summary};
use crate::model::units::{count, duration};

/// The version of `lab.json`. Fields may be added within a version.
const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Lab {
    format: u32,
    injected_latency_ms: f64,
    pub patterns: Vec<Pattern>,
}

#[derive(Serialize)]
pub struct Pattern {
    strategy: String,
    reads_per_second: Option<f64>,
    pub summary: Summary,
}

impl Pattern {
    pub fn new(history: &History, summary: Summary) -> Self {
        let reads = || history.requests.iter().filter(|request| request.stream == Stream::Steady);
        let span = reads().map(|read| read.done).max().zip(reads().map(|read| read.planned).min());
        let reads_per_second =
            span.map(|(last, first)| (summary.steady.ok as f64 * 1e6 / (last - first) as f64).round());
        Self { strategy: summary.strategy.clone().unwrap_or_default(), reads_per_second, summary }
    }
}

impl Lab {
    pub fn new(injected_latency_ms: f64) -> Self {
        Self { format: FORMAT, injected_latency_ms, patterns: Vec::new() }
    }

    pub fn terminal(&self) -> String {
        let reads = self.sheet("Reads", &["reads/s", "hit rate"], |pattern| {
            let rate = pattern.reads_per_second.map(|rate| count(rate as u64, ""));
            let hits = pattern.summary.cache.hit_rate.map(|share| format!("{:.1}%", share * 100.0));
            (&pattern.summary.steady, vec![rate, hits])
        });
        let writes = self.sheet("Writes", &["in Postgres afterwards"], |pattern| {
            let held = pattern.summary.freshness.lost_writes.map(|lost| match lost {
                0 => format!("all {}", pattern.summary.write.ok),
                lost => format!("{} LOST", count(lost, "key")),
            });
            (&pattern.summary.write, vec![held])
        });
        let read = |summary: &Summary| summary.steady.mean_ms;
        let write = |summary: &Summary| summary.write.mean_ms;
        let ratios = [
            self.ratio("reads", "naive", "none", read),
            self.ratio("writes", "write-behind", "write-through", write),
        ];
        let injected =
            format!("Each database call had {} of latency injected.", duration(self.injected_latency_ms));
        let closing: Vec<String> = [injected].into_iter().chain(ratios.into_iter().flatten()).collect();
        [reads.terminal(), writes.terminal(), closing.join("\n")].join("\n\n")
    }

    fn sheet(
        &self,
        title: &str,
        more: &[&str],
        row: impl Fn(&Pattern) -> (&Requests, Vec<Option<String>>),
    ) -> Sheet {
        let header = [title, "failed", "mean", "p50", "p95", "p99"].into_iter().chain(more.iter().copied());
        let rows = self.patterns.iter().map(|pattern| {
            let (calls, more) = row(pattern);
            let times = [calls.mean_ms, calls.p50_ms, calls.p95_ms, calls.p99_ms].map(|ms| ms.map(duration));
            let figures = times.into_iter().chain(more).map(|figure| figure.unwrap_or("-".into()));
            [pattern.strategy.clone(), count(calls.failed, "")].into_iter().chain(figures).collect()
        });
        Sheet { header: header.map(Into::into).collect(), rows: rows.collect(), first_figure: 1 }
    }

    fn ratio(
        &self,
        calls: &str,
        fast: &str,
        slow: &str,
        mean: fn(&Summary) -> Option<f64>,
    ) -> Option<String> {
        let of = |name| mean(&self.patterns.iter().find(|pattern| pattern.strategy == name)?.summary);
        Some(format!(
            "By the mean, {calls} were {:.1} times as fast under {fast} as under {slow}.",
            of(slow)? / of(fast)?
        ))
    }
}
