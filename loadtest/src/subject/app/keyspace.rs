//! What the service keeps in our Redis, read and changed past the links. Keys are only ever named, and never listed,
//! so nothing here grows with what else Redis holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, Pipeline, Value};
use tokio_util::task::AbortOnDropHandle;

use super::traffic::Tap;
use crate::net::Cores;
use crate::net::resp::{Commands, Key, Layout, Monitored};

const PATIENCE: Duration = Duration::from_secs(30);
const MONITOR_LAGS_AT_MOST: Duration = Duration::from_secs(5);

/// The keys that exist, each with the time that it has left if it expires.
pub type Lives = BTreeMap<Key, Option<Duration>>;

/// Keys with their lives and values, to be put back.
pub type Saved = BTreeMap<Key, (Option<Duration>, Vec<u8>)>;

pub struct Keyspace {
    connection: MultiplexedConnection,
    pub tap: Arc<Tap>,
    _monitoring: AbortOnDropHandle<()>,
}

impl Keyspace {
    pub async fn connect(url: &str, origin_cores: Option<u16>) -> Result<Self> {
        let patient = AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
        let client = redis::Client::open(url)?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        let rows: Vec<Vec<Value>> = redis::cmd("COMMAND").query_async(&mut connection).await?;
        let commands = Commands(rows.iter().filter_map(|row| layout(row)).collect());
        let tap = Arc::new(Tap::new(commands, origin_cores.map(Cores::start)));
        let monitoring = AbortOnDropHandle::new(tokio::spawn(monitor(client, tap.clone())));
        Ok(Self { connection, tap, _monitoring: monitoring })
    }

    /// Sends one command for each key, in that key's database.
    async fn each<'a, T: FromRedisValue>(
        &self,
        keys: impl IntoIterator<Item = &'a Key>,
        add: impl Fn(&mut Pipeline, &Key),
    ) -> Result<Vec<T>> {
        let mut commands = redis::pipe();
        commands.atomic().cmd("SELECT").arg(0).ignore();
        for key in keys {
            add(commands.cmd("SELECT").arg(key.database).ignore(), key);
        }
        commands.query_async(&mut self.connection.clone()).await.context("the audit's Redis failed")
    }

    pub async fn lives<'a>(&self, keys: impl IntoIterator<Item = &'a Key> + Clone) -> Result<Lives> {
        let left: Vec<i64> =
            self.each(keys.clone(), |commands, key| _ = commands.pttl(&key.name[..])).await?;
        let existing = keys.into_iter().zip(left).filter(|(_, left_ms)| *left_ms != -2);
        Ok(existing
            .map(|(key, left_ms)| (key.clone(), left_ms.try_into().ok().map(Duration::from_millis)))
            .collect())
    }

    pub async fn save<'a>(&self, keys: impl IntoIterator<Item = &'a Key> + Clone) -> Result<Saved> {
        let lives = self.lives(keys).await?;
        let dump = |commands: &mut Pipeline, key: &Key| _ = commands.cmd("DUMP").arg(&key.name[..]);
        let values: Vec<Option<Vec<u8>>> = self.each(lives.keys(), dump).await?;
        Ok(lives
            .into_iter()
            .zip(values)
            .filter_map(|((key, life), value)| Some((key, (life, value?))))
            .collect())
    }

    pub async fn restore(&self, saved: &Saved) -> Result<()> {
        let restore = |commands: &mut Pipeline, key: &Key| {
            let (life, value) = &saved[key];
            let life_ms = life.map_or(0, |life| life.as_millis().max(1) as u64);
            commands.cmd("RESTORE").arg(&key.name[..]).arg(life_ms).arg(&value[..]).arg("REPLACE");
        };
        self.each::<Value>(saved.keys(), restore).await.map(drop)
    }

    pub async fn delete<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Result<()> {
        self.each::<Value>(keys, |commands, key| _ = commands.del(&key.name[..])).await.map(drop)
    }

    pub async fn expire<'a>(&self, keys: impl IntoIterator<Item = &'a Key>, life: Duration) -> Result<()> {
        let life_ms = life.as_millis() as i64;
        self.each::<Value>(keys, |commands, key| _ = commands.pexpire(&key.name[..], life_ms)).await.map(drop)
    }

    pub async fn flush(&self) -> Result<()> {
        redis::cmd("FLUSHALL").exec_async(&mut self.connection.clone()).await.context("cannot empty Redis")
    }

    pub async fn forget_scripts(&self) -> Result<()> {
        Ok(redis::cmd("SCRIPT").arg("FLUSH").exec_async(&mut self.connection.clone()).await?)
    }

    /// Returns once the tap has heard all that scripts have done so far.
    pub async fn catch_up(&self) -> Result<()> {
        if !self.tap.has_monitor.is_cancelled() {
            return Ok(());
        }
        let echo = rand::random::<u64>().to_string();
        redis::cmd("ECHO").arg(&echo).exec_async(&mut self.connection.clone()).await?;
        let began = Instant::now();
        while !self.tap.has_monitored(&echo) {
            if began.elapsed() > MONITOR_LAGS_AT_MOST {
                self.tap.lose_monitor();
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }
}

fn layout(row: &[Value]) -> Option<(String, Layout)> {
    let [name, _, flags, first, last, step] = row.first_chunk()?;
    let number = |value| i64::from_redis_value_ref(value).ok();
    let writes = Vec::<String>::from_redis_value_ref(flags).ok()?.iter().any(|flag| flag == "write");
    let layout = Layout { writes, first: number(first)?, last: number(last)?, step: number(step)? };
    Some((String::from_redis_value_ref(name).ok()?.to_uppercase(), layout))
}

async fn monitor(client: redis::Client, tap: Arc<Tap>) {
    tap.wants_monitor.cancelled().await;
    let monitor = client.get_async_monitor().await;
    tap.has_monitor.cancel();
    if let Ok(monitor) = monitor {
        let mut lines = monitor.into_on_message::<String>();
        while let Some(line) = lines.next().await {
            Monitored::parse(&line).into_iter().for_each(|line| tap.hear_monitor(line));
        }
    }
    tap.lose_monitor();
}
