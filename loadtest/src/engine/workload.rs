//! A scenario's load in time: the streams start, the miss is made, the herd lands, and faults strike.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{LocalBoxFuture, join_all};
use tokio::task::JoinSet;

use super::shedding;
use crate::fault::{self, Caller, Miss};
use crate::load::{self, Client, Herd};
use crate::model::history::{Header, LULL, MarkKind, Micros, RECOVERY_WINDOW, Shard, Stream, micros, millis};
use crate::model::pace;
use crate::model::scenario::{FaultKind, Scenario, Surge};
use crate::model::units::{count, duration};
use crate::subject::Subject;

pub struct Workload<'a> {
    pub scenario: Scenario,
    pub seed: u64,
    pub shard: Option<Shard>,
    pub miss: Miss<'a>,
    pub turns: Option<Turns>,
    /// Awaited once the faults are over, in place of the wait for calm. The load ends with it.
    pub ending: Option<LocalBoxFuture<'a, ()>>,
}

/// Closed-loop load in place of the scenario's rates, to ask what one call costs and not what a crowd does.
#[derive(Clone, Copy)]
pub struct Turns {
    pub reads: usize,
    pub readers: usize,
    /// These follow the reads, one at a time.
    pub writes: usize,
}

impl Workload<'_> {
    pub fn new(scenario: Scenario, seed: u64) -> Self {
        Self { scenario, seed, shard: None, miss: Miss::default(), turns: None, ending: None }
    }

    pub(super) fn describe(&self, mut header: Header) -> Header {
        let Some(Turns { reads, readers, writes }) = self.turns else { return header };
        for (name, value) in &mut header.settings {
            match name.as_str() {
                "Steady readers" => {
                    *value = format!("{} by {readers} callers, 80/20", count(reads as u64, "read"))
                }
                "Writes" => *value = format!("{writes}, one at a time"),
                _ => {}
            }
        }
        header
    }

    /// When the load ends at the latest. A recovery that has begun by the scenario's cap is watched to its end.
    pub(super) fn horizon(&self) -> Micros {
        let scenario = &self.scenario;
        match &scenario.limit_trial {
            Some(trial) => micros(scenario.duration) + shedding::longest(trial),
            None if self.ending.is_some() || scenario.recovery_wait.is_zero() => micros(scenario.cap()),
            None => micros(scenario.cap()).saturating_add(RECOVERY_WINDOW),
        }
    }

    /// Returns once the last request has been sent.
    pub(super) async fn send(
        mut self,
        subject: &dyn Subject,
        client: &Arc<Client>,
        herd: &Herd,
    ) -> Result<()> {
        let streams = if self.turns.is_none() { self.start_streams(client) } else { JoinSet::new() };
        shedding::record_rate(&self.scenario, &client.recorder);
        let caller = Caller::default();
        let landing = self.land(subject, client, herd, &caller).await?;
        let clock = client.recorder.clock;
        if let Some(Turns { reads, readers, writes }) = self.turns {
            clock.sleep_until(0).await;
            self.take_turns(client, Stream::Steady, reads, readers).await;
            self.take_turns(client, Stream::Write, writes, 1).await;
        }
        let horizon = self.horizon();
        let Self { scenario, miss, turns, ending, seed, .. } = self;
        let timeline = async {
            fault::carry_out(&scenario.faults, subject, client, &caller).await;
            if scenario.steady.follows_faults {
                let arrivals =
                    pace::stream(Stream::Steady, scenario.steady.rate, scenario.keys(Stream::Steady), seed);
                tokio::spawn(load::stream(client.clone(), Stream::Steady, clock.now(), arrivals));
            }
            if scenario.limit_trial.is_some() {
                shedding::follow(&scenario, seed, client).await;
                return client.stop();
            }
            if let Some(ending) = ending {
                tokio::join!(ending, clock.sleep_until(micros(scenario.duration)));
                return client.stop();
            }
            // The calm that ends the load must come after the last repair, or the repair would go untested.
            let last_event = micros(scenario.last_event()).max(clock.now());
            clock.sleep_until(last_event.max(micros(scenario.duration))).await;
            let has_streams = scenario.steady.rate + scenario.bystander.rate + scenario.write.rate > 0.0;
            let enough = if has_streams { RECOVERY_WINDOW } else { LULL };
            let is_undecided = || {
                let calm = client.calm_for(last_event);
                calm < enough && clock.now() < if calm < LULL { micros(scenario.cap()) } else { horizon }
            };
            while turns.is_none() && is_undecided() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            client.stop();
        };
        tokio::join!(timeline, miss.release(&client.recorder, landing), streams.join_all(), herd.answered());
        Ok(())
    }

    fn start_streams(&self, client: &Arc<Client>) -> JoinSet<()> {
        let scenario = &self.scenario;
        let mut streams = JoinSet::new();
        let steady_rate = if scenario.steady.follows_faults { 0.0 } else { scenario.steady.rate };
        let flows = [
            (Stream::Steady, steady_rate, micros(scenario.steady_start())),
            (Stream::Bystander, scenario.bystander.rate, 0),
            (Stream::Write, scenario.write.rate, scenario.write.from.map_or(0, micros)),
        ];
        for (stream, rate, start) in flows.into_iter().filter(|(_, rate, _)| *rate > 0.0) {
            let arrivals = pace::stream(stream, rate, scenario.keys(stream), self.seed);
            let is_shed = stream == Stream::Steady && scenario.limit_trial.is_some();
            let lasts = if is_shed { micros(scenario.duration) - start } else { Micros::MAX };
            let arrivals = arrivals.take_while(move |arrival| arrival.offset < lasts);
            streams.spawn(load::stream(client.clone(), stream, start, pace::share(self.shard, arrivals)));
        }
        let Surge { rate, lasts } = scenario.surge;
        if rate > 0.0 {
            // Another seed, or it would ask for the steady readers' keys over again.
            let arrivals = pace::stream(Stream::Steady, rate, scenario.keys(Stream::Steady), !self.seed);
            let arrivals = pace::share(self.shard, arrivals.take_while(move |it| it.offset < micros(lasts)));
            streams.spawn(load::stream(
                client.clone(),
                Stream::Steady,
                micros(scenario.trigger_at),
                arrivals,
            ));
        }
        streams
    }

    /// Makes the miss, opens the herd's gate, and returns when the herd lands.
    /// Shards land at the agreed time. A lone herd waits for its miss, however long that takes.
    async fn land(
        &mut self,
        subject: &dyn Subject,
        client: &Arc<Client>,
        herd: &Herd,
        caller: &Caller,
    ) -> Result<Micros> {
        let recorder = &client.recorder;
        let planned = micros(self.scenario.trigger_at);
        let evicts = self.miss.evictor.is_some();
        let stalls = self.miss.stall.is_some();
        let waits = self.shard.is_none() && evicts;
        let mut landing = planned;
        let mut missed = None;
        // How long the users need to wake and set their timers once the gate opens.
        let waking = Duration::from_millis(20) + Duration::from_micros(20) * self.scenario.herd.users;
        if self.scenario.faults.iter().any(|fault| fault.kind == FaultKind::CallerLeaves) {
            recorder.clock.sleep_until(planned).await;
            caller.start_the_fill(subject, client).await;
            landing = recorder.clock.now() + micros(waking);
        }
        if !waits {
            herd.release(client, landing);
        }
        if evicts || stalls {
            let has_streams = self.scenario.steady.rate + self.scenario.bystander.rate > 0.0;
            let lead = if waits { Duration::ZERO } else { self.miss.lead(has_streams) };
            recorder.clock.sleep_until(planned - micros(lead)).await;
            missed = self.miss.make(recorder, lead + waking).await?;
            let now = recorder.clock.now();
            if waits {
                landing = planned.max(now + micros(waking));
                herd.release(client, landing);
            } else if now > planned && self.shard.is_some() {
                let problem =
                    format!("the miss was made {} after the herd landed", duration(millis(now - planned)));
                recorder.doubt(
                    problem,
                    if evicts { "use --expire, or a quicker --trigger" } else { "run it again" },
                );
            }
        }
        if self.shard.is_none_or(|shard| shard.index == 0) {
            recorder.mark(MarkKind::Trigger, missed.unwrap_or(planned));
        }
        Ok(landing)
    }

    async fn take_turns(&self, client: &Arc<Client>, stream: Stream, calls: usize, callers: usize) {
        let left = RefCell::new(pace::stream(stream, 1.0, self.scenario.keys(stream), self.seed).take(calls));
        let next = || left.borrow_mut().next();
        let caller = async |_| {
            while let Some(arrival) = next() {
                let now = client.recorder.clock.now();
                client.clone().send(stream, now, pace::Arrival { offset: 0, ..arrival }, None).await;
            }
        };
        join_all((0..callers).map(caller)).await;
    }
}
