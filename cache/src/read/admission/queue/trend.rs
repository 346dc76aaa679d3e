//! Tells overload from a cache that is warming. Both make a queue stand and grow, but as a cache fills, fewer
//! reads miss. So that queue grows ever more slowly, and would serve everyone. Its keys are also asked for again
//! while they wait, which shows sooner, and with less noise, that their loads will end many misses.

use std::time::{Duration, Instant};

/// The share of its earlier pace at which a queue still counts as growing steadily. Overload keeps all of it,
/// and a cold cache under Zipf's law about two thirds.
const STEADY: f64 = 0.85;
/// The keys are popular if one is asked for again for every so many that come.
const POPULAR: usize = 6;

pub struct Trend {
    /// When the queue was last empty.
    began: Instant,
    /// Its age at the last look, and by how much it had grown in a second until then.
    last: Option<(Duration, f64)>,
    pub keys: usize,
    pub repeats: usize,
    pub is_steady: bool,
}

impl Trend {
    pub fn new(now: Instant) -> Self {
        Self { began: now, last: None, keys: 0, repeats: 0, is_steady: false }
    }

    /// How old the queue was at the last look.
    pub fn age(&self) -> Duration {
        self.last.map_or(Duration::ZERO, |(age, _)| age)
    }

    /// Looks at the age of `first`, and then each time that the age has doubled, so that noise seldom decides.
    pub fn note(&mut self, length: usize, first: Duration, now: Instant) {
        let age = now - self.began;
        if age > self.last.map_or(first, |(age, _)| 2 * age) {
            let pace = length as f64 / age.as_secs_f64();
            let keeps_pace = self.last.is_some_and(|(_, earlier)| pace >= STEADY * earlier);
            self.is_steady = keeps_pace && self.repeats * POPULAR < self.keys;
            self.last = Some((age, pace));
        }
    }
}
