//! A service that we did not start, as a subject. Nothing is flushed or written at its servers.

mod plan;
pub mod reach;
mod redis;
mod site;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use async_trait::async_trait;

pub use plan::{AttackPlan, Count, Eviction, Exchange, LEAD_IN};
pub use site::Site;

pub use self::redis::RedisAddress;

use super::{Start, Subject};
use crate::load::Target;
use crate::model::history::{Doubt, Header, Record, Recorder};

/// Other shards may still be warming, so the origin's baseline is taken only this long before the start.
const BASELINE_AHEAD: Duration = Duration::from_millis(600);
/// How long warm answers are asked for. Before the load an entry's life may be running out.
const LEARN_BEFORE: Duration = Duration::from_millis(150);
const LEARN_AFTER: Duration = Duration::from_secs(2);

pub struct Remote<'a> {
    pub plan: &'a AttackPlan,
    pub site: Arc<Site>,
    /// When the entry expires by itself, if the herd is to meet that.
    pub expiry: Option<SystemTime>,
}

#[async_trait(?Send)]
impl Subject for Remote<'_> {
    fn target(&self) -> Arc<dyn Target> {
        self.site.clone()
    }

    fn header(&self) -> Header {
        Header { warm_ms: self.site.warm_ms(), ..self.plan.header() }
    }

    async fn prime(&self) -> Result<Start> {
        if !self.plan.is_cold() {
            self.site.learn_answers(LEARN_BEFORE).await;
        }
        self.plan.sleep_until_start_is(BASELINE_AHEAD).await;
        Ok(self.plan.start_at.map(Start::At).or(self.expiry.map(Start::TriggerAt)).unwrap_or(Start::Soon))
    }

    async fn inspect(&self, recorder: &Recorder) -> Result<()> {
        let answers = &self.site.answers;
        if answers.needs_warm_answers() {
            self.site.learn_answers(LEARN_AFTER).await;
        }
        if !answers.heard_any() && self.site.speaks_only_http2().await {
            let (problem, remedy) = reach::ONLY_HTTP2;
            recorder.record(Record::Doubt(Doubt::of_generator(format!("the service {problem}"), remedy)));
        }
        answers.conclude(recorder, &self.plan.secrets);
        if self.plan.leads() && self.plan.database_url.is_none() && matches!(self.plan.count, Count::Nowhere)
        {
            recorder.note("For a verdict, add --database-url and --match, or --origin-metric.");
        }
        Ok(())
    }
}
