//! Work that comes with no request. Where a timer runs a statement that a fill runs too, each of its turns excuses
//! one execution. It matters little which one, since the count comes out the same.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::statements::is_data;
use super::trace::{Sent, Touch, Trace};
use crate::net::resp::{Key, Use};

/// From the key that a timer writes first to its statement, or from the time that it is due on a busy machine.
const FOLLOWS_WITHIN: Duration = Duration::from_millis(500);
/// Executions that are closer than this are one turn.
const ONE_TURN: Duration = Duration::from_millis(40);
const REQUESTS_IN_A_CLEAR_PERIOD: u32 = 8;

#[derive(Clone)]
pub struct Timer {
    pub statement: Sent,
    pub period: Option<Duration>,
    /// The keys that it writes.
    pub written: BTreeSet<Key>,
    /// Those that it deletes just before its statement, and stores after it.
    pub emptied: BTreeSet<Key>,
    /// One that it writes just before, and that no request does.
    tell: Option<Key>,
    /// One node takes each turn, and which one may change.
    is_the_fleets: bool,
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
            let is_emptied = |touch: &&Touch| {
                touch.access.how == Use::Remove
                    && touch.at < first.at
                    && first.at - touch.at < FOLLOWS_WITHIN
                    && near.iter().any(|store| store.at > first.at && store.key() == touch.key())
            };
            let fleets = fleets_period(&runs);
            let is_next = |later: &&&Sent| {
                later.at > first.at + ONE_TURN && (tell.is_some() || later.node == first.node)
            };
            let mut timer = Self {
                statement: first.clone(),
                period: fleets.or(runs.iter().find(is_next).map(|next| next.at - first.at)),
                written: near.iter().map(|touch| touch.key().clone()).collect(),
                emptied: idle.touches.iter().filter(is_emptied).map(|touch| touch.key().clone()).collect(),
                is_the_fleets: fleets.is_some() && tell.is_none(),
                tell,
                last: BTreeMap::new(),
            };
            runs.iter().for_each(|sent| _ = timer.ran(sent, true));
            (timer.period.is_some() || timer.tell.is_some()).then_some(timer)
        };
        by_form.into_values().filter_map(timer).collect()
    }

    /// Whether its turns come so often that repeating a request of this length would not leave them out.
    pub fn crowds(&self, request: Duration) -> bool {
        self.period.is_some_and(|period| period < request * REQUESTS_IN_A_CLEAR_PERIOD)
    }

    /// Whether one turn shows when the next is due, on any node.
    pub fn is_told_by_one_turn(&self) -> bool {
        self.tell.is_some() || self.is_the_fleets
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
        let node = if self.is_the_fleets { 0 } else { sent.node };
        let is_due = self.period.zip(self.last.get(&node)).is_some_and(|(period, last)| {
            // The period was measured on a machine that may have been busy.
            let leeway = (period / 6).min(FOLLOWS_WITHIN);
            let since = sent.at - *last + leeway;
            let late = Duration::from_secs_f64(since.as_secs_f64() % period.as_secs_f64());
            since >= period && late < leeway + FOLLOWS_WITHIN.min(period / 2)
        });
        if is_idle || is_due {
            self.last.insert(node, sent.at);
        }
        is_idle || is_due
    }
}

/// The time between turns, if they come evenly whichever node takes them.
fn fleets_period(runs: &[&Sent]) -> Option<Duration> {
    let gaps: Vec<Duration> = runs.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    let first = *gaps.first().filter(|gap| **gap > ONE_TURN)?;
    let is_even = gaps.iter().all(|gap| gap.abs_diff(first) < first / 5);
    (is_even && (gaps.len() > 1 || runs[0].node == runs[1].node)).then_some(first)
}
