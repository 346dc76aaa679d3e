//! Fits a scenario that writes to what a plain write has shown. A race is run once for each fill that holds the value.
//!
//! After a plain write, the audit empties the cache and watches which statements bring the write's `{version}` from
//! Postgres, through a cursor too. Their fills keep what the write changes, and so do the fills around them.
//! `write-race` and `holder-pauses` run once for each, in `NAME`, `NAME.2` and so on, and the worst result counts. Of
//! one entry's many rows, the first three that the write changes are raced. More than six fills make the scenario
//! inconclusive, so name one with `--match`. If Postgres never sends the number as it is, every fill that the write
//! brought back is raced.
//!
//! An outer entry with the new value would hide an inner one with the old. So near the end of each run, the audit
//! deletes the keys of the entries around the raced one, as their expiry would. It cannot do that to an entry in
//! process memory.
//!
//! If a fresh page shows the number in several places, an answer is old until it shows in all of them.
//!
//! Each scenario makes its race certain:
//!
//! - `write-warm`, by holding the commit back for 200 ms or more, and each invalidation for 80 ms. A reader goes to
//!   every instance in each of those gaps.
//! - `write-race`, by holding the fill. Readers come only after it. If that is survived, `write-race.throughout` has
//!   readers during the fill too, and the same gaps.
//! - `write-in-outage`, by keeping Redis silent until the write has ended, with no reader in between. A command that
//!   the service has given up on never arrives.
//! - `write-after-outage`, by reading until `--stale-ok` is past and every instance uses Redis again, for up to 8 s.
//!
//! A write that is refused in the outage survives `write-in-outage`, since its user was not told that it was made.
//! With a longer `--stale-ok`, that takes the place of the 3 s.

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
