//! The parts of our own deployment that only it has, as faults meet them.

use anyhow::{Result, bail, ensure};
use stampede_service::{PREFIX, product_key};

use super::Demo;
use crate::model::scenario::FaultKind;
use crate::model::units::count;

impl Demo {
    pub(super) async fn running_lock_node(&self) -> Result<usize> {
        for (number, node) in self.servers.redis.iter().enumerate().skip(1) {
            if node.is_running().await? {
                return Ok(number);
            }
        }
        bail!("no lock node was left")
    }

    pub(super) async fn suffer_own(&self, kind: FaultKind) -> Result<Option<String>> {
        Ok(match kind {
            FaultKind::InvalidateAll => {
                self.control()?.call::<()>("invalidate-all", &()).await?;
                Some("all keys invalidated".into())
            }
            FaultKind::FailOverRedis => {
                self.servers.fail_over().await?;
                Some("Redis failed over".into())
            }
            FaultKind::LoseEntries => {
                let lost = self.lose_entries().await?;
                (lost > 0).then(|| format!("{} lost", count(lost, "key")))
            }
            FaultKind::StopWarmer => {
                let mut stopped = false;
                for (_, instance) in self.in_service() {
                    stopped |= instance.control.call::<bool>("stop-warmer", &()).await?;
                }
                ensure!(stopped, "the warmer was not running");
                Some("warmer stopped".into())
            }
            _ => None,
        })
    }

    /// Drops every third product from Redis and from each instance's memory. Returns how many Redis had.
    async fn lose_entries(&self) -> Result<u64> {
        let keys =
            Vec::from_iter((3..=self.plan.scenario.origin.products as i32).step_by(3).map(product_key));
        let mut lost = 0;
        for keys in keys.chunks(1000) {
            let mut lose = redis::cmd("EVAL");
            lose.arg(include_str!("lose.lua")).arg(0).arg(PREFIX).arg(keys);
            lost += self.servers.redis[0].ask::<u64>(&lose).await?;
        }
        Ok(lost)
    }
}
