//! The Redis of `--redis-url`: one server, Sentinels or a Cluster, by the URLs that the cache takes.
//!
//! The client library would connect to whatever address a server names. Here each one passes the loopback
//! guard first, and is trusted by `--ca-cert`, so redirects are followed by hand.

use anyhow::{Context, Result, anyhow, bail};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, cmd};
use url::Url;

use super::reach::{self, CONNECT_TIMEOUT, Trust};
use crate::model::error::bad_input;
use crate::model::secrets;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const MOST_REDIRECTS: usize = 5;

pub struct RedisAddress {
    /// The servers that the URL names, each by a plain URL with its login.
    pub named: Vec<Url>,
    kind: Kind,
}

enum Kind {
    Server,
    /// The primary's name, and its URL but for the host and port.
    Sentinel(String, Url),
    Cluster,
}

impl RedisAddress {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once(':')?;
        let Some((scheme @ ("redis" | "rediss"), kind @ ("sentinel" | "cluster"))) = scheme.split_once('+')
        else {
            let url = Url::parse(text).ok().filter(|url| !url.cannot_be_a_base())?;
            let is_redis = ["redis", "rediss", "redis+unix", "unix"].contains(&url.scheme());
            return is_redis.then(|| Self { named: vec![url], kind: Kind::Server });
        };
        let rest = rest.strip_prefix("//")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (name, database) = path.split_once('/').unwrap_or((path, ""));
        let node = |login: &str, host: &str, database: &str| {
            let login = login.replace('/', "%2F").replace('#', "%23").replace('?', "%3F");
            Url::parse(&format!("{scheme}://{login}@{host}/{database}")).ok().filter(Url::has_host)
        };
        if kind == "cluster" {
            let named = hosts.split(',').map(|host| node(login, host, "")).collect::<Option<_>>()?;
            return matches!(path, "" | "0").then_some(Self { named, kind: Kind::Cluster });
        }
        let option = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)).unwrap_or_default();
        let sentinel_login = format!("{}:{}", option("sentinel_username="), option("sentinel_password="));
        let sentinel = |host| {
            let mut url = node(&sentinel_login, host, "")?;
            url.set_port(url.port().or(Some(SENTINEL_PORT))).ok().map(|()| url)
        };
        let named = hosts.split(',').map(sentinel).collect::<Option<_>>()?;
        let primary = node(login, "primary", database).filter(|_| !name.is_empty())?;
        Some(Self { named, kind: Kind::Sentinel(name.into(), primary) })
    }

    /// Every URL that holds one of its passwords.
    pub fn logins(&self) -> impl Iterator<Item = &Url> {
        let primary = if let Kind::Sentinel(_, primary) = &self.kind { Some(primary) } else { None };
        self.named.iter().chain(primary)
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.kind, Kind::Cluster)
    }

    /// For each key, a connection to the server that holds it.
    pub async fn connect(&self, keys: &[String], trust: &Trust) -> Result<Vec<MultiplexedConnection>> {
        let mut failure = anyhow!("it names no server");
        for url in &self.named {
            match self.connect_through(url, keys, trust).await {
                Ok(connections) => return Ok(connections),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn connect_through(
        &self,
        url: &Url,
        keys: &[String],
        trust: &Trust,
    ) -> Result<Vec<MultiplexedConnection>> {
        let follow = async |login: &Url, host: &str, port: u16| {
            let host = if host.is_empty() { url.host_str().unwrap_or_default() } else { host };
            let mut url = login.clone();
            let bare = host.trim_matches(['[', ']']);
            if !trust.allow_remote {
                reach::guard_host(bare).await?;
            }
            url.set_host(Some(&if bare.contains(':') { format!("[{bare}]") } else { bare.into() }))?;
            url.set_port(Some(port)).ok().context("it has no port")?;
            connect(&url, trust).await
        };
        let mut first = connect(url, trust).await?;
        match &self.kind {
            Kind::Server => Ok(vec![first; keys.len()]),
            Kind::Sentinel(name, primary) => {
                let mut ask = cmd("SENTINEL");
                let answer = ask.arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(&mut first).await;
                let address: Option<(String, u16)> =
                    answer.context("the Sentinel did not name the primary")?;
                let (host, port) = address.with_context(|| format!("the Sentinel watches no `{name}`"))?;
                Ok(vec![follow(primary, &host, port).await?; keys.len()])
            }
            Kind::Cluster => {
                let mut connections = Vec::new();
                for key in keys {
                    let mut node = first.clone();
                    let mut redirects = 0;
                    while let Err(error) = cmd("EXISTS").arg(key).exec_async(&mut node).await {
                        let moved = error.redirect_node().filter(|_| error.code() == Some("MOVED"));
                        let address = moved.and_then(|(address, _)| address.rsplit_once(':'));
                        let Some((host, port)) = address.filter(|_| redirects < MOST_REDIRECTS) else {
                            bail!("the Cluster did not say which node holds `{key}`: {error}");
                        };
                        (node, redirects) = (follow(url, host, port.parse()?).await?, redirects + 1);
                    }
                    connections.push(node);
                }
                Ok(connections)
            }
        }
    }
}

async fn connect(url: &Url, trust: &Trust) -> Result<MultiplexedConnection> {
    let connection = tokio::time::timeout(CONNECT_TIMEOUT, open(url, trust)).await;
    let connection = connection.unwrap_or_else(|late| Err(late.into()));
    connection.with_context(|| format!("cannot connect to {}", secrets::url(url)))
}

async fn open(url: &Url, trust: &Trust) -> Result<MultiplexedConnection> {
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
