//! A stampede test of a service that we did not start. A false pass is the worst result, so
//! whatever was not seen is a doubt. Nothing is flushed or written at the user's servers.

pub mod kubernetes;
mod metric;
mod miss;
mod origin;
mod plan;
pub mod postgres;
mod prepare;
mod reach;
pub mod secrets;
mod site;
mod stall;
mod strike;

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, anyhow};

pub use metric::Selector;
pub use plan::{Count, LEAD_IN, Miss, Plan};

use crate::exit::{Status, bad_input};
use crate::history::{Clock, Header, History, MarkKind, Recorder, Recording, Watcher};
use crate::summary::duration;
use crate::{interrupt, limits};

/// Refuses what can be refused without contacting any server.
pub async fn check(plan: &Plan) -> Result<()> {
    let shards = plan.shard.map_or(1, |shard| shard.count.into());
    limits::check_herd(plan.users.div_ceil(shards), if shards > 1 { 1 } else { plan.urls.len() })?;
    reach::Trust::read(plan.ca_cert.as_deref())?;
    reach::guard(plan).await
}

/// Makes a checked attack, and returns the history that it left in `folder`.
pub async fn run(
    plan: &Plan,
    folder: &Path,
    watchers: impl FnOnce(&Header) -> Result<Vec<Box<dyn Watcher>>>,
) -> Result<History> {
    // A server or a command may quote what it was given.
    record(plan, folder, watchers).await.map_err(|error| {
        let message = plan.secrets.scrub(&format!("{error:#}"));
        if Status::of_error(&error) == Status::BadInput { bad_input(message) } else { anyhow!(message) }
    })?;
    History::read(folder)
}

async fn record(
    plan: &Plan,
    folder: &Path,
    watchers: impl FnOnce(&Header) -> Result<Vec<Box<dyn Watcher>>>,
) -> Result<()> {
    let trust = reach::Trust::read(plan.ca_cert.as_deref())?;
    let lateness = || SystemTime::now().duration_since(plan.start_at?).ok();
    // A late shard sends nothing: even its warming would disturb the others' run.
    let ready = match lateness() {
        None => Some(interrupt::unless(prepare::prepare(plan, &trust)).await?),
        Some(_) => None,
    };
    let late = lateness();
    let soon = SystemTime::now() + strike::countdown(ready.as_ref().map_or(0, |ready| ready.users));
    let recorder = Recorder::new(Clock::starting_at(plan.start_at.unwrap_or(soon)));
    let header = plan.header(recorder.clock.epoch_us());
    let recording = Recording::start(folder, &header, &recorder, watchers(&header)?)?;

    if let Some(ready) = ready.filter(|_| late.is_none()) {
        match interrupt::unless(strike::strike(plan, ready, &recorder)).await {
            Err(_) if interrupt::requested() => return recording.finish(),
            struck => struck?,
        }
    } else {
        let (index, late) = (plan.shard.map_or(0, |shard| shard.index), late.unwrap_or_default());
        let problem = format!("shard {index} was ready {} late", duration(late.as_secs_f64() * 1000.0));
        recorder.doubt(problem, "choose a later --start-at");
    }
    recorder.mark(MarkKind::Finished, recorder.clock.now());
    recording.finish()
}
