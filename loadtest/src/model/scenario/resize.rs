//! Fits a scenario to another query, load or lifetime than it was written for. Its events keep their order.

use std::time::Duration;

use super::Scenario;

/// Any shorter, and a timeout would test this machine and not the strategy.
const STEP: f64 = 0.25;
/// A herd is never made sharper than this many users a millisecond.
const SHARPEST: u32 = 6;
const LEAST_RECOVERY_WAIT: Duration = Duration::from_secs(5);
const LEAST_SLO: Duration = Duration::from_secs(1);
const LEAST_TIME: Duration = Duration::from_millis(1);
/// The least load that is still a crowd when an instance is gone, and still reads a stale value.
const FEWEST_USERS: u32 = 36;
pub const LOWEST_RATE: f64 = 15.0;

impl Scenario {
    /// The times, from the start of the load, at which something begins.
    fn moments(&mut self) -> impl Iterator<Item = &mut Duration> {
        let starts = self.steady.from.iter_mut().chain(&mut self.write.from);
        starts.chain(self.faults.iter_mut().map(|fault| &mut fault.at)).chain([&mut self.trigger_at])
    }

    /// Cuts time from the start, so that the trigger comes no later than this.
    pub fn trigger_by(&mut self, latest: Duration) {
        let excess = self.trigger_at.saturating_sub(latest);
        self.duration = self.duration.saturating_sub(excess);
        self.moments().for_each(|moment| *moment = moment.saturating_sub(excess));
    }

    pub fn divide_load(&mut self, divisor: u32) {
        let Self { herd, steady, .. } = self;
        herd.users = (herd.users / divisor).max(herd.users.min(FEWEST_USERS));
        steady.rate = (steady.rate / f64::from(divisor)).max(steady.rate.min(LOWEST_RATE));
    }

    /// Multiplies each time whose flag was not `given`, and returns the factor. It goes in steps, so that
    /// two measurements of one query mostly give the same scenario.
    pub fn scale_to(&mut self, query_time: Duration, given: impl Fn(&str) -> bool) -> f64 {
        let factor = (query_time.div_duration_f64(self.origin.query_time) / STEP).round().max(1.0) * STEP;
        let scale = |flag: &str, time: &mut Duration, least: Duration| {
            if !given(flag) {
                *time = time.mul_f64(factor).max(least.min(*time));
            }
        };
        scale("window", &mut self.herd.window, Duration::from_millis((self.herd.users / SHARPEST).into()));
        scale("recovery-wait", &mut self.recovery_wait, LEAST_RECOVERY_WAIT);
        self.judge.slo.iter_mut().for_each(|slo| scale("slo", slo, LEAST_SLO));
        self.moments().for_each(|moment| scale("", moment, LEAST_TIME));
        let times = [
            ("duration", &mut self.duration),
            ("acquire-timeout", &mut self.pool.acquire_timeout),
            ("timeout", &mut self.client.timeout),
            ("backoff", &mut self.client.backoff),
        ];
        let lengths = self.faults.iter_mut().filter_map(|fault| Some(("", fault.lasts.as_mut()?)));
        for (flag, time) in times.into_iter().chain(lengths).chain(self.cache.times_around_a_load()) {
            scale(flag, time, LEAST_TIME);
        }
        self.origin.query_time = query_time;
        factor
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::scenario::ScenarioFile;

    fn scaled(name: &str, query_ms: u64) -> (f64, Scenario) {
        let mut scenario = ScenarioFile::find(name).unwrap().parse().unwrap();
        (scenario.scale_to(Duration::from_millis(query_ms), |flag| flag == "timeout"), scenario)
    }

    #[test]
    fn a_slow_query_stretches_every_time_but_those_given() {
        let (factor, slow) = scaled("incident", 1010);
        let times = [slow.trigger_at, slow.faults[0].end(), slow.herd.window, slow.cache.ttl.unwrap()];
        assert_eq!((factor, times.map(|time| time.as_secs())), (2.0, [20, 28, 2, 120]));
        assert_eq!(slow.client.timeout.as_secs(), 10);
    }

    #[test]
    fn an_earlier_trigger_takes_the_faults_and_the_end_with_it() {
        let (_, mut scenario) = scaled("incident", 500);
        scenario.duration = Duration::from_secs(30);
        scenario.trigger_by(Duration::from_secs(3));
        let times = [scenario.trigger_at, scenario.faults[0].end(), scenario.duration];
        assert_eq!(times.map(|time| time.as_secs()), [3, 7, 23]);
    }

    #[test]
    fn a_quick_query_shrinks_them_to_a_quarter_and_does_not_sharpen_the_herd() {
        let (factor, quick) = scaled("expiry", 3);
        assert_eq!((factor, quick.trigger_at.as_millis(), quick.herd.window.as_millis()), (0.25, 2500, 500));
    }
}
