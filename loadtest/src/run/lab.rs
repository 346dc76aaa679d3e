//! The pattern lab's load: a fixed number of reads, then of writes, each timed from its own start.
//!
//! It is closed-loop, unlike every scenario, because it asks what one call costs and not what a crowd does.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::join_all;

use super::rig::{Probes, Rig};
use super::{Plan, Runner, observed, recorded};
use crate::history::{Clock, History, MarkKind, Recorder, Stream, micros};
use crate::load::Client;
use crate::observe::Statements;
use crate::pace;
use crate::summary::count;

pub const SCENARIO: &str = include_str!("lab.toml");
pub const READS: usize = 5000;
pub const READERS: usize = 20;
pub const WRITES: usize = 100;

impl Runner {
    pub fn lab(&mut self, plan: &Plan, folder: &Path) -> Result<History> {
        self.on_a_fresh_rig(plan, async |rig, probes| play(plan, rig, probes, folder).await)?;
        History::read(folder)
    }
}

async fn play(plan: &Plan, rig: &Rig, probes: &mut Probes, folder: &Path) -> Result<()> {
    let mut header = rig.header(plan, probes).await?;
    for (name, value) in &mut header.settings {
        match name.as_str() {
            "Steady readers" => {
                *value = format!("{} by {READERS} callers, 80/20", count(READS as u64, "read"))
            }
            "Writes" => *value = format!("{WRITES}, one at a time"),
            _ => {}
        }
    }
    let recorder = Recorder::new(Clock::starting_at(SystemTime::now() + Duration::from_millis(200)));
    let (patience, horizon) = (plan.patience(Duration::ZERO), micros(plan.scenario.cap()));
    let client = Client::new(recorder.clone(), rig.victim.clone(), patience, horizon, 0);
    recorder.mark(MarkKind::Trigger, 0);
    let load = async |_: &Statements| {
        recorder.clock.sleep_until(0).await;
        take_turns(plan, &client, Stream::Steady, READS, READERS).await;
        take_turns(plan, &client, Stream::Write, WRITES, 1).await;
        client.stop();
        Ok(())
    };
    recorded(plan, folder, header, &recorder, observed::observed(plan, rig, probes, &client, load)).await
}

async fn take_turns(plan: &Plan, client: &Arc<Client>, stream: Stream, calls: usize, callers: usize) {
    let left = RefCell::new(pace::stream(stream, 1.0, plan.scenario.keys(stream), plan.seed).take(calls));
    let next = || left.borrow_mut().next();
    let caller = async |_| {
        while let Some(arrival) = next() {
            let now = client.recorder.clock.now();
            client.clone().send(stream, now, pace::Arrival { offset: 0, ..arrival }, None).await;
        }
    };
    join_all((0..callers).map(caller)).await;
}
