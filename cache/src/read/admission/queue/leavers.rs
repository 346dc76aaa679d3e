//! How long readers wait before they leave. Only they can say, so it is learned from those who have left.

use std::time::{Duration, Instant};

/// A spell in which readers are lost, with no long gap between two.
pub struct Leavers {
    began: Instant,
    pub last: Instant,
    /// The longest that any of them had waited in the queue.
    waited: Duration,
    count: usize,
}

impl Leavers {
    pub fn new(now: Instant) -> Self {
        Self { began: now, last: now, waited: Duration::ZERO, count: 0 }
    }

    pub fn add(&mut self, waited: Duration) {
        self.waited = self.waited.max(waited);
        self.count += 1;
    }

    /// How long all readers wait, once at least `enough` have left over a time of `window`, and no waiter
    /// has outlasted them. `longest` is how long the reader at the head of the queue has waited.
    pub fn patience(&self, enough: usize, window: Duration, longest: Duration) -> Option<Duration> {
        let is_shown = self.count >= enough && self.last - self.began >= window;
        (is_shown && longest <= self.waited + window / 2).then_some(self.waited)
    }
}
