//! Asks for many pages outside any load, a few at a time, while the origin is as quick as it really is.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::survey::Survey;
use super::traffic::Visited;
use crate::host::waiting;
use crate::load::Answer;
use crate::subject::answers::described;
use crate::subject::app::site::{PATIENCE, Site};
use crate::subject::app::traffic::{Rule, Sent, Trigger};
use crate::subject::app::{Deployment, Stage};

const AT_ONCE: usize = 6;
/// So many pages are asked for again, to see whether they are warm.
const SAMPLE: usize = 200;
/// Fills for each request, below which they are.
const WARM_ENOUGH: f64 = 0.01;
const MOST_PASSES: usize = 4;
/// Each of an instance's processes must have been asked for each page.
const MOST_PASSES_FOR_MEMORY: usize = 12;
/// A job runner may be making the fills.
const AT_REST: Duration = Duration::from_millis(200);

pub struct Visitor<'a> {
    stage: &'a Stage<'a>,
    site: Site,
    outlives_redis: bool,
}

impl Survey {
    /// Each fill needs so much of a core. With none, fills are only counted.
    pub(super) fn rules(&self, work: Duration) -> Vec<Rule> {
        let rule = |selection: &_| {
            let mut rule = Rule::new(Trigger::Statement(Clone::clone(selection)), work);
            rule.is_aimed = true;
            rule
        };
        self.fills.selections.iter().map(rule).collect()
    }

    pub(super) fn site(&self, stage: &Stage, deployment: &Deployment) -> Site {
        let sessions = if self.has_entries_per_session { &stage.sessions[..1] } else { &stage.sessions[..] };
        stage.site(deployment, &stage.plan.first_page(), sessions)
    }
}

impl<'a> Visitor<'a> {
    pub fn new(stage: &'a Stage<'a>, survey: &Survey, deployment: &Deployment) -> Self {
        stage.tap.set_rules(survey.rules(Duration::ZERO));
        Self { stage, site: survey.site(stage, deployment), outlives_redis: survey.outlives_redis() }
    }

    /// `hear` gets each page in turn, with its good answer or what was wrong.
    pub async fn ask_for(
        &self,
        pages: impl Iterator<Item = &Visited>,
        mut hear: impl FnMut(&Visited, Result<Answer, String>),
    ) {
        let forget = |page: &Visited, answer| {
            self.stage.tap.take();
            hear(page, answer);
        };
        self.ask_from(0, AT_ONCE, pages, forget).await;
    }

    /// What Postgres was asked for them. A page goes to the same instance each time.
    pub async fn statements_of(&self, pages: impl Iterator<Item = &Visited>) -> Vec<Sent> {
        self.stage.tap.take();
        self.ask_from(0, AT_ONCE, pages, |_, _| {}).await;
        self.stage.tap.take().statements
    }

    /// The first page goes to `first_instance`, and each later one to the next.
    async fn ask_from(
        &self,
        first_instance: usize,
        at_once: usize,
        pages: impl Iterator<Item = &Visited>,
        mut hear: impl FnMut(&Visited, Result<Answer, String>),
    ) {
        let asked = pages.zip(first_instance..).map(async |(page, turn)| (page, self.ask(turn, page).await));
        let mut answers = std::pin::pin!(stream::iter(asked).buffered(at_once));
        while let Some((page, answer)) = answers.next().await {
            hear(page, answer);
        }
        let tap = &self.stage.tap;
        waiting::until_rested(PATIENCE, AT_REST, || !tap.loading().is_empty()).await;
    }

    async fn ask(&self, turn: usize, page: &Visited) -> Result<Answer, String> {
        let site = &self.site;
        let instance = turn % site.fleet.0.len();
        let answer = site.exchange(instance, site.visit(instance, &page.request), PATIENCE).await;
        let answer = answer.map_err(|why| format!("failed: {why}"))?;
        if !site.answers.allows(answer.status()) {
            return Err(format!("answered {}", described(answer.status(), answer.headers())));
        }
        Ok(answer)
    }

    /// Asks for all until a sample is warm. Returns the fills that each request of the last sample made.
    pub async fn warm(&self, pages: &[Visited]) -> f64 {
        let (instances, passes) = if self.outlives_redis {
            (self.site.fleet.0.len(), MOST_PASSES_FOR_MEMORY)
        } else {
            (1, MOST_PASSES)
        };
        let sample = || pages.iter().step_by(pages.len().div_ceil(SAMPLE).max(1));
        let mut refills = 0.0;
        let forget = |_: &Visited, _| drop(self.stage.tap.take());
        for pass in 0..passes {
            // A service that fills in the background may skip a fill while others run.
            let at_once = if pass == 0 || self.outlives_redis { AT_ONCE } else { 1 };
            for instance in 0..instances {
                self.ask_from(instance, at_once, pages.iter(), forget).await;
            }
            let before = self.stage.tap.fills();
            self.ask_from(1, AT_ONCE, sample(), forget).await;
            refills = (self.stage.tap.fills() - before) as f64 / sample().count().max(1) as f64;
            if refills < WARM_ENOUGH {
                break;
            }
        }
        refills
    }
}
