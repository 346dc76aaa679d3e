//! Fits a scenario to a query of another length, so that its events keep their order.

use std::time::Duration;

use super::Scenario;

/// Any shorter, and a timeout would test this machine and not the strategy.
const STEP: f64 = 0.25;
/// A herd is never made sharper than this many users a millisecond.
const SHARPEST: u32 = 6;
const LEAST_RECOVERY_WAIT: Duration = Duration::from_secs(5);
const LEAST_SLO: Duration = Duration::from_secs(1);

impl Scenario {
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
        let times = [
            ("", &mut self.trigger_at),
            ("duration", &mut self.duration),
            ("acquire-timeout", &mut self.pool.acquire_timeout),
            ("timeout", &mut self.client.timeout),
            ("backoff", &mut self.client.backoff),
        ];
        let faults = self.faults.iter_mut().flat_map(|fault| [Some(&mut fault.at), fault.lasts.as_mut()]);
        let starts = [self.steady.from.as_mut(), self.write.from.as_mut()];
        let events = faults.chain(starts).flatten().map(|time| ("", time));
        for (flag, time) in times.into_iter().chain(events).chain(self.cache.times_around_a_load()) {
            scale(flag, time, Duration::from_millis(1));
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
    fn a_quick_query_shrinks_them_to_a_quarter_and_does_not_sharpen_the_herd() {
        let (factor, quick) = scaled("expiry", 3);
        assert_eq!((factor, quick.trigger_at.as_millis(), quick.herd.window.as_millis()), (0.25, 2500, 500));
    }
}
