//! An audit's results. The fields that are serialized are `audit.json`, a stored format: add, but never rename.

use std::path::PathBuf;

use serde::Serialize;

use super::{Change, Chosen};
use crate::host::progress;
use crate::judge::Status;
use crate::judge::audit;
use crate::model::cause::{Cause, CauseKind};
use crate::model::history::History;
use crate::model::map::Map;
use crate::model::summary::{EntryResult, Summary, Verdict};
use crate::subject::app::{AuditPlan, Untried};

pub(super) const FORMAT: u32 = 1;

const UNSEEN_WRITE: &str = "the {version} of a plain write never showed in a page's answer, so a stale answer \
    could not be told from a fresh one: have --write change something that --path shows in plain digits";

#[derive(Default, Serialize)]
pub struct Audit {
    format: u32,
    pub map: Map,
    pub results: Vec<ScenarioResult>,
    /// Since the baseline, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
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
    pub origin_model: String,
    #[serde(skip)]
    has_write: bool,
    #[serde(skip)]
    pub(super) has_seen_a_write: bool,
}

/// The known losses of one scenario.
#[derive(Clone, Default)]
pub struct Accepted {
    pub whole: bool,
    pub entries: Vec<String>,
}

/// Of one scenario on one page.
#[derive(Default, Serialize)]
pub struct ScenarioResult {
    pub scenario: String,
    pub path: String,
    pub result: Verdict,
    pub reason: String,
    /// The flag without which it was not tested.
    pub needs: Option<&'static str>,
    pub entries: Vec<EntryResult>,
    /// Of a loss. It has at least one.
    pub causes: Vec<Cause>,
    /// Answers that were good but for missing the SLO.
    pub late: Option<u64>,
    pub folder: Option<PathBuf>,
    pub summary: Option<Summary>,
    #[serde(skip)]
    pub history: Option<History>,
    #[serde(skip)]
    pub is_named: bool,
    #[serde(skip)]
    pub accepted: Accepted,
    /// The baseline has this result, or a worse one.
    #[serde(skip)]
    pub is_known: bool,
}

impl ScenarioResult {
    fn of(chosen: &Chosen, path: &str) -> Self {
        Self {
            scenario: chosen.scenario.name.clone(),
            path: path.into(),
            is_named: chosen.is_named,
            accepted: chosen.accepted.clone(),
            ..Self::default()
        }
    }

    pub(super) fn untried(chosen: &Chosen, path: &str, untried: Untried) -> Self {
        let (result, reason, needs) = match untried {
            Untried::Lacks { flag, reason } => (Verdict::NotApplicable, reason, Some(flag)),
            Untried::NotApplicable(reason) => (Verdict::NotApplicable, reason, None),
            Untried::Inconclusive(reason) => (Verdict::Inconclusive, reason, None),
        };
        Self { result, reason, needs, ..Self::of(chosen, path) }
    }

    pub(super) fn tried(
        chosen: &Chosen,
        path: &str,
        folder: PathBuf,
        history: History,
        summary: Summary,
    ) -> Self {
        let remedy = summary.doubts.first().map(|doubt| format!(": {}", doubt.remedy)).unwrap_or_default();
        let reason = summary.doubts.first().map_or(summary.reason.clone(), |doubt| doubt.problem.clone());
        let answered = history.requests.iter().filter(|request| !request.caught && request.failure.is_none());
        Self {
            late: Some(answered.filter(|request| !request.is_good(summary.slo_ms)).count() as u64),
            result: summary.result,
            reason: reason + &remedy,
            entries: summary.entries.clone(),
            causes: audit::causes(&history, &summary),
            folder: Some(folder),
            history: Some(history),
            summary: Some(summary),
            ..Self::of(chosen, path)
        }
    }

    /// Of two runs of one scenario, the worse, with each entry's worse result.
    pub(super) fn worse(self, other: Self) -> Self {
        let badness = |result| {
            [Verdict::Survived, Verdict::Inconclusive, Verdict::Lost].iter().position(|it| *it == result)
        };
        let (mut worse, better) =
            if badness(other.result) > badness(self.result) { (other, self) } else { (self, other) };
        let is_new = |cause: &Cause| {
            cause.kind != CauseKind::Unknown && worse.causes.iter().all(|it| it.kind != cause.kind)
        };
        let further: Vec<Cause> = better.causes.into_iter().filter(is_new).collect();
        worse.causes.extend(further);
        for entry in better.entries {
            match worse.entries.iter_mut().find(|own| own.id == entry.id) {
                Some(own) if badness(entry.result) > badness(own.result) => *own = entry,
                Some(_) => {}
                None => worse.entries.push(entry),
            }
        }
        worse
    }

    /// The entries that had this result, count towards the page's, and are not accepted.
    pub fn unaccepted(&self, result: Verdict) -> impl Iterator<Item = &EntryResult> {
        self.entries
            .iter()
            .filter(move |it| it.decides && it.result == result && !self.accepted.entries.contains(&it.id))
    }

    fn has_left_over(&self) -> bool {
        self.history.as_ref().is_some_and(|history| !history.left_over.is_empty())
    }

