//! What the service keeps in our Redis, read and changed past the relay.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub database: u8,
    pub name: Vec<u8>,
}

/// Each key with the time that it has left, if it expires.
pub type Listing = BTreeMap<Key, Option<Duration>>;

/// Keys with their lives and values, to be put back.
pub type Saved = BTreeMap<Key, (Option<Duration>, Vec<u8>)>;

pub struct Keyspace(MultiplexedConnection);

impl Keyspace {
    pub async fn connect(url: &str) -> Result<Self> {
        let patient = AsyncConnectionConfig::new().set_response_timeout(Some(Duration::from_secs(30)));
        let client = redis::Client::open(url)?;
        Ok(Self(client.get_multiplexed_async_connection_with_config(&patient).await?))
    }

    pub async fn list(&self) -> Result<Listing> {
        Ok(self.read(None).await?.into_iter().map(|(key, (life, _))| (key, life)).collect())
    }

    pub async fn save(&self) -> Result<Saved> {
        self.read(Some("values")).await
    }

    async fn read(&self, values: Option<&str>) -> Result<Saved> {
        let mut script = redis::cmd("EVAL");
        script.arg(include_str!("keys.lua")).arg(0).arg(values);
        let rows: Vec<redis::Value> =
            script.query_async(&mut self.0.clone()).await.context("cannot list keys")?;
        let row = |row| {
            let (database, name, left_ms, value): (u8, Vec<u8>, i64, Vec<u8>) = redis::from_redis_value(row)?;
            Ok((Key { database, name }, (u64::try_from(left_ms).ok().map(Duration::from_millis), value)))
        };
        rows.into_iter().map(row).collect()
    }

    /// Deletes the keys for which `doomed` is true.
    pub async fn delete(&self, doomed: impl Fn(&Key) -> bool) -> Result<()> {
        let mut commands = redis::pipe();
        commands.atomic().cmd("SELECT").arg(0);
        for key in self.list().await?.keys().filter(|key| doomed(key)) {
            commands.cmd("SELECT").arg(key.database).del(&key.name[..]);
        }
        commands.exec_async(&mut self.0.clone()).await.context("cannot delete keys")
    }

    /// Leaves these keys and no others. As after a restart, no script is loaded.
    pub async fn reset_to(&self, saved: &Saved) -> Result<()> {
        let mut commands = redis::pipe();
        commands.cmd("FLUSHALL").cmd("SCRIPT").arg("FLUSH");
        for (key, (life, value)) in saved {
            let life_ms = life.map_or(0, |life| life.as_millis().max(1) as u64);
            commands
                .cmd("SELECT")
                .arg(key.database)
                .cmd("RESTORE")
                .arg(&key.name[..])
                .arg(life_ms)
                .arg(&value[..]);
        }
        commands.exec_async(&mut self.0.clone()).await.context("cannot reset Redis")
    }
}
