//! Compares an audit with an earlier one. What was lost then does not fail the gate now, unless it has got worse.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::results::FORMAT;
use super::{Audit, ScenarioResult};
use crate::model::error::bad_input;
use crate::model::history::millis;
use crate::model::summary::{EntryResult, Verdict};
use crate::model::term::{Measure, Term};
use crate::model::units::{duration, thousands};

/// The size of a stampede differs from run to run, so a figure must grow by this much to be worse.
const WORSE_BY: f64 = 3.0;
const SPARE_FILLS: f64 = 2.0;
/// A timeout that strikes by chance comes after this share of the longest wait, and to no more of the users than this.
const LONG_WAIT: f64 = 0.5;
const MOST_BY_CHANCE: f64 = 1.0 / 3.0;
/// Far more than any audit writes.
const LARGEST: u64 = 256 << 20;

#[derive(Deserialize)]
pub struct Baseline {
    results: Vec<Earlier>,
}

#[derive(Deserialize)]
struct Earlier {
    scenario: String,
    /// An audit of the first release had one page, and did not tell its entries apart.
    path: Option<String>,
    result: Verdict,
    #[serde(default)]
    entries: Vec<EntryResult>,
    late: Option<u64>,
    summary: Value,
}

#[derive(Serialize)]
pub struct Change {
    pub kind: ChangeKind,
    pub scenario: String,
    pub path: String,
    /// Absent for the page as a whole.
    pub entry: Option<String>,
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Mended,
    NewLoss,
    Worse,
    NoLongerApplies,
}

impl Change {
    pub fn fails(&self) -> bool {
        self.kind != ChangeKind::Mended
    }
}

impl Baseline {
    /// `path` is an `audit.json`, or the folder that has one.
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join("audit.json") } else { path.into() };
        let name = path.display().to_string();
        let mut text = String::new();
        let read = File::open(&path)
            .and_then(|file| DecodeReaderBytes::new(file.take(LARGEST)).read_to_string(&mut text));
        read.map_err(|error| bad_input(format!("--baseline: cannot read {name}: {error}")))?;
        Self::parse(&text).map_err(|why| bad_input(format!("--baseline {name}: {why}")))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let wanted = "give the audit.json of an earlier audit";
        let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("it is not JSON at line {}: {wanted}", error.line()))?;
        if json["format"].as_u64() > Some(FORMAT.into()) && json["results"].is_array() {
            return Err(format!("this stampede reads format {FORMAT}: upgrade stampede"));
        }
        let baseline = Self::deserialize(json).map_err(|_| format!("it has no audit's results: {wanted}"))?;
        if baseline.results.is_empty() {
            Err(format!("it has no results, as after --map: {wanted}"))
        } else {
            Ok(baseline)
        }
    }

    pub fn compare(&self, audit: &mut Audit) {
        let mut changes = Vec::new();
        let pages = audit.map.pages.clone();
        // Pages that share their entries are audited once, and which of them that is may change.
        let is_same = |earlier: &Earlier, now: &ScenarioResult| {
            let stands_in = |path: &String| {
                pages.iter().any(|page| page.path == *path && page.audited_as.as_ref() == Some(&now.path))
            };
            earlier.scenario == now.scenario
                && earlier.path.as_ref().is_none_or(|path| *path == now.path || stands_in(path))
        };
        for now in &mut audit.results {
            let same: Vec<&Earlier> = self.results.iter().filter(|earlier| is_same(earlier, now)).collect();
            let shares_entries = |earlier: &&&Earlier| {
                earlier.entries.iter().any(|it| now.entries.iter().any(|own| own.id == it.id))
            };
            let earlier = same.iter().find(shares_entries).or(same.first()).copied();
            let mut own = changes_of(earlier, now);
            own.retain(|change| !change.fails() || !is_accepted(now, change));
            now.is_known =
                earlier.is_some_and(|earlier| earlier.result == now.result) && !own.iter().any(Change::fails);
            changes.extend(own);
        }
        let was_run = |earlier: &&Earlier| {
            audit.results.iter().any(|now| now.scenario == earlier.scenario && !now.accepted.whole)
        };
        let gone = self
            .results
            .iter()
            .filter(was_run)
            .filter(|earlier| !audit.results.iter().any(|now| is_same(earlier, now)));
        changes.extend(gone.filter(|earlier| earlier.result != Verdict::NotApplicable).map(|earlier| {
            Change {
                kind: ChangeKind::NoLongerApplies,
                scenario: earlier.scenario.clone(),
                path: earlier.path.clone().unwrap_or_default(),
                entry: None,
                what: "the page was not found, or has no entry now".into(),
            }
        }));
        audit.changes = Some(changes);
    }
}

