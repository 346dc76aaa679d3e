//! Fits a scenario that writes to what a plain write has shown. A race is run once for each fill that holds the value.

use super::{Aim, Pace, Trial, Untried};
use crate::model::units::shown;
use crate::subject::app::map::{Holder, Page};
use crate::subject::app::{AuditPlan, PlainWrite, Written};

const MOST_RACES: usize = 6;

impl Trial {
    /// There is at least one. `fit` makes the same scenario with another aim.
    pub fn for_each_holder(
        self,
        written: &Written,
        plan: &AuditPlan,
        page: &Page,
        pace: Pace,
        fit: impl Fn(Option<Aim>) -> Result<Self, Untried>,
    ) -> Vec<Result<Self, Untried>> {
        let old_after_plain_write = match written.write {
            PlainWrite::NeverShows => return vec![Err(lacks("this page shows"))],
            PlainWrite::ShowsOnlyAfterAMiss(time) => Some(time),
            // Otherwise a write that was merely slow would pass for one that rightly waits for the fill.
            PlainWrite::Shows if self.races_a_write() && 2 * written.took > pace.query => {
                return vec![Err(Untried::Inconclusive(format!(
                    "a write takes {}, which is too long to land inside the query: raise --query-time to {}s",
                    shown(written.took),
                    (3.0 * written.took.as_secs_f64()).ceil()
                )))];
            }
            PlainWrite::Shows => None,
        };
        let is_matched = |holder: &&Holder| {
            page.entries[holder.entry]
                .statements()
                .iter()
                .any(|it| plan.matches(it.statement()) != Some(false))
        };
        let race = |holder: &Holder| match Aim::at_holder(page, holder) {
            Some(aim) => fit(Some(aim)),
            None => Err(Untried::Inconclusive(format!(
                "{} keeps what the write changes, but its fill cannot be told from the page's other statements: name \
                 another entry with --match, or accept this scenario",
                page.entries[holder.entry].id
            ))),
        };
        let mut trials: Vec<_> = written.holders.iter().filter(is_matched).map(race).collect();
        if self.judging.lists_all || (old_after_plain_write.is_some() && !trials.iter().any(Result::is_ok)) {
            trials = vec![Ok(self)];
        } else if !self.strikes_a_fill() && !trials.is_empty() {
            // One run tries them all.
            trials = vec![trials.into_iter().find(Result::is_ok).unwrap_or(Ok(self))];
        } else if trials.is_empty() {
            trials.push(Err(lacks(if plan.matching.is_some() {
                "the entry of --match keeps"
            } else {
                "an entry keeps"
            })));
        } else if trials.len() > MOST_RACES {
            let reason = format!(
                "{} fills keep what the write changes, and only {MOST_RACES} are raced: name one entry with --match",
                trials.len()
            );
            trials.splice(MOST_RACES.., [Err(Untried::Inconclusive(reason))]);
        }
        let with_findings = |trial| Self {
            old_after_plain_write,
            copies: Some(written.copies),
            holders: written.holders.clone(),
            findings: written.cause.iter().cloned().collect(),
            ..trial
        };
        trials.into_iter().map(|trial| trial.map(with_findings)).collect()
    }
}

fn lacks(that: &str) -> Untried {
    Untried::Lacks { flag: "--write", reason: format!("it needs a --write whose {{version}} {that}") }
}
