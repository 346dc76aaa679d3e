//! An audit's results. The fields that are serialized are `audit.json`, a stored format: add, but never rename.

use std::path::PathBuf;

use serde::Serialize;

use super::Chosen;
use crate::host::progress;
use crate::judge::Status;
use crate::judge::audit::{self, Advice};
use crate::model::history::History;
use crate::model::summary::{Summary, Verdict};
use crate::subject::app::AuditPlan;

const FORMAT: u32 = 1;

#[derive(Default, Serialize)]
pub struct Audit {
    format: u32,
    pub results: Vec<Entry>,
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub command: String,
    /// What was found and decided before the scenarios.
    #[serde(skip)]
    pub facts: Vec<(&'static str, String)>,
    #[serde(skip)]
    pub versions: Vec<(String, String)>,
    #[serde(skip)]
    pub writes_never_invalidate: bool,
}

#[derive(Serialize)]
pub struct Entry {
    pub scenario: String,
    pub result: Verdict,
    pub reason: String,
    pub folder: Option<PathBuf>,
    pub summary: Option<Summary>,
    #[serde(skip)]
    pub history: Option<History>,
    #[serde(skip)]
    pub is_named: bool,
    #[serde(skip)]
    pub is_accepted: bool,
}

impl Entry {
    pub(super) fn untried(chosen: &Chosen, result: Verdict, reason: String) -> Self {
        Self {
            scenario: chosen.scenario.name.clone(),
            result,
            reason,
            folder: None,
            summary: None,
            history: None,
            is_named: chosen.is_named,
            is_accepted: chosen.is_accepted,
        }
    }

    pub(super) fn tried(chosen: &Chosen, folder: PathBuf, history: History, summary: Summary) -> Self {
        let remedy = summary.doubts.first().map(|doubt| format!(": {}", doubt.remedy));
        let entry =
            Self::untried(chosen, summary.result, summary.reason.clone() + &remedy.unwrap_or_default());
        Self { folder: Some(folder), history: Some(history), summary: Some(summary), ..entry }
    }

    pub fn status(&self) -> Status {
        match self.result {
            _ if self.is_accepted => Status::Held,
            Verdict::Lost => Status::RequirementFailed,
            Verdict::Inconclusive => Status::Unproven,
            Verdict::NotApplicable if self.is_named => Status::Unproven,
            Verdict::NotApplicable | Verdict::Survived => Status::Held,
        }
    }
}

impl Audit {
    pub(super) fn new(plan: &AuditPlan, versions: Vec<(String, String)>) -> Self {
        Self {
            format: FORMAT,
            name: plan.name.clone(),
            command: plan.command.clone(),
            versions,
            ..Self::default()
        }
    }

    /// Shows a fact now, and keeps it for the reports.
    pub(super) fn note(&mut self, name: &'static str, value: String) {
        progress::step(format_args!("  {name}: {value}"));
        self.facts.push((name, value));
    }

    pub fn count(&self, result: Verdict) -> usize {
        self.results.iter().filter(|entry| entry.result == result).count()
    }

    pub fn none_applied(&self) -> bool {
        self.count(Verdict::NotApplicable) == self.results.len()
    }

    /// A loss comes before a doubt: it stands whatever became of the other scenarios.
    pub fn status(&self) -> Status {
        let has = |status| self.results.iter().any(|entry| entry.status() == status);
        if has(Status::RequirementFailed) {
            Status::RequirementFailed
        } else if has(Status::Unproven) || self.none_applied() {
            Status::Unproven
        } else {
            Status::Held
        }
    }

    /// Why a scenario was probably lost, and what cures that.
    pub fn advice(&self, entry: &Entry) -> Vec<Advice> {
        let run =
            entry.history.as_ref().zip(entry.summary.as_ref()).filter(|_| entry.result == Verdict::Lost);
        run.map_or_else(Vec::new, |(history, summary)| {
            audit::advise(history, summary, self.writes_never_invalidate)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::scenario::ScenarioFile;

    /// Each word is a result's initial, then `a` if it is accepted, or `n` if it was named.
    fn status(results: &str) -> u8 {
        let file = ScenarioFile::find("expiry").unwrap();
        let entry = |word: &str| {
            let is_named = word.contains('n');
            let is_accepted = word.contains('a');
            let chosen =
                Chosen { scenario: file.parse().unwrap(), file: file.clone(), is_named, is_accepted };
            let results = [Verdict::Survived, Verdict::Lost, Verdict::Inconclusive, Verdict::NotApplicable];
            Entry::untried(&chosen, results["SLIN".find(&word[..1]).unwrap()], String::new())
        };
        Audit { results: results.split(' ').map(entry).collect(), ..Audit::default() }.status() as u8
    }

    #[test]
    fn the_exit_status_leaves_out_what_is_accepted_and_puts_a_loss_first() {
        assert_eq!(["S N", "S La", "La", "S Ia Nna"].map(status), [0; 4]);
        assert_eq!(["S L", "La L", "I L Nn"].map(status), [1; 3]);
        assert_eq!(["S I", "S Nn", "N N", "Na", "La I"].map(status), [3; 5]);
    }
}
