//! An instance of the service: a child process of this very program, spoken to only by HTTP.

use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::output::Output;
use crate::host::process::{Placement, Process};
use crate::rig::{Node, Part, Servers};

/// Followed by its number, this is the name under which an instance appears in Postgres's log.
pub const APPLICATION: &str = "instance-";

pub struct Instance {
    pub address: Cell<SocketAddr>,
    http: reqwest::Client,
    pub node: Node,
    id: Cell<u32>,
    log: Output,
}

impl Instance {
    /// Starts `count` of them with these flags of `stampede serve`, and waits until all listen.
    pub async fn start(servers: &Servers, count: u16, flags: &[String]) -> Result<Vec<Self>> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let lock_nodes: Vec<String> = servers.redis[1..].iter().map(|node| node.url.clone()).collect();
        let mut instances = Vec::new();
        for number in 0..count {
            let log = Output::default();
            // In the environment, where other users cannot read the password.
            let mut variables = vec![
                ("DATABASE_URL", format!("{}&application_name={APPLICATION}{number}", servers.postgres.url)),
                ("REDIS_URL", servers.cache_url()),
            ];
            variables.extend((!lock_nodes.is_empty()).then(|| ("LOCK_NODE_URLS", lock_nodes.join(","))));
            let flags = flags.to_vec();
            let cpus = servers.launcher.cpus.clone();
            let errors = log.clone();
            let node = Node::launched(move || {
                let mut serve = Command::new(std::env::current_exe()?);
                serve.args(["serve", "--control", "--listen=127.0.0.1:0"]).args(&flags);
                serve.env_remove("LOCK_NODE_URLS").envs(variables.clone());
                serve.stdout(Stdio::piped()).stderr(errors.pipe()?);
                Process::spawn(serve, Placement::below_the_generator(&cpus), None)
            })?;
            let address = Cell::new((Ipv4Addr::LOCALHOST, 0).into());
            instances.push(Self { address, http: http.clone(), node, id: Cell::new(0), log });
        }
        for instance in &instances {
            instance.await_listening().await?;
        }
        Ok(instances)
    }

    async fn await_listening(&self) -> Result<()> {
        let (id, said) = self.node.take_output().context("the service has no output")?;
        let first = tokio::task::spawn_blocking(|| BufReader::new(said).lines().next()).await?;
        let address = first.and_then(|line| line.ok()?.rsplit_once("http://")?.1.parse().ok());
        let Some(address) = address else {
            bail!("the service did not start: {}", last_line(&self.log).await)
        };
        self.address.set(address);
        self.id.set(id);
        Ok(())
    }

    /// It comes back on another port.
    pub async fn restart(&self) -> Result<()> {
        self.node.set_stopped(true).await?;
        self.node.set_stopped(false).await?;
        self.await_listening().await
    }

    /// The last line of its log, if it has ended.
    pub async fn last_words(&self) -> Result<Option<String>> {
        Ok(if self.node.exit().await?.is_some() { Some(last_line(&self.log).await) } else { None })
    }

    /// How long its threads have waited for a CPU. On Linux only.
    pub fn cpu_wait_ms(&self) -> Option<f64> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id.get())).ok()?;
        let wait_ns = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .nth(1)?
                .parse::<f64>()
                .ok()
        };
        threads.flatten().filter_map(wait_ns).reduce(|a, b| a + b).map(|wait_ns| (wait_ns / 1e6).round())
    }

    /// On Linux only.
    pub fn rss_mb(&self) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id.get())).ok()?;
        let kilobytes =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
        Some((kilobytes.parse::<f64>().ok()? * 1024.0 / 1e5).round() / 10.0)
    }

    /// Asks one of its control routes.
    pub async fn call<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        let answer = self
            .http
            .post(format!("http://{}/control/{route}", self.address.get()))
            .json(body)
            .send()
            .await?;
        ensure!(answer.status().is_success(), "the service said: {}", answer.text().await?.trim());
        Ok(answer.json().await?)
    }
}

async fn last_line(log: &Output) -> String {
    let line = log.last_lines(1).await;
    if line.is_empty() { "its log is empty".into() } else { line.trim_start_matches("error: ").into() }
}
