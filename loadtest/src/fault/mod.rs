//! What is broken during a run, and healed. A fault that misses makes the run inconclusive.

mod command;
mod demo;
mod evict;
mod keys;
mod miss;
mod stall;
mod vitals;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::time::timeout;

pub use command::{CommandFault, Sequence};
pub use demo::DemoFault;
pub use evict::Evictor;
pub use miss::Miss;
pub use stall::Stall;

use crate::load::Client;
use crate::model::history::{self, Micros, Record, Stream, micros};
use crate::model::scenario::PlannedFault;

const HOLDER_APPEARS_WITHIN: Duration = Duration::from_secs(2);
const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(30);

#[async_trait(?Send)]
pub trait Fault {
    /// Says what was done, or `None` where the subject has no such part to break.
    /// `at` is when it was done: move it on if the target had to be awaited.
    async fn apply(&mut self, client: &Arc<Client>, at: &mut Micros) -> Result<Option<String>>;
    /// Says what was done.
    async fn heal(&mut self) -> Result<String>;
}

/// Applies and heals a fault at its planned times, and records whether it took effect.
pub async fn carry_out(planned: &PlannedFault, fault: &mut dyn Fault, client: &Arc<Client>) {
    let recorder = &client.recorder;
    let (clock, kind) = (recorder.clock, planned.kind.name());
    let record = |at, label, repair| {
        recorder.record(Record::Fault(history::Fault { at, kind: kind.into(), label, repair }));
    };
    let whole = async {
        clock.sleep_until(micros(planned.at)).await;
        let mut at = clock.now();
        let applied = timeout(TAKES_EFFECT_WITHIN, fault.apply(client, &mut at)).await;
        let Some(label) = applied.context("it hung")?? else {
            recorder.record(Record::Untouched(kind.into()));
            return Ok(());
        };
        record(at, label, false);
        if let Some(lasts) = planned.lasts {
            clock.sleep_until(at + micros(lasts)).await;
            let healed = timeout(TAKES_EFFECT_WITHIN, fault.heal()).await;
            record(clock.now(), healed.context("its repair hung")?.context("its repair failed")?, true);
        }
        anyhow::Ok(())
    };
    if let Err(why) = whole.await {
        recorder.doubt(
            format!("the fault {kind} at {:?} did not take effect ({why:#})", planned.at),
            "move it to a time at which its target is there",
        );
    }
}

/// The instance in service whose origin query has been running longest, once there is one.
async fn holder(client: &Client) -> Result<usize> {
    let in_service = |instance: &usize| !client.target.fleet(Stream::Herd).0[*instance].is_out();
    let appears = async {
        loop {
            match client.recorder.loading().into_iter().flatten().map(usize::from).find(in_service) {
                Some(holder) => return holder,
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    };
    timeout(HOLDER_APPEARS_WITHIN, appears).await.ok().context("no instance was loading")
}
