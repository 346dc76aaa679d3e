//! The control and the scenarios of one page.

use std::path::PathBuf;

use anyhow::Result;

use super::bench::Bench;
use super::control::Control;
use super::{Audit, Chosen, ScenarioResult};
use crate::host::{folder, progress};
use crate::judge;
use crate::model::cause::CauseKind;
use crate::model::history::History;
use crate::model::scenario::Prime;
use crate::model::summary::{EntryResult, Summary, Verdict};
use crate::model::term::Measure;
use crate::model::units::{listed, shown};
use crate::study::{self, Made, Next, Study};
use crate::subject::app::map::Page;
use crate::subject::app::{Aim, FreshFor, Pace, PlainWrite, Trial, Untried, Watch, Written};

/// One for a timer, and one for rare work.
const MOST_RERUNS: usize = 2;
const LISTED: usize = 6;

pub(super) struct PageAudit<'a, 'b> {
    pub bench: &'a mut Bench<'b>,
    pub audit: &'a mut Audit,
    pub page: &'a Page,
    /// As it is shown.
    pub path: String,
    pub folder: PathBuf,
    pub is_alone: bool,
    pub pace: Pace,
}

/// One run of a scenario, with the tries that a generator which fell behind calls for.
struct Once(Option<Next<Trial>>, Option<Made>);

impl Study for Once {
    type Plan = Trial;
    const ATTEMPTS: u32 = 3;

    fn next(&mut self) -> Option<Next<Trial>> {
        self.0.take()
    }

    fn record(&mut self, made: Made) -> Result<()> {
        self.1 = Some(made);
        Ok(())
    }
}

impl PageAudit<'_, '_> {
    pub fn run(mut self, chosen: &[&Chosen]) -> Result<()> {
        let Pace { slo, query, .. } = self.pace;
        self.note(
            "SLO",
            format!("{}, with the aimed entry's statement held for {}", shown(slo), shown(query)),
        );
        if !self.page.per_session.is_empty() {
            self.note("Sessions", "each has its own entry, so all users share one".into());
        }
        let divisor = self.control(chosen)?;
        // A write may change the page's keys, so none is made before a scenario needs it.
        let mut written = None;
        for chosen in chosen {
            let mut trial = self.fit(chosen, self.costliest());
            if let Err(why) = &divisor {
                trial = trial.and(Err(Untried::Inconclusive(why.clone())));
            }
            let trials = match trial {
                Ok(trial) if trial.writes() => {
                    let written = match &mut written {
                        Some(written) => written,
                        none => none.insert(self.try_write()?),
                    };
                    let fit = |aim| self.fit(chosen, aim);
                    trial.for_each_holder(written, self.bench.stage.plan, self.page, self.pace, fit)
                }
                trial => vec![trial],
            };
            let mut results = Vec::new();
            for (trial, number) in trials.into_iter().zip(1..) {
                results.push(match trial.and_then(|trial| self.unless_refreshed_by_a_timer(trial)) {
                    Ok(trial) => {
                        self.try_with_sequel(chosen, &trial.lighter(*divisor.as_ref().unwrap_or(&1)), number)?
                    }
                    Err(untried) => ScenarioResult::untried(chosen, &self.path, untried),
                });
            }
            self.audit.results.extend(results.into_iter().reduce(ScenarioResult::worse));
        }
        self.audit.map.observe(self.page.emptied_by(&self.bench.stage.tap.timers()));
        Ok(())
    }

    fn note(&mut self, name: &'static str, value: String) {
        self.audit.note(name, if self.is_alone { value } else { format!("{}: {value}", self.path) });
    }

    fn costliest(&self) -> Option<Aim> {
        Aim::costliest(self.bench.stage.plan, self.page)
    }

    fn fit(&self, chosen: &Chosen, aim: Option<Aim>) -> Result<Trial, Untried> {
        let stage = self.bench.stage;
        Trial::fit(&chosen.scenario, stage.plan, self.page, aim, self.pace, stage.tap.contact().used_redis)
    }

