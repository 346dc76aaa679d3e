//! The page of a search: the limits, the curves behind them, and every trial.

use anyhow::Result;
use serde_json::{Value, json};

use crate::model::limit::{Found, Limits, Trial};
use crate::report::chart::{self, share_axes};
use crate::report::limit::{CAVEAT, details, outcome, sentence, sheet};

pub fn limit(limits: &Limits) -> Result<String> {
    let trial = |trial: &Trial| {
        json!({
            "chart": chart::against_time(trial, limits.deadline_ms),
            "outcome": outcome(trial),
            "link": super::link(&trial.folder),
        })
    };
    let result = |found: &Found| {
        let mut trials: Vec<&Trial> = found.trials.iter().collect();
        trials.sort_by_key(|trial| (trial.sheds, trial.rate));
        let of =
            |faulted| trials.iter().copied().filter(|it| it.faulted == faulted).map(trial).collect::<Value>();
        json!({
            "subject": found.subject,
            "sentence": sentence(limits, found),
            "details": details(limits, found),
            "requirements": found.requirements,
            "settings": found.settings,
            "groups": [("with the fault", of(true)), ("warm", of(false))],
        })
    };
    let mut curves: Vec<_> = limits.results.iter().map(|found| chart::against_rate(limits, found)).collect();
    curves.retain(|curve| !curve.is_empty() && limits.at.is_none());
    share_axes(&mut curves.iter_mut().collect::<Vec<_>>());
    let context = json!({
        "name": limits.name,
        "scenario": limits.scenario,
        "finished": limits.finished,
        "sheet": sheet(limits),
        "caveat": CAVEAT,
        "curves": curves,
        "results": limits.results.iter().map(result).collect::<Value>(),
        "command": limits.command,
    });
    super::page("limit.html", context)
}
