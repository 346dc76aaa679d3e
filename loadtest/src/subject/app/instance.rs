//! One run of a user's command, with relay ports of its own, and the wait until it serves.
//!
//! Each instance has a process group of its own, which is killed when the audit is done with it, after Ctrl-C, and
//! even if stampede is killed. On Linux, children that left the group are ended too. So are containers that were
//! given the audit's password. If stampede is killed, its next command ends those.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;

use crate::host::output::Output;
use crate::host::sockets;
use crate::model::scenario::Service;
use crate::net::Link;
use crate::rig::Node;

pub const START_TIMEOUT: Duration = Duration::from_secs(60);
/// An idle command that has listened on another port for this long has ignored `PORT`.
const LISTENS_ELSEWHERE_FOR: Duration = Duration::from_secs(5);
const USUALLY_LISTENS_WITHIN: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);
const SETTLES_WITHIN: Duration = Duration::from_secs(8);

pub const TOO_SOON: &str = "before it listened";

/// A web instance, a worker, or `--setup`.
pub struct Instance {
    /// First, so that it ends before its servers vanish.
    pub node: Node,
    pub output: Output,
    pub number: u16,
    /// Where it listens, or is to.
    pub address: SocketAddr,
    pub postgres: Arc<Link>,
    pub redis: Arc<Link>,
}

impl Instance {
    pub fn link(&self, service: Service) -> &Arc<Link> {
        if service == Service::Postgres { &self.postgres } else { &self.redis }
    }

    /// Returns where it listens, or why it does not. No request is sent, since any might fill the cache.
    pub async fn listening(&self, timeout: Option<Duration>) -> Result<SocketAddr, String> {
        let began = Instant::now();
        let port = self.address.port();
        let mut elsewhere = BTreeSet::new();
        let mut since = began;
        loop {
            if let Some(address) = self.reached_at().await {
                return Ok(address);
            }
            self.check_alive(TOO_SOON).await?;
            let limit = timeout.unwrap_or(START_TIMEOUT);
            // Reading all processes and sockets takes CPU from a service that is starting, and most soon listen.
            if began.elapsed() > USUALLY_LISTENS_WITHIN.min(limit / 2) {
                let members = self.node.members();
                let ports = sockets::of(&members).ports;
                if ports != elsewhere || members.iter().any(|member| member.is_busy) {
                    elsewhere = ports;
                    since = Instant::now();
                }
            }
            let gave_up =
                timeout.is_none() && !elsewhere.is_empty() && since.elapsed() > LISTENS_ELSEWHERE_FOR;
            if gave_up || began.elapsed() > limit {
                let others = elsewhere.iter().map(u16::to_string).collect::<Vec<_>>().join(" and ");
                return Err(match () {
                    () if elsewhere.contains(&port) => {
                        format!("it listens on PORT ({port}), but not on loopback")
                    }
                    () if others.is_empty() => format!(
                        "it did not listen on PORT ({port}) within {limit:?}: have it listen on \
                         127.0.0.1:$PORT, or raise --start-timeout"
                    ),
                    () => format!(
                        "it ignores PORT ({port}) and listens on port {others}: put $PORT in --start, in single \
                         quotes, or give it another name with --env 'NAME={{port}}'"
                    ),
                });
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Where it listens now. `localhost` means either of the two.
    pub async fn reached_at(&self) -> Option<SocketAddr> {
        for address in [
            SocketAddr::from((Ipv4Addr::LOCALHOST, self.address.port())),
            (Ipv6Addr::LOCALHOST, self.address.port()).into(),
        ] {
            if TcpStream::connect(address).await.is_ok() {
                return Some(address);
            }
        }
        None
    }

    /// Many servers listen before their workers have loaded. This waits until its processes rest.
    pub async fn settled(&self) {
        let began = Instant::now();
        let mut last = None;
        let mut rests = 0;
        while rests < 3 && began.elapsed() < SETTLES_WITHIN {
            let members = self.node.members();
            let now = Some((members.len(), members.iter().map(|member| member.ticks).sum::<u64>()));
            rests = if now == last && !members.iter().any(|member| member.is_busy) { rests + 1 } else { 0 };
            last = now;
            tokio::time::sleep(POLL).await;
        }
    }

    pub async fn check_alive(&self, when: &str) -> Result<(), String> {
        match self.node.exit().await.map_err(|error| error.to_string())? {
            None => Ok(()),
            Some(exit) if exit.is_clean => {
                Err(format!("it exited {when}, with status 0: have it stay in the foreground"))
            }
            Some(exit) => Err(format!("it exited {when} ({})", exit.said)),
        }
    }
}
