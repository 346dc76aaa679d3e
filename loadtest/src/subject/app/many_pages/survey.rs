//! What a search must know of the pages before any load: which answer, which are cached, and what a warm answer is like.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use super::fills::{Coverage, Fills};
use super::likeness::Likeness;
use super::traffic::{Traffic, Visited};
use super::warming::Visitor;
use crate::host::progress;
use crate::model::limit::percent;
use crate::model::secrets;
use crate::model::units::count;
use crate::subject::answers::Answers;
use crate::subject::app::map::Page;
use crate::subject::app::{Deployment, Findings, Stage};

/// With less of its traffic than this left, a recording is not of this service and its data.
const LEAST_KEPT: f64 = 0.5;
/// Fills for each request to pages that have all been asked for.
const MOST_FILLS_WHEN_WARM: f64 = 0.5;
const MOST_LESSONS: usize = 4;
/// The share of the traffic that may go to pages whose fills cost the origin nothing.
const MOST_FREE: f64 = 0.1;
const INDISTINCT: &str = "have a fill whose queries warm requests run too, with other values";

#[derive(Default)]
pub struct Survey {
    pub traffic: Traffic,
    pub notes: Vec<String>,
    pub(super) fills: Fills,
    /// How many fills it takes to warm all pages.
    pub entries: u64,
    pub(super) likeness: Likeness,
    pub(super) has_entries_per_session: bool,
}

impl Survey {
    /// Whether some entries are kept in the memory of each process.
    pub fn outlives_redis(&self) -> bool {
        self.fills.outlive_redis
    }

    pub fn shortest_life(&self) -> Option<Duration> {
        self.fills.shortest_life
    }
}

