//! Empties the cache: deletes the named Redis keys, and no others, or runs the user's command.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use redis::aio::MultiplexedConnection;
use tokio::process::Command;

use crate::host::process::last_lines;
use crate::model::secrets::Known;
use crate::subject::remote::Eviction;
use crate::subject::remote::reach::Trust;

/// A service may store its entry after it has answered.
const STORED_WITHIN: Duration = Duration::from_secs(2);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Evictor<'a> {
    /// With a connection for each key.
    Keys {
        nodes: Vec<MultiplexedConnection>,
        keys: &'a [String],
        is_cluster: bool,
    },
    Command(&'a str),
}

impl<'a> Evictor<'a> {
    pub async fn connect(miss: &'a Eviction, trust: &Trust, allow_remote: bool) -> Result<Self> {
        Ok(match miss {
            Eviction::Trigger(command) => Self::Command(command),
            Eviction::Expire { redis, keys } => {
                let nodes = redis.connect(keys, trust, allow_remote).await?;
                Self::Keys { nodes, keys, is_cluster: redis.is_cluster() }
            }
        })
    }

    /// Checks that warming made the keys, so that a misspelt one is found before any load.
    pub async fn check(&mut self) -> Result<()> {
        let Self::Keys { nodes, keys, .. } = self else { return Ok(()) };
        let began = Instant::now();
        for (key, redis) in keys.iter().zip(nodes) {
            while !redis::cmd("EXISTS").arg(key).query_async::<bool>(redis).await.context("Redis failed")? {
                if began.elapsed() > STORED_WITHIN {
                    let others = super::keys::alike(redis, key).await;
                    bail!(
                        "the key `{key}` does not exist after warming ({others}): check its prefix, and the database number in --redis-url"
                    );
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }

    pub async fn evict(&mut self) -> Result<()> {
        match self {
            Self::Command(command) => run(command).await,
            Self::Keys { nodes, keys, is_cluster } => {
                // A Cluster refuses one command for keys of different slots.
                let together = keys.chunks(if *is_cluster { 1 } else { keys.len().max(1) });
                let delete = async |(keys, node): (&[String], &mut MultiplexedConnection)| {
                    redis::cmd("DEL").arg(keys).exec_async(node).await
                };
                let deleted = try_join_all(together.zip(nodes).map(delete)).await;
                deleted.map(drop).context("Redis would not delete the keys")
            }
        }
    }
}

async fn run(command: &str) -> Result<()> {
    // A file, because a pipe stays open for as long as any daemon that the command restarts.
    let mut output = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut child = Command::new("sh")
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .process_group(0)
        .spawn()
        .context("cannot start sh for --trigger")?;
    let mut unfinished = Group(child.id().map(|id| Pid::from_raw(id as i32)));
    let Ok(status) = tokio::time::timeout(COMMAND_TIMEOUT, child.wait()).await else {
        bail!("--trigger did not end within {} s", COMMAND_TIMEOUT.as_secs());
    };
    unfinished.0 = None;
    let status = status?;
    if status.success() {
        return Ok(());
    }
    let mut given = Known::default();
    given.add_environment();
    given.add_command(command);
    given.add_arguments(command);
    let said = given.scrub(&last_lines(&mut output, 5).join("\n  "));
    bail!("--trigger failed ({status}), so there was no miss to test\n  {said}")
}

/// Ends a command that was given up, with its children.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}
