//! Watches the service while no request is under way. Whatever it does then is a timer's.
//!
//! The audit watches the idle service for 0.3 s at first, and the other instances while it maps. If a run has work
//! that a timer could explain, it watches for up to 35 s, or 65 s for a second turn, and runs that scenario again. It
//! first deletes the version keys, since some timers act only when those are gone.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::probe::is_at_rest;
use crate::host::progress;
use crate::subject::app::Stage;
use crate::subject::app::map::{Page, Sample, Work};
use crate::subject::app::traffic::{Role, Timer, Trace};

const POLL: Duration = Duration::from_millis(20);
/// For the end of a timer's turn.
const TURN: Duration = Duration::from_millis(150);
const LONGEST_SILENCE: Duration = Duration::from_secs(35);
/// For the second turn of a timer that has been seen once.
const LONGEST_WATCH: Duration = Duration::from_secs(65);
/// Work that has not paused for this long may be a queue of jobs that requests left behind.
const AT_REST_AFTER: Duration = Duration::from_secs(1);
const LONGEST_BACKLOG: Duration = Duration::from_secs(20);
/// A timer slower than this seldom falls within a scenario, so none is waited for.
const LONGEST_PERIOD: Duration = Duration::from_secs(12);

/// Watching takes time, so it goes on only for as long as there is reason to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    Glance,
    /// A run had work that a timer would explain.
    Suspicious,
    /// Some of that came well after the last answer, or would convict a lock.
    Sure,
}

impl Stage<'_> {
    /// Returns whether it found one that was not known.
    pub async fn watch_for_timers(&self, watch: Watch) -> Result<bool> {
        let at_least = match watch {
            Watch::Glance => Duration::from_millis(300),
            Watch::Suspicious => Duration::from_millis(6500),
            Watch::Sure => LONGEST_SILENCE,
        };
        // One that was seen for a single turn has yet to show its period.
        let timers = self.tap.timers().into_iter();
        let known: Vec<u64> = timers.filter(|it| it.period.is_some()).map(|it| it.statement.form).collect();
        if watch > Watch::Glance {
            progress::step("  watching the idle service for up to 35 s, to tell its timers from its fills");
            self.await_rest(&known).await?;
        }
        let began = Instant::now();
        let mut idle = Trace::default();
        self.trace().await?;
        // A heartbeat may store something only when it finds them gone, as it does before a cold scenario.
        self.lose_versions().await?;
        let timers = loop {
            sleep(TURN).await;
            let latest = self.trace().await?;
            let is_in_a_turn = Work::of(&latest).executions().any(|sent| !known.contains(&sent.form));
            idle.append(latest);
            idle.statements.retain(|sent| !known.contains(&sent.form));
            let timers = Timer::all_in(&idle, |key| self.is_cached(key));
            let is_understood = timers.iter().all(|it| it.period.is_some())
                && Work::of(&idle)
                    .executions()
                    .all(|sent| timers.iter().any(|it| it.statement.form == sent.form));
            let has_enough = match watch {
                Watch::Glance => began.elapsed() > at_least,
                _ => is_understood && !is_in_a_turn && (!timers.is_empty() || began.elapsed() > at_least),
            };
            if has_enough || began.elapsed() > LONGEST_WATCH {
                break timers;
            }
        };
        let keys = idle.written();
        let mut background = self.background.borrow_mut();
        let unasked = Work::of(&idle).only(|_| watch > Watch::Glance);
        let is_news = !timers.is_empty() || !unasked.is_empty() || !keys.is_subset(&background.keys);
        background.add(unasked.forms(), keys);
        drop(background);
        for timer in timers {
            if watch > Watch::Glance {
                progress::step(format_args!("  a timer runs: {}", self.shown().statement(&timer.statement)));
            }
            self.add_timer(timer);
        }
        Ok(is_news)
    }

    /// Returns whether it came.
    pub(super) async fn await_rest(&self, timed: &[u64]) -> Result<bool> {
        let began = Instant::now();
        let mut last_work = began;
        while last_work.elapsed() < AT_REST_AFTER && began.elapsed() < LONGEST_BACKLOG {
            sleep(TURN).await;
            if Work::of(&self.trace().await?).executions().any(|sent| !timed.contains(&sent.form)) {
                last_work = Instant::now();
            }
        }
        Ok(last_work.elapsed() >= AT_REST_AFTER)
    }

    fn add_timer(&self, timer: Timer) {
        self.background.borrow_mut().forms.insert(timer.statement.form);
        self.tap.add_timer(timer);
    }

    pub(super) fn learn_timers(&self, warm: &[Sample]) {
        let mut idle = Trace::default();
        warm.iter().for_each(|sample| idle.append(sample.trace.clone()));
        let known = self.tap.timed();
        idle.statements.retain(|sent| is_at_rest(sent.node) && !known.contains(&sent.form));
        idle.touches.retain(|touch| is_at_rest(touch.node));
        self.background.borrow_mut().keys.extend(idle.written());
        let timers = Timer::all_in(&idle, |_| true);
        timers.into_iter().for_each(|timer| self.add_timer(timer));
        // The trace has gaps, so these times are too rough to excuse a fill.
        self.tap.forget_turns();
    }

    /// Takes frequent timers' statements out of a request. One that refreshes an entry may share its fill's.
    pub(super) fn mark_timed(&self, sample: &mut Sample, watched: Duration) {
        let looked_at = sample.trace.looked_at();
        let mut timers = self.tap.timers();
        timers.retain(|timer| {
            timer.crowds(watched) && !looked_at.iter().any(|key| timer.written.contains(key))
        });
        for sent in &mut sample.trace.statements {
            if timers.iter().any(|timer| timer.statement.form == sent.form) {
                sent.role = Role::Timed;
            }
        }
    }

    pub fn shown_timers(&self) -> Vec<String> {
        self.tap.timers().iter().map(|timer| self.shown().statement(&timer.statement)).collect()
    }

    /// Returns just after the turn of any timer that runs one of the page's fills, when the next is furthest off.
    pub async fn await_timers(&self, page: &Page) -> Result<()> {
        let is_a_fills =
            |timer: &Timer| page.markers.iter().any(|marker| marker.selection.form == timer.statement.form);
        let periods = self.tap.timers().into_iter().filter(is_a_fills).filter_map(|timer| timer.period);
        let Some(period) = periods.filter(|period| *period <= LONGEST_PERIOD).max() else { return Ok(()) };
        self.trace().await?;
        self.tap.set_idle(true);
        let began = Instant::now();
        // A whole period shows every instance's turn. The next turn after that starts the clock.
        let mut has_seen_all = false;
        while began.elapsed() < 2 * period + TURN {
            sleep(POLL).await;
            let has_turned = self.trace().await?.statements.iter().any(|sent| sent.role == Role::Timed);
            if has_turned && has_seen_all {
                break;
            }
            has_seen_all =
                began.elapsed() > period || self.tap.timers().iter().all(Timer::is_told_by_one_turn);
        }
        sleep(TURN).await;
        self.tap.set_idle(false);
        Ok(())
    }
}