fn is_accepted(now: &ScenarioResult, change: &Change) -> bool {
    now.is_accepted() || change.entry.as_ref().is_some_and(|id| now.accepted.entries.contains(id))
}

fn changes_of(earlier: Option<&Earlier>, now: &ScenarioResult) -> Vec<Change> {
    let change = |kind, entry: Option<&EntryResult>, what: String| Change {
        kind,
        scenario: now.scenario.clone(),
        path: now.path.clone(),
        entry: entry.map(|entry| entry.id.clone()),
        what,
    };
    let whole = match (earlier.map(|earlier| earlier.result), now.result) {
        (Some(Verdict::Lost), Verdict::Lost) => None,
        (_, Verdict::Lost) => Some(ChangeKind::NewLoss),
        (Some(Verdict::Lost), Verdict::Survived) => Some(ChangeKind::Mended),
        (Some(Verdict::Lost | Verdict::Survived), Verdict::NotApplicable) => {
            Some(ChangeKind::NoLongerApplies)
        }
        _ => None,
    };
    let (None, Some(earlier)) = (whole, earlier) else {
        return whole.map(|kind| change(kind, None, now.reason.clone())).into_iter().collect();
    };
    let is_worse = worse(earlier, now);
    let of_entry = |entry: &EntryResult| {
        let before = earlier.entries.iter().find(|before| before.id == entry.id);
        // The others are held only until their first duplicate, so the rest of their count is chance.
        let mut counts = now.history.iter().flat_map(|history| &history.entries);
        let is_aimed = counts.all(|count| count.id != entry.id || count.is_aimed);
        let has_grown = |before: &EntryResult| {
            is_aimed && is_worse(before.fills as f64 + SPARE_FILLS / WORSE_BY, entry.fills as f64)
        };
        let (kind, what) = match (before, entry.result) {
            (Some(before), Verdict::Lost) if before.result == Verdict::Lost => {
                let what = format!("{} fills, from {}", thousands(entry.fills), thousands(before.fills));
                (has_grown(before).then_some(ChangeKind::Worse)?, what)
            }
            // One with no SQL behind it loses only when its stores happen to meet.
            (Some(before), Verdict::Lost) if before.result == Verdict::Inconclusive && !before.decides => {
                return None;
            }
            (_, Verdict::Lost) if entry.decides && !earlier.entries.is_empty() => {
                (ChangeKind::NewLoss, entry.reason.clone())
            }
            (Some(before), Verdict::Survived) if before.result == Verdict::Lost => {
                (ChangeKind::Mended, entry.reason.clone())
            }
            _ => return None,
        };
        Some(change(kind, Some(entry), what))
    };
    let harms = new_harms(earlier, now).into_iter().map(|what| change(ChangeKind::Worse, None, what));
    now.entries.iter().filter_map(of_entry).chain(harms).collect()
}

/// Compares a figure before and now. The control may have chosen a larger herd this time.
fn worse(earlier: &Earlier, now: &ScenarioResult) -> impl Fn(f64, f64) -> bool {
    let herds = earlier.summary["herd"]["scheduled"].as_f64().zip(now.summary.as_ref());
    let growth = herds.map_or(1.0, |(before, now)| now.herd.scheduled as f64 / before.max(1.0));
    move |before, now| now > WORSE_BY * before * growth.max(1.0)
}

/// The terms that are broken now, and were not, or not by nearly as much.
fn new_harms(earlier: &Earlier, now: &ScenarioResult) -> Vec<String> {
    let broken = now.summary.iter().flat_map(|summary| summary.broken());
    let is_worse = worse(earlier, now);
    let harm = |term: &Term, actual: f64| {
        let before =
            term.field.split('.').fold(&earlier.summary, |value, name| &value[name]).as_f64().unwrap_or(0.0);
        let was_broken = term.ceiling().is_some_and(|ceiling| before > ceiling);
        let (is_worse, shown) = match term.measure() {
            Measure::Queries if earlier.entries.is_empty() => {
                (is_worse(before + SPARE_FILLS / WORSE_BY, actual), false)
            }
            Measure::Queries => return None,
            // A stampede's slowest answer may lie on either side of the SLO.
            Measure::Latency => (is_worse(before, actual), true),
            Measure::Failures => {
                let new = actual - timed_out_instead(earlier, now);
                let users = now.summary.as_ref().map_or(0, |summary| summary.requests.scheduled);
                let has_spread = is_worse(before, new) && 2.0 * actual > users as f64;
                (if was_broken { has_spread } else { new > term.ceiling().unwrap_or(0.0) }, false)
            }
            _ => (!was_broken, term.is_time()),
        };
        let figure = |value: f64| if shown { duration(value) } else { value.to_string() };
        is_worse.then(|| format!("{} is {}, from {}", term.field, figure(actual), figure(before)))
    };
    broken.filter_map(|checked| harm(&checked.term, checked.actual.as_f64()?)).collect()
}

