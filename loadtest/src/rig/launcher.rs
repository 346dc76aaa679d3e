//! Starts single servers, for a run or for a test, on loopback and behind one password.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::{Dependency, docker, free_port, local};
use crate::host::cpus::Cpus;
use crate::host::output::Output;
use crate::host::process::Placement;
use crate::host::{interrupt, progress, scratch};
use crate::model::scenario::Service;

/// The lines of Postgres's log, as they are written.
pub type Log = mpsc::UnboundedReceiver<String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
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
                    local::find_redis().map_err(|missing| anyhow!("{why}, and {missing:#}"))?;
                    progress::step(format_args!("using local servers: {why}"));
                }
                Ok(*FOUND.get_or_init(|| fetched.is_ok()))
            }
        }
    }
}

/// It must outlive its servers, whose files are in its folder. It heeds an interrupt only between steps,
/// because a container that is dropped while it is made is left behind.
pub struct Launcher {
    in_docker: bool,
    password: String,
    pub cpus: Cpus,
    /// Whether a local Redis gives way to the generator, as the service does. Else it comes before the service.
    pub redis_gives_way: bool,
    pub folder: TempDir,
}

impl Launcher {
    pub async fn new(backend: Backend, password: String) -> Result<Self> {
        let in_docker = interrupt::unless(backend.uses_docker()).await?;
        let folder = scratch::create()?;
        Ok(Self { in_docker, password, cpus: Cpus::default(), redis_gives_way: false, folder })
    }

    pub fn backend_name(&self) -> &'static str {
        if self.in_docker { "docker" } else { "local" }
    }

    /// Each setting is `name=value`.
    pub async fn postgres(&self, settings: &[String]) -> Result<(Dependency, Log)> {
        let Self { password, cpus, .. } = self;
        let port = free_port()?;
        let settings = settings.iter().flat_map(|setting| ["-c".into(), setting.clone()]).collect();
        let (lines, mut log) = mpsc::unbounded_channel();
        let (node, pinned) = match self.in_docker {
            true => docker::postgres(port, password, settings, cpus, lines).await?,
            false => local::postgres(self.folder.path(), port, password, settings, cpus, lines)?,
        };
        let url = format!("postgres://postgres:{password}@127.0.0.1:{port}/postgres");
        let mut server = Dependency::new(Service::Postgres, port, url, Some(node));
        server.pinned = pinned;
        if let Err(error) = interrupt::unless(server.ready()).await {
            let said: Vec<String> = std::iter::from_fn(|| log.try_recv().ok()).collect();
            let last = said.last_chunk::<4>().map_or(&said[..], |last| last).join("\n");
            return Err(if interrupt::requested() { error } else { anyhow!("{error:#}\n{last}") });
        }
        Ok((server, log))
    }

    pub async fn redis(&self) -> Result<Dependency> {
        let Self { password, cpus, .. } = self;
        let port = free_port()?;
        let settings = ["--save", "", "--requirepass", password].map(String::from).into();
        let mut placement = Placement::below_the_generator(cpus);
        placement.niceness = if self.redis_gives_way { placement.niceness } else { 0 };
        let output = Output::default();
        let node = match self.in_docker {
            true => docker::redis(port, settings, cpus).await?,
            false => local::redis(self.folder.path(), port, settings, placement, output.clone())?,
        };
        let server = Dependency::new(
            Service::Redis,
            port,
            format!("redis://:{password}@127.0.0.1:{port}"),
            Some(node),
        );
        match interrupt::unless(server.ready()).await {
            Err(error) if !interrupt::requested() => {
                Err(anyhow!("{error:#}\n{}", output.last_lines(4).await.replace(password, "***")))
            }
            ready => ready.map(|()| server),
        }
    }
}
