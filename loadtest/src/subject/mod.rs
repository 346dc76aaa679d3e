//! The service under test: our own demonstration, a command that we start, or one that already runs somewhere.

pub mod answers;
pub mod app;
pub mod demo;
pub mod remote;
pub mod sql;

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, bail};
use async_trait::async_trait;

use crate::load;
use crate::model::history::{Header, Recorder};
use crate::model::scenario::{FaultKind, Target};
use crate::rig::Part;

/// When the load must start, for the cache to be as it was primed.
pub enum Start {
    Soon,
    At(SystemTime),
    /// Soon, with the trigger at this time instead of the scenario's.
    TriggerAt(SystemTime),
}

/// An origin query that has not ended.
pub struct Loading {
    pub node: usize,
    /// Its answer no longer depends on later writes.
    pub has_read: bool,
    /// It has run for long enough that readers are waiting.
    pub has_a_crowd: bool,
}

#[async_trait(?Send)]
pub trait Subject {
    /// How the load speaks to it.
    fn target(&self) -> Arc<dyn load::Target>;
    /// All of the history's header but its time.
    fn header(&self) -> Header;
    /// Brings the cache into its starting state. The herd is connected by now.
    async fn prime(&self) -> Result<Start>;
    /// Starts what the service does by itself while the load runs.
    async fn start_background_work(&self, _: &Recorder) {}
    /// Records the state in which the run left it.
    async fn inspect(&self, _: &Recorder) -> Result<()> {
        Ok(())
    }
    /// Makes the experiments that follow the run. What they ask of the origin is not counted.
    async fn follow_up(&self, _: &Recorder) -> Result<()> {
        Ok(())
    }

    /// Whether it has what this fault breaks. The methods below are asked only about faults for which it has.
    fn is_touched_by(&self, _: FaultKind) -> bool {
        false
    }
    /// Which of several to break.
    async fn choose(&self, _: Target) -> Result<usize> {
        Ok(0)
    }
    fn part(&self, _: Target, _number: usize) -> Result<&dyn Part> {
        bail!("it has no such part")
    }
    fn name_of(&self, target: Target, number: usize) -> String {
        match target {
            Target::Origin => "Postgres".into(),
            Target::Store => "Redis".into(),
            Target::LockNode => format!("lock node {number}"),
            _ => self.name_of_node(number),
        }
    }
    fn name_of_node(&self, number: usize) -> String {
        format!("instance {number}")
    }
    /// The oldest first.
    fn loading(&self, recorder: &Recorder) -> Vec<Loading> {
        let nodes = recorder.loading().into_iter().flatten().map(usize::from);
        nodes.map(|node| Loading { node, has_read: true, has_a_crowd: true }).collect()
    }
    /// Makes the commit and the invalidations of this instance's write late, if it can. `None` ends that.
    fn delay_write_at(&self, _instance: Option<usize>) {}
    /// Returns each time that one of those begins to wait.
    async fn write_is_delayed(&self) {
        std::future::pending().await
    }
    /// Doubts the run unless a fault that has just struck has its effect.
    async fn prove(&self, _: FaultKind, _number: usize, _: &Recorder) {}
    /// A fault is about to be healed, so its effect is no longer to be expected.
    fn stop_proving(&self, _: FaultKind) {}
    /// Carries out a fault that is its own to do. Says what was done, if anything.
    async fn suffer(&self, _: FaultKind) -> Result<Option<String>> {
        Ok(None)
    }
}