    /// Returns by how much the load must be divided, or why no load will do.
    fn control(&mut self, chosen: &[&Chosen]) -> Result<Result<u32, String>> {
        let loads = chosen.iter().filter(|it| !it.compares_users());
        let trials: Vec<_> = loads.flat_map(|it| self.fit(it, self.costliest())).collect();
        let Some(full) = Trial::control(&trials, self.pace) else { return Ok(Ok(1)) };
        let folder = self.folder.clone();
        let default_slo = self.bench.stage.plan.slo.is_none().then_some(self.pace.slo);
        let mut control = Control::new(&full, &folder, default_slo);
        study::conduct(&mut control, self.bench.conclude, |trial, folder| {
            self.bench.run(self.page, trial, folder)
        })?;
        self.pace.slo = control.raised_slo.unwrap_or(self.pace.slo);
        self.bench.watch_for_timers(control.watch)?;
        control.note.into_iter().for_each(|(name, note)| self.note(name, note));
        Ok(control.found)
    }

    fn try_write(&mut self) -> Result<Written> {
        let written = self.bench.try_write(self.page)?;
        self.audit.has_seen_a_write |= written.write != PlainWrite::NeverShows;
        let shows = match written.write {
            PlainWrite::Shows => "shows in the next answers",
            PlainWrite::ShowsOnlyAfterAMiss(_) => "does not show until the entry is filled again",
            PlainWrite::NeverShows => "does not show on this page",
        };
        self.note("A plain write", shows.into());
        self.audit.map.observe(written.untouched.clone().filter(|_| written.write != PlainWrite::NeverShows));
        let mut ids: Vec<_> =
            written.holders.iter().map(|it| self.page.entries[it.entry].id.as_str()).collect();
        ids.dedup();
        if self.page.entries.len() > 1 && written.write != PlainWrite::NeverShows && !ids.is_empty() {
            self.note("What it changes", format!("is kept in {}", listed(&ids, LISTED)));
        }
        Ok(written)
    }

    fn unless_refreshed_by_a_timer(&self, trial: Trial) -> Result<Trial, Untried> {
        let stage = self.bench.stage;
        let (Some(FreshFor::Time(life)), Some(aim), Prime::Expiring) =
            (stage.plan.fresh_for, &trial.aim, trial.scenario.prime)
        else {
            return Ok(trial);
        };
        let timers = stage.tap.timers().into_iter();
        let mut refreshers =
            timers.filter(|timer| timer.written.iter().any(|key| self.page.entry_of(key) == Some(aim.entry)));
        match refreshers.find_map(|timer| timer.period.filter(|period| *period < life)) {
            Some(period) => Err(Untried::NotApplicable(format!(
                "a timer refreshes the entry every {}, so it never expires",
                shown(period)
            ))),
            None => Ok(trial),
        }
    }

    /// `number` counts the scenario's runs from 1.
    fn try_with_sequel(&mut self, chosen: &Chosen, trial: &Trial, number: u32) -> Result<ScenarioResult> {
        let suffix = if number > 1 { format!(".{number}") } else { String::new() };
        let first = self.try_scenario(chosen, trial, &suffix)?;
        Ok(match trial.sequel().filter(|_| first.result != Verdict::Lost) {
            Some((name, sequel)) => {
                first.worse(self.try_scenario(chosen, &sequel, &format!("{suffix}.{name}"))?)
            }
            None => first,
        })
    }

