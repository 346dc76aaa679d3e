//! Shows a run while it happens: on the terminal, and in Prometheus.
//!
//! Both follow the history's records and nothing else, and neither can stall or fail a run.

mod prometheus;
#[cfg(test)]
mod sample_run;
mod terminal;
mod ticks;

use std::path::Path;

use anyhow::Result;

pub use prometheus::Receiver;

use crate::model::history::{Header, Watcher};

/// The watchers of a run that is saved in `folder`.
pub fn watchers(
    receiver: Option<&Receiver>,
    header: &Header,
    folder: &Path,
) -> Result<Vec<Box<dyn Watcher>>> {
    let mut watchers = vec![terminal::watcher(header)];
    if let Some(receiver) = receiver {
        // The folder's name, after those of the comparison or matrix that it is a part of.
        let run_id = folder.strip_prefix("runs").ok().map(Path::as_os_str).or(folder.file_name());
        let run_id = run_id.unwrap_or_default().to_string_lossy();
        watchers.push(Box::new(prometheus::Feed::start(receiver, header, &run_id)?));
    }
    Ok(watchers)
}