/// Whether the longest waits end in an answer or in the service's own timeout is chance. So some of the users who
/// were answered late may now fail, if they waited first.
fn timed_out_instead(earlier: &Earlier, now: &ScenarioResult) -> f64 {
    let longest = earlier.summary["requests"]["max_ms"].as_f64();
    let (Some(history), Some(late), Some(longest)) = (&now.history, earlier.late, longest) else {
        return 0.0;
    };
    let requests = history.requests.iter().filter(|request| !request.caught);
    let failed = requests.clone().filter(|request| request.failure.is_some());
    let waited = failed.filter(|request| millis(request.latency()) > LONG_WAIT * longest).count() as u64;
    (waited.min(late) as f64).min(MOST_BY_CHANCE * requests.count() as f64)
}

#[cfg(test)]
mod tests {
    use std::iter::{repeat, repeat_n};

    use super::super::results::tests::audit;
    use super::ChangeKind::*;
    use super::*;
    use crate::model::history::{Failure, History, Request};
    use crate::model::summary::{Checked, Requests, Summary};

    /// A lost scenario of 60 users, whose longest wait is 4 s.
    fn stampede(late: u64, failed: u64, failed_after_ms: i64) -> Audit {
        let failure =
            Request { done: 1000 * failed_after_ms, failure: Some(Failure::Status), ..Request::default() };
        let term = Checked {
            term: "requests.failed==0".parse().unwrap(),
            actual: failed.into(),
            held: failed == 0,
            proven: true,
            decides_result: true,
            required: true,
        };
        let requests = Requests { scheduled: 60, failed, max_ms: Some(4000.0), ..Requests::default() };
        let mut audit = audit("L:L60");
        let result = &mut audit.results[0];
        result.late = Some(late);
        result.summary = Some(Summary { requests, terms: vec![term], ..Summary::default() });
        let requests =
            repeat_n(failure, failed as usize).chain(repeat(Request::default())).take(60).collect();
        result.history = Some(History { requests, ..History::default() });
        audit
    }

    #[test]
    fn a_late_answer_may_turn_into_a_timeout_and_any_other_new_failure_is_worse() {
        // Late and failed before, failed now and after how long, and the exit status.
        let examples = [
            (15, 0, 2, 3000, 0),
            (15, 0, 15, 3000, 0),
            (15, 0, 16, 3000, 1),
            (15, 0, 2, 1700, 1),
            (60, 0, 20, 3000, 0),
            (60, 0, 21, 3000, 1),
            (58, 2, 48, 3000, 1),
            (0, 0, 1, 3000, 1),
            (0, 2, 15, 10, 0),
            (0, 20, 45, 10, 0),
            (0, 1, 60, 10, 1),
        ];
        for example @ (late, failed_before, failed, after_ms, status) in examples {
            let before = serde_json::to_string(&stampede(late, failed_before, 3000)).unwrap();
            let mut now = stampede(0, failed, after_ms);
            Baseline::parse(&before).unwrap().compare(&mut now);
            assert_eq!(now.status() as u8, status, "{example:?}");
        }
    }

    #[test]
    fn only_a_new_loss_a_worse_one_or_a_scenario_that_no_longer_applies_fails_the_gate() {
        let examples: [(&str, &str, &[ChangeKind], u8); 10] = [
            ("L:L12:S I", "L:L30:S I", &[], 0),
            ("L:L12:L3", "L:L12:S", &[Mended], 0),
            ("L:L12", "S:S", &[Mended], 0),
            ("L:L12:S", "L:L12:L3", &[NewLoss], 1),
            ("L:L12:S", "L:L12:La3", &[], 0),
            ("S:S", "L:L3", &[NewLoss], 1),
            ("S", "S L:L3", &[NewLoss], 1),
            ("L:L3", "L:L12", &[Worse], 1),
            ("S S", "S N", &[NoLongerApplies], 1),
            ("S", "I", &[], 3),
        ];
        for (before, now, expected, status) in examples {
            let mut after = audit(now);
            Baseline::parse(&serde_json::to_string(&audit(before)).unwrap()).unwrap().compare(&mut after);
            let kinds: Vec<_> = after.changes.iter().flatten().map(|change| change.kind).collect();
            assert_eq!((&kinds[..], after.status() as u8), (expected, status), "{before}, then {now}");
        }
    }
}
