//! Samples each instance's pool. An instance reports peaks since its last answer, so a late one loses nothing.

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};
use stampede_service::control::Sample;
use tokio_util::sync::CancellationToken;

use super::Observer;
use crate::model::history::{InstanceSample, Record, Recorder};
use crate::subject::demo::Instance;

pub struct Instances<'a>(pub &'a [Instance]);

#[async_trait(?Send)]
impl Observer for Instances<'_> {
    /// Forgets the peaks of starting and priming.
    async fn baseline(&mut self) -> Result<()> {
        try_join_all(self.0.iter().map(|instance| instance.call::<Sample>("sample", &()))).await.map(drop)
    }

    /// Samples until `stop`, and once after it.
    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        let follow = async |(instance, number)| {
            let mut ticks = super::every(if self.0.len() > 4 { 200 } else { 100 });
            while stop.run_until_cancelled(ticks.tick()).await.is_some() {
                sample(instance, number, recorder).await;
            }
            sample(instance, number, recorder).await;
        };
        tokio::select! {
            _ = join_all(self.0.iter().zip(0..).map(follow)) => {}
            () = super::last_answer_is_overdue(stop) => {}
        }
        Ok(())
    }
}

async fn sample(instance: &Instance, number: u16, recorder: &Recorder) {
    let Ok(sample) = instance.call::<Sample>("sample", &()).await else { return };
    recorder.record(Record::Instance(InstanceSample {
        at: recorder.clock.now(),
        instance: number,
        in_use: sample.in_use,
        waiting: sample.waiting,
        timeouts: sample.timeouts,
        tasks: sample.tasks,
        rss_mb: instance.rss_mb(),
        cpu_wait_ms: instance.cpu_wait_ms(),
        warmer_silence_ms: sample.warmer_silence_ms.map(f64::round),
        warmer_interval_ms: sample.warmer_interval_ms,
        queued_writes: sample.queued_writes,
        write_lag_ms: sample.write_lag_ms.map(f64::round),
    }));
}
