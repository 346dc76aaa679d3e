//! A miss that is made as the herd lands, for a service whose entries we cannot prime to expire.

use std::time::Duration;

use anyhow::Result;

use super::{Evictor, Stall};
use crate::model::history::{Micros, Recorder};

/// Where the landing is fixed beforehand, the miss is begun this long before it.
const AHEAD: Duration = Duration::from_millis(500);
/// Where readers could refill the entry before the herd, or would wait for the stall's lock all that time.
const JUST_AHEAD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Miss<'a> {
    pub evictor: Option<Evictor<'a>>,
    pub stall: Option<Stall>,
}

impl Miss<'_> {
    /// How long to allow for making it.
    pub fn lead(&self, has_streams: bool) -> Duration {
        let is_unnoticed = self.stall.is_some() && !has_streams;
        if is_unnoticed || matches!(self.evictor, Some(Evictor::Command(_))) { AHEAD } else { JUST_AHEAD }
    }

    /// Returns when the entry went, if it was ours to remove. The lock comes first, so that no steady reader
    /// refills the entry at full speed, except before a command, which may itself need the table.
    pub async fn make(&mut self, recorder: &Recorder, lands_within: Duration) -> Result<Option<Micros>> {
        let mut missed = None;
        if let Some(mut command) = self.evictor.take_if(|evictor| matches!(evictor, Evictor::Command(_))) {
            command.evict().await?;
            missed = Some(recorder.clock.now());
        }
        if let Some(stall) = &mut self.stall {
            stall.lock(recorder, lands_within).await?;
        }
        if let Some(keys) = &mut self.evictor {
            keys.evict().await?;
            missed = Some(recorder.clock.now());
        }
        Ok(missed)
    }

    /// Ends the stall at its time.
    pub async fn release(self, recorder: &Recorder, landed: Micros) {
        if let Some(stall) = self.stall {
            stall.release(recorder, landed).await;
        }
    }
}
