//! A server, an instance or a worker, and what a fault can do to it, whether it is a process or a container.

use std::process::ChildStdout;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use nix::sys::signal::Signal;

use super::docker::Container;
use crate::host::members::{self, Member};
use crate::host::process::Process;
use crate::model::lock;

const STOPS_WITHIN: Duration = Duration::from_secs(10);

/// A part of a deployment that a fault can take away and give back.
#[async_trait(?Send)]
pub trait Part {
    /// Returns once it has gone, or is back.
    async fn set_stopped(&self, is_stopped: bool) -> Result<()>;
    /// A frozen part keeps its sockets open.
    async fn set_frozen(&self, is_frozen: bool) -> Result<()>;
}

type Launch = Box<dyn Fn() -> Result<Process> + Send + Sync>;

pub enum Node {
    /// With the way to start it again, if it has one.
    Process(Mutex<Process>, Option<Launch>),
    Container(Box<Container>),
}

impl From<Process> for Node {
    fn from(process: Process) -> Self {
        Self::Process(process.into(), None)
    }
}

impl Node {
    pub fn launched(launch: impl Fn() -> Result<Process> + Send + Sync + 'static) -> Result<Self> {
        Ok(Self::Process(launch()?.into(), Some(Box::new(launch))))
    }

    /// Its process's id, and its standard output if that is a pipe which has not been taken yet.
    pub fn take_output(&self) -> Option<(u32, ChildStdout)> {
        let Self::Process(process, _) = self else { return None };
        let process = lock(process);
        let mut child = process.child();
        Some((child.id(), child.stdout.take()?))
    }

    /// How it ended, if it has.
    pub async fn exit(&self) -> Result<Option<Exit>> {
        Ok(match self {
            Self::Process(process, _) => lock(process)
                .exit()
                .map(|status| Exit { is_clean: status.success(), said: status.to_string() }),
            Self::Container(container) => container
                .exit_code()
                .await?
                .map(|code| Exit { is_clean: code == 0, said: format!("exit status: {code}") }),
        })
    }

    /// Its processes, where this machine shows them.
    pub fn members(&self) -> Vec<Member> {
        match self {
            Self::Process(process, _) => lock(process).members(),
            Self::Container(container) => container.mark.as_deref().map(members::marked).unwrap_or_default(),
        }
    }

    /// Returns once it has gone.
    pub async fn stop(&self, signal: Signal) -> Result<()> {
        match self {
            Self::Process(process, _) => lock(process).signal(signal)?,
            Self::Container(container) => container.signal(signal).await?,
        }
        let gone = async {
            while self.exit().await?.is_none() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            Ok(())
        };
        tokio::time::timeout(STOPS_WITHIN, gone).await.context("it did not stop")?
    }
}

pub struct Exit {
    pub is_clean: bool,
    pub said: String,
}

#[async_trait(?Send)]
impl Part for Node {
    async fn set_stopped(&self, is_stopped: bool) -> Result<()> {
        match self {
            _ if is_stopped => self.stop(Signal::SIGKILL).await,
            Self::Process(process, Some(launch)) => launch().map(|again| *lock(process) = again),
            Self::Process(_, None) => bail!("it cannot be started again"),
            Self::Container(container) => container.start_again().await,
        }
    }

    async fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        match self {
            Self::Process(process, _) => {
                lock(process).signal(if is_frozen { Signal::SIGSTOP } else { Signal::SIGCONT })
            }
            Self::Container(container) => container.set_frozen(is_frozen).await,
        }
    }
}
