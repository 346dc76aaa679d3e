//! Carries out a scenario's timeline on real processes. A fault that misses makes the run inconclusive.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use nix::sys::signal::Signal;

use super::rig::Rig;
use crate::history::{self, Key, Micros, Record, Stream, micros};
use crate::load::Client;
use crate::observe::Statements;
use crate::pace::Arrival;
use crate::scenario::{Fault, FaultKind};

const HOLDER_APPEARS_WITHIN: Duration = Duration::from_secs(2);
const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(30);

pub struct Faults<'a> {
    pub rig: &'a Rig,
    pub client: &'a Arc<Client>,
    pub statements: &'a Statements,
}

/// What was done, for a reader, and to which instance or lock node.
struct Done {
    label: String,
    target: usize,
}

impl Faults<'_> {
    /// Returns once each has been made and repaired.
    pub async fn run(&self, faults: &[Fault]) {
        join_all(faults.iter().map(|fault| self.carry_out(fault))).await;
    }

    async fn carry_out(&self, fault: &Fault) {
        let recorder = &self.client.recorder;
        let (clock, kind) = (recorder.clock, fault.kind.name());
        let record = |at, label, repair| {
            recorder.record(Record::Fault(history::Fault { at, kind: kind.clone(), label, repair }));
        };
        let whole = async {
            clock.sleep_until(micros(fault.at)).await;
            let mut at = clock.now();
            let made = tokio::time::timeout(TAKES_EFFECT_WITHIN, self.make(fault.kind, &mut at)).await;
            let Some(Done { label, target }) = made.context("it hung")?? else { return Ok(()) };
            record(at, label, false);
            if let Some(lasts) = fault.lasts {
                clock.sleep_until(at + micros(lasts)).await;
                let repaired =
                    tokio::time::timeout(TAKES_EFFECT_WITHIN, self.repair(fault.kind, target)).await;
                record(clock.now(), repaired.context("its repair hung")?.context("its repair failed")?, true);
            }
            anyhow::Ok(())
        };
        if let Err(why) = whole.await {
            recorder.doubt(
                format!("the fault {kind} at {:?} did not take effect ({why:#})", fault.at),
                "move it to a time at which its target is there",
            );
        }
    }

    /// `None` where the strategy has no such part to break. `at` moves on if the target had to be awaited.
    async fn make(&self, kind: FaultKind, at: &mut Micros) -> Result<Option<Done>> {
        let (Rig { stack, instances, .. }, mut target) = (self.rig, 0);
        let label = match kind {
            FaultKind::KillRedis => {
                stack.redis[0].stop(Signal::SIGKILL).await.map(|()| "Redis killed".into())?
            }
            FaultKind::FreezeRedis => {
                stack.redis[0].set_frozen(true).await.map(|()| "Redis frozen".into())?
            }
            FaultKind::KillLockNode => {
                target = 1;
                while !stack.redis.get(target).context("no lock node was left")?.is_running().await? {
                    target += 1;
                }
                stack.redis[target]
                    .stop(Signal::SIGKILL)
                    .await
                    .map(|()| format!("lock node {target} killed"))?
            }
            // A fast shutdown, which cancels what is running.
            FaultKind::StopPostgres => {
                stack.postgres.stop(Signal::SIGINT).await.map(|()| "Postgres stopped".into())?
            }
            FaultKind::KillHolder | FaultKind::FreezeHolder => {
                target = self.holder().await?;
                *at = self.client.recorder.clock.now();
                let kills = kind == FaultKind::KillHolder;
                self.rig.endpoint(target).set_out(true);
                instances[target].signal(if kills { Signal::SIGKILL } else { Signal::SIGSTOP })?;
                format!("instance {target} {}", if kills { "killed" } else { "frozen" })
            }
            FaultKind::Write => self.write(*at).await?,
            FaultKind::RacingWrite => {
                let holder = self.holder().await?;
                *at = self.client.recorder.clock.now();
                let label = self.write(*at).await?;
                let raced = self.statements.holder().map(usize::from) == Some(holder);
                ensure!(raced, "the query ended before the write was acknowledged");
                label
            }
            FaultKind::InvalidateAll => self
                .rig
                .control()?
                .call("invalidate-all", &())
                .await
                .map(|()| "all keys invalidated".into())?,
            FaultKind::StopWarmer => {
                let mut stopped = false;
                for (_, instance) in self.rig.in_service() {
                    stopped |= instance.control.call::<bool>("stop-warmer", &()).await?;
                }
                if !stopped {
                    self.client.recorder.note("This strategy has no warmer, so there was none to stop.");
                    return Ok(None);
                }
                "warmer stopped".into()
            }
        };
        Ok(Some(Done { label, target }))
    }

    async fn repair(&self, kind: FaultKind, target: usize) -> Result<String> {
        let stack = &self.rig.stack;
        Ok(match kind {
            FaultKind::KillRedis => {
                stack.redis[0].start_again().await?;
                stack.redis_ready(0).await.map(|()| "Redis back, empty".into())?
            }
            FaultKind::FreezeRedis => {
                stack.redis[0].set_frozen(false).await.map(|()| "Redis thawed".into())?
            }
            FaultKind::KillLockNode => {
                stack.redis[target].start_again().await?;
                stack.redis_ready(target).await.map(|()| format!("lock node {target} back"))?
            }
            FaultKind::StopPostgres => {
                stack.postgres.start_again().await?;
                stack.postgres_ready().await.map(|()| "Postgres back".into())?
            }
            FaultKind::FreezeHolder => {
                self.rig.instances[target].signal(Signal::SIGCONT)?;
                self.rig.endpoint(target).set_out(false);
                format!("instance {target} thawed")
            }
            _ => anyhow::bail!("it has none"),
        })
    }

    async fn write(&self, at: Micros) -> Result<String> {
        let arrival = Arrival { index: 0, offset: 0, key: Key::HOT };
        let write = self.client.clone().send(Stream::Write, at, arrival, None).await;
        ensure!(write.failure.is_none(), "the write was not acknowledged");
        Ok("data changed".into())
    }

    async fn holder(&self) -> Result<usize> {
        let appears = async {
            loop {
                match self.statements.holder().map(usize::from) {
                    Some(holder) if !self.rig.endpoint(holder).is_out() => return holder,
                    _ => tokio::time::sleep(Duration::from_millis(2)).await,
                }
            }
        };
        tokio::time::timeout(HOLDER_APPEARS_WITHIN, appears).await.ok().context("no instance was loading")
    }
}
