//! A server that a service depends on: an origin or a store.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use nix::sys::signal::Signal;
use sqlx::Connection;
use stampede_service::database;

use super::{Node, Part};
use crate::model::scenario::Service;

const READY_WITHIN: Duration = Duration::from_secs(90);

pub struct Dependency {
    service: Service,
    pub port: u16,
    /// With its password.
    pub url: String,
    /// Whether it is held to CPUs of its own.
    pub pinned: bool,
    /// The user's own server has none, so no fault can touch it.
    node: Option<Node>,
    stopped_on_purpose: AtomicBool,
}

impl Dependency {
    pub(super) fn new(service: Service, port: u16, url: String, node: Option<Node>) -> Self {
        Self { service, port, url, pinned: false, node, stopped_on_purpose: false.into() }
    }

    fn node(&self) -> Result<&Node> {
        self.node.as_ref().context("we did not start that server")
    }

    /// The host and port at which another of our Redis servers reaches this one.
    pub(super) async fn address_for_peers(&self) -> Result<(String, u16)> {
        match self.node()? {
            Node::Container(container) => Ok((container.own_address().await?, 6379)),
            Node::Process(..) => Ok(("127.0.0.1".into(), self.port)),
        }
    }

    /// Sends Redis one command, on a connection of its own.
    pub async fn ask<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> Result<T> {
        let patient = redis::AsyncConnectionConfig::new().set_response_timeout(Some(READY_WITHIN));
        let client = redis::Client::open(&*self.url)?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok(command.query_async(&mut connection).await?)
    }

    /// Postgres's image says "ready" once before it listens on TCP, so only a real connection counts.
    pub(super) async fn ready(&self) -> Result<()> {
        let began = Instant::now();
        let name = self.service.name();
        while let Err(error) = self.greet().await {
            ensure!(self.is_running().await?, "{name} stopped as it started");
            ensure!(began.elapsed() < READY_WITHIN, "{name} did not answer in {READY_WITHIN:?}: {error:#}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn greet(&self) -> Result<()> {
        match self.service {
            Service::Postgres => Ok(database::connect(&self.url.parse()?).await?.close().await?),
            Service::Redis => self.ask(&redis::cmd("PING")).await,
        }
    }

    /// Whether it has ended though no fault stopped it.
    pub async fn has_died(&self) -> Result<bool> {
        Ok(!self.stopped_on_purpose.load(Ordering::SeqCst) && !self.is_running().await?)
    }

    pub async fn is_running(&self) -> Result<bool> {
        let Some(node) = &self.node else { return Ok(true) };
        Ok(node.exit().await?.is_none())
    }
}

#[async_trait(?Send)]
impl Part for Dependency {
    async fn set_stopped(&self, is_stopped: bool) -> Result<()> {
        let node = self.node()?;
        self.stopped_on_purpose.store(is_stopped, Ordering::SeqCst);
        if !is_stopped {
            node.set_stopped(false).await?;
            return self.ready().await;
        }
        // Postgres's fast shutdown cancels what is running, and leaves nothing to recover.
        node.stop(if self.service == Service::Postgres { Signal::SIGINT } else { Signal::SIGKILL }).await
    }

    async fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        self.node()?.set_frozen(is_frozen).await
    }
}
