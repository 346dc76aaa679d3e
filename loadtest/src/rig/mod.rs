//! A run's disposable Postgres and Redis, as containers or child processes. Each ends when it is dropped.

mod dependency;
pub(crate) mod docker;
pub(crate) mod foreign;
mod launcher;
pub(crate) mod leftovers;
pub mod local;
mod node;
mod ports;
mod redis_address;

use std::time::Duration;

use anyhow::{Context, Result};
use rand::distr::{Alphanumeric, SampleString};
use redis::{InfoDict, cmd};
use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use url::Url;

pub use dependency::Dependency;
pub use launcher::{Backend, Launcher, Log};
pub use node::{Exit, Node, Part};
pub use ports::free_port;

use crate::host::cpus::Cpus;
use crate::host::{interrupt, progress};
use crate::model::scenario::Service;
use crate::net::Link;

const SESSIONS_END_WITHIN: Duration = Duration::from_secs(30);

pub(crate) struct Servers {
    /// The harness's one connection, opened before the service can use up the slots.
    pub harness: PgPool,
    pub postgres: Dependency,
    /// The cache's node, and then any lock nodes.
    pub redis: Vec<Dependency>,
    /// Of the cache's node, for a failover.
    pub replica: Option<Dependency>,
    /// Where instances reach the cache's node, if that is not directly.
    address: Option<Link>,
    /// Last, so that its folder is removed after the servers have ended.
    pub launcher: Launcher,
}

impl Servers {
    /// With no Redis yet. `foreign` is the user's own Postgres, so that none is started.
    pub async fn start(
        backend: Backend,
        cpus: &Cpus,
        max_connections: u32,
        foreign: Option<&Url>,
    ) -> Result<(Self, Option<Log>)> {
        let mut launcher = Launcher::new(backend, Alphanumeric.sample_string(&mut rand::rng(), 24)).await?;
        launcher.cpus = cpus.clone();
        launcher.redis_gives_way = true;
        let names = if foreign.is_some() { "Redis" } else { "Postgres and Redis" };
        progress::step(format_args!("starting {names} ({})", launcher.backend_name()));
        let (postgres, log) = match foreign.cloned() {
            Some(mut url) => {
                url.set_fragment(None);
                let url = url.query_pairs_mut().append_pair("application_name", "stampede").finish();
                (Dependency::new(Service::Postgres, 0, url.to_string(), None), None)
            }
            None => {
                let (mut postgres, log) = launcher.postgres(&postgres_settings(max_connections)).await?;
                postgres.url += "?sslmode=disable";
                (postgres, Some(log))
            }
        };
        Ok((Self::of(postgres, Vec::new(), launcher)?, log))
    }

    /// For another run: the same Postgres with no session left in it, and no Redis.
    pub async fn renew(&mut self) -> Result<()> {
        progress::step("keeping Postgres, and starting a new Redis");
        let end_others = async {
            let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
            while !sqlx::raw_sql(end).fetch_all(&self.harness).await?.is_empty() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            Ok(())
        };
        interrupt::within(SESSIONS_END_WITHIN, "Postgres is stuck", end_others).await?;
        self.address = None;
        self.replica = None;
        self.redis.clear();
        Ok(())
    }

    pub fn of(postgres: Dependency, redis: Vec<Dependency>, launcher: Launcher) -> Result<Self> {
        let harness = PgPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
        let harness = harness.connect_lazy_with(harness_options(&postgres)?);
        Ok(Self { harness, postgres, redis, replica: None, address: None, launcher })
    }

    pub fn database(&self) -> Result<PgConnectOptions> {
        harness_options(&self.postgres)
    }

    pub async fn versions(&self) -> Result<Vec<(String, String)>> {
        let postgres: String = sqlx::query_scalar("SHOW server_version").fetch_one(&self.harness).await?;
        let redis: InfoDict = self.redis[0].ask(&cmd("INFO")).await?;
        let valkey = redis.get::<String>("valkey_version").map(|version| format!("Valkey {version}"));
        let versions = [
            ("stampede", env!("CARGO_PKG_VERSION").into()),
            ("PostgreSQL", postgres.split(' ').next().unwrap_or_default().into()),
            (
                "Redis",
                valkey.or_else(|| redis.get("redis_version")).context("Redis did not give its version")?,
            ),
            ("System", format!("{} {}", std::env::consts::OS, std::env::consts::ARCH)),
        ];
        Ok(versions.map(|(name, version)| (name.into(), version)).into())
    }

    /// Makes the cache's node evict once it holds this much more than now.
    pub async fn limit_redis_memory(&self, room_kb: u32) -> Result<()> {
        let info: InfoDict = self.redis[0].ask(&cmd("INFO")).await?;
        let used: u64 = info.get("used_memory").context("Redis did not give its memory")?;
        let limit = (used + u64::from(room_kb) * 1024).to_string();
        for setting in [["maxmemory-policy", "allkeys-lru"], ["maxmemory", &limit]] {
            self.redis[0].ask::<()>(cmd("CONFIG").arg("SET").arg(&setting)).await?;
        }
        Ok(())
    }
}

fn harness_options(postgres: &Dependency) -> Result<PgConnectOptions> {
    Ok(postgres.url.parse::<PgConnectOptions>()?.application_name("harness"))
}

fn postgres_settings(max_connections: u32) -> Vec<String> {
    let settings = [
        &format!("max_connections={max_connections}"),
        // What `observe::statements` reads. Some packages send the log to files unless they are told not to.
        "logging_collector=off",
        "log_destination=stderr",
        "log_statement=all",
        "log_duration=on",
        "log_line_prefix=%n|%p|%a|%e|",
        "lc_messages=C",
        // The data is disposable, and upkeep in the background would disturb the measurement.
        "fsync=off",
        "autovacuum=off",
        "max_wal_size=4GB",
    ];
    settings.map(String::from).into()
}
