//! The trials of a search, each as a scenario, and what is wrong with a search before any is made.

use std::time::Duration;

use anyhow::Result;

use super::search::rounded;
use crate::host::limits;
use crate::model::error::bad_input;
use crate::model::history::RECOVERY_WINDOW;
use crate::model::limit::{LOWEST_RATE, percent};
use crate::model::scenario::{LimitTrial, MOST_REQUESTS, Prime, Scenario, Surge};
use crate::model::units::{count, shown};

const WINDOW: Duration = Duration::from_micros(RECOVERY_WINDOW as u64);
const LATEST_TRIGGER: Duration = Duration::from_secs(3);
/// A service that is a tenth over its limit needs this long to build a queue of a second.
const WARM_TRIAL: Duration = Duration::from_secs(10);
const SHEDS_TO: f64 = 0.9;
/// Down to a tenth of the first.
const SHEDDING_STEPS: usize = 23;
/// With time to fill the keys of less of the traffic than this, a search would only measure the origin.
const LEAST_REFILL: f64 = 0.1;
const HIGHEST_RATE: f64 = 100_000.0;
const USUAL_SLO: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct SearchPlan {
    scenario: Scenario,
    /// The fills a second that the origin can make.
    pub capacity: f64,
    pub notes: Vec<String>,
}

/// What there is to fill again after the fault.
pub struct Refill<'a> {
    pub keys: u64,
    pub capacity: f64,
    pub fill_takes: Duration,
    /// The share of the traffic that goes to so many of the most popular keys.
    pub share_of_first: &'a dyn Fn(f64) -> f64,
}

impl SearchPlan {
    pub fn new(mut scenario: Scenario, deadline: Duration, refill: &Refill) -> Result<Self> {
        let has_crowd = scenario.herd.users > 0 || scenario.surge.rate > 0.0;
        if scenario.faults.is_empty() && scenario.prime == Prime::Warm && !has_crowd {
            let name = &scenario.name;
            return Err(bad_input(format!(
                "nothing strikes in `{name}`: give it a [[fault]], or give --fault"
            )));
        }
        if scenario.prime != Prime::Together {
            scenario.trigger_by(LATEST_TRIGGER);
        }
        let faults_last = scenario.last_event() - scenario.trigger_at;
        let notes = check_deadline(deadline, faults_last, refill)?.into_iter().collect();
        scenario.duration = scenario.trigger_at + deadline;
        scenario.recovery_wait = Duration::ZERO;
        scenario.steady.from = None;
        scenario.judge.premise.clear();
        scenario.judge.survive = vec!["recovered==true".into()];
        Ok(Self { scenario, capacity: refill.capacity, notes })
    }

    pub fn scenario(&self) -> &Scenario {
        &self.scenario
    }

    /// In a collapse each request needs a new connection. Beyond this rate a trial would measure how this machine
    /// copes with that.
    pub fn highest_rate(&self) -> u32 {
        let Scenario { judge, client, .. } = &self.scenario;
        let by_machine = limits::new_connections_a_second(judge.slo.unwrap_or(USUAL_SLO).min(client.timeout));
        rounded(by_machine.min(HIGHEST_RATE).min(MOST_REQUESTS / self.longest_trial().as_secs_f64()))
    }

    fn longest_trial(&self) -> Duration {
        self.scenario.duration.max(WARM_TRIAL)
    }

    pub fn check_rate(&self, flag: &str, rate: u32) -> Result<()> {
        if f64::from(rate) * self.longest_trial().as_secs_f64() > MOST_REQUESTS {
            return Err(bad_input(format!(
                "a trial could make over 20 million requests: lower {flag} or --deadline"
            )));
        }
        Ok(())
    }

    pub(super) fn faulted(&self, rate: u32) -> Scenario {
        let mut scenario = Scenario { limit_trial: Some(LimitTrial::default()), ..self.scenario.clone() };
        scenario.steady.rate = rate.into();
        scenario
    }

    pub(super) fn warm(&self, rate: u32) -> Scenario {
        let mut scenario = Scenario {
            about: "the cache is warm, and nothing strikes".into(),
            prime: Prime::Warm,
            trigger: "start".into(),
            trigger_at: Duration::ZERO,
            duration: WARM_TRIAL,
            faults: Vec::new(),
            surge: Surge::default(),
            ..self.faulted(rate)
        };
        scenario.herd.users = 0;
        scenario
    }

    /// It collapses at `rate`, and is shed to `first_step` once the deadline has passed.
    pub(super) fn shedding(&self, rate: u32, first_step: u32) -> Scenario {
        let lower =
            |rate: &u32| (*rate > LOWEST_RATE).then(|| rounded(f64::from(*rate) * SHEDS_TO).min(rate - 1));
        let shedding = std::iter::successors(Some(first_step), lower).take(SHEDDING_STEPS).collect();
        let mut scenario = Scenario { limit_trial: Some(LimitTrial { shedding }), ..self.faulted(rate) };
        let in_time = scenario.duration - scenario.trigger_at - WINDOW;
        scenario.judge.survive.push(format!("recovery_ms<={}", in_time.as_millis()));
        scenario
    }
}

/// Returns a note if the deadline allows for some of the refill, but not for all.
fn check_deadline(deadline: Duration, faults_last: Duration, refill: &Refill) -> Result<Option<String>> {
    let least = faults_last + refill.fill_takes + WINDOW;
    if deadline <= least {
        let outage = if faults_last.is_zero() { "" } else { "the fault must end, " };
        return Err(bad_input(format!(
            "--deadline is too short for any refill: {outage}a fill takes {}, and good answers must then last {}. \
             Give more than {}",
            shown(refill.fill_takes),
            shown(WINDOW),
            shown(least)
        )));
    }
    let keys = count(refill.keys, "key");
    let needs = refill.keys as f64 / refill.capacity;
    let enough = (needs + (faults_last + WINDOW).as_secs_f64()).ceil();
    let share = (refill.share_of_first)((deadline - faults_last - WINDOW).as_secs_f64() * refill.capacity);
    let why = format!(
        "the origin makes {:.1} fills a second, so {keys} need {needs:.0} s, and those that it can fill in time \
         carry {} of the traffic",
        refill.capacity,
        percent(share)
    );
    if share < LEAST_REFILL {
        return Err(bad_input(format!(
            "--deadline is too short for any refill worth the name: {why}. Give --deadline {enough}s, or fewer keys"
        )));
    }
    Ok((enough > deadline.as_secs_f64() && share < 1.0).then(|| {
        format!("The deadline does not allow for a whole refill: {why}. --deadline {enough}s would.")
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_is_refused_or_noted_by_how_much_of_the_refill_it_allows() {
        let share_of_first = &|keys: f64| (keys / 2000.0).min(1.0);
        let refill =
            Refill { keys: 2000, capacity: 100.0, fill_takes: Duration::from_millis(10), share_of_first };
        let said = |deadline, outage| {
            let checked = check_deadline(Duration::from_secs(deadline), Duration::from_secs(outage), &refill);
            checked.map_or_else(|error| format!("error: {error}"), Option::unwrap_or_default)
        };
        assert!(said(5, 0).starts_with("error: --deadline is too short for any refill: a fill takes 10 ms"));
        assert!(said(8, 3).contains("the fault must end"));
        assert!(
            said(6, 0).starts_with("error") && said(6, 0).ends_with("Give --deadline 25s, or fewer keys")
        );
        assert!(said(15, 0).starts_with("The deadline") && said(15, 0).contains("carry 50% of the traffic"));
        assert_eq!(said(25, 0), "");
    }
}
