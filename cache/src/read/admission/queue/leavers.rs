//! How long readers wait before they leave. Only they can say, so it is learned from those who have left.

use std::time::{Duration, Instant};

/// A spell in which readers are lost, with no long gap between two.
///
/// They are taken in rounds, and only the last two count. A pause of this process makes readers seem to
/// leave late, and that must not be believed for the rest of the spell.
pub struct Leavers {
    pub last: Instant,
    round_began: Instant,
    count: usize,
    /// The longest that any of this round had waited in the queue.
    waited: Duration,
    waited_in_last_round: Option<Duration>,
}

impl Leavers {
    pub fn new(now: Instant) -> Self {
        Self { last: now, round_began: now, count: 0, waited: Duration::ZERO, waited_in_last_round: None }
    }

    /// A round ends once at least `enough` have left over a time of `window`.
    pub fn add(&mut self, waited: Duration, enough: usize, window: Duration) {
        self.waited = self.waited.max(waited);
        self.count += 1;
        if self.count >= enough && self.last - self.round_began >= window {
            *self = Self { waited_in_last_round: Some(self.waited), ..Self::new(self.last) };
        }
    }

    /// How long all readers wait, once a round has ended and no waiter has outlasted them.
    /// `longest` is how long the reader at the head of the queue has waited.
    pub fn patience(&self, window: Duration, longest: Duration) -> Option<Duration> {
        let waited = self.waited_in_last_round?.max(self.waited);
        (longest <= waited + window / 2).then_some(waited)
    }
}
