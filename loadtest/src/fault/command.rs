//! The faults of a scenario's timeline, on a user's own service: signals to its processes, and its relays cut
//! or stalled. The servers themselves stay up, so that an audit needs only one pair.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::sync::Mutex;

use super::Fault;
use super::vitals::{State, Vitals};
use crate::load::{Client, Endpoint};
use crate::model::history::{Key, Micros, Stream};
use crate::model::pace::Arrival;
use crate::model::scenario::FaultKind;
use crate::subject::app::{Sent, Service};

/// A cold instance may take a while to reach its query.
const HOLDER_APPEARS_WITHIN: Duration = Duration::from_secs(10);
/// Longer than from a write's answer to the next reader's query.
const AT_REST: Duration = Duration::from_millis(200);

/// What the faults of one run share.
#[derive(Default)]
pub struct Sequence {
    /// Those that wait for one fill strike in their order.
    turn: Mutex<()>,
    writing: Cell<u32>,
}

pub struct CommandFault<'a> {
    service: &'a Service<'a>,
    kind: FaultKind,
    sequence: &'a Sequence,
    /// The instance that it hit, and the way to take it out of the load.
    target: Option<(usize, Arc<Client>)>,
    vitals: Option<Vitals>,
}

impl<'a> CommandFault<'a> {
    pub fn new(service: &'a Service<'a>, kind: FaultKind, sequence: &'a Sequence) -> Self {
        Self { service, kind, sequence, target: None, vitals: None }
    }

    /// Waits for the write and the others' fills. If they came after the thaw, they would hide what the frozen
    /// instance then stores.
    async fn others_at_rest(&self, frozen: usize) {
        let (began, mut busy_at) = (Instant::now(), None::<Instant>);
        while began.elapsed() < self.service.trial.thaw_slack {
            let is_loading =
                self.service.stage.tap.loading().iter().any(|it| usize::from(it.instance) != frozen);
            if is_loading || self.sequence.writing.get() > 0 {
                busy_at = Some(Instant::now());
            } else if busy_at.unwrap_or(began).elapsed() > AT_REST {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The oldest query of an instance in service, once it is three eighths through its hold. By then Postgres
    /// has read the data, and a crowd is waiting. A write needs no crowd, but as much of the hold as it can have.
    async fn holder(&self, client: &Client) -> Result<Sent> {
        let part = self.service.trial.hold.unwrap_or_default() * 3 / 8;
        let is_ripe = |sent: &Sent| {
            let is_due =
                sent.at.elapsed() >= part || (self.kind == FaultKind::RacingWrite && sent.held.is_some());
            is_due && !endpoint(client, sent.instance.into()).is_out()
        };
        let appears = async {
            loop {
                match self.service.stage.tap.loading().into_iter().find(is_ripe) {
                    Some(holder) => return holder,
                    None => tokio::time::sleep(Duration::from_millis(2)).await,
                }
            }
        };
        tokio::time::timeout(HOLDER_APPEARS_WITHIN, appears).await.ok().context("no instance was loading")
    }
}

fn endpoint(client: &Client, instance: usize) -> &Endpoint {
    &client.target.fleet(Stream::Herd).0[instance]
}

#[async_trait(?Send)]
impl Fault for CommandFault<'_> {
    async fn apply(&mut self, client: &Arc<Client>, at: &mut Micros) -> Result<Option<String>> {
        let (stage, instances) = (self.service.stage, &self.service.deployment.instances);
        let turn = self.sequence.turn.lock().await;
        let holder = match self.kind {
            FaultKind::KillHolder | FaultKind::FreezeHolder | FaultKind::RacingWrite => {
                usize::from(self.holder(client).await?.instance)
            }
            _ => 0,
        };
        *at = client.recorder.clock.now();
        Ok(Some(match self.kind {
            FaultKind::KillRedis => {
                join_all(instances.iter().map(|instance| instance.redis.port.cut())).await;
                "Redis went away".into()
            }
            FaultKind::FreezeRedis => {
                instances.iter().for_each(|instance| instance.redis.set_stalled(true));
                "Redis froze".into()
            }
            FaultKind::StopPostgres => {
                stage.relay.set_down(true);
                for instance in instances {
                    instance.postgres.cut().await;
                    instance.postgres.reopen().await?;
                }
                "Postgres went away".into()
            }
            FaultKind::KillHolder | FaultKind::FreezeHolder => {
                let kills = self.kind == FaultKind::KillHolder;
                endpoint(client, holder).set_out(true);
                instances[holder].group.signal(if kills { Signal::SIGKILL } else { Signal::SIGSTOP });
                self.target = Some((holder, client.clone()));
                drop(turn);
                let state = if kills { State::Killed } else { State::Frozen };
                let vitals = self.vitals.insert(Vitals::watch(self.service, holder, state, &client.recorder));
                if kills {
                    vitals.await_death(self.service, holder, &client.recorder).await;
                }
                format!("instance {holder} {}", if kills { "killed" } else { "frozen" })
            }
            FaultKind::Write | FaultKind::RacingWrite => {
                // A write may rightly wait for the fill to end, and must not keep later faults waiting.
                drop(turn);
                // Not at the holder, which could notice in its own memory what a fleet would not.
                let arrival = Arrival { index: holder as u64 + 1, offset: 0, key: Key::HOT };
                self.sequence.writing.update(|writes| writes + 1);
                let write = client.clone().send(Stream::Write, *at, arrival, None).await;
                self.sequence.writing.update(|writes| writes - 1);
                ensure!(write.failure.is_none(), "the write was not acknowledged");
                "data changed".into()
            }
            FaultKind::InvalidateAll => stage.empty_cache().await.map(|()| "cache emptied".into())?,
            FaultKind::KillLockNode
            | FaultKind::StopWarmer
            | FaultKind::FailOverRedis
            | FaultKind::LoseEntries => return Ok(None),
        }))
    }

    async fn heal(&mut self) -> Result<String> {
        let (stage, instances) = (self.service.stage, &self.service.deployment.instances);
        match (self.kind, &self.target) {
            (FaultKind::KillRedis, _) => {
                stage.keyspace.reset_to(&stage.session_keys).await?;
                for instance in instances {
                    instance.redis.port.reopen().await?;
                }
                Ok("Redis back, empty".into())
            }
            (FaultKind::FreezeRedis, _) => {
                instances.iter().for_each(|instance| instance.redis.set_stalled(false));
                Ok("Redis thawed".into())
            }
            (FaultKind::StopPostgres, _) => {
                stage.relay.set_down(false);
                Ok("Postgres back".into())
            }
            (FaultKind::FreezeHolder, Some((holder, client))) => {
                self.others_at_rest(*holder).await;
                self.vitals = None;
                instances[*holder].group.signal(Signal::SIGCONT);
                endpoint(client, *holder).set_out(false);
                Ok(format!("instance {holder} thawed"))
            }
            _ => bail!("it has none"),
        }
    }
}
