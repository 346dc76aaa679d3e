//! How many loads may run at once: a stated number, or as many as the origin has shown that it bears.
//!
//! An origin with room to spare answers more loads at once in the same time, and one without queues them. So each
//! round of loads is compared with those that ran among few others, and the cap grows until they slow down.

use std::time::{Duration, Instant};

/// Where the cap begins, and the least that it comes to. It fits sqlx's default pool of 10.
const FIRST: usize = 9;
const MOST: usize = 1000;
const LONGEST_ROUND: usize = 64;
/// Loads may take this many times as long as among few others before the origin counts as full.
const BORNE: f64 = 1.15;
/// From this many times on, the cap is cut back.
const STRAINED: f64 = 1.3;
const LINGERS: u32 = 3;
/// The weight of a new sample in the time that a load takes among few others.
const SMOOTHING: f64 = 1.0 / 8.0;
/// What was learned of the origin counts no longer than this without a load.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(10);

/// A load that has ended.
pub struct Sample {
    pub took: Duration,
    pub failed: bool,
    /// How many ran when it began, itself included.
    pub among: usize,
}

/// What the queue has at the end of a round.
pub struct Demand {
    pub has_waiters: bool,
    /// Loads that have run far longer than those of the round. These have shown nothing yet.
    pub lingering: usize,
}

pub struct Capacity {
    cap: usize,
    is_stated: bool,
    /// Turns that were added because none was ending.
    spare: usize,
    /// Those of them that stand in for hung loads, while the origin answers others.
    kept: usize,
    /// The logarithm of a load's seconds among few others, so that a few slow ones hardly move it.
    unstrained: Option<f64>,
    /// Once the origin has been full, the cap grows in small steps.
    has_strained: bool,
    round: Round,
}

struct Round {
    began: Instant,
    last_end: Instant,
    loads: usize,
    failures: usize,
    log_seconds: f64,
    peak: usize,
}

impl Round {
    fn new(now: Instant) -> Self {
        Self { began: now, last_end: now, loads: 0, failures: 0, log_seconds: 0.0, peak: 0 }
    }
}

impl Capacity {
    pub fn new(stated: Option<usize>, now: Instant) -> Self {
        Self {
            cap: stated.unwrap_or(FIRST),
            is_stated: stated.is_some(),
            spare: 0,
            kept: 0,
            unstrained: None,
            has_strained: false,
            round: Round::new(now),
        }
    }

    pub fn get(&self) -> usize {
        self.cap + self.spare
    }

    /// The running loads may all be waiting for a read that is queued behind them. Returns whether a turn was added.
    pub fn stalled(&mut self) -> bool {
        let adds = !self.is_stated && self.spare < self.kept + FIRST;
        self.spare += usize::from(adds);
        adds
    }

    /// A load has ended, so added turns are needed only in place of those that hang.
    pub fn unstalled(&mut self, failed: bool, hung: impl FnOnce() -> usize) {
        if self.spare > 0 {
            self.spare = self.spare.min(hung());
            self.kept = if failed { self.kept.min(self.spare) } else { self.spare };
        }
    }

    /// Call it when no load runs or waits.
    pub fn idle(&mut self, now: Instant) {
        if !self.is_stated && now - self.round.last_end > FORGOTTEN_AFTER {
            *self = Self::new(None, now);
        }
    }

    /// `demand` is given the time after which a load lingers.
    pub fn ran(&mut self, sample: &Sample, demand: impl FnOnce(Duration) -> Demand, now: Instant) {
        if self.is_stated {
            return;
        }
        self.round.last_end = now;
        let log_seconds = sample.took.max(Duration::from_micros(1)).as_secs_f64().ln();
        if sample.among <= FIRST && !sample.failed {
            let unstrained = self.unstrained.get_or_insert(log_seconds);
            *unstrained += SMOOTHING * (log_seconds - *unstrained);
        }
        // One that began under the last cap says nothing of this one.
        if sample.took > now - self.round.began {
            return;
        }
        self.round.loads += 1;
        self.round.failures += usize::from(sample.failed);
        self.round.log_seconds += log_seconds;
        self.round.peak = self.round.peak.max(sample.among);
        if self.round.loads >= self.cap.min(LONGEST_ROUND) {
            let round = std::mem::replace(&mut self.round, Round::new(now));
            let usual = Duration::from_secs_f64((round.log_seconds / round.loads as f64).exp());
            self.cap = self.after(&round, &demand(LINGERS * usual)).clamp(FIRST, MOST);
        }
    }

    fn after(&mut self, round: &Round, demand: &Demand) -> usize {
        let Some(unstrained) = self.unstrained.as_mut().filter(|_| 4 * round.failures <= round.loads) else {
            self.has_strained |= self.cap > FIRST;
            return self.cap / 2;
        };
        let log_slowdown = round.log_seconds / round.loads as f64 - *unstrained;
        // Loads have become quicker, and the old measure would hide a queue at the origin.
        *unstrained += log_slowdown.min(0.0) / 2.0;
        match log_slowdown.exp() {
            slowdown if slowdown > STRAINED => {
                self.has_strained |= self.cap > FIRST;
                (self.cap as f64 * BORNE / slowdown) as usize
            }
            _ if !demand.has_waiters => self.cap.min(2 * round.peak),
            slowdown if slowdown > BORNE || 2 * demand.lingering > self.cap => self.cap,
            _ if self.has_strained => self.cap + self.cap.div_ceil(8),
            _ => self.cap + self.cap / 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The caps of 40 rounds of endless work. `origin` gives the time and the failure of a load among so many.
    fn caps(stated: Option<usize>, origin: impl Fn(usize) -> (f64, bool)) -> Vec<usize> {
        let mut now = Instant::now();
        let mut capacity = Capacity::new(stated, now);
        let round = |_| {
            let among = capacity.get();
            let (seconds, failed) = origin(among);
            let took = Duration::from_secs_f64(seconds);
            now += took;
            let demand = |_| Demand { has_waiters: true, lingering: 0 };
            (0..among).for_each(|_| capacity.ran(&Sample { took, failed, among }, demand, now));
            capacity.get()
        };
        (0..40).map(round).collect()
    }

    #[test]
    fn the_cap_settles_near_what_the_origin_runs_at_once() {
        for room in [2, 10, 50, 300] {
            let caps = caps(None, |among| (0.1 * (among as f64 / room as f64).max(1.0), false));
            let near = room.max(FIRST)..=room.max(FIRST) * 4 / 3;
            assert!(caps[20..].iter().all(|cap| near.contains(cap)), "{room}: {caps:?}");
        }
    }

    #[test]
    fn loads_that_fail_at_once_are_not_taken_for_room() {
        let caps = caps(None, |among| if among > 20 { (0.001, true) } else { (0.1, false) });
        assert!(caps.iter().all(|cap| *cap <= 30), "{caps:?}");
    }

    #[test]
    fn a_stated_cap_never_moves() {
        assert_eq!(caps(Some(3), |_| (0.1, false)), [3; 40]);
    }
}
