//! Empties the cache: deletes the named Redis keys, and no others, or runs the user's command.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;
use tokio::process::Command;
use url::Url;

use crate::host::process::last_lines;
use crate::model::error::bad_input;
use crate::model::secrets;
use crate::subject::remote::Eviction;
use crate::subject::remote::reach::{CONNECT_TIMEOUT, Trust};

/// A service may store its entry after it has answered.
const STORED_WITHIN: Duration = Duration::from_secs(2);
const REDIS_PORT: u16 = 6379;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Evictor<'a> {
    Keys(MultiplexedConnection, &'a [String]),
    Command(&'a str),
}

impl<'a> Evictor<'a> {
    pub async fn connect(miss: &'a Eviction, trust: &Trust) -> Result<Self> {
        let (url, keys) = match miss {
            Eviction::Trigger(command) => return Ok(Self::Command(command)),
            Eviction::Expire { redis_url, keys } => (redis_url, keys),
        };
        let connection = tokio::time::timeout(CONNECT_TIMEOUT, connect(url, trust)).await;
        let connection = connection.unwrap_or_else(|late| Err(late.into()));
        Ok(Self::Keys(connection.with_context(|| format!("cannot connect to {}", secrets::url(url)))?, keys))
    }

    /// Checks that warming made the keys, so that a misspelt one is found before any load.
    pub async fn check(&mut self) -> Result<()> {
        let Self::Keys(redis, keys) = self else { return Ok(()) };
        let began = Instant::now();
        for key in keys.iter() {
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
            Self::Keys(redis, keys) => redis::cmd("DEL")
                .arg(*keys)
                .exec_async(redis)
                .await
                .context("Redis would not delete the keys"),
        }
    }
}

async fn connect(url: &Url, trust: &Trust) -> Result<MultiplexedConnection> {
    let plain = url.as_str().replacen("rediss:", "redis:", 1);
    let client = redis::Client::open(plain).map_err(|error| bad_input(format!("--redis-url: {error}")))?;
    let patience =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(Some(CONNECT_TIMEOUT));
    if url.scheme() != "rediss" {
        return Ok(client.get_multiplexed_async_connection_with_config(&patience).await?);
    }
    // The session is ours, so that --ca-cert holds for it too.
    let session = trust.session(url, REDIS_PORT).await?;
    let login = client.get_connection_info().redis_settings();
    let (connection, driver) = MultiplexedConnection::new_with_config(login, session, patience).await?;
    tokio::spawn(driver);
    Ok(connection)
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
    bail!(
        "--trigger failed ({status}), so there was no miss to test\n  {}",
        last_lines(&mut output, 5).join("\n  ")
    )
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
