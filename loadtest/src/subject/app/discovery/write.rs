//! Tries a plain write, with no fill under way. Unless its version shows in a later answer, no stale one could be told.
//! A cold request then shows how often a fresh page has the version, and which statements bring it from Postgres.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::probe::{Await, Probe};
use super::unseen_write;
use crate::model::cause::Finding;
use crate::model::map::Observation;
use crate::subject::app::map::{Holder, Page, Work};
use crate::subject::app::site::{PATIENCE, Site};
use crate::subject::app::traffic::{Habits, Sent, Trace};
use crate::subject::app::{Deployment, Stage};

/// How long past `--stale-ok` it is waited for.
const SHOWS_WITHIN: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlainWrite {
    Shows,
    /// It is in the data, but the old value was still served after this long.
    ShowsOnlyAfterAMiss(Duration),
    NeverShows,
}

pub struct Written {
    pub write: PlainWrite,
    pub took: Duration,
    /// How often a fresh answer shows the version.
    pub copies: usize,
    pub holders: Vec<Holder>,
    /// Why it did not show, if the traffic says.
    pub cause: Option<Finding>,
    pub untouched: Option<Observation>,
}

/// What the plain writes so far have shown.
#[derive(Default)]
pub(super) struct Tries {
    /// The instance that takes them. Another reads, if there is one.
    pub writer: usize,
    version: i64,
    quickest: Option<Duration>,
    /// For how long the old value was served, if the new one never came.
    stale_for: Option<Duration>,
    pub writing: Trace,
    pub reading: Trace,
    /// When the last was sent.
    pub last: Option<Instant>,
}

impl Stage<'_> {
    pub async fn try_write(&self, page: &Page, deployment: &mut Deployment) -> Result<Written> {
        let mut site = self.site(deployment, &page.request, &self.sessions[..1]);
        let mut tries = Tries { writer: deployment.instances.len().min(2) - 1, ..Tries::default() };
        // The first may have code to load, and is slow for that alone.
        self.write_plainly(2, &site, deployment, &mut tries).await?;

        if tries.stale_for.is_some() || page.outlives_redis() {
            self.renew_all(deployment).await?;
            site.move_to(deployment);
        }
        let (copies, cold) = self.read_afresh(page, &site, deployment, tries.version).await?;
        site.copies = copies.max(1);
        if copies > 1 && tries.stale_for.is_none() {
            self.write_plainly(1, &site, deployment, &mut tries).await?;
        }
        let write = match tries.stale_for {
            None => PlainWrite::Shows,
            Some(_) if copies == 0 => PlainWrite::NeverShows,
            Some(time) => PlainWrite::ShowsOnlyAfterAMiss(time),
        };

        let mut background = self.background.borrow_mut();
        let [writing, reading] = [&tries.writing, &tries.reading].map(Work::of);
        background.writers.extend(writing.forms());
        background.add(writing.forms(), tries.writing.written());
        background.add(reading.forms(), tries.reading.written());
        let after_the_write = writing.and(&reading);
        let holders = holders(page, &cold, &after_the_write, write);
        drop(background);
        self.tap.learn_habits(Habits::of(&tries.writing, |sent| page.uncached.has(sent.form)));
        let cause = tries.stale_for.and_then(|_| unseen_write::cause(self, page, &holders, &tries));
        Ok(Written {
            write,
            took: tries.quickest.unwrap_or_default(),
            copies: site.copies,
            holders,
            cause,
            untouched: page.untouched_by(&tries.writing, &tries.reading),
        })
    }

    /// Each is made on a warm cache. It stops at the first that does not show.
    async fn write_plainly(
        &self,
        times: usize,
        site: &Site,
        deployment: &Deployment,
        tries: &mut Tries,
    ) -> Result<()> {
        self.warm_up_from_nothing().await?;
        for _ in 0..times {
            if let Err(why) = site.read_one(0, PATIENCE).await {
                return Err(self.refuse(deployment, why).await);
            }
            tokio::time::sleep(POLL).await;
            self.trace().await?;
            let sent = *tries.last.insert(Instant::now());
            tries.version = match site.write_one(tries.writer).await {
                Ok(version) => version,
                Err(why) => return Err(self.refuse(deployment, why).await),
            };
            tries.quickest = Some(sent.elapsed().min(tries.quickest.unwrap_or(Duration::MAX)));
            tries.writing.append(self.trace().await?);
            tries.stale_for = self.await_version(site, tries.version).await;
            tokio::time::sleep(POLL).await;
            tries.reading.append(self.trace().await?);
            if tries.stale_for.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Returns how often every user of an emptied cache is shown the version, and the trace of the first.
    async fn read_afresh(
        &self,
        page: &Page,
        site: &Site,
        deployment: &mut Deployment,
        version: i64,
    ) -> Result<(usize, Trace)> {
        self.empty_cache().await?;
        let probe = Probe::new(self, deployment, &page.request);
        self.tap.seek_in_rows(Some(site.number_of(version)));
        let cold = probe.ask(0, Await::Misses).await;
        self.tap.seek_in_rows(None);
        let mut copies = Vec::new();
        for session in [0, if page.per_session.is_empty() { self.sessions.len() - 1 } else { 0 }] {
            let answer = probe.send(session, 0).await;
            copies.push(answer.map_or(0, |answer| site.copies_in(answer.body(), version)));
        }
        let fewest = if copies[0] == 0 { 0 } else { copies[0].min(copies[1]).max(1) };
        Ok((fewest, cold?.sample.trace))
    }

    async fn await_version(&self, site: &Site, version: i64) -> Option<Duration> {
        let began = Instant::now();
        while began.elapsed() < self.plan.stale_ok + SHOWS_WITHIN {
            if site.read_one(0, PATIENCE).await.is_ok_and(|answer| site.version_in(answer.body()) == version)
            {
                return None;
            }
            tokio::time::sleep(POLL).await;
        }
        Some(self.plan.stale_ok + SHOWS_WITHIN)
    }
}

/// Where the version is stored in a form that the relay cannot see, any fill that the write brought back may hold it.
/// If it brought back none, any fill at all may.
fn holders(page: &Page, trace: &Trace, after_the_write: &Work, write: PlainWrite) -> Vec<Holder> {
    let cold = Work::of(trace);
    let by = |is_carrier: &dyn Fn(&Sent) -> bool| page.holders(&cold.clone().only(is_carrier), trace);
    if cold.executions().any(|sent| sent.returned_the_sought) {
        // If the write did not show, the entries that were filled again are not to blame.
        // A batch is filled again with other values, if only some of its rows were missing.
        let never_run = by(&|sent| sent.returned_the_sought && !after_the_write.has(sent.form));
        let other_rows = by(&|sent| sent.returned_the_sought && !after_the_write.has_same(sent));
        let forgotten =
            [never_run, other_rows].into_iter().find(|it| write != PlainWrite::Shows && !it.is_empty());
        return forgotten.unwrap_or_else(|| by(&|sent| sent.returned_the_sought));
    }
    let has_other_batch =
        |sent: &Sent| after_the_write.executions().any(|it| it.form == sent.form && !cold.has_same(it));
    let refilled = by(&|sent| after_the_write.has_same(sent) || has_other_batch(sent));
    if refilled.is_empty() { by(&|_| true) } else { refilled }
}
