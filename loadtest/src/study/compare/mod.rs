//! Sets runs side by side and ranks them. A comparison is a pure function of its runs' histories.
//!
//! Each strategy runs on a fresh Postgres and Redis, with the same data and the same arrivals. If a run cannot be
//! made, the finished ones are still compared. A comparison or a sweep may have up to 100 runs, and draws the
//! first 12. A note warns if the herds differed in size, or the query's time by more than a quarter.
//!
//! `--repeat N` goes through the strategies N times, so that a slow minute on the machine does not fall on one of
//! them alone. Each figure is then a median with its range, and the result is that of the worst repeat. An
//! inconclusive repeat is named and left out.
//!
//! The figures, by their names in CSV and JSON:
//!
//! - `origin_queries`: queries that reached the database. `≥` marks an estimate.
//! - `failed`: failed requests of all streams.
//! - `p99_ms`: that of the slowest stream.
//! - `max_age_ms`: the age of the oldest value that was served.
//! - `stale_reads`: reads of a value that a write had replaced.
//! - `redis_commands`: over the whole run, so a run that takes longer to recover has more.
//! - `recovery_ms`: `never` if the run ended without a recovery.

mod figure;
mod rank;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use figure::{Figure, Spread};
pub use rank::list;

use crate::host::folder;
use crate::judge::Status;
use crate::model::history::Header;
use crate::model::summary::{Outcome, Summary, Verdict};
use crate::model::units::duration;

/// The version of `comparison.json`. Fields may be added within a version.
const FORMAT: u32 = 2;

pub const MOST_RUNS: usize = 100;
/// The slowest time at rest over the fastest, beyond which runs did not meet the same query.
const UNEVEN: f64 = 1.25;

/// What is kept of a run. Its history is let go, so that many long runs fit in memory.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// Relative to the comparison's own folder.
    pub folder: String,
    pub summary: Summary,
    #[serde(skip)]
    pub header: Header,
}

/// The folder of a comparison's `number`th run.
pub fn subfolder(number: usize, label: &str) -> String {
    format!("{number}-{}", folder::slug(label))
}

/// A label, with its value if this is a sweep.
pub fn title(label: &str, varied: Option<&str>, value: Option<&str>) -> String {
    varied.zip(value).map_or(label.into(), |(setting, value)| format!("{label}, {setting} {value}"))
}

/// One row: a strategy or a saved run, at one value of a sweep, with its repeats.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub label: String,
    pub value: Option<String>,
    /// Entries that the rule cannot tell apart share a rank.
    pub rank: Option<usize>,
    /// The worst among the repeats that count.
    pub result: Verdict,
    pub outcome: Option<Outcome>,
    pub figures: BTreeMap<Figure, Option<Spread>>,
    pub runs: Vec<Run>,
}

impl Entry {
    pub fn new(label: String, value: Option<String>, runs: Vec<Run>) -> Self {
        let summaries = || counted(&runs).map(|run| &run.summary);
        let spread = |figure: Figure| Spread::of(summaries().filter_map(|summary| figure.of(summary)));
        Self {
            label,
            value,
            rank: None,
            result: summaries().map(|summary| summary.result).max().unwrap_or_default(),
            outcome: summaries().filter_map(|summary| summary.outcome).max(),
            figures: Figure::ALL.map(|figure| (figure, spread(figure))).into(),
            runs,
        }
    }

    pub fn median(&self, figure: Figure) -> Option<f64> {
        self.figures[&figure].map(|spread| spread.median)
    }

    /// The repeat that stands for the others in charts: the middle one by failures, then p99.
    pub fn typical(&self) -> Option<&Run> {
        let mut runs: Vec<&Run> = counted(&self.runs).collect();
        runs.sort_by_key(|run| {
            (run.summary.requests.failed, Figure::P99Ms.of(&run.summary).map(f64::to_bits))
        });
        runs.get(runs.len() / 2).copied()
    }

    /// Whether origin queries were only estimated, so that their number is a floor.
    pub fn is_estimate(&self) -> bool {
        counted(&self.runs).any(|run| run.summary.origin.is_estimate())
    }
}