    /// Whether the user has said that this result is not to fail the gate.
    pub fn is_accepted(&self) -> bool {
        let is_by_entries = self.entries.iter().any(|entry| entry.decides && entry.result == self.result);
        let has_more = self.unaccepted(self.result).next().is_some()
            || (self.result == Verdict::Inconclusive && self.has_left_over());
        self.accepted.whole || (is_by_entries && !has_more && self.result != Verdict::Survived)
    }

    pub fn status(&self) -> Status {
        // An accepted loss of one entry says nothing for the rest of the page.
        let is_rest_open = self.has_left_over() || self.unaccepted(Verdict::Inconclusive).next().is_some();
        match self.result {
            _ if self.accepted.whole || self.is_known => Status::Held,
            Verdict::Lost if self.is_accepted() && is_rest_open => Status::Unproven,
            _ if self.is_accepted() => Status::Held,
            Verdict::Lost => Status::RequirementFailed,
            Verdict::Inconclusive => Status::Unproven,
            Verdict::NotApplicable | Verdict::Survived => Status::Held,
        }
    }
}

impl Audit {
    pub(super) fn new(plan: &AuditPlan, map: Map, versions: Vec<(String, String)>) -> Self {
        Self {
            format: FORMAT,
            map,
            name: plan.name.clone(),
            command: plan.command.clone(),
            versions,
            origin_model: plan.origin_model(),
            has_write: plan.write.is_some(),
            ..Self::default()
        }
    }

    /// Shows a fact now, and keeps it for the reports.
    pub(super) fn note(&mut self, name: &'static str, value: String) {
        progress::step(format_args!("  {name}: {value}"));
        self.facts.push((name, value));
    }

    /// A write need not show on every page. If it shows on none, it is not the write that the user meant.
    pub(super) fn doubt_an_unseen_write(&mut self) {
        let is_unseen = |result: &ScenarioResult| self.has_write && result.needs == Some("--write");
        for result in self.results.iter_mut().filter(|result| !self.has_seen_a_write && is_unseen(result)) {
            result.result = Verdict::Inconclusive;
            result.reason = UNSEEN_WRITE.into();
            result.needs = None;
        }
    }

    pub fn count(&self, result: Verdict) -> usize {
        self.results.iter().filter(|it| it.result == result).count()
    }

    pub fn none_applied(&self) -> bool {
        !self.results.is_empty() && self.count(Verdict::NotApplicable) == self.results.len()
    }

    /// Also counts against a scenario that it was named and applied to no page.
    pub fn status_of(&self, result: &ScenarioResult) -> Status {
        let mut same = self.results.iter().filter(|other| other.scenario == result.scenario);
        let is_idle = same.all(|other| other.result == Verdict::NotApplicable);
        if result.is_named && is_idle && !result.accepted.whole && !result.is_known {
            Status::Unproven
        } else {
            result.status()
        }
    }

    /// A loss comes before a doubt: it stands whatever became of the other scenarios.
    pub fn status(&self) -> Status {
        let has = |status| self.results.iter().any(|result| self.status_of(result) == status);
        if has(Status::RequirementFailed) || self.changes.iter().flatten().any(Change::fails) {
            Status::RequirementFailed
        } else if has(Status::Unproven) || self.none_applied() {
            Status::Unproven
        } else {
            Status::Held
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    fn verdict(word: &str) -> Verdict {
        [Verdict::Survived, Verdict::Lost, Verdict::Inconclusive, Verdict::NotApplicable]
            ["SLIN".find(&word[..1]).unwrap()]
    }

    /// Each word is a result's initial, then `a` if it is accepted, or `n` if it was named. Its entries follow, each
    /// after a colon, in the same way.
    pub fn audit(results: &str) -> Audit {
        let result = |(text, number): (&str, u32)| {
            let mut words = text.split(':');
            let own = words.next().unwrap();
            let entries = words.zip('a'..).map(|(word, id)| (word, id.to_string()));
            let accepted = entries.clone().filter(|(word, _)| word.contains('a')).map(|(_, id)| id).collect();
            let entry = |(word, id): (&str, _)| {
                let fills = word.trim_matches(char::is_alphabetic).parse().unwrap_or(1);
                EntryResult { id, result: verdict(word), fills, decides: true, ..EntryResult::default() }
            };
            ScenarioResult {
                scenario: format!("s{number}"),
                path: "/".into(),
                result: verdict(own),
                is_named: own.contains('n'),
                accepted: Accepted { whole: own.contains('a'), entries: accepted },
                entries: entries.map(entry).collect(),
                ..ScenarioResult::default()
            }
        };
        Audit {
            format: FORMAT,
            results: results.split(' ').zip(0..).map(result).collect(),
            ..Audit::default()
        }
    }

    #[test]
    fn the_exit_status_leaves_out_what_is_accepted_and_puts_a_loss_first() {
        let status = |results| audit(results).status() as u8;
        assert_eq!(["S N", "S La", "La", "S Ia Nna", "L:S:La", "I:S:Ia"].map(status), [0; 6]);
        assert_eq!(["S L", "La L", "I L Nn", "L:L:La", "L:Sa"].map(status), [1; 5]);
        assert_eq!(["S I", "S Nn", "N N", "Na", "La I", "L:I:La", "I:I:Ia"].map(status), [3; 7]);
    }
}
