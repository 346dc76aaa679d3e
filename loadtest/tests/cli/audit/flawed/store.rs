//! The flawed service's way to Redis: one connection, a timeout, and a pause after an error.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue};

use super::{Failure, Outcome, Service};

const TIMEOUT: Duration = Duration::from_millis(900);
const PAUSE: Duration = Duration::from_millis(300);
const FOR_EVER: Duration = Duration::from_secs(3600);
/// It runs its command only for the holder of the lock.
const AS_HOLDER: &str =
    "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end redis.call(unpack(ARGV, 2)) return 1";

pub struct Store {
    pub client: redis::Client,
    connection: Mutex<Option<MultiplexedConnection>>,
    pub failed_at: Mutex<Option<Instant>>,
}

impl Store {
    pub fn new(url: &str) -> Self {
        Self { client: redis::Client::open(url).unwrap(), connection: None.into(), failed_at: None.into() }
    }
}

impl Service {
    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Outcome<T> {
        let pause = match () {
            () if self.has("no-reconnect") => FOR_EVER,
            () if self.has("no-circuit-breaker") => Duration::ZERO,
            () if self.has("breaker") => 22 * PAUSE,
            () if self.has("brief-breaker") => 4 * PAUSE,
            () => PAUSE,
        };
        if self.store.failed_at.lock().unwrap().is_some_and(|at| at.elapsed() < pause) {
            return Err(Failure::Redis);
        }
        let timeout = if self.has("no-redis-timeout") { FOR_EVER } else { TIMEOUT };
        for _ in 0..if self.has("no-circuit-breaker") { 5 } else { 1 } {
            if self.has("connects-patiently") && self.store.connection.lock().unwrap().is_none() {
                let _ = self.send::<String>(&redis::cmd("PING")).await;
            }
            match tokio::time::timeout(timeout, self.send(command)).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(error)) if error.code() == Some("NOSCRIPT") => return Err(Failure::Other),
                _ => drop(self.store.connection.lock().unwrap().take()),
            }
        }
        self.store.failed_at.lock().unwrap().replace(Instant::now());
        Err(Failure::Redis)
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> redis::RedisResult<T> {
        let kept = self.store.connection.lock().unwrap().clone();
        if let Some(mut kept) = kept {
            match command.query_async(&mut kept).await {
                Err(error) if error.code().is_none() => {}
                reply => return reply,
            }
        }
        let patient = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut new = self.store.client.get_multiplexed_async_connection_with_config(&patient).await?;
        self.store.connection.lock().unwrap().replace(new.clone());
        command.query_async(&mut new).await
    }

    /// On a connection of its own, whatever has become of the cache's. A failure does not matter.
    pub async fn send_apart(&self, command: &Cmd) {
        if let Ok(mut own) = self.store.client.get_multiplexed_async_connection().await {
            let _ = command.exec_async(&mut own).await;
        }
    }

    pub async fn beat(self: Arc<Self>) {
        loop {
            self.send_apart(redis::cmd("SET").arg(("alive", 1, "EX", 60))).await;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Whether the command ran, which it does unless the key changes meanwhile.
    pub async fn watch_and(&self, key: &str, command: &Cmd) -> Outcome<bool> {
        let run = async {
            let mut own = self.store.client.get_multiplexed_async_connection().await?;
            redis::cmd("WATCH").arg(key).exec_async(&mut own).await?;
            redis::pipe()
                .atomic()
                .add_command(command.clone())
                .query_async::<Option<(String,)>>(&mut own)
                .await
        };
        run.await.map(|reply| reply.is_some()).map_err(|_| Failure::Redis)
    }

    pub async fn get(&self, key: &str) -> Outcome<Option<serde_json::Value>> {
        let text: Option<String> = self.ask(redis::cmd("GET").arg(key)).await?;
        Ok(text.map(|text| serde_json::from_str(&text).unwrap()))
    }

    pub async fn load_scripts(&self) {
        self.ask::<String>(redis::cmd("SCRIPT").arg("LOAD").arg(AS_HOLDER)).await.unwrap();
    }

    pub async fn as_holder(&self, lock: &str, token: u64, command: &[&str]) -> Outcome<bool> {
        let hash = redis::Script::new(AS_HOLDER).get_hash().to_owned();
        let (verb, script) =
            if self.has("scripts-not-reloaded") { ("EVALSHA", &*hash) } else { ("EVAL", AS_HOLDER) };
        self.ask(redis::cmd(verb).arg(script).arg(1).arg(lock).arg(token).arg(command)).await
    }
}
