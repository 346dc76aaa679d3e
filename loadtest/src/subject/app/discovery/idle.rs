//! Watches the service while no request is under way. Whatever it does then is a timer's.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use crate::host::progress;
use crate::subject::app::Stage;
use crate::subject::app::map::{Page, Work};
use crate::subject::app::traffic::{Role, Timer, Trace};

const POLL: Duration = Duration::from_millis(20);
/// For the end of a timer's turn.
const TURN: Duration = Duration::from_millis(150);
const LONGEST_WATCH: Duration = Duration::from_secs(35);
/// A timer slower than this seldom falls within a scenario, so none is waited for.
const LONGEST_PERIOD: Duration = Duration::from_secs(12);

/// Watching takes time, so it goes on only for as long as there is reason to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    Glance,
    /// A run had work that a timer would explain.
    Suspicious,
    /// Some of that came well after the last answer.
    Sure,
}

impl Stage<'_> {
    /// Returns whether it found one that was not known.
    pub async fn watch_for_timers(&self, watch: Watch) -> Result<bool> {
        let at_least = match watch {
            Watch::Glance => Duration::from_millis(300),
            Watch::Suspicious => Duration::from_millis(6500),
            Watch::Sure => LONGEST_WATCH,
        };
        if watch > Watch::Glance {
            progress::step("  watching the service at rest, in case a timer did that");
        }
        let known: Vec<u64> = self.tap.timers().iter().map(|timer| timer.statement.form).collect();
        let is_a_requests =
            |key: &_| self.is_cached(key) || (watch > Watch::Glance && self.is_written_by_requests(key));
        let began = Instant::now();
        let mut idle = Trace::default();
        self.trace().await?;
        let timers = loop {
            sleep(TURN).await;
            let latest = self.trace().await?;
            let is_in_a_turn = Work::of(&latest).executions().any(|sent| !known.contains(&sent.form));
            idle.append(latest);
            idle.statements.retain(|sent| !known.contains(&sent.form));
            let timers = Timer::all_in(&idle, is_a_requests);
            let is_understood = Work::of(&idle)
                .executions()
                .all(|sent| timers.iter().any(|it| it.statement.form == sent.form && it.period.is_some()));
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
        let is_news = !timers.is_empty() || !keys.is_subset(&background.keys);
        background.forms.extend(timers.iter().map(|timer| timer.statement.form));
        background.keys.extend(keys);
        timers.into_iter().for_each(|timer| self.tap.add_timer(timer));
        Ok(is_news)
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
            has_seen_all = began.elapsed() > period || self.tap.timers().iter().all(Timer::has_a_tell);
        }
        sleep(TURN).await;
        self.tap.set_idle(false);
        Ok(())
    }
}
