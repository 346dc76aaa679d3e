//! Makes the writes of a scenario's timeline.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::host::waiting;
use crate::load::Client;
use crate::model::history::{Key, Micros, Request, Stream, micros};
use crate::model::pace::Arrival;
use crate::model::scenario::PlannedFault;
use crate::subject::Subject;

/// After an outage, a pool may hand out one dead connection after another.
const TAKEN_AGAIN_WITHIN: Duration = Duration::from_secs(8);
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// From a fill's last answer until it is stored.
const STORING: Duration = Duration::from_millis(100);
const FILLS_END_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Servers {
    #[default]
    Undisturbed,
    /// A service may rightly refuse a write.
    Out,
    Back,
}

pub(super) struct Writer<'a> {
    subject: &'a dyn Subject,
    client: &'a Arc<Client>,
    pub servers: Cell<Servers>,
    pub under_way: Cell<u32>,
    made: Cell<u64>,
    /// Of the last write that keeps a spacing.
    last_end: Mutex<Option<Micros>>,
}

impl<'a> Writer<'a> {
    pub fn new(subject: &'a dyn Subject, client: &'a Arc<Client>) -> Self {
        let (servers, under_way, made, last_end) = Default::default();
        Self { subject, client, servers, under_way, made, last_end }
    }

    /// Returns when it was sent, and whether it was acknowledged. It does not go to the `holder`, which could notice
    /// in its own memory what a fleet would not. Other writes go to each instance in turn.
    pub async fn write(&self, fault: &PlannedFault, holder: Option<usize>) -> Result<(Micros, bool)> {
        let clock = self.client.recorder.clock;
        let mut last_end = if fault.spacing.is_zero() { None } else { Some(self.last_end.lock().await) };
        if let Some(Some(end)) = last_end.as_deref() {
            clock.sleep_until(end + micros(fault.spacing)).await;
            // A write that met a fill by chance would make the result a matter of luck.
            let is_loading = || !self.subject.loading(&self.client.recorder).is_empty();
            waiting::until_rested(FILLS_END_WITHIN, STORING, is_loading).await;
        }
        let servers = self.servers.get();
        if servers == Servers::Out && !fault.slack.is_zero() {
            self.under_way.update(|writes| writes + 1);
            let _ = tokio::time::timeout(fault.slack, self.client.drained()).await;
            self.under_way.update(|writes| writes - 1);
        }
        let began = Instant::now();
        let write = loop {
            self.made.update(|made| made + 1);
            let write = self.send(holder.map_or(self.made.get(), |it| it as u64 + 1), fault.is_delayed).await;
            if write.failure.is_none() || servers != Servers::Back || began.elapsed() > TAKEN_AGAIN_WITHIN {
                break write;
            }
            sleep(RETRY_AFTER).await;
        };
        last_end.iter_mut().for_each(|end| **end = Some(write.done));
        ensure!(write.failure.is_none() || servers == Servers::Out, "the write was not acknowledged");
        Ok((write.sent, write.failure.is_none()))
    }

    async fn send(&self, turn: u64, is_delayed: bool) -> Request {
        let fleet = self.client.target.fleet(Stream::Write);
        self.subject.delay_write_at(is_delayed.then(|| fleet.route(turn)));
        self.under_way.update(|writes| writes + 1);
        let write = tokio::select! {
            write = self.request(Stream::Write, turn) => write,
            never = self.read_in_each_gap(fleet.0.len() as u64), if is_delayed => match never {},
        };
        self.under_way.update(|writes| writes - 1);
        self.subject.delay_write_at(None);
        write
    }

    /// Steady readers come at random, and could miss a gap.
    async fn read_in_each_gap(&self, instances: u64) -> std::convert::Infallible {
        loop {
            self.subject.write_is_delayed().await;
            let reads = join_all((0..instances).map(|turn| self.request(Stream::Steady, turn)));
            tokio::spawn(reads);
        }
    }

    fn request(&self, stream: Stream, turn: u64) -> impl Future<Output = Request> + use<> {
        let arrival = Arrival { index: turn, offset: 0, key: Key::HOT };
        self.client.clone().send(stream, self.client.recorder.clock.now(), arrival, None)
    }
}
