//! Counts queries at a Postgres whose log we cannot read, by its statistics and by samples of its sessions.

mod executions;
mod scope;
mod tally;
#[cfg(test)]
mod tests;
mod turnstile;
mod view;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;
use url::Url;

use scope::{HIDDEN, is_legible};
use tally::Tally;
use turnstile::Turnstile;
use view::{Sample, Totals, View};

use super::{Observer, RemoteObserver, Settle};
use crate::model::history::{Doubt, Micros, OriginCount, Record, Recorder};
use crate::model::units::thousands;

const SAMPLE_EVERY: Duration = Duration::from_millis(10);
/// While the turnstile keeps a query waiting.
const HURRY: Duration = Duration::from_millis(1);
const TOTALS_EVERY: Duration = Duration::from_millis(250);
const WARMING_ENDS_WITHIN: Duration = Duration::from_secs(10);
/// If a session's last step was a query, its answer reaches a user within this time.
const REPEAT_HELD: Micros = 150_000;
/// With this many queries too many, the turnstile has shown enough and would only slow the service.
const AMPLE: u64 = 20;
const MOST_OTHERS: usize = 1000;

/// Connect, run the `control`, take a `baseline` just before the load, then `watch`.
pub struct Sampler {
    view: View,
    url: Url,
    /// The most queries with which the run could pass.
    passing: u64,
    /// The stalled table as Postgres quotes it, and how long the stall lasts.
    stall: Option<(String, Duration)>,
    turnstile: Option<Turnstile>,
    settle: Settle,
    totals_before: Option<Totals>,
    /// When each session's statement began, as of the last sample.
    latest: HashMap<i32, i64>,
    /// The same at the baseline.
    started_before: HashMap<i32, i64>,
    saw_cut_text: bool,
}

impl Sampler {
    /// Without `matching`, statements are listed instead of counted.
    pub async fn connect(
        url: &Url,
        matching: Option<&str>,
        passing: u64,
        stall: Option<(String, Duration)>,
    ) -> Result<Self> {
        Ok(Self {
            view: View::connect(url, matching).await?,
            url: url.clone(),
            passing,
            stall,
            turnstile: None,
            settle: Settle::new(None, false),
            totals_before: None,
            latest: HashMap::new(),
            started_before: HashMap::new(),
            saw_cut_text: false,
        })
    }

    /// A sample in which statements from before the baseline do not match. Also tallies the others.
    async fn sample(&mut self, tally: &mut Tally, now: impl Fn() -> Micros) -> Result<Sample> {
        let mut sample = self.view.sample(now).await?;
        for session in &mut sample.sessions {
            let is_new = self.latest.insert(session.pid, session.started_us) != Some(session.started_us);
            if is_new && !session.matches && is_legible(&session.text) && tally.others.len() < MOST_OTHERS {
                *tally.others.entry(session.text.clone()).or_default() += 1;
                // The cut falls on a whole character.
                self.saw_cut_text |= session.text.len() + 4 >= self.view.longest_text;
            }
            session.matches &= self.started_before.get(&session.pid) != Some(&session.started_us);
        }
        Ok(sample)
    }

    /// Returns whether a matching query is running.
    async fn forget_the_past(&mut self) -> Result<bool> {
        let sessions = self.view.sample(|| 0).await?.sessions;
        self.latest = sessions.iter().map(|session| (session.pid, session.started_us)).collect();
        self.started_before = self.latest.clone();
        Ok(sessions.iter().any(|session| session.matches && session.active))
    }

    async fn queries_in(&mut self, window: Duration) -> Result<u64> {
        self.forget_the_past().await?;
        let before = self.view.completed().await?;
        let began = Instant::now();
        let mut tally = Tally::default();
        while began.elapsed() < window {
            tokio::time::sleep(SAMPLE_EVERY).await;
            let sample = self.sample(&mut tally, || 0).await?;
            tally.executions.sample((0, 0), false, &sample.sessions);
        }
        let completed = self.view.completed().await?.unwrap_or(0).saturating_sub(before.unwrap_or(0));
        Ok(completed.max(tally.executions.statements_begun()))
    }

    /// Lets waiting sessions through, or opens the turnstile for good once it cannot or need not vouch for the count.
    async fn turn(&mut self, sample: &Sample, tally: &mut Tally) -> Result<()> {
        let Some(mut turnstile) = self.turnstile.take() else { return Ok(()) };
        let seen = &tally.executions;
        let counted = tally.executions.counted.len() as u64;
        let hold = counted <= self.passing
            && seen.repeating.values().any(|(_, since)| sample.answered - since < REPEAT_HELD);
        let install = |problem| Doubt::new(problem, "install pg_stat_statements");
        let turned = if sample.sessions.iter().any(|session| session.blocked && session.text == HIDDEN) {
            Err(Doubt::new("a session of another role used the table", self.view.scope.grant()))
        } else if counted > self.passing + AMPLE {
            Err(install("counting stopped once there were plainly too many".into()))
        } else {
            turnstile
                .turn(sample, hold)
                .await
                .map_err(|why| install(format!("the table had to be let go ({why:#})")))
        };
        if turned.is_ok() {
            self.turnstile = Some(turnstile);
            return Ok(());
        }
        tally.turnstile = Some(turned);
        turnstile.open(&mut self.view).await
    }

