//! Work that comes with no request. Where a timer runs a statement that a fill runs too, each of its turns excuses
//! one execution. It matters little which one, since the count comes out the same.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::statements::is_data;
use super::trace::{Sent, Touch, Trace};
use crate::net::resp::Key;

/// From the key that a timer writes first to its statement, or from the time that it is due on a busy machine.
const FOLLOWS_WITHIN: Duration = Duration::from_millis(500);
const EARLY_BY: Duration = Duration::from_millis(40);

#[derive(Clone)]
pub struct Timer {
    pub statement: Sent,
    pub period: Option<Duration>,
    /// The keys that it writes.
    pub written: BTreeSet<Key>,
    /// One that it writes just before, and that no request does.
    tell: Option<Key>,
    /// By node: when it wrote that key, or else when it last ran.
    last: BTreeMap<u16, Instant>,
}

impl Timer {
    /// One for each statement that ran twice, or after a key of its own, while no request was under way.
    pub fn all_in(idle: &Trace, is_a_requests: impl Fn(&Key) -> bool) -> Vec<Self> {
        let mut by_form = BTreeMap::<u64, Vec<&Sent>>::new();
        for sent in idle.statements.iter().filter(|sent| is_data(sent.statement())) {
            by_form.entry(sent.form).or_default().push(sent);
        }
        let timer = |runs: Vec<&Sent>| {
            let first = runs[0];
            let is_near = |touch: &&Touch| {
                touch.node == first.node
                    && touch.wrote()
                    && touch.at.max(first.at) - touch.at.min(first.at) < FOLLOWS_WITHIN
            };
            let near: Vec<_> = idle.touches.iter().filter(is_near).collect();
            let tell = near.iter().rfind(|touch| touch.at < first.at && !is_a_requests(touch.key()));
            let tell = tell.map(|touch| touch.key().clone());
            let is_next = |later: &&&Sent| {
                later.at > first.at + EARLY_BY && (tell.is_some() || later.node == first.node)
            };
            let period = runs.iter().find(is_next).map(|next| next.at - first.at);
            let written = near.iter().map(|touch| touch.key().clone()).collect();
            let timer = Self { statement: first.clone(), period, written, tell, last: BTreeMap::new() };
            (timer.period.is_some() || timer.tell.is_some()).then_some(timer)
        };
        by_form.into_values().filter_map(timer).collect()
    }

    pub fn has_a_tell(&self) -> bool {
        self.tell.is_some()
    }

    pub(super) fn hear(&mut self, touch: &Touch) {
        if touch.wrote() && self.tell.as_ref() == Some(touch.key()) {
            self.last.insert(touch.node, touch.ended);
        }
    }

    /// New instances keep new times.
    pub(super) fn forget_times(&mut self) {
        self.last.clear();
    }

    /// While the service `is_idle`, every execution is the timer's, and shows when the next is due.
    pub(super) fn ran(&mut self, sent: &Sent, is_idle: bool) -> bool {
        if sent.form != self.statement.form {
            return false;
        }
        if self.tell.is_some() {
            return self.last.remove(&sent.node).is_some_and(|told| sent.at < told + FOLLOWS_WITHIN)
                || is_idle;
        }
        let is_due = self.period.zip(self.last.get(&sent.node)).is_some_and(|(period, last)| {
            let since = sent.at - *last + EARLY_BY;
            let late = Duration::from_secs_f64(since.as_secs_f64() % period.as_secs_f64());
            since >= period && late < EARLY_BY + FOLLOWS_WITHIN.min(period / 2)
        });
        if is_idle || is_due {
            self.last.insert(sent.node, sent.at);
        }
        is_idle || is_due
    }
}
