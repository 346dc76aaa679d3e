//! Judges one trial of `limit`: whether its rate was held, and whether that says anything about the service.

mod collapse;
mod gate;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use gate::{check, requirement, status};

use super::{generator, recovery};
use crate::model::history::{
    Counting, History, MarkKind, Micros, RECOVERY_WINDOW, SECOND, Stream, micros, millis, seconds,
};
use crate::model::limit::{Second, Trial, percent};
use crate::model::scenario::{Scenario, Target};
use crate::model::summary::Summary;

const WINDOW_SECONDS: usize = (RECOVERY_WINDOW / SECOND) as usize;
/// Beyond this share of its CPUs, the machine is what a service waits for.
const FULL_MACHINE: f64 = 0.85;
const FULL_CORES: f64 = 0.8;
/// Our own service's pool is full when this many wait for each of its connections.
const FULL_POOL: f64 = 2.0;
/// Where its pool bounds the origin, fills that are given up take some of that before they reach Postgres.
const FULL_CAPACITY: f64 = 0.5;
const MOST_CUT_OFF: f64 = 0.5;

/// A history, with what was planned for it.
struct Tried<'a> {
    history: &'a History,
    scenario: &'a Scenario,
    /// The fills a second that the origin can make.
    capacity: f64,
    trigger: Micros,
    deadline: Micros,
}

pub fn trial(
    history: &History,
    summary: &Summary,
    scenario: &Scenario,
    capacity: f64,
    faulted: bool,
) -> Trial {
    let deadline = micros(scenario.duration);
    let trigger = history.mark(MarkKind::Trigger).unwrap_or(0);
    let tried = Tried { history, scenario, capacity, trigger, deadline };
    let seconds_of_shedding = (history.mark(MarkKind::LoadEnd).unwrap_or(0) - deadline).max(0) / SECOND;
    let end = deadline + seconds_of_shedding * SECOND;
    let steady = history.requests.iter().filter(|it| it.stream == Stream::Steady && !it.caught);
    let seconds = recovery::seconds(steady, 0, end, |request| request.is_good(summary.slo_ms));
    let until_deadline = &seconds[..seconds.len() - seconds_of_shedding as usize];
    let deciding = match faulted {
        true => &until_deadline[until_deadline.len().saturating_sub(WINDOW_SECONDS)..],
        false => &[Second::sum(until_deadline)],
    };
    let is_good = Second::sum(deciding).due > 0 && deciding.iter().all(|second| second.is_good());
    let void = tried.void(summary, is_good, faulted);
    let (collapse, causes) = (faulted && !is_good && void.is_none())
        .then(|| tried.collapse(until_deadline, summary.slo_ms))
        .unzip();
    let rate_at = |at: Micros| history.rates.iter().rfind(|rate| rate.at <= at).map(|rate| rate.rate as u32);
    let good_for = recovery::good_at_the_end(&seconds) as Micros * SECOND;
    let has_healed = collapse.is_some() && good_for >= RECOVERY_WINDOW;
    Trial {
        rate: scenario.steady.rate as u32,
        faulted,
        held: is_good && void.is_none(),
        folder: String::new(),
        good_share: Second::sum(deciding).good_share(),
        recovery_ms: summary.recovery_ms.filter(|_| faulted && is_good),
        void,
        collapse,
        causes: causes.unwrap_or_default(),
        sheds: scenario.limit_trial.as_ref().is_some_and(|trial| !trial.shedding.is_empty()),
        // The rate at which its window was completed, which is the lower if the window spans two.
        healed_at: rate_at(end - good_for + RECOVERY_WINDOW - 1).filter(|_| has_healed),
        lowest_rate: rate_at(end).unwrap_or_default(),
        fault_at_ms: faulted.then(|| millis(trigger)),
        seconds,
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

impl Tried<'_> {
    fn last(&self, length: Micros) -> Range<Micros> {
        (self.deadline - length).max(self.trigger)..self.deadline
    }

    fn void(&self, summary: &Summary, is_good: bool, faulted: bool) -> Option<String> {
        let history = self.history;
        let mut doubts = generator::doubts(history, summary).into_iter().chain(history.doubts.clone());
        if let Some(doubt) = doubts.next() {
            // The remedies for a late generator are about one run's flags, and the search lowers the rate itself.
            return Some(if doubt.of_generator {
                doubt.problem
            } else {
                format!("{}: {}", doubt.problem, doubt.remedy)
            });
        }
        let loses_entries = self.scenario.faults.iter().any(|fault| fault.kind.meaning().1 == Target::Cache);
        let has_filled = history.queries.iter().any(|query| query.start >= self.trigger);
        if faulted && is_good && loses_entries && !has_filled {
            return Some("the fault caused no fill, so the cache was not lost".into());
        }
        // Only our own service's answers are known to be right.
        let may_have_stand_ins = history.header.rules.counting == Counting::RelayedByKey;
        if is_good && may_have_stand_ins && self.is_origin_full() && self.cut_off_share() >= MOST_CUT_OFF {
            let why = "the answers seemed good while most fills were cut off, so they may be stand-ins";
            return Some(format!("{why}: give --expect a text that only a right answer holds"));
        }
        let window = self.last(RECOVERY_WINDOW);
        let busy = mean(history.machine.iter().filter(|it| window.contains(&it.at)).map(|it| it.busy))?;
        (!is_good && busy >= FULL_MACHINE && !self.is_origin_full() && !self.is_pool_full())
            .then(|| format!("this machine gave out first (its CPUs were {} busy)", percent(busy)))
    }

    fn is_origin_full(&self) -> bool {
        let window = self.last(RECOVERY_WINDOW);
        let samples = self.history.database.iter().filter(|sample| window.contains(&sample.at));
        let cores = mean(samples.filter_map(|sample| sample.cpu)).unwrap_or(0.0);
        let fills = self.history.queries.iter().filter(|query| window.contains(&query.start)).count();
        cores >= FULL_CORES * f64::from(self.scenario.origin.cpus)
            || fills as f64 >= FULL_CAPACITY * self.capacity * seconds(window.end - window.start)
    }

    fn is_pool_full(&self) -> bool {
        let window = self.last(RECOVERY_WINDOW);
        let samples = self.history.instances.iter().filter(|sample| window.contains(&sample.at));
        let waiting = mean(samples.map(|sample| sample.waiting.into())).unwrap_or(0.0);
        waiting >= FULL_POOL * f64::from(self.scenario.pool.size)
    }
}
