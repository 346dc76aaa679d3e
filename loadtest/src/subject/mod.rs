//! The service under test: our own demonstration, a command that we start, or one that already runs somewhere.

pub mod answers;
pub mod app;
pub mod demo;
pub mod remote;
pub mod sql;

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use async_trait::async_trait;

use crate::load::Target;
use crate::model::history::{Header, Recorder};

/// When the load must start, for the cache to be as it was primed.
pub enum Start {
    Soon,
    At(SystemTime),
    /// Soon, with the trigger at this time instead of the scenario's.
    TriggerAt(SystemTime),
}

#[async_trait(?Send)]
pub trait Subject {
    /// How the load speaks to it.
    fn target(&self) -> Arc<dyn Target>;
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
}