    async fn follow(
        &mut self,
        tally: &mut Tally,
        recorder: &Recorder,
        load_over: &CancellationToken,
    ) -> Result<()> {
        let mut completed = None;
        let mut asked_totals = Instant::now();
        while !self.settle.is_over() {
            let is_turning = self.turnstile.as_ref().is_some_and(Turnstile::is_turning);
            tokio::time::sleep(if is_turning { HURRY } else { SAMPLE_EVERY }).await;
            let asked = recorder.clock.now();
            let begun = tally.executions.statements_begun();
            let loading = !load_over.is_cancelled();
            let sample = self.sample(tally, || recorder.clock.now()).await?;
            let records = tally.executions.sample((asked, sample.answered), sample.stalled, &sample.sessions);
            self.turn(&sample, tally).await?;
            let mut is_busy = sample.sessions.iter().any(|it| it.matches && it.active)
                || tally.executions.statements_begun() > begun;
            // A pool that resets its connections leaves no trace of a quick query in the samples.
            if !loading && self.view.scope.has_totals() && asked_totals.elapsed() > TOTALS_EVERY {
                let now = self.view.completed().await?;
                is_busy |= completed.replace(now).is_some_and(|then| then != now);
                asked_totals = Instant::now();
            }
            let is_counting = self.view.scope.wanted.is_some();
            records.into_iter().filter(|_| is_counting).for_each(|record| recorder.record(record));
            self.settle.query_took(Duration::from_micros(tally.executions.longest.unsigned_abs()));
            self.settle.saw(loading, is_busy && is_counting);
        }
        Ok(())
    }

    fn close(&self, tally: &Tally, recorder: &Recorder) -> OriginCount {
        let view = &self.view;
        if view.scope.wanted.is_none() {
            let (statements, method) = (
                tally.listed(),
                if tally.rises.is_some() {
                    "pg_stat_statements"
                } else {
                    "samples, which miss short queries"
                },
            );
            recorder.note(match statements.is_empty() {
                true => {
                    "No statement was seen. Without pg_stat_statements, a short one needs --stall to show."
                }
                false => "For a verdict, give --match a part of the statement that the cache should spare.",
            });
            if view.saw_hidden {
                recorder.note(format!(
                    "Queries of other roles are not listed. To see them: {}.",
                    view.scope.grant()
                ));
            }
            return OriginCount { method: method.into(), statements, ..OriginCount::default() };
        }
        let mut closing = tally.count(&view.scope);
        self.settle.qualify(&mut closing);
        let counted_none = closing.queries == Some(0);
        let glimpsed = tally.executions.statements_begun() > 0;
        if counted_none && glimpsed {
            let remedy = if self.stall.is_some() {
                "name a table that they read"
            } else {
                "slow them with --stall TABLE"
            };
            recorder.doubt("matching queries were too short to count", remedy);
        } else if counted_none && view.saw_hidden {
            recorder.doubt("this role cannot see the queries of other roles", view.scope.grant());
        } else if counted_none && self.saw_cut_text && !view.scope.has_totals() {
            let bytes = thousands(view.longest_text as u64 - 1);
            recorder.doubt(
                format!("no query matched, and Postgres cut the text of one off at {bytes} bytes"),
                "match a text from its start, or raise track_activity_query_size",
            );
        }
        closing
    }
}

#[async_trait(?Send)]
impl Observer for Sampler {
    /// Lets queries from warming end, and notes where the counts stand.
    async fn baseline(&mut self) -> Result<()> {
        let began = Instant::now();
        let is_counting = self.view.scope.wanted.is_some();
        while self.forget_the_past().await? && is_counting && began.elapsed() < WARMING_ENDS_WITHIN {
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
        if let Some((table, hold)) =
            self.stall.as_ref().filter(|_| is_counting && !self.view.scope.has_totals())
        {
            self.turnstile = Some(Turnstile::close(&self.url, table, *hold).await?);
            self.view.reads_locks = true;
        }
        self.totals_before = self.view.totals().await?;
        self.settle.begin();
        Ok(())
    }

    /// Records queries until the load is over and the database is quiet, then the count.
    async fn watch(&mut self, recorder: &Recorder, load_over: &CancellationToken) -> Result<()> {
        let turnstile = self.turnstile.as_ref().map(|_| Ok(()));
        let mut tally = Tally { turnstile, ..Tally::default() };
        let followed = self.follow(&mut tally, recorder, load_over).await;
        if let Some(turnstile) = self.turnstile.take() {
            turnstile.open(&mut self.view).await?;
        }
        followed?;
        if let Some((before, after)) = self.totals_before.take().zip(self.view.totals().await?) {
            tally.take_totals(&self.view.scope, before, after);
        }
        recorder.record(Record::OriginCount(self.close(&tally, recorder)));
        Ok(())
    }
}

#[async_trait(?Send)]
impl RemoteObserver for Sampler {
    async fn total(&mut self) -> Result<Option<u64>> {
        self.view.completed().await
    }

    async fn control(&mut self, settle: Settle) -> Result<()> {
        self.settle = match self.view.scope.wanted {
            Some(_) => settle.control(async |window| self.queries_in(window).await).await?,
            None => settle,
        };
        Ok(())
    }

    fn remedy(&self) -> String {
        if self.view.saw_hidden {
            self.view.scope.grant()
        } else {
            "check that time, and the text to match".into()
        }
    }
}
