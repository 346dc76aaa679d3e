//! Connects to a Cluster, and lists its primaries. The client library routes commands and follows redirects.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use deadpool_redis::cluster::{ClusterClientBuilder, ClusterConnection};
use redis::{Client, ConnectionAddr, RedisResult, Value, cmd, from_redis_value};

use super::url::{Login, address, tcp_settings};
use crate::lock;

pub struct Cluster {
    seeds: Vec<Client>,
    /// The primaries last heard of, which may outlive every seed.
    known: Mutex<Vec<Client>>,
    login: Login,
}

impl Cluster {
    pub fn new(seeds: Vec<Client>, login: Login) -> Self {
        Self { seeds, known: Mutex::default(), login }
    }

    pub fn address(&self) -> String {
        Vec::from_iter(self.seeds.iter().map(address)).join(",")
    }

    /// Not through deadpool's manager, which leaves Nagle's algorithm on, and waits 1.28 s or more
    /// after each `TRYAGAIN`: a slot that moves would pass for an outage.
    pub async fn connect(&self, timeout: Duration) -> RedisResult<ClusterConnection> {
        let nodes = [self.seeds.clone(), lock(&self.known).clone()].concat();
        let client = ClusterClientBuilder::new(nodes.iter().map(|node| node.get_connection_info().clone()))
            .tcp_settings(tcp_settings())
            .connection_timeout(timeout)
            .retries(32)
            .retry_wait_formula(5, 2)
            .min_retry_wait(5)
            .max_retry_wait(50);
        client.build()?.get_async_connection().await
    }

    /// Sorted by address.
    pub async fn primaries(&self, connection: &mut ClusterConnection) -> RedisResult<Vec<Client>> {
        let ranges: Vec<Vec<Value>> = cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
        let mut addresses = BTreeSet::new();
        for primary in ranges.into_iter().filter_map(|range| range.into_iter().nth(2)) {
            let parts = from_redis_value::<Vec<Value>>(primary)?.into_iter().take(2).collect();
            addresses.insert(from_redis_value::<(Option<String>, u16)>(Value::Array(parts))?);
        }
        let client = |(host, port): (Option<String>, u16)| {
            // A node that has met no other does not know its own address.
            self.login.at(host.as_deref().filter(|host| !host.is_empty()).unwrap_or(self.seed_host()), port)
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
