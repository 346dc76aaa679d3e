//! Tells the queries that our load caused from those that would have come anyway, or that come late.
//!
//! Before the load, a control looks at the origin with none of our requests on it. After the load, the watch goes on
//! until the origin has been quiet for a while, since a service may have queued its refreshes.
//!
//! Before the load, `attack` watches the database for 2 s, and for up to 6 s if matching queries keep coming. If they
//! do not stop, they are someone else's, and twice their rate is taken off the lower bound. If several different
//! statements match, the lower bound counts only the rarest, since the others may not be the cached one.
//!
//! After the load, stampede goes on watching until the database has been quiet for three query times, and at least
//! 2 s. `--settle` sets that time. If it is still not quiet 30 s later, there is no upper bound.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::model::history::{Doubt, OriginCount};
use crate::model::units::{count, shown};

const LEAST_QUIET: Duration = Duration::from_secs(2);
const BRIEF_QUIET: Duration = Duration::from_millis(500);
const QUERY_TIMES: u32 = 3;
const LONGEST_WATCH: Duration = Duration::from_secs(30);
/// Work that warming left behind ends within the first windows. What goes on through all is another client's.
const CONTROL_WINDOWS: usize = 3;

#[derive(Clone, Copy)]
pub struct Settle {
    given: Option<Duration>,
    query_time: Duration,
    has_control: bool,
    /// The queries of the control's last window.
    foreign: u64,
    began: Instant,
    is_loading: bool,
    last_load: Instant,
    last_query: Instant,
}

impl Settle {
    /// The most that a control takes.
    pub const LONGEST_CONTROL: Duration = LEAST_QUIET.saturating_mul(CONTROL_WINDOWS as u32);

    pub fn new(given: Option<Duration>, has_control: bool) -> Self {
        let now = Instant::now();
        Self {
            given,
            query_time: Duration::ZERO,
            has_control,
            foreign: 0,
            began: now,
            is_loading: true,
            last_load: now,
            last_query: now,
        }
    }

    fn window(&self) -> Duration {
        self.given.unwrap_or(LEAST_QUIET).min(LEAST_QUIET)
    }

    fn quiet(&self) -> Duration {
        self.given.unwrap_or(LEAST_QUIET.max(QUERY_TIMES * self.query_time))
    }

    /// `queries_in` watches for as long as it is told, and says how many queries it saw.
    pub(super) async fn control(
        mut self,
        mut queries_in: impl AsyncFnMut(Duration) -> Result<u64>,
    ) -> Result<Self> {
        for _ in (0..CONTROL_WINDOWS).filter(|_| self.has_control) {
            self.foreign = queries_in(self.window()).await?;
            if self.foreign == 0 {
                break;
            }
        }
        Ok(self)
    }

    pub fn query_took(&mut self, time: Duration) {
        self.query_time = self.query_time.max(time);
    }

    /// For a run whose result no later query could change.
    pub fn be_brief(&mut self) {
        self.given = Some(BRIEF_QUIET);
    }

    /// The count begins here.
    pub(super) fn begin(&mut self) {
        (self.began, self.last_load, self.last_query) = (Instant::now(), Instant::now(), Instant::now());
    }

    pub(super) fn saw(&mut self, load: bool, query: bool) {
        self.is_loading = load;
        if load {
            self.last_load = Instant::now();
        }
        if load || query {
            self.last_query = Instant::now();
        }
    }

    fn is_quiet(&self) -> bool {
        self.last_query.elapsed() >= self.quiet()
    }

    pub(super) fn is_over(&self) -> bool {
        let longest = if self.foreign > 0 { Duration::ZERO } else { LONGEST_WATCH };
        !self.is_loading && (self.is_quiet() || self.last_load.elapsed() >= self.quiet() + longest)
    }

    /// Widens the bounds of a count by what other clients may have added, and by what may still come.
    pub(super) fn qualify(&self, closing: &mut OriginCount) {
        if !self.is_quiet() {
            let remedy = "look for a job or a client that runs the query by itself";
            closing.at_most = None;
            closing.gap = Some(Doubt::new("queries were still coming when the watch ended", remedy));
        }
        if self.foreign > 0 {
            // Twice the rate that was seen, since it need not be even.
            let windows = self.began.elapsed().div_duration_f64(self.window());
            let allowance = (2.0 * (self.foreign + 1) as f64 * windows).ceil() as u64;
            closing.unsure = (closing.unsure + allowance).min(closing.queries.unwrap_or(0));
            let seen = count(self.foreign, "such statement");
            let window = shown(self.window());
            closing.gap = Some(Doubt::new(
                format!("{seen} ran in {window} with no load from us, so not all that were counted are ours"),
                "stop the other client, or count something that only this endpoint runs",
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_quiet_ends_the_watch_before_the_load_is_seen_to_be_over() {
        let mut settle = Settle::new(Some(Duration::ZERO), false);
        settle.begin();
        let before = settle.is_over();
        let later = [true, false].map(|load| {
            settle.saw(load, false);
            settle.is_over()
        });
        assert_eq!((before, later), (false, [false, true]));
    }
}