    fn try_scenario(&mut self, chosen: &Chosen, trial: &Trial, suffix: &str) -> Result<ScenarioResult> {
        let folder = self.folder.join(folder::slug(&trial.scenario.name) + suffix);
        let mut made = self.once(trial, &folder)?;
        for _ in 0..MOST_RERUNS {
            if !self.learns_from(trial, &made)? {
                break;
            }
            progress::step("  trying again, now that this is known");
            folder::set_aside(&folder)?;
            if let Err(untried) = self.unless_refreshed_by_a_timer(trial.clone()) {
                return Ok(ScenarioResult::untried(chosen, &self.path, untried));
            }
            made = self.once(trial, &folder)?;
        }
        let result = match made {
            Ok((history, summary)) => {
                folder::write(&folder.join("scenario.toml"), &chosen.file.text)?;
                ScenarioResult::tried(chosen, &self.path, folder, history, summary)
            }
            // The other scenarios may still have something to say.
            Err(error) => {
                progress::error(&error);
                let said = format!("{error:#}");
                let reason = format!("it could not be run: {}", said.lines().next().unwrap_or_default());
                ScenarioResult::untried(chosen, &self.path, Untried::Inconclusive(reason))
            }
        };
        progress::step(format_args!("  {}", result.result.words()));
        Ok(result)
    }

    /// Returns whether a timer or rare work was found that may have kept the run from passing.
    fn learns_from(&mut self, trial: &Trial, made: &Made) -> Result<bool> {
        let Ok((history, summary)) = made else { return Ok(false) };
        if let Some(watch) = self.suspicion(history, summary)
            && self.bench.watch_for_timers(watch)?
        {
            return Ok(true);
        }
        Ok(summary.result == Verdict::Inconclusive && self.bench.seek_rare_work(self.page, trial)?)
    }

    fn once(&mut self, trial: &Trial, folder: &std::path::Path) -> Result<Made> {
        let scenario = &trial.scenario;
        let raced = trial
            .aim
            .as_ref()
            .filter(|_| trial.writes() && trial.strikes_a_fill() && self.page.entries.len() > 1);
        let title = format!(
            "{}{}{}{}",
            scenario.name,
            raced.map(|aim| format!(", at {}", self.page.entries[aim.entry].id)).unwrap_or_default(),
            if scenario.about.is_empty() { "" } else { ": " },
            scenario.about
        );
        let mut once = Once(Some(Next { title, folder: folder.into(), plan: trial.clone() }), None);
        let mut is_a_repeat = false;
        study::conduct(&mut once, self.bench.conclude, |trial, folder| {
            // A flaw that shows only in a process's first herd may have been used up by the void run.
            if std::mem::replace(&mut is_a_repeat, true) {
                self.bench.retire_instances();
            }
            self.bench.run(self.page, trial, folder)
        })?;
        once.1.ok_or_else(|| anyhow::anyhow!("interrupted"))
    }

    /// Whether a timer could explain why a run did not pass: by work that is left over, or by a few fills too many
    /// of an entry that instances share.
    fn suspicion(&self, history: &History, summary: &Summary) -> Option<Watch> {
        let few = history.header.rules.origin_budget + u64::from(history.header.instances);
        let is_shared = |id: &str| self.page.entries.iter().any(|entry| entry.id == id && entry.is_shared());
        let losers: Vec<_> = summary.entries.iter().filter(|entry| entry.result == Verdict::Lost).collect();
        let limits_fills = summary.terms.iter().any(|it| it.term.measure() == Measure::Queries);
        // Two who take the lock at once have lost, whatever a timer does.
        let is_convicted =
            judge::audit::causes(history, summary).iter().any(|it| it.kind == CauseKind::LockNotAtomic);
        let is_odd = |entry: &&EntryResult| {
            limits_fills
                && !is_convicted
                && is_shared(&entry.id)
                && (history.header.rules.origin_budget + 1..=few).contains(&entry.fills)
        };
        let is_lost_by_that_alone = !losers.is_empty() && losers.iter().all(is_odd);
        let is_unexplained = summary.result == Verdict::Inconclusive
            && (!history.left_over.is_empty() || history.queries.is_empty());
        if is_lost_by_that_alone
            || (summary.result != Verdict::Survived && judge::audit::queries_by_itself(history))
        {
            return Some(Watch::Sure);
        }
        (is_unexplained || losers.iter().any(is_odd)).then_some(Watch::Suspicious)
    }
}