impl Stage<'_> {
    pub async fn survey(
        &self,
        traffic: &Traffic,
        findings: &Findings,
        deployment: &Deployment,
    ) -> Result<Survey> {
        let maps = &findings.pages;
        // Only a crawl comes without pages of its own.
        let crawled =
            || Traffic::new(maps.iter().map(|page| vec![page.request.clone()]).collect(), Vec::new());
        let whole = if traffic.pages.is_empty() { crawled() } else { traffic.clone() };
        let kinds_of = |is_wanted: &dyn Fn(&Page) -> bool| -> HashSet<usize> {
            let paths: HashSet<&str> =
                maps.iter().filter(|it| is_wanted(it)).map(|it| it.request.path.as_str()).collect();
            whole
                .pages
                .iter()
                .filter(|page| paths.contains(page.request.path.as_str()))
                .map(|page| page.kind)
                .collect()
        };
        let known = kinds_of(&|_| true);
        let mut survey = Survey {
            traffic: Traffic::of(
                whole.pages.iter().filter(|page| known.contains(&page.kind)).cloned().collect(),
            ),
            has_entries_per_session: maps.iter().any(|page| !page.per_session.is_empty()),
            ..Survey::default()
        };
        progress::step(format_args!("asking for {}", count(survey.traffic.pages.len() as u64, "page")));
        survey.fills =
            self.fills_of(maps, &survey.traffic.pages, &Visitor::new(self, &survey, deployment)).await?;
        let visitor = Visitor::new(self, &survey, deployment);
        let share_of = |is_wanted: &dyn Fn(&Page) -> bool| whole.share_of_kinds(&kinds_of(is_wanted));
        let uncached = share_of(&|page| page.entries.is_empty() && !page.uncached.is_empty());
        let too_cheap = share_of(&|page| survey.fills.coverage(self.plan, page).free > 0);
        let free = share_of(&|page| {
            matches!(survey.fills.coverage(self.plan, page), Coverage { free: 1.., charged: 0 })
        });
        self.warm_up_from_nothing().await?;
        let tried = async {
            if free > MOST_FREE {
                return Err(format!(
                    "pages with {} of the traffic {INDISTINCT}, so the origin's capacity would not slow it. \
                     Leave those pages out",
                    percent(free)
                ));
            }
            let fills = self.tap.fills();
            survey.keep_what_answers(whole.requests(), &visitor).await?;
            // What a process remembers from the pages asked for so far is not filled again.
            let least = if survey.outlives_redis() { survey.traffic.pages.len() as u64 } else { 1 };
            survey.entries = (self.tap.fills() - fills).max(least);
            self.learn_answers(&mut survey, traffic.expected.clone(), &visitor).await
        };
        if let Err(why) = tried.await {
            return Err(self.refuse(deployment, why).await);
        }

        let notes = [
            (
                uncached > 0.0,
                format!(
                    "Pages that query Postgres and cache nothing get {} of the traffic.",
                    percent(uncached)
                ),
            ),
            (
                maps.iter().any(|page| !page.uncached.is_empty()),
                "The queries of warm requests take none of the origin's cores.".into(),
            ),
            (
                too_cheap > 0.0,
                format!(
                    "Pages with {} of the traffic {INDISTINCT}. It takes none of the origin's cores.",
                    percent(too_cheap)
                ),
            ),
            (
                survey.fills.unmapped > 0,
                "Some pages fill with other queries than the mapped ones. Those cost a fill too.".into(),
            ),
        ];
        survey.notes.extend(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
        Ok(survey)
    }

    /// Only from a pass that made no fill, since a cold page may answer with a stand-in.
    async fn learn_answers(
        &self,
        survey: &mut Survey,
        expected: Option<String>,
        visitor: &Visitor<'_>,
    ) -> Result<(), String> {
        let refills = visitor.warm(&survey.traffic.pages).await;
        if refills > MOST_FILLS_WHEN_WARM {
            return Err(format!(
                "the pages are not cached: with all of them asked for, 100 more requests still made {:.0} fills. \
                 Check that the cache has room for them all, and keeps them for longer than a trial",
                100.0 * refills
            ));
        }
        let unlearned = Answers::new(expected.clone(), self.plan.ok_statuses.clone());
        for _ in 0..MOST_LESSONS {
            let fills = self.tap.fills();
            let (likeness, refusal) = Likeness::learn(&survey.traffic.pages, visitor, &unlearned).await;
            survey.likeness = likeness;
            if self.tap.fills() == fills {
                return refusal.map_or(Ok(()), |why| Err(format!("a warm page {why}")));
            }
        }
        let remedy = "Pages went on being filled, so a stand-in for a missing value could pass for a good answer: give --expect.";
        survey.notes.extend(expected.is_none().then(|| remedy.into()));
        Ok(())
    }
}

impl Survey {
    /// Asks for every page, and leaves out the recorded ones that fail. There were so many `requests` at first.
    async fn keep_what_answers(&mut self, requests: u64, visitor: &Visitor<'_>) -> Result<(), String> {
        if self.fills.selections.is_empty() {
            return Err(
                "no entry's fill runs a query of its own, so there is nothing for the origin's capacity to \
                        slow: check --path and --match"
                    .into(),
            );
        }
        let mut answering = Vec::new();
        let mut named_failures = Vec::new();
        let sort = |page: &Visited, answer| match answer {
            Ok(_) => answering.push(page.clone()),
            Err(why) => named_failures.extend(page.is_named.then(|| (page.request.path.clone(), why))),
        };
        visitor.ask_for(self.traffic.pages.iter(), sort).await;
        if let Some((path, why)) = named_failures.first() {
            let pages = count(named_failures.len() as u64, "page");
            let first = secrets::path(path.path(), path.query());
            return Err(format!(
                "{pages} of --path gave no good answer, as when {first} {why}. Give only pages that exist"
            ));
        }
        self.traffic = Traffic::of(answering);
        let kept = self.traffic.requests() as f64 / requests as f64;
        let left_out = format!(
            "{} of the recorded requests are left out: their pages gave no good answer, or are of rare kinds",
            percent(1.0 - kept)
        );
        if kept < LEAST_KEPT {
            return Err(format!("{left_out}. Give the service the data that the recording asks for"));
        }
        self.notes.extend((kept < 1.0).then(|| left_out + "."));
        Ok(())
    }
}
