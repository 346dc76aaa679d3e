//! What runs: disposable Postgres and Redis, as containers or child processes, and the service's instances.
//!
//! Everything listens on loopback, behind a password made for this run, and ends when it is dropped.

pub mod cpus;
pub mod docker;
pub mod local;
mod process;
mod server;
mod service;

use std::fs::Permissions;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::distr::{Alphanumeric, SampleString};
use sqlx::Connection;
use sqlx::postgres::PgConnectOptions;
use stampede_service::database;
use tempfile::TempDir;
use tokio::sync::mpsc;
use url::Url;

pub use cpus::Cpus;
pub use server::Server;
pub use service::{APPLICATION, Control, Instance};

use crate::{interrupt, progress};

const READY_WITHIN: Duration = Duration::from_secs(90);

/// The lines of Postgres's log, as they are written.
pub type Log = mpsc::UnboundedReceiver<String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// Docker if an engine answers and the images can be had, else local
    #[default]
    Auto,
    /// Containers
    Docker,
    /// The PostgreSQL and Redis programs on this machine
    Local,
}

impl Backend {
    /// Settles `auto` once for the whole process, so that the runs of a comparison are alike.
    async fn uses_docker(self) -> Result<bool> {
        static FOUND: OnceLock<bool> = OnceLock::new();
        match (self, FOUND.get()) {
            (Self::Local, _) => Ok(false),
            (Self::Docker, _) => docker::fetch_images().await.map(|()| true),
            (Self::Auto, Some(found)) => Ok(*found),
            (Self::Auto, None) => {
                let fetched = docker::fetch_images().await;
                if let Err(why) = &fetched {
                    progress::step(format_args!("using local servers: {why}"));
                }
                Ok(*FOUND.get_or_init(|| fetched.is_ok()))
            }
        }
    }
}

pub struct Needs<'a> {
    pub backend: Backend,
    pub cpus: &'a Cpus,
    pub max_connections: u32,
    pub lock_nodes: u8,
    /// The user's own Postgres, so that none is started.
    pub foreign: Option<&'a Url>,
}

pub struct Stack {
    pub postgres: Server,
    /// The cache's node, and then any lock nodes.
    pub redis: Vec<Server>,
    pub in_docker: bool,
    /// Whether Postgres is held to its own CPUs.
    pub pinned: bool,
    password: String,
    foreign: Option<Url>,
    /// Last, so that it is removed after the servers have ended.
    pub folder: TempDir,
}

impl Stack {
    /// Heeds an interrupt only between steps: a container that is dropped while it is made is left behind.
    pub async fn start(needs: Needs<'_>) -> Result<(Self, Log)> {
        let in_docker = interrupt::unless(needs.backend.uses_docker()).await?;
        let servers = if needs.foreign.is_some() { "Redis" } else { "Postgres and Redis" };
        progress::step(format_args!("starting {servers} ({})", backend_name(in_docker)));
        let folder =
            tempfile::Builder::new().prefix("stampede-").permissions(Permissions::from_mode(0o700)).tempdir();
        let folder =
            folder.context("cannot make a temporary folder: point TMPDIR at one that is writable")?;
        let password = Alphanumeric.sample_string(&mut rand::rng(), 24);
        let (lines, mut log) = mpsc::unbounded_channel();

        let settings = postgres_settings(needs.max_connections);
        let (postgres, pinned) = if needs.foreign.is_some() {
            (Server::new(0, server::Host::Foreign), false)
        } else if in_docker {
            docker::postgres(free_port()?, &password, settings, needs.cpus, lines).await?
        } else {
            local::postgres(folder.path(), free_port()?, &password, settings, needs.cpus, lines)?
        };
        let mut stack = Self {
            postgres,
            redis: Vec::new(),
            in_docker,
            pinned,
            password,
            foreign: needs.foreign.cloned(),
            folder,
        };
        for _ in 0..=needs.lock_nodes {
            interrupt::unless(async { Ok(()) }).await?;
            let settings = ["--save", "", "--requirepass", &stack.password].map(String::from).into();
            stack.redis.push(if in_docker {
                docker::redis(free_port()?, settings, needs.cpus).await?
            } else {
                local::redis(stack.folder.path(), free_port()?, settings)?
            });
        }
        if needs.foreign.is_none()
            && let Err(error) = interrupt::unless(stack.postgres_ready()).await
        {
            let said: Vec<String> = std::iter::from_fn(|| log.try_recv().ok()).collect();
            let last = said.last_chunk::<4>().map_or(&said[..], |last| last).join("\n");
            return Err(if interrupt::requested() { error } else { anyhow::anyhow!("{error:#}\n{last}") });
        }
        for node in 0..stack.redis.len() {
            interrupt::unless(stack.redis_ready(node)).await?;
        }
        Ok((stack, log))
    }

    pub fn backend_name(&self) -> &'static str {
        backend_name(self.in_docker)
    }

    /// Always with a query string, to which more can be added.
    pub fn database_url(&self) -> String {
        if let Some(mut url) = self.foreign.clone() {
            url.set_fragment(None);
            return url.query_pairs_mut().append_pair("application_name", "stampede").finish().to_string();
        }
        let Self { password, postgres, .. } = self;
        format!("postgres://postgres:{password}@127.0.0.1:{}/postgres?sslmode=disable", postgres.port)
    }

    pub fn database(&self) -> Result<PgConnectOptions> {
        Ok(self.database_url().parse::<PgConnectOptions>()?.application_name("harness"))
    }

    pub fn redis_url(&self, node: usize) -> String {
        format!("redis://:{}@127.0.0.1:{}", self.password, self.redis[node].port)
    }

    /// The image says "ready" once before it listens on TCP, so only a real connection counts.
    pub async fn postgres_ready(&self) -> Result<()> {
        let options = self.database()?;
        ready(&self.postgres, "Postgres", async || Ok(database::connect(&options).await?.close().await?))
            .await
    }

    pub async fn redis_ready(&self, node: usize) -> Result<()> {
        let client = redis::Client::open(self.redis_url(node))?;
        ready(&self.redis[node], "Redis", async || {
            Ok(client.get_multiplexed_async_connection().await.map(drop)?)
        })
        .await
    }
}

fn backend_name(in_docker: bool) -> &'static str {
    if in_docker { "docker" } else { "local" }
}

async fn ready(server: &Server, name: &str, answers: impl AsyncFn() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    while let Err(error) = answers().await {
        if !server.is_running().await? {
            bail!("{name} stopped as it started");
        }
        if began.elapsed() > READY_WITHIN {
            return Err(error.context(format!("{name} did not answer in {READY_WITHIN:?}")));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

fn postgres_settings(max_connections: u32) -> Vec<String> {
    let settings = [
        &format!("max_connections={max_connections}"),
        // What `observe::statements` reads.
        "log_statement=all",
        "log_duration=on",
        "log_line_prefix=%n|%p|%a|%e|",
        "lc_messages=C",
        // The data is disposable, and upkeep in the background would disturb the measurement.
        "fsync=off",
        "autovacuum=off",
        "max_wal_size=4GB",
    ];
    settings.into_iter().flat_map(|setting| ["-c".to_owned(), setting.to_owned()]).collect()
}

/// Below the range of outgoing ports, or one of the herd could take it while its server restarts.
fn free_port() -> Result<u16> {
    let mut tries = std::iter::repeat_with(|| rand::random_range(15_000..32_000)).take(100);
    tries.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()).context("no port is free")
}
