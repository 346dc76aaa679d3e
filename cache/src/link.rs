//! One multiplexed connection to a Redis, shared by all commands and replaced when it fails.
//!
//! A pool checkout for each command would cost two more commands and a round trip.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use deadpool_redis::{Connection, Manager, Pool, PoolError};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, IntoConnectionInfo, RedisError, RedisResult,
    ScriptInvocation,
};
use tokio::time::timeout;

use crate::event::Events;
use crate::{BuildError, Event};

/// After a stall of this process, timers fire before replies that have long arrived are read.
const GRACE: Duration = Duration::from_millis(50);

pub struct Link {
    pool: Pool,
    shared: Mutex<Option<Arc<MultiplexedConnection>>>,
    connecting: tokio::sync::Mutex<()>,
    timeout: Duration,
    failed: AtomicBool,
    events: Events,
}

pub fn client(url: &str) -> Result<Client, BuildError> {
    let invalid = |error: RedisError| BuildError::Invalid(format!("the Redis URL cannot be used: {error}"));
    let info = url.into_connection_info().map_err(invalid)?;
    #[cfg(feature = "tls")]
    if matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. }) {
        // rustls panics if two providers are linked and none was chosen. The application's own choice stands.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true))).map_err(invalid)
}

pub fn pool(client: &Client) -> Result<Pool, BuildError> {
    let invalid = |error: &dyn std::error::Error| BuildError::Invalid(error.to_string());
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let manager = Manager::new_with_config(client.get_connection_info().clone(), config)
        .map_err(|error| invalid(&error))?;
    Pool::builder(manager).max_size(1).build().map_err(|error| invalid(&error))
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    let mut work = pin!(work);
    match timeout(limit, &mut work).await {
        Ok(done) => done,
        Err(_) => timeout(GRACE, work)
            .await
            .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into())),
    }
}

impl Link {
    pub fn new(pool: Pool, timeout: Duration, events: Events) -> Self {
        Self {
            pool,
            shared: Mutex::default(),
            connecting: Default::default(),
            timeout,
            failed: AtomicBool::new(false),
            events,
        }
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.call(|mut connection| async move { command.query_async(&mut connection).await }).await
    }

    pub async fn invoke<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        self.call(|mut connection| async move { script.invoke_async(&mut connection).await }).await
    }

    /// Whether a command has failed since the last call of [`Self::mended`].
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    pub fn mended(&self) {
        self.failed.store(false, Ordering::Relaxed);
    }

    pub async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        send: impl FnOnce(MultiplexedConnection) -> F,
    ) -> RedisResult<T> {
        let mut used = None;
        let result = within(self.timeout, async {
            let connection = MultiplexedConnection::clone(used.insert(self.connection().await?));
            send(connection).await
        })
        .await;
        if let Some(error) = result.as_ref().err().filter(|error| !is_wrong_type(error)) {
            self.fail(error, used);
        }
        result
    }

    fn fail(&self, error: &RedisError, used: Option<Arc<MultiplexedConnection>>) {
        self.events.emit(Event::RedisFailed, "");
        if !self.failed.swap(true, Ordering::Relaxed) {
            tracing::warn!(%error, "Redis failed");
        }
        // After a failover the old primary still answers, as a replica.
        if let Some(used) = used.filter(|_| matches!(error.code(), None | Some("READONLY"))) {
            self.shared().take_if(|shared| Arc::ptr_eq(shared, &used));
        }
    }

    fn shared(&self) -> MutexGuard<'_, Option<Arc<MultiplexedConnection>>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connection(&self) -> RedisResult<Arc<MultiplexedConnection>> {
        if let Some(shared) = self.shared().clone() {
            return Ok(shared);
        }
        // Boxed, or every command would carry room for a handshake.
        Box::pin(self.connect()).await
    }

    async fn connect(&self) -> RedisResult<Arc<MultiplexedConnection>> {
        let _alone = self.connecting.lock().await;
        if let Some(shared) = self.shared().clone() {
            return Ok(shared);
        }
        let pooled = self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => io::Error::other(other.to_string()).into(),
        })?;
        // Taken out of the pool, whose next user might block it.
        let mut connection = Connection::take(pooled);
        connection.set_response_timeout(2 * (self.timeout + GRACE));
        Ok(self.shared().insert(Arc::new(connection)).clone())
    }
}

/// Something else has written under one of our keys, which is no fault of the server's.
pub fn is_wrong_type(error: &RedisError) -> bool {
    error.code() == Some("WRONGTYPE")
}
