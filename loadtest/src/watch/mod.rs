//! Shows a run while it happens: on the terminal, and in Prometheus.
//!
//! Both follow the history's records and nothing else, and neither can stall or fail a run.

mod prometheus;
#[cfg(test)]
mod sample_run;
mod terminal;
mod ticks;

use anyhow::Result;

pub use prometheus::Receiver;

use crate::history::{Header, Watcher};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub prometheus: Option<Receiver>,
}

/// `run_id` names the run in Prometheus. The name of its folder is a good one.
pub fn watchers(settings: &Settings, header: &Header, run_id: &str) -> Result<Vec<Box<dyn Watcher>>> {
    let mut watchers = vec![terminal::watcher(header)];
    if let Some(receiver) = &settings.prometheus {
        watchers.push(Box::new(prometheus::Feed::start(receiver, header, run_id)?));
    }
    Ok(watchers)
}
