//! The addresses of the user's own servers, in their variables and in `--setup`. No command is given one.
//!
//! A migration often has a variable of its own, such as `DIRECT_URL`, so `--setup` gets our servers in their place.
//! The service gets decoys. A connection to one shows what it would have used, however briefly it lasts.
//! A command that finds an address for itself is refused the connection.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::{Arc, OnceLock};

use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::blame::{ELSEWHERE, NO_REDIS, not_supported};
use super::environment::{self, DATABASE, HOST, USER};
use super::stores::{Store, Stores};
use crate::host::connections::Gate;
use crate::host::dotenv;
use crate::net::Link;

const POSTGRES_SCHEMES: [&str; 6] = ["postgres", "postgresql", "postgis", "pgsql", "psql", "ecto"];
const REDIS_SCHEMES: [&str; 4] = ["redis", "rediss", "valkey", "valkeys"];
const POSTGRES_CLIENTS: [&str; 4] = ["psql", "pg_restore", "createdb", "dropdb"];
const REDIS_CLIENTS: [&str; 2] = ["redis-cli", "valkey-cli"];
const SECOND_REDIS: &str = "Give it the audit's for that too, as in --env 'QUEUE_URL={redis_url}/2'.";

/// The variables that name another Postgres or Redis.
pub struct Foreign {
    variables: Vec<Variable>,
    pub stores: Arc<Stores>,
    /// What to say of the first connection that was refused, or went to a decoy.
    attempt: Arc<OnceLock<String>>,
    unsupported: Arc<OnceLock<&'static str>>,
}

struct Variable {
    /// `NAME=VALUE`, with the placeholders of our servers.
    ours: String,
    decoy: u16,
    _listening: AbortOnDropHandle<()>,
}

impl Foreign {
    /// `given` holds the pairs of `--env`.
    pub async fn find(given: &[String]) -> io::Result<Self> {
        let inherited = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let is_a_name = |name: &str| !name.is_empty() && !name.contains(['#', ' ', '{', '\0']);
        let all: Vec<_> = dotenv::variables().into_iter().chain(inherited).collect();
        let given = given.iter().filter_map(|pair| pair.split_once('='));
        let pairs = all.iter().map(|(name, value)| (&**name, &**value)).chain(given);
        let stores = Stores::new(pairs.filter_map(named_port).collect()).into();
        let all = all.into_iter().filter(|(name, _)| is_a_name(name) && !environment::is_given(name));
        let found: BTreeMap<_, _> = all.filter_map(|(name, value)| Some((name, as_ours(&value)?))).collect();

        let mut foreign =
            Self { variables: Vec::new(), stores, attempt: Arc::default(), unsupported: Arc::default() };
        for (name, value) in found {
            let listener = TcpListener::bind((HOST, 0)).await?;
            let decoy = listener.local_addr()?.port();
            let attempt = foreign.attempt.clone();
            let ours = format!("{name}={value}");
            let server = if store_of(&value) == Store::Postgres { "database" } else { "Redis" };
            let said = format!(
                "uses {name}, which names some other {server}, and was kept from it. Give it the audit's, as in --env '{ours}'."
            );
            let listening = tokio::spawn(async move {
                while let Ok(_closed_at_once) = listener.accept().await {
                    attempt.get_or_init(|| said.clone());
                }
            });
            foreign.variables.push(Variable { ours, decoy, _listening: AbortOnDropHandle::new(listening) });
        }
        Ok(foreign)
    }

    pub fn redirected(&self) -> Vec<String> {
        self.variables.iter().map(|variable| variable.ours.clone()).collect()
    }

    pub fn decoys(&self) -> Vec<String> {
        let decoy = |Variable { ours, decoy, .. }: &Variable| {
            let ours = ours.replace("{redis_url}", &format!("redis://{HOST}:{decoy}"));
            ours.replace("{pg_port}", &decoy.to_string())
        };
        self.variables.iter().map(decoy).collect()
    }

    /// Keeps a command from the user's own servers. `redis` is its way to ours.
    pub fn gate(&self, redis: &Arc<Link>) -> Gate {
        let stores = self.stores.clone();
        let attempt = self.attempt.clone();
        let unsupported = self.unsupported.clone();
        let redis = Arc::downgrade(redis);
        // Finding who listens on a port is too slow to repeat under load.
        let mut allowed = HashSet::new();
        Box::new(move |address| {
            let store = if allowed.contains(address) { None } else { stores.at(address) };
            let Some(store) = store else {
                allowed.insert(address.clone());
                return true;
            };
            store.unsupported().inspect(|name| _ = unsupported.set(name));
            if let Some(redis) = redis.upgrade() {
                let (does, remedy) = describe(store, &redis);
                attempt.get_or_init(|| format!("{does}, at {address}, and was kept from it. {remedy}"));
            }
            false
        })
    }

    /// The kind of server that a command tried, if the audit does not have it.
    pub fn unsupported(&self) -> Option<&'static str> {
        self.unsupported.get().copied()
    }

    /// The rest of a sentence about a command, if one has been kept from a server.
    pub fn attempt(&self) -> Option<&str> {
        self.attempt.get().map(String::as_str)
    }
}

