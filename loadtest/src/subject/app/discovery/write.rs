//! Tries a plain write, with no fill under way. Unless its version shows in a later answer, no stale one could be told.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::net::resp::Key;
use crate::subject::app::keyspace::Saved;
use crate::subject::app::map::{Entry, Page, Work};
use crate::subject::app::site::{PATIENCE, Site};
use crate::subject::app::traffic::{Trace, is_data, is_read};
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
    /// The entries that most likely hold what it changes, the likeliest first.
    pub entries: Vec<usize>,
}

impl Stage<'_> {
    pub async fn try_write(&self, page: &Page, deployment: &mut Deployment) -> Result<Written> {
        self.warm_up_from_nothing().await?;
        let mut site = self.site(deployment, &page.request, &self.sessions[..1]);
        let mut took = Duration::MAX;
        let mut version = 0;
        let mut writing = Trace::default();
        let mut stale_for = None;
        let mut reading = Trace::default();
        let mut earlier = Saved::new();
        // The first may have code to load, and is slow for that alone.
        for _ in 0..2 {
            if let Err(why) = site.read_one(0, PATIENCE).await {
                return Err(self.refuse(deployment, why).await);
            }
            tokio::time::sleep(POLL).await;
            self.trace().await?;
            earlier =
                self.keyspace.save(page.entries.iter().flat_map(Entry::keys).collect::<Vec<_>>()).await?;
            let sent = Instant::now();
            version = match site.write_one(0).await {
                Ok(version) => version,
                Err(why) => return Err(self.refuse(deployment, why).await),
            };
            took = took.min(sent.elapsed());
            writing.append(self.trace().await?);
            stale_for = self.await_version(&site, version).await;
            reading.append(self.trace().await?);
            if stale_for.is_some() {
                break;
            }
        }
        let mut write = PlainWrite::Shows;
        let mut entries = likeliest(page, &writing, &reading);
        if let Some(stale_for) = stale_for {
            self.renew_all(deployment).await?;
            site.move_to(deployment);
            let shows = shows(&site, version).await;
            write = if shows { PlainWrite::ShowsOnlyAfterAMiss(stale_for) } else { PlainWrite::NeverShows };
        } else if entries.len() > 1 {
            let holders = self.holders(page, &site, &earlier, version).await?;
            entries.sort_by_key(|entry| !holders.contains(entry));
        }
        tokio::time::sleep(POLL).await;
        reading.append(self.trace().await?);
        let mut background = self.background.borrow_mut();
        background.writers.extend(Work::of(&writing).forms());
        for trace in [&writing, &reading] {
            background.add(Work::of(trace).forms(), trace.written());
        }
        Ok(Written { write, took, entries })
    }

    /// The entries that hold what is written: with the `earlier` keys of one put back, the page loses the `version`.
    async fn holders(&self, page: &Page, site: &Site, earlier: &Saved, version: i64) -> Result<Vec<usize>> {
        let mut holders = Vec::new();
        for (place, entry) in page.entries.iter().enumerate().filter(|(_, entry)| entry.has_sql()) {
            let mut own = earlier.clone();
            own.retain(|key, _| entry.keys().any(|other| other == key));
            let around: Vec<&Key> = entry.fills.iter().flat_map(|fill| &fill.around).collect();
            self.keyspace.delete(around.iter().copied()).await?;
            self.keyspace.restore(&own).await?;
            holders.extend((!shows(site, version).await).then_some(place));
            self.keyspace.delete(own.keys().chain(around)).await?;
        }
        Ok(holders)
    }

    /// Returns for how long the old value was served, if the new one never came.
    async fn await_version(&self, site: &Site, version: i64) -> Option<Duration> {
        let began = Instant::now();
        while began.elapsed() < self.plan.stale_ok + SHOWS_WITHIN {
            if shows(site, version).await {
                return None;
            }
            tokio::time::sleep(POLL).await;
        }
        Some(self.plan.stale_ok + SHOWS_WITHIN)
    }
}

async fn shows(site: &Site, version: i64) -> bool {
    site.read_one(0, PATIENCE).await.is_ok_and(|answer| site.version_in(answer.body()) == version)
}

/// An entry is likely if the write had it filled again, and if it reads a table that the write changes.
fn likeliest(page: &Page, writing: &Trace, reading: &Trace) -> Vec<usize> {
    let changes =
        writing.statements.iter().map(|sent| sent.statement()).filter(|it| is_data(it) && !is_read(it));
    let is_a_name = |word: &&str| {
        !["update", "insert", "into", "delete", "from", "only"].contains(&&*word.to_lowercase())
    };
    let tables: Vec<&str> = changes.filter_map(|it| it.shape.split([' ', '(']).find(is_a_name)).collect();
    let likelihood = |entry: &Entry| {
        let statements = entry.statements();
        let mut refills = writing.statements.iter().chain(&reading.statements);
        let is_refilled = refills.any(|sent| statements.iter().any(|own| own.form == sent.form));
        let words = || statements.iter().flat_map(|sent| sent.statement().shape.split([' ', ',', ')']));
        u8::from(is_refilled) + u8::from(words().any(|word| tables.contains(&word)))
    };
    let mut entries: Vec<usize> = (0..page.entries.len()).collect();
    entries.sort_by_cached_key(|entry| std::cmp::Reverse(likelihood(&page.entries[*entry])));
    entries
}
