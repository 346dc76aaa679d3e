//! Counts commands by Redis's own statistics, over all nodes and through restarts, without our own.
//!
//! Redis counts a script and each command within it.

use std::cell::Cell;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, InfoDict, IntoConnectionInfo, cmd};
use tokio_util::sync::CancellationToken;

use super::Observer;
use crate::model::history::{Record, Recorder, RedisSample};

pub struct Nodes(Vec<Node>);

struct Node {
    client: Client,
    connection: Option<MultiplexedConnection>,
    /// The server's identity and counters at the last look.
    last: (String, u64, u64),
    /// Commands of ours that those counters do not yet include.
    own: u64,
}

impl Nodes {
    pub fn new(urls: impl Iterator<Item = String>) -> Result<Self> {
        let node = |url: String| {
            let address = url.into_connection_info()?;
            // So that connecting is one command, AUTH, on every version.
            let settings = address.redis_settings().clone().set_skip_set_lib_name();
            let client = Client::open(address.set_redis_settings(settings))?;
            Ok(Node { client, connection: None, last: Default::default(), own: 0 })
        };
        Ok(Self(urls.map(node).collect::<Result<_>>()?))
    }
}

#[async_trait(?Send)]
impl Observer for Nodes {
    /// Samples until `stop`, and once after it. Each node has its own turn, so one that hangs delays no other.
    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        // As late as can be, so that what an idle service sends before the load is left out.
        recorder.clock.sleep_until(-50_000).await;
        for node in &mut self.0 {
            node.news().await?;
        }
        let totals = vec![Cell::new(RedisSample::default()); self.0.len()];
        let record = || {
            let all = || totals.iter().map(Cell::get);
            recorder.record(Record::Redis(RedisSample {
                at: recorder.clock.now(),
                commands: all().map(|total| total.commands).sum(),
                evictions: all().map(|total| total.evictions).sum(),
                connections: all().map(|total| total.connections).sum(),
            }));
        };
        let follow = async |(node, total): (&mut Node, &Cell<RedisSample>)| {
            let mut ticks = super::every(100);
            let mut going = true;
            while going {
                going = stop.run_until_cancelled(ticks.tick()).await.is_some();
                let news = node.news().await.inspect_err(|_| node.connection = None).unwrap_or_default();
                let RedisSample { commands, evictions, .. } = total.get();
                total.set(RedisSample {
                    commands: commands + news.commands,
                    evictions: evictions + news.evictions,
                    ..news
                });
                record();
            }
        };
        tokio::select! {
        _ = join_all(self.0.iter_mut().zip(&totals).map(follow)) => {}
        () = super::last_answer_is_overdue(stop) => {}
        }
        Ok(())
    }
}

impl Node {
    /// What others have done since the last look.
    async fn news(&mut self) -> Result<RedisSample> {
        let info = self.info().await?;
        let number = |name| info.get::<u64>(name).with_context(|| format!("Redis did not give {name}"));
        let now = (
            info.get("run_id").unwrap_or_default(),
            number("total_commands_processed")?,
            number("evicted_keys")?,
        );
        // A command is counted after it has run, so this INFO is in the next one's count.
        let own = std::mem::replace(&mut self.own, 1) - 1;
        let before = std::mem::replace(&mut self.last, now);
        let (before, own) = if before.0 == self.last.0 { (before, own) } else { (Default::default(), 1) };
        Ok(RedisSample {
            at: 0,
            commands: self.last.1.saturating_sub(before.1 + own),
            evictions: self.last.2.saturating_sub(before.2),
            connections: number("connected_clients")?.saturating_sub(1) as u32,
        })
    }

    async fn info(&mut self) -> Result<InfoDict> {
        let info = cmd("INFO").query_async(self.connected().await?).await?;
        self.own += 1;
        Ok(info)
    }

    async fn connected(&mut self) -> Result<&mut MultiplexedConnection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                // With a timeout, a frozen server would later run commands that we had lost count of.
                let patient =
                    AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
                let connection = self.client.get_multiplexed_async_connection_with_config(&patient).await?;
                self.own += 1;
                connection
            }
        };
        Ok(self.connection.insert(connection))
    }
}
