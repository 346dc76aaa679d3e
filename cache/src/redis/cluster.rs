//! Connects to a Cluster, and lists its primaries. The client library routes commands and follows redirects.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use deadpool_redis::cluster::{ClusterClientBuilder, ClusterConnection};
use futures_util::future::select_ok;
use redis::aio::ConnectionLike;
use redis::cluster::NodeAddress;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, RedisResult, Value, cmd, from_redis_value};

use super::link::within;
use super::url::{Login, address, tcp_settings};
use crate::lock;

pub struct Cluster {
    seeds: Vec<Client>,
    /// The primaries last heard of, which may outlive every seed.
    known: Mutex<Vec<Client>>,
    login: Login,
    /// Under TLS, the seed's host name for each address that it leads to.
    names: Mutex<HashMap<String, String>>,
}

impl Cluster {
    pub fn new(seeds: Vec<Client>, login: Login) -> Self {
        Self { seeds, known: Mutex::default(), login, names: Mutex::default() }
    }

    pub fn address(&self) -> String {
        Vec::from_iter(self.seeds.iter().map(address)).join(",")
    }

    /// Not through deadpool's manager, which leaves Nagle's algorithm on, and waits 1.28 s or more
    /// after each `TRYAGAIN`: a slot that moves would pass for an outage.
    pub async fn connect(&self, timeout: Duration) -> RedisResult<ClusterConnection> {
        let nodes = [self.seeds.clone(), lock(&self.known).clone()].concat();
        let client = ClusterClientBuilder::new(nodes.iter().map(|node| node.get_connection_info().clone()))
            .node_address_map(self.name_nodes(timeout).await?)
            .tcp_settings(tcp_settings())
            .connection_timeout(timeout)
            .retries(32)
            .retry_wait_formula(5, 2)
            .min_retry_wait(5)
            .max_retry_wait(50);
        client.build()?.get_async_connection().await
    }

    /// Nodes may announce an address while their certificate has only the name by which the seed is reached.
    /// Those at an address to which that name leads are called by it, so the certificate is checked in full.
    async fn name_nodes(&self, timeout: Duration) -> RedisResult<HashMap<NodeAddress, NodeAddress>> {
        let mut names = HashMap::new();
        for seed in &self.seeds {
            if let ConnectionAddr::TcpTls { host, port, .. } = seed.get_connection_info().addr()
                && host.parse::<IpAddr>().is_err()
                && let Ok(found) = tokio::net::lookup_host((host.as_str(), *port)).await
            {
                let found = BTreeSet::from_iter(found.map(|address| address.ip()));
                // A name of several machines could lead to the wrong node.
                let is_sole =
                    |ip: &&IpAddr| found.iter().all(|other| other == *ip || other.is_ipv4() != ip.is_ipv4());
                names.extend(found.iter().filter(is_sole).map(|ip| (ip.to_string(), host.clone())));
            }
        }
        lock(&self.names).extend(names);
        let names = lock(&self.names).clone();
        if names.is_empty() {
            return Ok(HashMap::new());
        }
        let ask = |node: Client| {
            Box::pin(within(2 * timeout, async move {
                let config =
                    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
                slots(&mut node.get_multiplexed_async_connection_with_config(&config).await?).await
            }))
        };
        let known = lock(&self.known).clone();
        let (ranges, _) = select_ok(self.seeds.iter().cloned().chain(known).map(ask)).await?;
        let rename = |(host, port): (String, u16)| {
            let named = NodeAddress::new(names.get(&host)?.as_str(), port);
            Some((NodeAddress::new(host, port), named))
        };
        Ok(ranges.into_iter().flatten().filter_map(rename).collect())
    }

    /// Sorted by address.
    pub async fn primaries(&self, connection: &mut ClusterConnection) -> RedisResult<Vec<Client>> {
        let ranges = slots(connection).await?;
        let addresses = BTreeSet::from_iter(ranges.into_iter().filter_map(|nodes| nodes.into_iter().next()));
        let client = |(host, port): (String, u16)| {
            // A node that has met no other does not know its own address.
            let host = if host.is_empty() { self.seed_host() } else { &host };
            self.login.at(lock(&self.names).get(host).map_or(host, String::as_str), port)
        };
        let primaries = addresses.into_iter().map(client).collect::<RedisResult<Vec<_>>>()?;
        lock(&self.known).clone_from(&primaries);
        Ok(primaries)
    }

    fn seed_host(&self) -> &str {
        match self.seeds.first().map(|seed| seed.get_connection_info().addr()) {
            Some(ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. }) => host,
            _ => "",
        }
    }
}

/// The host and port of each node of each range of slots, the primary first.
async fn slots(connection: &mut impl ConnectionLike) -> RedisResult<Vec<Vec<(String, u16)>>> {
    let ranges: Vec<Vec<Value>> = cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
    let node = |node: Value| {
        let parts = from_redis_value::<Vec<Value>>(node)?.into_iter().take(2).collect();
        let (host, port) = from_redis_value::<(Option<String>, u16)>(Value::Array(parts))?;
        Ok((host.unwrap_or_default(), port))
    };
    ranges.into_iter().map(|range| range.into_iter().skip(2).map(node).collect()).collect()
}
