//! One server, and what a fault can do to it, whichever way it runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;

use super::docker::Container;
use super::local::Program;

const NOT_OURS: &str = "we did not start that server";
const STOPS_WITHIN: Duration = Duration::from_secs(10);

pub struct Server {
    pub port: u16,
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
    pub(super) fn new(port: u16, host: Host) -> Self {
        Self { port, host, stopped_on_purpose: false.into() }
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

    /// On the same port.
    pub async fn start_again(&self) -> Result<()> {
        self.stopped_on_purpose.store(false, Ordering::SeqCst);
        match &self.host {
            Host::Local(program) => program.start_again(),
            Host::Docker(container) => container.start_again().await,
            Host::Foreign => bail!(NOT_OURS),
        }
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
