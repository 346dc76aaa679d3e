//! Empties the cache: deletes the named Redis keys, and no others, or runs the user's command.

use std::io::Seek;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;

use crate::host::output::Output;
use crate::host::process::{self, Placement, Process};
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
    pub async fn connect(miss: &'a Eviction, trust: &Trust) -> Result<Self> {
        Ok(match miss {
            Eviction::Trigger(command) => Self::Command(command),
            Eviction::Expire { redis, keys } => {
                let nodes = redis.connect(keys, trust).await?;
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

async fn run(script: &str) -> Result<()> {
    // A file, because a daemon that the command restarts would be left writing to a pipe that has closed.
    let mut output = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut command = process::shell(script);
    command.stdout(output.try_clone()?).stderr(output.try_clone()?);
    let trigger = Process::spawn(command, Placement::ANYWHERE, None)?;
    let began = Instant::now();
    let status = loop {
        if let Some(status) = trigger.exit() {
            break status;
        }
        ensure!(
            began.elapsed() < COMMAND_TIMEOUT,
            "--trigger did not end within {} s",
            COMMAND_TIMEOUT.as_secs()
        );
        tokio::time::sleep(Duration::from_millis(1)).await;
    };
    trigger.let_go();
    if status.success() {
        return Ok(());
    }
    let mut given = Known::default();
    given.add_environment();
    given.add_command(script);
    given.add_arguments(script);
    let mut said = Output::default();
    output.rewind().and_then(|()| std::io::copy(&mut output, &mut said))?;
    let said = given.scrub(&said.last_lines(5).await).replace('\n', "\n  ");
    bail!("--trigger failed ({status}), so there was no miss to test\n  {said}")
}
