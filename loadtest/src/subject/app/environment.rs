//! The variables that point a command at our servers.

use std::process::Command;

use super::template;

pub const HOST: &str = "127.0.0.1";
pub const USER: &str = "postgres";
pub const DATABASE: &str = "postgres";

/// They describe the caller's own database, and libpq would let them win over ours.
const REMOVED: [&str; 6] =
    ["PGHOSTADDR", "PGSERVICE", "PGREQUIRESSL", "PGSSLNEGOTIATION", "PGSSLROOTCERT", "PGCHANNELBINDING"];

const GIVEN: [(&str, &str); 9] = [
    ("PORT", "{port}"),
    ("DATABASE_URL", "{database_url}"),
    ("PGHOST", "{pg_host}"),
    ("PGPORT", "{pg_port}"),
    ("PGUSER", "{pg_user}"),
    ("PGPASSWORD", "{pg_password}"),
    ("PGDATABASE", "{pg_database}"),
    // Go's lib/pq requires TLS unless it is told otherwise. Some drivers refuse `sslmode` in a URL.
    ("PGSSLMODE", "disable"),
    ("REDIS_URL", "{redis_url}"),
];

/// What one instance is told.
#[derive(Clone, Default)]
pub struct Addresses {
    pub instance: u16,
    pub port: u16,
    pub pg_port: u16,
    pub redis_port: u16,
    pub password: String,
}

impl Addresses {
    fn value(&self, name: &str) -> Result<String, String> {
        let Self { instance, port, pg_port, redis_port, password } = self;
        let values = [
            ("port", port.to_string()),
            ("instance", instance.to_string()),
            // SQLAlchemy does not take `postgres://`.
            ("database_url", format!("postgresql://{USER}:{password}@{HOST}:{pg_port}/{DATABASE}")),
            ("pg_host", HOST.into()),
            ("pg_port", pg_port.to_string()),
            ("pg_user", USER.into()),
            ("pg_password", password.clone()),
            ("pg_database", DATABASE.into()),
            ("redis_url", format!("redis://:{password}@{HOST}:{redis_port}")),
            ("redis_host", HOST.into()),
            ("redis_port", redis_port.to_string()),
            ("redis_password", password.clone()),
        ];
        let found = values.iter().find(|(known, _)| *known == name).map(|(_, value)| Ok(value.clone()));
        found.or_else(|| template::from_environment(name)).unwrap_or_else(|| {
            let names = values.map(|(name, _)| format!("{{{name}}}")).join(", ");
            Err(format!("there is no {{{name}}}: use {names} or {{env.NAME}}"))
        })
    }
}

pub fn is_given(name: &str) -> bool {
    GIVEN.iter().any(|(given, _)| *given == name)
}

pub struct Environment(pub(super) Vec<(String, String)>);

impl Environment {
    /// `extra` holds the user's `NAME=VALUE` pairs, which come after ours.
    pub fn new(addresses: &Addresses, extra: &[String]) -> Result<Self, String> {
        let extra = extra.iter().map(|pair| {
            let pair = pair.split_once('=').filter(|(name, _)| !name.is_empty() && !pair.contains('\0'));
            pair.ok_or("write NAME=VALUE, such as 'DB_PORT={pg_port}'")
        });
        let variables = GIVEN.into_iter().map(Ok).chain(extra).map(|pair| {
            let (name, value) = pair?;
            Ok((name.to_owned(), template::fill(value, |name| addresses.value(name))?))
        });
        variables.collect::<Result<_, String>>().map(Self)
    }

    pub fn apply(&self, command: &mut Command) {
        for name in REMOVED {
            command.env_remove(name);
        }
        command.envs(self.0.iter().cloned());
    }
}
