//! The end of a trial of `limit`: its load stops at the deadline, or is stepped down until the service heals.

use std::sync::Arc;

use crate::load::{self, Client};
use crate::model::history::{Micros, RECOVERY_WINDOW, Rate, Record, Recorder, SECOND, Stream, micros};
use crate::model::pace;
use crate::model::scenario::{LimitTrial, Scenario};

const STEP: Micros = 5 * SECOND;
/// A rate is held for another step while the service seems to be healing at it, this often in all.
const MOST_REPEATS: usize = 4;

fn most_steps(trial: &LimitTrial) -> usize {
    if trial.shedding.is_empty() { 0 } else { trial.shedding.len() + MOST_REPEATS }
}

pub fn longest(trial: &LimitTrial) -> Micros {
    most_steps(trial) as Micros * STEP
}

pub fn record_rate(scenario: &Scenario, recorder: &Recorder) {
    if scenario.limit_trial.is_some() {
        let at = micros(scenario.steady_start());
        recorder.record(Record::Rate(Rate { at, rate: scenario.steady.rate }));
    }
}

/// Returns when the load is to end.
pub async fn follow(scenario: &Scenario, seed: u64, client: &Arc<Client>) {
    let Some(trial) = &scenario.limit_trial else { return };
    let clock = client.recorder.clock;
    let mut at = micros(scenario.duration);
    let mut rates = trial.shedding.iter().copied().map(f64::from).peekable();
    clock.sleep_until(at).await;
    for step in 1..=most_steps(trial) {
        let Some(&rate) = rates.peek().filter(|_| client.calm_for(0) < RECOVERY_WINDOW) else { return };
        client.recorder.record(Record::Rate(Rate { at, rate }));
        // Another seed, or each step would ask for the same keys, which the one before has filled.
        let seed = seed.wrapping_add(step as u64);
        let arrivals = pace::stream(Stream::Steady, rate, scenario.keys(Stream::Steady), seed);
        tokio::spawn(load::stream(
            client.clone(),
            Stream::Steady,
            at,
            arrivals.take_while(|it| it.offset < STEP),
        ));
        at += STEP;
        clock.sleep_until(at).await;
        if client.calm_for(0) < SECOND {
            rates.next();
        }
    }
}
