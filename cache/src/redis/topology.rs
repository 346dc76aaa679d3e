//! How the primaries are found and connected to: one server, a pool, Sentinels or a Cluster.

use std::io;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use deadpool_redis::cluster::ClusterConnection;
use deadpool_redis::{Manager, Pool, PoolError};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Client, Cmd, InfoDict, Pipeline, RedisFuture, RedisResult, Value, cmd,
    from_redis_value,
};
use tokio_util::sync::CancellationToken;

use super::cluster::Cluster;
use super::link::within;
use super::sentinel::Sentinels;
use super::url::{self, Url, address};
use crate::BuildError;

pub enum Topology {
    Server(Client),
    /// The application's own pool, and where to subscribe, if it said.
    Pool(Pool, Option<Client>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

#[derive(Clone)]
pub enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// A connection, and what was known of its primaries when it was made.
pub struct Session {
    pub connection: Connection,
    /// Empty for a pool alone.
    pub primaries: Vec<Client>,
    /// What a restart or a promotion of any primary changes. `None` where `INFO` is forbidden.
    pub identity: Option<String>,
    pub closed: CancellationToken,
    /// Set while the subscription cannot show that this connection's commands arrive.
    pub is_unheard: AtomicBool,
}

impl Topology {
    pub fn parse(url: &str) -> Result<Self, BuildError> {
        Ok(match url::parse(url)? {
            Url::Server(client) => Self::Server(client),
            Url::Sentinel { sentinels, name, login } => {
                Self::Sentinel(Sentinels::new(sentinels, name, login))
            }
            Url::Cluster { seeds, login } => Self::Cluster(Cluster::new(seeds, login)),
        })
    }

    pub fn new(url: Option<&str>, pool: Option<Pool>) -> Result<Option<Self>, BuildError> {
        match (url.map(Self::parse).transpose()?, pool) {
            (topology, None) => Ok(topology),
            (None, Some(pool)) => Ok(Some(Self::Pool(pool, None))),
            (Some(Self::Server(client)), Some(pool)) => Ok(Some(Self::Pool(pool, Some(client)))),
            _ => Err(BuildError::Invalid(
                "a pool reaches one server: give a Sentinel or Cluster URL alone".into(),
            )),
        }
    }

    /// With no password.
    pub fn address(&self) -> String {
        match self {
            Self::Server(client) | Self::Pool(_, Some(client)) => address(client),
            Self::Pool(_, None) => "the given pool".into(),
            Self::Sentinel(sentinels) => sentinels.address(),
            Self::Cluster(cluster) => cluster.address(),
        }
    }

    pub fn can_subscribe(&self) -> bool {
        !matches!(self, Self::Pool(_, None))
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }

    pub async fn connect(&self, timeout: Duration) -> RedisResult<Session> {
        let (mut connection, primaries) = match self {
            Self::Server(client) => (take_from(&pool(client)?).await?, vec![client.clone()]),
            Self::Pool(pool, client) => (take_from(pool).await?, Vec::from_iter(client.clone())),
            Self::Sentinel(sentinels) => {
                let primary = sentinels.primary(timeout).await?;
                (take_from(&pool(&primary)?).await?, vec![primary])
            }
            Self::Cluster(cluster) => {
                let mut connection = cluster.connect(timeout).await?;
                let primaries = cluster.primaries(&mut connection).await?;
                (Connection::Cluster(connection), primaries)
            }
        };
        let identity = connection.info(&["server", "replication"]).await?.and_then(|servers| {
            let id = |info: &InfoDict| {
                let promoted_from: String = info.get("master_replid2").unwrap_or_default();
                Some(info.get::<String>("run_id")? + &promoted_from)
            };
            let mut ids = servers.iter().map(id).collect::<Option<Vec<_>>>()?;
            ids.sort_unstable();
            Some(ids.concat())
        });
        Ok(Session {
            connection,
            primaries,
            identity,
            closed: CancellationToken::new(),
            is_unheard: false.into(),
        })
    }

    /// Whether other servers are known to be the primaries now.
    pub async fn has_moved(&self, session: &Session, timeout: Duration) -> bool {
        let primaries = match (self, session.connection.clone()) {
            (Self::Sentinel(sentinels), _) => sentinels.primary(timeout).await.map(|primary| vec![primary]),
            (Self::Cluster(cluster), Connection::Cluster(mut connection)) => {
                within(timeout, cluster.primaries(&mut connection)).await
            }
            (Self::Server(_), _) if session.identity.is_some() => {
                let other = within(timeout, self.connect(timeout)).await;
                return other
                    .is_ok_and(|other| other.identity.is_some() && other.identity != session.identity);
            }
            _ => return false,
        };
        primaries
            .is_ok_and(|primaries| !primaries.iter().map(address).eq(session.primaries.iter().map(address)))
    }
}

fn pool(client: &Client) -> RedisResult<Pool> {
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let manager = Manager::new_with_config(client.get_connection_info().clone(), config)?;
    Ok(Pool::builder(manager).max_size(1).build().map_err(io::Error::other)?)
}

async fn take_from(pool: &Pool) -> RedisResult<Connection> {
    let pooled = pool.get().await.map_err(|error| match error {
        PoolError::Backend(error) => error,
        other => io::Error::other(other.to_string()).into(),
    })?;
    // Taken out of the pool, whose next user might block it.
    let mut connection = deadpool_redis::Connection::take(pooled);
    // The link decides when a command has failed.
    connection.set_response_timeout(Duration::MAX);
    Ok(Connection::Server(connection))
}

impl Connection {
    /// Sections of `INFO` from each primary. `None` if the server will not say.
    pub async fn info(&mut self, sections: &[&str]) -> RedisResult<Option<Vec<InfoDict>>> {
        let replies = match cmd("INFO").arg(sections).query_async(self).await {
            Ok(Value::Map(replies)) => replies.into_iter().map(|(_, reply)| reply).collect(),
            Ok(reply) => vec![reply],
            Err(error) if error.code().is_some() => return Ok(None),
            Err(error) => return Err(error),
        };
        Ok(replies.into_iter().map(|reply| from_redis_value(reply).ok()).collect())
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Server(connection) => connection.req_packed_command(command),
            Self::Cluster(connection) => connection.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Server(connection) => connection.req_packed_commands(commands, offset, count),
            Self::Cluster(connection) => connection.req_packed_commands(commands, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Server(connection) => connection.get_db(),
            Self::Cluster(connection) => connection.get_db(),
        }
    }
}