/// The conclusive runs, or all of them where there is none.
fn counted(runs: &[Run]) -> impl Iterator<Item = &Run> {
    let any = runs.iter().any(|run| run.summary.doubts.is_empty());
    runs.iter().filter(move |run| !any || run.summary.doubts.is_empty())
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    pub format: u32,
    pub name: String,
    /// Absent where the runs are of different scenarios.
    pub scenario: Option<String>,
    /// The setting that a sweep varied.
    pub varied: Option<String>,
    pub verdict: String,
    /// How the entries were ranked, if they were.
    pub rule: Option<String>,
    pub command: String,
    pub notes: Vec<String>,
    pub entries: Vec<Entry>,
}

impl Comparison {
    /// A sweep keeps its order. Anything else is ranked, if it is all of one scenario.
    pub fn new(name: String, command: String, varied: Option<String>, entries: Vec<Entry>) -> Self {
        let mut this = Self { format: FORMAT, name, command, varied, entries, ..Self::default() };
        let first = this.runs().next().map(|run| run.summary.scenario.clone());
        this.scenario = first.filter(|first| this.runs().all(|run| run.summary.scenario == *first));
        if this.varied.is_none() && this.scenario.is_some() {
            rank::rank(&mut this.entries);
        }
        this.rule = this.entries.iter().any(|entry| entry.rank.is_some()).then(|| rank::RULE.into());
        this.verdict = rank::verdict(&this);
        this.notes = this.entries.iter().flat_map(|entry| this.troubles(entry)).collect();
        if this.rule.is_some() && !this.is_of_one_herd() {
            this.notes.push("The herds were of different sizes, so this is no fair race.".into());
        }
        this.notes.extend(this.uneven_query_times());
        this.notes.extend(this.shared_notes());
        this
    }

    /// The default SLO follows the query's time, so runs that differ in it were also judged differently.
    fn uneven_query_times(&self) -> Option<String> {
        let meant = self.scenario.is_none() || self.varied.as_deref() == Some("query-time");
        let Spread { min, max, .. } = Spread::of(self.runs().filter_map(|run| run.summary.query_ms))?;
        (!meant && max > UNEVEN * min).then(|| {
            let min = duration(min);
            let max = duration(max);
            format!(
                "The query took from {min} to {max} at rest, so small differences in time mean nothing. \
                 If the settings were the same, the machine was busy."
            )
        })
    }

    /// The limits that every run has. Any other is in its own run's report.
    fn shared_notes(&self) -> Vec<String> {
        let first = self.runs().take(1).flat_map(|run| &run.summary.notes);
        first.filter(|note| self.runs().all(|run| run.summary.notes.contains(note))).cloned().collect()
    }

    fn is_of_one_herd(&self) -> bool {
        let ranked = self.entries.iter().filter(|entry| entry.rank.is_some());
        let herds = ranked.flat_map(|entry| counted(&entry.runs)).map(|run| &run.summary.herd);
        herds.map(|herd| herd.scheduled + herd.caught).collect::<BTreeSet<_>>().len() <= 1
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.entries.iter().flat_map(|entry| &entry.runs)
    }

    pub fn status(&self) -> Status {
        self.runs().map(|run| Status::of(&run.summary)).max().unwrap_or(Status::Unproven)
    }

    pub fn title(&self, entry: &Entry) -> String {
        title(&entry.label, self.varied.as_deref(), entry.value.as_deref())
    }

    /// The doubts and failed requirements that the figures alone would hide.
    fn troubles(&self, entry: &Entry) -> Vec<String> {
        let mut troubles = Vec::new();
        for (run, number) in entry.runs.iter().zip(1..) {
            let repeat = if entry.runs.len() > 1 { format!(" (repeat {number})") } else { String::new() };
            let who = self.title(entry) + &repeat;
            if let Some(doubt) = run.summary.doubts.first() {
                let left_out = entry.result != Verdict::Inconclusive;
                let fate = if left_out { " and left out of the figures" } else { "" };
                troubles.push(format!(
                    "{who} is inconclusive{fate}: {}. Remedy: {}.",
                    doubt.problem, doubt.remedy
                ));
            }
            let failed = run.summary.required().filter(|check| check.failed());
            troubles.extend(failed.map(|check| format!("{who} failed the requirement {}.", check.broken())));
        }
        troubles
    }
}
