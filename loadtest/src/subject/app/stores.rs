//! Tells the user's own Postgres and Redis servers from whatever else their commands connect to.
//!
//! Such a server is known by:
//!
//! - its usual port: 5432, 5433, 6432, 6379, 6380 or 26379;
//! - a port in a URL in your variables, your `.env` files or `--env`;
//! - the program that listens, if it is on this machine and you may look at it;
//! - the name of its socket file.
//!
//! A server that your command starts, such as PgBouncer, counts as part of the service.
//!
//! Where Linux cannot refuse a connection, the audit looks at open connections during `--setup` and before any load,
//! and can miss a brief one.

use std::collections::{BTreeMap, BTreeSet};

use crate::host::connections::Address;
use crate::host::{members, sockets};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Postgres,
    Redis,
    /// The audit has no stand-in for these.
    MySql,
    Memcached,
}

impl Store {
    /// Its name, if it is one that the audit does not have.
    pub fn unsupported(self) -> Option<&'static str> {
        match self {
            Self::Postgres | Self::Redis => None,
            Self::MySql => Some("MySQL"),
            Self::Memcached => Some("memcached"),
        }
    }

    /// With PgBouncer's and Sentinel's.
    pub fn usual_ports(self) -> &'static [u16] {
        match self {
            Self::Postgres => &[5432, 5433, 6432],
            Self::Redis => &[6379, 6380, 26379],
            Self::MySql => &[3306],
            Self::Memcached => &[11211],
        }
    }

    fn listens_here_on(self, port: u16) -> bool {
        let programs: &[&str] = match self {
            Self::Postgres => &["postgres", "postmaster", "pgbouncer"],
            Self::Redis => &["redis-server", "valkey-server"],
            Self::MySql => &["mysqld", "mariadbd"],
            Self::Memcached => &["memcached"],
        };
        sockets::of(&members::named(programs)).ports.contains(&port)
    }

    fn names_its_socket(self, file: &str) -> bool {
        match self {
            Self::Postgres => file.starts_with(".s.PGSQL."),
            Self::Redis => file.starts_with("redis") || file.starts_with("valkey"),
            Self::MySql => file.starts_with("mysql"),
            Self::Memcached => file.starts_with("memcache"),
        }
    }
}

pub struct Stores {
    /// The ports in the user's variables.
    named: BTreeMap<u16, Store>,
    /// The ports that were open before their commands ran. A server that a command starts is part of the service.
    older: BTreeSet<u16>,
}

impl Stores {
    pub fn new(named: BTreeMap<u16, Store>) -> Self {
        Self { named, older: sockets::all().ports }
    }

    pub fn at(&self, address: &Address) -> Option<Store> {
        [Store::Postgres, Store::Redis, Store::MySql, Store::Memcached].into_iter().find(
            |store| match address {
                Address::Internet(server) => {
                    let port = server.port();
                    let is_known =
                        store.usual_ports().contains(&port) || self.named.get(&port) == Some(store);
                    match server.ip().is_loopback() || server.ip().is_unspecified() {
                        true if self.older.contains(&port) => is_known || store.listens_here_on(port),
                        // Nothing is kept from harm there, but the service would fail for a reason that is worth naming.
                        true => {
                            is_known && store.unsupported().is_some() && !sockets::all().ports.contains(&port)
                        }
                        false => is_known,
                    }
                }
                Address::File(path) => {
                    let file = path.file_name().unwrap_or_default().to_string_lossy();
                    store.names_its_socket(&file) && (path.is_relative() || path.exists())
                }
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_the_users_by_its_port_unless_their_command_started_it() {
        let stores = Stores { named: [(25060, Store::Postgres)].into(), older: [6379].into() };
        for (address, store) in [
            ("192.0.2.1:5432", Some(Store::Postgres)),
            ("192.0.2.1:25060", Some(Store::Postgres)),
            ("192.0.2.1:443", None),
            ("[::1]:6379", Some(Store::Redis)),
            ("127.0.0.1:6432", None),
        ] {
            assert_eq!(stores.at(&Address::Internet(address.parse().unwrap())), store, "{address}");
        }
    }
}
