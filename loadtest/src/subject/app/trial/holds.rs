//! Which entry a scenario aims at, and how each of a page's fills is made slow enough for a crowd to meet it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Trial;
use crate::subject::app::AuditPlan;
use crate::subject::app::map::{Holder, Lock, Marker, Page, skeleton};
use crate::subject::app::traffic::{Rule, STORE_HELD_FOR, Selection, Sent, Trigger};

/// A fill that instances share is held for this part of the query time, unless it is the aimed one.
const BRIEF_PART: u32 = 4;

#[derive(Clone)]
pub struct Aim {
    pub entry: usize,
    /// One execution of the statement that is held, and all that are.
    pub statement: Sent,
    selection: Selection,
}

impl Aim {
    /// The first entry that has SQL behind it, or the text of `--match`.
    pub fn costliest(plan: &AuditPlan, page: &Page) -> Option<Self> {
        let is_matched = |marker: &Marker| plan.matches(marker.example.statement()) != Some(false);
        (0..page.entries.len()).find_map(|entry| Self::at(page, entry, &is_matched))
    }

    pub fn at_holder(page: &Page, holder: &Holder) -> Option<Self> {
        let is_its = |marker: &Marker| holder.selections.contains(&marker.selection);
        Self::at(page, holder.entry, &is_its)
    }

    fn at(page: &Page, entry: usize, is_wanted: &dyn Fn(&Marker) -> bool) -> Option<Self> {
        let marker = page.held(entry, is_wanted)?;
        Some(Self { entry, statement: marker.example.clone(), selection: marker.selection.clone() })
    }

    pub fn rule(&self, lasts: Duration) -> Rule {
        let mut rule = Rule::new(Trigger::Statement(self.selection.clone()), lasts);
        rule.is_aimed = true;
        rule
    }
}

enum Race {
    /// Only one reader gets as far as this entry, or the aimed entry's hold lies within its fill.
    Needless,
    Brief,
    /// A duplicate is expected, and ends the hold.
    UntilDuplicated,
}

fn race(page: &Page, entry: usize, aim: Option<&Aim>, may_each_instance_fill: bool) -> Race {
    let is_shared = page.entries[entry].is_shared();
    let is_around_aim = aim.is_some_and(|aim| page.entries[aim.entry].within.contains(&entry));
    if aim.is_some_and(|aim| aim.entry == entry)
        || page.outwards(entry).skip(1).any(|outer| outer.is_shared())
        || (is_shared && (is_around_aim || !page.entries[entry].has_sql()))
    {
        Race::Needless
    } else if is_shared || may_each_instance_fill {
        Race::Brief
    } else {
        Race::UntilDuplicated
    }
}

/// What the holds of other entries add to a cold request.
pub(super) fn brief_holds(plan: &AuditPlan, page: &Page, aim: Option<&Aim>, query: Duration) -> Duration {
    let may_each_instance_fill = plan.fills_allowed() >= plan.instances().into();
    let races = (0..page.entries.len()).map(|entry| race(page, entry, aim, may_each_instance_fill));
    query / BRIEF_PART * races.filter(|race| matches!(race, Race::Brief)).count() as u32
}

impl Trial {
    pub fn rules(&self, page: &Page) -> Vec<Rule> {
        let hold = self.hold.unwrap_or_default();
        let budget = self.scenario.judge.origin_budget;
        let other = |entry: usize| {
            let trigger = page.trigger(entry)?;
            let longest = if matches!(trigger, Trigger::Store { .. }) { STORE_HELD_FOR } else { hold };
            let mut rule = Rule::new(trigger, longest);
            match race(page, entry, self.aim.as_ref(), self.judging.may_each_instance_fill) {
                Race::Needless => return None,
                Race::Brief => rule.hold.lasts = longest.min(hold / BRIEF_PART),
                Race::UntilDuplicated => {
                    // The crowd may be waiting for the aimed entry, and come only after its hold.
                    rule.hold.lasts = longest + longest / BRIEF_PART;
                    rule.ends_beyond = Some(budget);
                }
            }
            Some(rule)
        };
        let others = (0..page.entries.len()).filter(|_| self.judging.lists_all).filter_map(other);
        let mut aimed = self.aim.as_ref().map(|aim| aim.rule(hold));
        // The writer may run the statement too. If that were held, the write could not land inside the fill.
        aimed.iter_mut().for_each(|rule| rule.holds_one_fill = self.races_a_write());
        aimed.into_iter().chain(others).chain(self.races_for_locks(page)).collect()
    }

    /// On loopback, a look at a lock and the command that takes it are microseconds apart, so two readers would
    /// both find it free only by luck. So the first to take it waits for a second to try.
    fn races_for_locks(&self, page: &Page) -> Vec<Rule> {
        let judged = (0..page.entries.len()).filter(|entry| self.judging.lists(*entry));
        let checked = judged.filter_map(|entry| match page.lock_over(entry)? {
            Lock::Redis { key, after_the_look: Some(command), .. } if !self.bunching.is_zero() => {
                Some((skeleton(key), command.clone()))
            }
            _ => None,
        });
        let rule = |(lock, command)| {
            let mut rule =
                Rule::new(Trigger::Taking { lock, command }, self.hold.unwrap_or_default() / BRIEF_PART);
            // One instance may never send a second, and its client would give up on Redis.
            if self.scenario.instances == 1 {
                rule.hold.lasts = STORE_HELD_FOR;
            }
            rule.ends_beyond = Some(1);
            rule
        };
        checked.collect::<BTreeSet<_>>().into_iter().map(rule).collect()
    }
}
