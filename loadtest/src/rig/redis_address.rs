//! An address before the cache's Redis, which can be far away, and can move to a replica as in a failover.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use redis::{InfoDict, cmd};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::{Server, Servers};
use crate::host::interrupt;

const REPLICATES_WITHIN: Duration = Duration::from_secs(30);

pub struct Address {
    url: String,
    /// The port that new connections are taken to.
    leads_to: Arc<AtomicU16>,
    _accepting: AbortOnDropHandle<()>,
}

impl Servers {
    pub fn cache_url(&self) -> &str {
        self.address.as_ref().map_or(&self.redis[0].url, |address| &address.url)
    }

    /// Call it before any instance starts.
    pub async fn arrange_redis(&mut self, latency: Duration, with_replica: bool) -> Result<()> {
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
            interrupt::unless(async {
                timeout(REPLICATES_WITHIN, is_up).await.context("the replica did not catch up")?
            })
            .await?;
        }
        if with_replica || !latency.is_zero() {
            self.address = Some(Address::before(&self.redis[0], latency).await?);
        }
        Ok(())
    }

    /// Promotes the replica, moves the address to it, and demotes the old primary, which keeps its connections.
    pub async fn fail_over(&self) -> Result<()> {
        let ((new, address), old) = (
            self.replica.as_ref().zip(self.address.as_ref()).context("there is no replica")?,
            &self.redis[0],
        );
        new.ask::<()>(cmd("REPLICAOF").arg(&["NO", "ONE"])).await?;
        // A busy primary takes some write after the promotion, and must then copy the new one's data anew.
        // That takes Redis 7 five seconds or more, in which the old primary hears nothing.
        old.ask::<()>(cmd("SET").arg(&["diverged", "1"])).await?;
        address.leads_to.store(new.port, Ordering::SeqCst);
        follow(old, new).await
    }
}

async fn follow(replica: &Server, primary: &Server) -> Result<()> {
    let password = Url::parse(&primary.url)?.password().unwrap_or_default().to_owned();
    replica.ask::<()>(cmd("CONFIG").arg(&["SET", "masterauth", &password])).await?;
    replica.ask(cmd("REPLICAOF").arg(primary.address_for_peers().await?)).await
}

impl Address {
    async fn before(server: &Server, latency: Duration) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let mut url = Url::parse(&server.url)?;
        url.set_port(Some(listener.local_addr()?.port())).ok().context("Redis has no port")?;
        let leads_to = Arc::new(AtomicU16::new(server.port));
        let port = leads_to.clone();
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        drop(connections.spawn(relay(client, port.load(Ordering::SeqCst), latency)))
                    }
                    // Out of descriptors: the connection waits in the backlog.
                    Err(_) => sleep(Duration::from_millis(10)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { url: url.into(), leads_to, _accepting: AbortOnDropHandle::new(accepting) })
    }
}

/// Delays what the client sends, each read by itself, so that distance does not also limit throughput.
async fn relay(mut client: TcpStream, port: u16, latency: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let (sender, mut on_the_way) = mpsc::channel::<(Instant, Vec<u8>)>(1 << 16);
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            let _ = sender.send((Instant::now() + latency, buffer[..length].to_vec())).await;
        }
        Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = on_the_way.recv().await {
            if !latency.is_zero() {
                sleep_until(due).await;
            }
            to_server.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        sent = async { tokio::try_join!(read, write) } => sent.map(drop),
        answered = tokio::io::copy(&mut from_server, &mut to_client) => answered.map(drop),
    }
}
