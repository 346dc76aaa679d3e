//! Tells overload from a cache that is warming. Both make a queue stand and grow, but as a cache fills, fewer
//! reads miss. So that queue grows ever more slowly, and would serve everyone.

use std::time::{Duration, Instant};

/// The share of its earlier pace at which a queue still counts as growing steadily. Overload keeps all of it,
/// and a cold cache under Zipf's law about two thirds.
const STEADY: f64 = 0.85;

pub struct Trend {
    /// When the queue was last empty.
    began: Instant,
    /// Its age at the last look, and by how much it had grown in a second until then.
    last: Option<(Duration, f64)>,
    pub is_steady: bool,
}

impl Trend {
    pub fn new(now: Instant) -> Self {
        Self { began: now, last: None, is_steady: false }
    }

    /// Looks at the age of `first`, and then each time that the age has doubled, so that noise seldom decides.
    pub fn note(&mut self, length: usize, first: Duration, now: Instant) {
        let age = now - self.began;
        if age > self.last.map_or(first, |(age, _)| 2 * age) {
            let pace = length as f64 / age.as_secs_f64();
            self.is_steady = self.last.is_some_and(|(_, earlier)| pace >= STEADY * earlier);
            self.last = Some((age, pace));
        }
    }
}
