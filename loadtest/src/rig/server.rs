//! One server, and what a fault can do to it, whichever way it runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use sqlx::Connection;
use stampede_service::database;

use super::docker::Container;
use super::local::Program;

const NOT_OURS: &str = "we did not start that server";
const READY_WITHIN: Duration = Duration::from_secs(90);
const STOPS_WITHIN: Duration = Duration::from_secs(10);

pub struct Server {
    pub port: u16,
    /// With its password.
    pub url: String,
    /// Whether it is held to CPUs of its own.
    pub pinned: bool,
    host: Host,
    stopped_on_purpose: AtomicBool,
}

pub(super) enum Host {
    Local(Program),
    Docker(Box<Container>),
    /// The user's, which no fault may touch.
    Foreign,
}

impl Server {
    pub(super) fn new(port: u16, url: String, host: Host, pinned: bool) -> Self {
        Self { port, url, pinned, host, stopped_on_purpose: false.into() }
    }

    /// The host and port at which another of our Redis servers reaches this one.
    pub(super) async fn address_for_peers(&self) -> Result<(String, u16)> {
        match &self.host {
            Host::Docker(container) => Ok((container.own_address().await?, 6379)),
            _ => Ok(("127.0.0.1".into(), self.port)),
        }
    }

    /// Sends Redis one command, on a connection of its own.
    pub async fn ask<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> Result<T> {
        let patient = redis::AsyncConnectionConfig::new().set_response_timeout(Some(READY_WITHIN));
        let client = redis::Client::open(&*self.url)?;
        Ok(command
            .query_async(&mut client.get_multiplexed_async_connection_with_config(&patient).await?)
            .await?)
    }

    /// Postgres's image says "ready" once before it listens on TCP, so only a real connection counts.
    pub(super) async fn ready(&self) -> Result<()> {
        let (began, is_redis) = (Instant::now(), self.url.starts_with("redis"));
        let name = if is_redis { "Redis" } else { "Postgres" };
        while let Err(error) =
            if is_redis { self.ask(&redis::cmd("PING")).await } else { self.greet_postgres().await }
        {
            ensure!(self.is_running().await?, "{name} stopped as it started");
            ensure!(began.elapsed() < READY_WITHIN, "{name} did not answer in {READY_WITHIN:?}: {error:#}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn greet_postgres(&self) -> Result<()> {
        Ok(database::connect(&self.url.parse()?).await?.close().await?)
    }

    /// Whether it has ended though no fault stopped it.
    pub async fn has_died(&self) -> Result<bool> {
        Ok(!self.stopped_on_purpose.load(Ordering::SeqCst) && !self.is_running().await?)
    }

    /// Returns once the server has gone.
    pub async fn stop(&self, signal: Signal) -> Result<()> {
        match &self.host {
            Host::Local(program) => program.process().signal(signal)?,
            Host::Docker(container) => container.signal(signal).await?,
            Host::Foreign => bail!(NOT_OURS),
        }
        self.stopped_on_purpose.store(true, Ordering::SeqCst);
        let gone = async {
            while self.is_running().await? {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok(())
        };
        tokio::time::timeout(STOPS_WITHIN, gone).await.context("it did not stop")?
    }

    /// On the same port. Returns once it answers.
    pub async fn start_again(&self) -> Result<()> {
        self.stopped_on_purpose.store(false, Ordering::SeqCst);
        match &self.host {
            Host::Local(program) => program.start_again()?,
            Host::Docker(container) => container.start_again().await?,
            Host::Foreign => bail!(NOT_OURS),
        }
        self.ready().await
    }

    /// A frozen server keeps its sockets open.
    pub async fn set_frozen(&self, frozen: bool) -> Result<()> {
        match &self.host {
            Host::Local(program) => {
                program.process().signal(if frozen { Signal::SIGSTOP } else { Signal::SIGCONT })
            }
            Host::Docker(container) => container.set_frozen(frozen).await,
            Host::Foreign => bail!(NOT_OURS),
        }
    }

    pub async fn is_running(&self) -> Result<bool> {
        match &self.host {
            Host::Local(program) => Ok(program.process().is_running()),
            Host::Docker(container) => container.is_running().await,
            Host::Foreign => Ok(true),
        }
    }
}
