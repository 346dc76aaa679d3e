//! Sends the single requests of a comparison of users, each fill into an empty cache.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::likeness::Seen;
use super::users::User;
use crate::host::waiting;
use crate::load::Answer;
use crate::model::history::{Recorder, Request};
use crate::subject::app::map::Page;
use crate::subject::app::traffic::Trace;
use crate::subject::app::{Aim, Deployment, Stage};

/// From an answer until what it stores afterwards is stored.
const STORING: Duration = Duration::from_millis(30);
const FILLS_END_WITHIN: Duration = Duration::from_secs(5);
/// For a second user to arrive during a fill.
const MEETING: Duration = Duration::from_millis(300);

pub(super) struct Visits<'a> {
    pub stage: &'a Stage<'a>,
    pub page: &'a Page,
    pub deployment: &'a mut Deployment,
    pub recorder: &'a Recorder,
    /// The one in use. Where the cache is in process memory, each is used once.
    pub instance: Option<usize>,
}

#[derive(Clone)]
pub(super) struct Visit {
    pub seen: Seen,
    pub request: Request,
    pub trace: Trace,
}

impl Visits<'_> {
    pub async fn empty(&mut self) -> Result<()> {
        let next = self.instance.filter(|_| self.page.outlives_redis()).map_or(0, |used| used + 1);
        if next == self.deployment.instances.len() {
            self.stage.renew_all(self.deployment).await?;
        }
        self.instance = Some(next % self.deployment.instances.len());
        self.stage.warm_up_from_nothing().await
    }

    pub async fn answer(&self, user: &User) -> Option<Answer> {
        let site = self.stage.site(self.deployment, &self.page.request, &[]);
        let instance = self.instance.unwrap_or(0);
        site.ask_as(instance, user.method.clone(), &user.session, |headers| user.change(headers)).await.ok()
    }

    pub async fn visit(&self, user: &User) -> Result<Visit> {
        self.stage.trace().await?;
        let sent = self.recorder.clock.now();
        let seen = self.answer(user).await.as_ref().map(Seen::of).unwrap_or_default();
        let (instance, done) = (self.instance.unwrap_or(0) as u16, self.recorder.clock.now());
        let request =
            Request { instance, planned: sent, sent, done, status: seen.status, ..Request::default() };
        sleep(STORING).await;
        if self.stage.tap.is_running(|_| true) {
            waiting::until_rested(FILLS_END_WITHIN, STORING, || self.stage.tap.is_running(|_| true)).await;
        }
        Ok(Visit { seen, request, trace: self.stage.trace().await? })
    }

    /// The reader comes while the filler's query is held.
    pub async fn meet(&self, filler: &User, reader: &User) -> Result<(Seen, Visit)> {
        let tap = &self.stage.tap;
        let mut rule = Aim::costliest(self.stage.plan, self.page).map(|aim| aim.rule(MEETING));
        rule.iter_mut().for_each(|rule| rule.holds_one_fill = true);
        tap.set_rules(rule.into_iter().collect());
        let second = async {
            waiting::until(MEETING + self.page.cold.took, || tap.met() > 0).await;
            self.visit(reader).await
        };
        let (first, second) = tokio::join!(self.answer(filler), second);
        tap.set_rules(Vec::new());
        Ok((first.as_ref().map(Seen::of).unwrap_or_default(), second?))
    }
}