/// What a command does that connects to such a server, and the remedy.
pub fn describe(store: Store, ours: &Link) -> (&'static str, String) {
    match store {
        Store::MySql | Store::Memcached => {
            ("connects to a server of another kind", not_supported(store.unsupported().unwrap_or_default()))
        }
        Store::Postgres => ("talks to some other database", ELSEWHERE.into()),
        Store::Redis if ours.bytes_sent() == 0 => {
            ("connects to another Redis", format!("So far, {NO_REDIS}"))
        }
        Store::Redis => ("also connects to another Redis", SECOND_REDIS.into()),
    }
}

/// The port of a Postgres or a Redis, if the variable gives one.
fn named_port((name, value): (&str, &str)) -> Option<(u16, Store)> {
    if name == "PGPORT" {
        return Some((value.parse().ok()?, Store::Postgres));
    }
    let store = store_of(&as_ours(value)?);
    Some((Url::parse(value.trim_start_matches("jdbc:")).ok()?.port()?, store))
}

/// Which server an address from [`as_ours`] names.
fn store_of(ours: &str) -> Store {
    if ours.contains("{pg_port}") { Store::Postgres } else { Store::Redis }
}

/// If this is the address of a Postgres or a Redis, that of ours in the same form.
fn as_ours(value: &str) -> Option<String> {
    let Some((scheme, rest)) = value.trim().split_once("://") else {
        let words = value.to_lowercase();
        let has =
            |key| words.split([' ', ';']).any(|pair| pair.split_once('=').is_some_and(|it| it.0 == key));
        return match value.contains(';') {
            true => (has("host") && has("database")).then(|| {
                format!("Host={HOST};Port={{pg_port}};Username={USER};Password={{pg_password}};Database={DATABASE}")
            }),
            false => (has("dbname") || (has("host") && has("user"))).then(|| {
                format!("host={HOST} port={{pg_port}} user={USER} password={{pg_password}} dbname={DATABASE}")
            }),
        };
    };
    match scheme.split('+').next()? {
        "jdbc:postgresql" => Some(format!(
            "jdbc:postgresql://{HOST}:{{pg_port}}/{DATABASE}?user={USER}&password={{pg_password}}"
        )),
        name if POSTGRES_SCHEMES.contains(&name) => {
            let scheme = scheme.replace(['{', '}', '\0'], "");
            Some(format!("{scheme}://{USER}:{{pg_password}}@{HOST}:{{pg_port}}/{DATABASE}"))
        }
        name if REDIS_SCHEMES.contains(&name) => {
            let number = rest.rsplit_once('/').and_then(|(_, number)| number.parse::<u8>().ok());
            Some(format!("{{redis_url}}/{}", number.filter(|number| *number < 16).unwrap_or(0)))
        }
        _ => None,
    }
}

/// Whether a shell command spells out a server, which cannot be ours, since our ports are new each time.
pub fn names_a_server(command: &str) -> bool {
    command.split([';', '&', '|', '\n']).any(|simple| {
        let words = shlex::split(simple).unwrap_or_default();
        let runs = |programs: &[&str]| {
            words.iter().any(|word| programs.contains(&word.rsplit('/').next().unwrap_or_default()))
        };
        let is_address = |word: &String| {
            let assigned = word.split_once('=').map_or("", |(_, value)| value);
            !word.contains('$') && [word, assigned].into_iter().any(|value| as_ours(value).is_some())
        };
        let gives_port = |pair: &[String]| {
            let joined = pair.concat();
            let port =
                ["-p", "--port=", "--port", "PGPORT="].iter().find_map(|option| joined.strip_prefix(option));
            port.is_some_and(|port| port.starts_with(|first: char| first.is_ascii_digit()))
        };
        words.iter().any(is_address)
            || (runs(&POSTGRES_CLIENTS) && words.windows(2).chain(words.chunks(1)).any(gives_port))
            || (runs(&REDIS_CLIENTS) && !simple.contains('$'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_names_a_server_only_by_an_address_of_its_own() {
        let others = [
            "psql -h 127.0.0.1 -p 5432 -f reset.sql",
            "make && /usr/bin/dropdb --port=5433 shop",
            "psql 'host=/run/postgresql dbname=shop' < reset.sql",
            "DATABASE_URL=postgres://h/shop ./migrate",
            "./migrate; redis-cli flushall",
            "PGPORT=5433 psql -f reset.sql",
        ];
        let ours = [
            "psql -f schema.sql -p $PGPORT",
            "psql \"$DATABASE_URL\" -c 'UPDATE a SET b=1' && mkdir -p 2024",
            "migrate -database postgres://postgres@$PGHOST:$PGPORT/postgres up",
            "redis-cli -u $REDIS_URL flushall",
        ];
        assert_eq!((others.map(names_a_server), ours.map(names_a_server)), ([true; 6], [false; 4]));
    }
}
