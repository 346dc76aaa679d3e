//! The faults of a scenario's timeline, on the processes of our own service.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use nix::sys::signal::Signal;
use stampede_service::{PREFIX, product_key};

use super::{Fault, holder};
use crate::load::Client;
use crate::model::history::{Key, Micros, Stream};
use crate::model::pace::Arrival;
use crate::model::scenario::FaultKind;
use crate::model::units::count;
use crate::subject::demo::Demo;

pub struct DemoFault<'a> {
    demo: &'a Demo,
    kind: FaultKind,
    /// The instance or the lock node that it hit.
    target: usize,
}

impl<'a> DemoFault<'a> {
    pub fn new(demo: &'a Demo, kind: FaultKind) -> Self {
        Self { demo, kind, target: 0 }
    }
}

#[async_trait(?Send)]
impl Fault for DemoFault<'_> {
    async fn apply(&mut self, client: &Arc<Client>, at: &mut Micros) -> Result<Option<String>> {
        let (demo, redis) = (self.demo, &self.demo.servers.redis);
        if !demo.plan.is_touched_by(self.kind) {
            return Ok(None);
        }
        if matches!(self.kind, FaultKind::KillHolder | FaultKind::FreezeHolder | FaultKind::RacingWrite) {
            self.target = holder(client).await?;
            *at = client.recorder.clock.now();
        }
        Ok(Some(match self.kind {
            FaultKind::KillRedis => redis[0].stop(Signal::SIGKILL).await.map(|()| "Redis killed".into())?,
            FaultKind::FreezeRedis => redis[0].set_frozen(true).await.map(|()| "Redis frozen".into())?,
            FaultKind::KillLockNode => {
                self.target = 1;
                while !redis.get(self.target).context("no lock node was left")?.is_running().await? {
                    self.target += 1;
                }
                redis[self.target].stop(Signal::SIGKILL).await?;
                format!("lock node {} killed", self.target)
            }
            // A fast shutdown, which cancels what is running.
            FaultKind::StopPostgres => {
                demo.servers.postgres.stop(Signal::SIGINT).await.map(|()| "Postgres stopped".into())?
            }
            FaultKind::KillHolder | FaultKind::FreezeHolder => {
                let kills = self.kind == FaultKind::KillHolder;
                demo.endpoint(self.target).set_out(true);
                demo.instances[self.target].signal(if kills { Signal::SIGKILL } else { Signal::SIGSTOP })?;
                format!("instance {} {}", self.target, if kills { "killed" } else { "frozen" })
            }
            FaultKind::Write | FaultKind::RacingWrite => {
                let arrival = Arrival { index: 0, offset: 0, key: Key::HOT };
                let write = client.clone().send(Stream::Write, *at, arrival, None).await;
                ensure!(write.failure.is_none(), "the write was not acknowledged");
                let raced = client.recorder.loading().first() == Some(&Some(self.target as u16));
                ensure!(
                    raced || self.kind == FaultKind::Write,
                    "the query ended before the write was acknowledged"
                );
                "data changed".into()
            }
            FaultKind::InvalidateAll => {
                demo.control()?.call("invalidate-all", &()).await.map(|()| "all keys invalidated".into())?
            }
            FaultKind::FailOverRedis => {
                demo.servers.fail_over().await.map(|()| "Redis failed over".into())?
            }
            FaultKind::LoseEntries => match lose_entries(demo).await? {
                0 => return Ok(None),
                lost => format!("{} lost", count(lost, "key")),
            },
            FaultKind::StopWarmer => {
                let mut stopped = false;
                for (_, instance) in demo.in_service() {
                    stopped |= instance.control.call::<bool>("stop-warmer", &()).await?;
                }
                ensure!(stopped, "the warmer was not running");
                "warmer stopped".into()
            }
        }))
    }

    async fn heal(&mut self) -> Result<String> {
        let (servers, target) = (&self.demo.servers, self.target);
        match self.kind {
            FaultKind::KillRedis => servers.redis[0].start_again().await.map(|()| "Redis back, empty".into()),
            FaultKind::FreezeRedis => {
                servers.redis[0].set_frozen(false).await.map(|()| "Redis thawed".into())
            }
            FaultKind::KillLockNode => {
                servers.redis[target].start_again().await.map(|()| format!("lock node {target} back"))
            }
            FaultKind::StopPostgres => servers.postgres.start_again().await.map(|()| "Postgres back".into()),
            FaultKind::FreezeHolder => {
                self.demo.instances[target].signal(Signal::SIGCONT)?;
                self.demo.endpoint(target).set_out(false);
                Ok(format!("instance {target} thawed"))
            }
            _ => bail!("it has none"),
        }
    }
}

/// Drops every third product from Redis and from each instance's memory. Returns how many Redis had.
async fn lose_entries(demo: &Demo) -> Result<u64> {
    let keys = Vec::from_iter((3..=demo.plan.scenario.origin.products as i32).step_by(3).map(product_key));
    let mut lost = 0;
    for keys in keys.chunks(1000) {
        let mut lose = redis::cmd("EVAL");
        lose.arg(include_str!("lose.lua")).arg(0).arg(PREFIX).arg(keys);
        lost += demo.servers.redis[0].ask::<u64>(&lose).await?;
    }
    Ok(lost)
}
