//! Counts origin queries by a counter of the service's own, for any database.
//!
//! It bounds the count only if one counter covers every process. Behind a shared port each worker may have its own.
//! So this also records how many requests the pages saw, for the judge to hold against those that were sent.

mod page;
mod requests;
mod selector;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio_util::sync::CancellationToken;
use url::Url;

use page::{Page, Scrape};
use requests::Readings;
pub use selector::Selector;

use super::{Observer, RemoteObserver, Settle};
use crate::model::history::{Micros, OriginCount, Record, Recorder};
use crate::subject::remote::AttackPlan;
use crate::subject::remote::reach::Trust;

/// A scrape is work for the service under test.
const SCRAPE_EVERY: Duration = Duration::from_millis(50);
/// One idle worker may take every lone request, but not all of so many at once.
const AT_ONCE: usize = 16;

/// The sum of one counter from each page.
pub struct Counter {
    pages: Vec<Page>,
    timeout: Duration,
    settle: Settle,
    before: Vec<Scrape>,
    latest: Vec<Scrape>,
    /// How often the pages were read in turn since `before`.
    scrapes: u64,
    is_unsteady: bool,
}

impl Counter {
    pub async fn connect(counters: &[(Url, String)], plan: &AttackPlan, trust: &Trust) -> Result<Self> {
        let page = |(url, name): &(Url, String)| {
            let client = trust.client(url)?;
            let headers = plan.metric_headers.clone();
            Ok(Page {
                client,
                url: url.clone(),
                shown_url: plan.shown(url),
                headers,
                selector: Selector::parse(name)?,
            })
        };
        let mut counter = Self {
            pages: counters.iter().map(page).collect::<Result<_>>()?,
            timeout: plan.timeout,
            settle: Settle::new(None, false),
            before: Vec::new(),
            latest: Vec::new(),
            scrapes: 0,
            is_unsteady: false,
        };
        counter.advance().await?;
        Ok(counter)
    }

    async fn scrape(&self) -> Result<Vec<Scrape>> {
        try_join_all(self.pages.iter().map(|page| page.scrape(self.timeout))).await
    }

    /// Reads the pages again, and returns the reading before.
    async fn advance(&mut self) -> Result<Vec<Scrape>> {
        self.scrapes += 1;
        let scrapes = self.scrape().await?;
        self.is_unsteady |= !may_follow(&scrapes, &self.latest);
        Ok(std::mem::replace(&mut self.latest, scrapes))
    }

    /// Readings that were made at once must all lie between the one before and the one after.
    async fn look_for_other_processes(&mut self) -> Result<()> {
        let together = try_join_all((0..AT_ONCE).map(|_| self.scrape())).await?;
        let before = self.advance().await?;
        self.is_unsteady |=
            !together.iter().all(|one| may_follow(one, &before) && may_follow(&self.latest, one));
        Ok(())
    }

    fn rise(&self, since: &[Scrape], of: fn(&Scrape) -> Option<f64>) -> f64 {
        self.latest.iter().filter_map(of).sum::<f64>() - since.iter().filter_map(of).sum::<f64>()
    }

    fn queries_since(&self, since: &[Scrape]) -> u64 {
        self.rise(since, |scrape| scrape.queries).round() as u64
    }

    /// `after` was read once the load was over, by the last of so many `scrapes`.
    fn requests_seen(&self, after: &[Scrape], scrapes: u64) -> Vec<u64> {
        // One page may be named twice, for two counters.
        let is_first = |at: &usize| self.pages[..*at].iter().all(|page| page.url != self.pages[*at].url);
        let readings = (0..self.pages.len()).filter(is_first).map(|at| Readings {
            before: &self.before[at].requests,
            after: &after[at].requests,
            at_rest: &self.latest[at].requests,
        });
        requests::rises(&readings.collect::<Vec<_>>(), scrapes, AT_ONCE as u64 + 1)
    }

    fn close(&self, closing: &mut OriginCount, recorder: &Recorder) {
        let lacking = self.pages.iter().zip(&self.latest).filter(|(_, last)| last.queries.is_none());
        let lacking: Vec<String> = lacking
            .map(|(page, _)| format!("{} has no such series of {}", page.shown_url, page.selector.name))
            .collect();
        if self.is_unsteady {
            let problem =
                format!("the counter {} fell, or came from different processes", self.pages[0].selector.name);
            recorder.doubt(
                problem,
                "use a counter that covers all processes, on a service that does not restart",
            );
        } else if lacking.len() == self.pages.len() {
            recorder.doubt(&lacking[0], "check the counter's name and labels");
        } else {
            closing.queries = Some(self.queries_since(&self.before));
            closing.at_most = closing.queries;
            self.settle.qualify(closing);
            lacking.iter().for_each(|lack| recorder.note(format!("{lack}, which is taken as no query.")));
        }
    }
}

fn may_follow(later: &[Scrape], earlier: &[Scrape]) -> bool {
    later.iter().zip(earlier).all(|(later, earlier)| later.may_follow(earlier))
}

#[async_trait(?Send)]
impl Observer for Counter {
    async fn baseline(&mut self) -> Result<()> {
        self.advance().await?;
        self.before = self.latest.clone();
        self.scrapes = 0;
        self.settle.begin();
        Ok(())
    }

    /// Follows the counter until the load is over and it stands still, then records the count.
    async fn watch(&mut self, recorder: &Recorder, load_over: &CancellationToken) -> Result<()> {
        let method = format!("the counter {}, which is the service's own word", self.pages[0].selector.name);
        let mut closing = OriginCount { method, ..OriginCount::default() };
        let mut latest_at = recorder.clock.now();
        while !self.settle.is_over() {
            tokio::time::sleep(SCRAPE_EVERY).await;
            let asked = recorder.clock.now();
            let loading = !load_over.is_cancelled();
            let earlier = self.advance().await;
            self.settle.saw(loading, false);
            // A service under a stampede may fail to answer, but the last word must be heard.
            let earlier = match earlier {
                Err(_) if loading => continue,
                earlier => earlier?,
            };
            let queries = self.queries_since(&earlier);
            if queries > 0 && !self.is_unsteady {
                let took = self.rise(&earlier, |scrape| scrape.seconds).clamp(0.0, 1e6) / queries as f64;
                self.settle.saw(loading, true);
                self.settle.query_took(Duration::from_secs_f64(took));
                closing.first_rise.get_or_insert(recorder.clock.now());
                // It ended between the two scrapes, so it surely ran from its latest start to its earliest end.
                let span = (recorder.clock.now() - (took * 1e6) as Micros, latest_at);
                closing.timed.extend(Some(span).filter(|(from, to)| queries == 1 && from < to));
            }
            latest_at = asked;
        }
        let after = self.latest.clone();
        let scrapes = self.scrapes;
        self.look_for_other_processes().await?;
        closing.requests_seen = Some(self.requests_seen(&after, scrapes));
        self.close(&mut closing, recorder);
        recorder.record(Record::OriginCount(closing));
        Ok(())
    }
}

#[async_trait(?Send)]
impl RemoteObserver for Counter {
    async fn total(&mut self) -> Result<Option<u64>> {
        self.advance().await?;
        Ok(Some(self.queries_since(&[])))
    }

    async fn control(&mut self, settle: Settle) -> Result<()> {
        self.look_for_other_processes().await?;
        let queries_in = async |window| {
            tokio::time::sleep(window).await;
            self.advance().await.map(|before| self.queries_since(&before))
        };
        self.settle = settle.control(queries_in).await?;
        Ok(())
    }

    fn remedy(&self) -> String {
        "check that time, and the name given to --origin-metric".into()
    }
}
