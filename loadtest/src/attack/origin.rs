//! The view of the origin that the user gave, if any.

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::metric::Counter;
use super::postgres::Sampler;
use super::reach::Trust;
use super::{Count, Plan};
use crate::history::Recorder;

pub enum Origin {
    Unwatched,
    Postgres(Box<Sampler>),
    Metric(Counter),
}

impl Origin {
    pub async fn connect(plan: &Plan, trust: &Trust) -> Result<Self> {
        let matching = match &plan.count {
            _ if !plan.leads() => return Ok(Self::Unwatched),
            Count::Metrics(counters) => {
                return Ok(Self::Metric(Counter::connect(counters, trust, plan.timeout).await?));
            }
            Count::Matching(text) => Some(text.as_str()),
            Count::Nowhere => None,
        };
        Ok(match &plan.database_url {
            Some(url) => Self::Postgres(Sampler::connect(url, matching, plan.passing_count()).await?.into()),
            None => Self::Unwatched,
        })
    }

    /// A count that rises with each origin query, however short, where there is one.
    pub async fn total(&mut self) -> Result<Option<u64>> {
        match self {
            Self::Unwatched => Ok(None),
            Self::Postgres(sampler) => sampler.total().await,
            Self::Metric(counter) => counter.total().await.map(Some),
        }
    }

    /// What to do if nothing is ever counted.
    pub fn remedy(&self) -> String {
        match self {
            Self::Postgres(sampler) if sampler.saw_hidden() => sampler.grant(),
            Self::Postgres(_) => "check that time, and that --match holds no constant".into(),
            _ => "check that time, and the name given to --origin-metric".into(),
        }
    }

    pub async fn baseline(&mut self) -> Result<()> {
        match self {
            Self::Unwatched => Ok(()),
            Self::Postgres(sampler) => sampler.baseline().await,
            Self::Metric(counter) => counter.baseline().await,
        }
    }

    pub async fn watch(self, plan: &Plan, recorder: &Recorder, load_over: &CancellationToken) {
        let watched = match self {
            Self::Postgres(sampler) => sampler.watch(recorder, load_over).await,
            Self::Metric(counter) => counter.watch(recorder, load_over).await,
            Self::Unwatched if plan.leads() => {
                return recorder.note("For a verdict, add --database-url and --match, or --origin-metric.");
            }
            Self::Unwatched => return,
        };
        if let Err(error) = watched {
            let problem = plan.secrets.scrub(&format!("the view of the origin was lost ({error:#})"));
            recorder.doubt(problem, "check that the origin stays up, and run it again");
        }
    }
}
