//! What a search must know of the pages before any load: which answer, which are cached, and what their fills run.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::traffic::{Traffic, Visited};
use super::warming::Visitor;
use crate::host::progress;
use crate::model::limit::percent;
use crate::model::secrets;
use crate::model::units::count;
use crate::subject::answers::Answers;
use crate::subject::app::map::{Marker, Page};
use crate::subject::app::traffic::{Selection, Values};
use crate::subject::app::{AuditPlan, Deployment, Findings, Stage};

/// With less of its traffic than this left, a recording is not of this service and its data.
const LEAST_KEPT: f64 = 0.5;
/// Fills for each request to pages that have all been asked for.
const MOST_FILLS_WHEN_WARM: f64 = 0.5;

pub struct Survey {
    pub traffic: Traffic,
    pub notes: Vec<String>,
    /// The statements that stand for fills, whatever their values.
    pub(super) fills: Vec<Selection>,
    /// For each kind of page, what its warm answers have in common.
    pub(super) answers: HashMap<usize, Answers>,
    /// Some entries are kept in the memory of each process.
    pub outlives_redis: bool,
    pub(super) has_entries_per_session: bool,
}

/// One statement of each entry. One that warm requests run too cannot be told from theirs on another page.
fn fills(plan: &AuditPlan, pages: &[Page]) -> Vec<Selection> {
    let is_wanted = |marker: &Marker| {
        plan.matches(marker.example.statement()) != Some(false)
            && pages.iter().all(|page| !page.uncached.has(marker.selection.form))
    };
    let mut fills: Vec<Selection> = Vec::new();
    for page in pages {
        for marker in (0..page.entries.len()).filter_map(|entry| page.held(entry, &is_wanted)) {
            if fills.iter().all(|known| known.form != marker.selection.form) {
                fills.push(Selection { values: Values::Except(Vec::new()), ..marker.selection.clone() });
            }
        }
    }
    fills
}

impl Stage<'_> {
    pub async fn survey(
        &self,
        traffic: &Traffic,
        findings: &Findings,
        deployment: &Deployment,
    ) -> Result<Survey> {
        let mapped = &findings.pages;
        // Only a crawl comes without pages of its own.
        let crawled =
            || Traffic::new(mapped.iter().map(|page| vec![page.request.clone()]).collect(), Vec::new());
        let traffic = if traffic.pages.is_empty() { crawled() } else { traffic.clone() };
        let kinds_of = |is_wanted: fn(&Page) -> bool| -> HashSet<usize> {
            let paths: HashSet<&str> =
                mapped.iter().filter(|it| is_wanted(it)).map(|it| it.request.path.as_str()).collect();
            traffic
                .pages
                .iter()
                .filter(|page| paths.contains(page.request.path.as_str()))
                .map(|page| page.kind)
                .collect()
        };
        let known = kinds_of(|_| true);
        let cached = kinds_of(|page| !page.entries.is_empty());
        let answers = || Answers::new(self.plan.expect.clone(), self.plan.ok_statuses.clone());
        let mut survey = Survey {
            traffic: Traffic::of(
                traffic.pages.iter().filter(|page| known.contains(&page.kind)).cloned().collect(),
            ),
            notes: Vec::new(),
            fills: fills(self.plan, mapped),
            answers: known.iter().map(|kind| (*kind, answers())).collect(),
            outlives_redis: mapped.iter().any(Page::outlives_redis),
            has_entries_per_session: mapped.iter().any(|page| !page.per_session.is_empty()),
        };
        if let Err(why) = self.try_pages(&mut survey, traffic.requests(), deployment).await {
            return Err(self.refuse(deployment, why).await);
        }
        let uncached = survey.traffic.pages.iter().filter(|page| !cached.contains(&page.kind));
        let uncached =
            uncached.map(|page| page.requests).sum::<u64>() as f64 / survey.traffic.requests() as f64;
        if uncached > 0.0 {
            survey.notes.push(format!("Pages that cache nothing get {} of the traffic.", percent(uncached)));
        }
        if mapped.iter().any(|page| !page.uncached.is_empty()) {
            survey.notes.push("Queries that warm requests run too take none of the origin's cores.".into());
        }
        Ok(survey)
    }

    /// Asks for every page, leaves out the recorded ones that fail, and learns the answers of the rest.
    async fn try_pages(
        &self,
        survey: &mut Survey,
        requests: u64,
        deployment: &Deployment,
    ) -> Result<(), String> {
        if survey.fills.is_empty() {
            return Err(
                "no entry's fill runs a query of its own, so there is nothing for the origin's capacity to \
                        slow: check --path and --match"
                    .into(),
            );
        }
        progress::step(format_args!("asking for {}", count(survey.traffic.pages.len() as u64, "page")));
        let mut answering = Vec::new();
        let mut named_failures = Vec::new();
        let visitor = Visitor::new(self, survey, deployment);
        visitor
            .ask_for(&survey.traffic.pages, |page, answer| match answer {
                Ok(_) => answering.push(page.clone()),
                Err(why) => named_failures.extend(page.is_named.then(|| (page.clone(), why))),
            })
            .await;
        if let Some((Visited { request, .. }, why)) = named_failures.first() {
            let pages = count(named_failures.len() as u64, "page");
            let first = secrets::path(request.path.path(), request.path.query());
            return Err(format!(
                "{pages} of --path gave no good answer, as when {first} {why}. Give only pages that exist"
            ));
        }
        let traffic = Traffic::of(answering);
        let kept = traffic.requests() as f64 / requests as f64;
        let left_out = format!(
            "{} of the recorded requests are left out: their pages gave no good answer, or are of rare kinds",
            percent(1.0 - kept)
        );
        if kept < LEAST_KEPT {
            return Err(format!("{left_out}. Give the service the data that the recording asks for"));
        }
        let refills = visitor.warm(traffic.warmed()).await;
        if refills > MOST_FILLS_WHEN_WARM {
            return Err(format!(
                "the pages are not cached: with all of them asked for, 100 more requests still made {:.0} fills. \
                 Check that the cache has room for them all, and keeps them for longer than a trial",
                100.0 * refills
            ));
        }
        let learn = |page: &Visited, answer: Result<_, _>| {
            drop(answer.map(|it| survey.answers[&page.kind].learn(&it)))
        };
        visitor.ask_for(&traffic.pages, learn).await;
        survey.notes.extend((kept < 1.0).then(|| left_out + "."));
        survey.traffic = traffic;
        Ok(())
    }
}
