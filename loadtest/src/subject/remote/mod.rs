//! A service that we did not start, as a subject. Nothing is flushed or written at its servers.

mod plan;
pub mod reach;
mod site;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use async_trait::async_trait;

pub use plan::{AttackPlan, Count, Eviction, LEAD_IN};
pub use site::Site;

use super::{Start, Subject};
use crate::load::Target;
use crate::model::history::{Header, Recorder};

/// Other shards may still be warming, so the origin's baseline is taken only this long before the start.
const BASELINE_AHEAD: Duration = Duration::from_millis(200);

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
        self.plan.header()
    }

    async fn prime(&self) -> Result<Start> {
        self.plan.sleep_until_start_is(BASELINE_AHEAD).await;
        Ok(self.plan.start_at.map(Start::At).or(self.expiry.map(Start::TriggerAt)).unwrap_or(Start::Soon))
    }

    async fn inspect(&self, recorder: &Recorder) -> Result<()> {
        if self.plan.leads() && self.plan.database_url.is_none() && matches!(self.plan.count, Count::Nowhere)
        {
            recorder.note("For a verdict, add --database-url and --match, or --origin-metric.");
        }
        Ok(())
    }
}
