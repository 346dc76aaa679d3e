//! An address before the cache's Redis, which can be far away, and can move to a replica as in a failover.

use std::time::Duration;

use anyhow::{Context, Result};
use redis::{InfoDict, cmd};
use tokio::time::sleep;
use url::Url;

use super::{Dependency, Servers};
use crate::host::interrupt;
use crate::net::{Client, Link, Toxic, Unread};

const REPLICATES_WITHIN: Duration = Duration::from_secs(30);

impl Servers {
    pub fn cache_url(&self) -> String {
        let Dependency { url, port, .. } = &self.redis[0];
        let reached_at = self.address.as_ref().map_or(*port, |link| link.port);
        format!("{}{reached_at}", url.trim_end_matches(|last: char| last.is_ascii_digit()))
    }

    /// Call it before any instance starts.
    pub async fn start_redis(&mut self, lock_nodes: u8, latency: Duration, with_replica: bool) -> Result<()> {
        for _ in 0..=lock_nodes {
            self.redis.push(self.launcher.redis().await?);
        }
        if with_replica {
            let replica = self.replica.insert(self.launcher.redis().await?);
            self.redis[0].ask::<()>(cmd("CONFIG").arg(&["SET", "repl-diskless-sync-delay", "0"])).await?;
            follow(replica, &self.redis[0]).await?;
            let is_up = async {
                let status = async || {
                    replica.ask::<InfoDict>(&cmd("INFO")).await.map(|info| info.get("master_link_status"))
                };
                while status().await? != Some("up".to_owned()) {
                    sleep(Duration::from_millis(20)).await;
                }
                Ok(())
            };
            interrupt::within(REPLICATES_WITHIN, "the replica did not catch up", is_up).await?;
        }
        if with_replica || !latency.is_zero() {
            let link = self.address.insert(Link::open(0, self.redis[0].port, Unread, Client::Node(0))?);
            link.set(Toxic::Delay(latency), true).await?;
        }
        Ok(())
    }

    /// Promotes the replica, moves the address to it, and demotes the old primary, which keeps its connections.
    pub async fn fail_over(&self) -> Result<()> {
        let (new, address) =
            self.replica.as_ref().zip(self.address.as_ref()).context("there is no replica")?;
        let old = &self.redis[0];
        new.ask::<()>(cmd("REPLICAOF").arg(&["NO", "ONE"])).await?;
        // A busy primary takes some write after the promotion, and must then copy the new one's data anew.
        // That takes Redis 7 five seconds or more, in which the old primary hears nothing.
        old.ask::<()>(cmd("SET").arg(&["diverged", "1"])).await?;
        address.lead_to(new.port);
        follow(old, new).await
    }
}

async fn follow(replica: &Dependency, primary: &Dependency) -> Result<()> {
    let password = Url::parse(&primary.url)?.password().unwrap_or_default().to_owned();
    replica.ask::<()>(cmd("CONFIG").arg(&["SET", "masterauth", &password])).await?;
    replica.ask(cmd("REPLICAOF").arg(primary.address_for_peers().await?)).await
}
