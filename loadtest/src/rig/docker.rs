//! Postgres and Redis as containers, through testcontainers.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::Signal;
use testcontainers::bollard::Docker;
use testcontainers::bollard::errors::Error;
use testcontainers::bollard::models::{HostConfigLogConfig, PortBinding};
use testcontainers::bollard::query_parameters::{KillContainerOptions, RemoveContainerOptions};
use testcontainers::core::client::docker_client_instance;
use testcontainers::core::{ContainerPort, ContainerRequest, Mount};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

use super::Node;
use crate::host::cpus::Cpus;
use crate::host::output::Output;
use crate::host::{owner, progress};

const ANSWERS_WITHIN: Duration = Duration::from_secs(6);
/// The label that says whose a container is.
pub(super) const OWNER: &str = "stampede.owner";

pub struct Container {
    inner: ContainerAsync<GenericImage>,
    /// Where its log goes, and how many lines have gone there.
    log: Option<(UnboundedSender<String>, Arc<Mutex<usize>>)>,
    /// The name of a variable by which its processes are known, where this machine shows them.
    pub(super) mark: Option<String>,
}

/// Those of Postgres and Redis.
pub fn images() -> [String; 2] {
    [("POSTGRES_IMAGE", "postgres:17.6"), ("REDIS_IMAGE", "redis:7.4.5")].map(|(variable, pinned)| {
        std::env::var(variable).ok().filter(|image| !image.is_empty()).unwrap_or(pinned.into())
    })
}

pub async fn engine() -> Result<Docker> {
    let answer = async {
        let docker = docker_client_instance().await.ok()?;
        docker.ping().await.ok().map(|_| docker)
    };
    timeout(ANSWERS_WITHIN, answer).await.ok().flatten().context("no Docker engine answers")
}

/// The images that would have to be pulled, or an error if one cannot be had.
pub async fn missing_images() -> Result<Vec<String>> {
    let docker = engine().await?;
    let mut missing = Vec::new();
    for name in images() {
        if docker.inspect_image(&name).await.is_err() {
            // Asked first, because a pull has no time limit.
            let listed = timeout(ANSWERS_WITHIN, docker.inspect_registry_image(&name, None)).await;
            ensure!(
                listed.is_ok_and(|listed| may_be_pulled(listed.err())),
                "Docker cannot fetch the image {name}"
            );
            missing.push(name);
        }
    }
    Ok(missing)
}

/// The look-up sends no login, and Podman does not have it. A pull may succeed after either refusal.
fn may_be_pulled(refusal: Option<Error>) -> bool {
    matches!(
        refusal,
        None | Some(Error::DockerResponseServerError { status_code: 401 | 403 | 404 | 501, .. })
    )
}

/// The engine that `docker ps` would ask, such as Colima's or a rootless one. testcontainers knows no contexts.
pub fn host_of_context() -> Option<String> {
    let inspect = ["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"];
    let said = Command::new("docker").args(inspect).stdin(Stdio::null()).output().ok()?;
    let host = String::from_utf8(said.stdout).ok()?.trim().to_owned();
    // An engine on another machine would publish its ports there.
    Path::new(host.strip_prefix("unix://")?).exists().then_some(host)
}

pub async fn fetch_images() -> Result<()> {
    for name in missing_images().await? {
        progress::step(format_args!("pulling {name}, once"));
        let _ = image(&name)
            .pull_image()
            .await
            .with_context(|| format!("Docker cannot fetch the image {name}"))?;
    }
    Ok(())
}

fn image(name: &str) -> GenericImage {
    let (name, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
    GenericImage::new(name, tag)
}

/// Also returns whether it is pinned.
pub(super) async fn postgres(
    port: u16,
    password: &str,
    settings: Vec<String>,
    cpus: &Cpus,
    log: UnboundedSender<String>,
) -> Result<(Node, bool)> {
    let [name, _] = images();
    let (database, _) = cpu_sets(cpus).await?;
    let request = request(&name, (port, 5432), database.clone())
        .with_cmd(settings)
        .with_env_var("POSTGRES_PASSWORD", password)
        // Unnamed, so it goes with the container. An image may declare none, and its own layer is slow.
        .with_mount(Mount::volume_mount("", "/var/lib/postgresql"))
        .with_shm_size(256 << 20);
    let inner = start(request).await.with_context(|| format!("cannot start a container of {name}"))?;
    let container = Container { inner, log: Some((log, Arc::default())), mark: None };
    container.follow_log();
    Ok((Node::Container(Box::new(container)), database.is_some()))
}

pub(super) async fn redis(port: u16, settings: Vec<String>, cpus: &Cpus) -> Result<Node> {
    let [_, name] = images();
    let request = request(&name, (port, 6379), cpu_sets(cpus).await?.1).with_cmd(settings);
    let inner = start(request).await.with_context(|| format!("cannot start a container of {name}"))?;
    Ok(Node::Container(Box::new(Container { inner, log: None, mark: None })))
}

/// A container of the user's image, which runs `command` in a shell, or else what the image says.
/// It shares this machine's network, so that it meets the same addresses as a process would.
pub async fn service(
    name: &str,
    command: Option<&str>,
    variables: &[(String, String)],
    mark: String,
    output: &Output,
) -> Result<Node> {
    engine().await.context("--image needs Docker")?;
    let image = if command.is_some() { image(name).with_entrypoint("/bin/sh") } else { image(name) };
    let request = image
        .with_cmd(command.into_iter().flat_map(|command| ["-c", command]))
        .with_label(OWNER, owner::this())
        .with_host_config_modifier(|host| {
            host.network_mode = Some("host".into());
            host.publish_all_ports = Some(false);
        });
    let request = variables.iter().fold(request, |request, (name, value)| request.with_env_var(name, value));
    let inner = start(request)
        .await
        .map_err(|error| anyhow!("Docker cannot start a container of --image {name}: {error}"))?;
    for mut stream in [inner.stdout(true), inner.stderr(true)] {
        let mut output = output.clone();
        tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = stream.read(&mut buffer).await {
                let _ = output.write(&buffer[..read]);
            }
        });
    }
    Ok(Node::Container(Box::new(Container { inner, log: None, mark: Some(mark) })))
}

/// For Postgres and for Redis. An engine in a virtual machine has CPUs of its own to divide.
async fn cpu_sets(cpus: &Cpus) -> Result<(Option<String>, Option<String>)> {
    let engine = engine().await?.info().await?;
    let count = usize::try_from(engine.ncpu.unwrap_or(0))?;
    let list = |cpus: &[usize]| Some(cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(","));
    Ok(if engine.cpu_set != Some(true) || count <= cpus.wanted {
        (None, None)
    } else if cpus.database.last().is_some_and(|last| *last < count) {
        (list(&cpus.database), list(&cpus.shared()))
    } else {
        let all: Vec<usize> = (0..count).collect();
        let (others, database) = all.split_at(count - cpus.wanted);
        let theirs = Cpus { wanted: cpus.wanted, database: database.into(), others: others.into() };
        (list(database), list(&theirs.shared()))
    })
}

fn request(name: &str, (outer, inner): (u16, u16), cpus: Option<String>) -> ContainerRequest<GenericImage> {
    image(name)
        .with_label("stampede.pid", std::process::id().to_string())
        .with_label(OWNER, owner::this())
        // A fixed port survives a restart.
        .with_mapped_port(outer, ContainerPort::Tcp(inner))
        .with_host_config_modifier(move |host| {
            // Left alone, it is published on every interface.
            let loopback =
                PortBinding { host_ip: Some("127.0.0.1".into()), host_port: Some(outer.to_string()) };
            host.port_bindings = Some([(format!("{inner}/tcp"), Some(vec![loopback]))].into());
            host.publish_all_ports = Some(false);
            // The engine's default may be journald, which drops lines of the statement log.
            host.log_config = Some(HostConfigLogConfig { typ: Some("json-file".into()), config: None });
            host.cpuset_cpus = cpus.clone();
        })
}

/// testcontainers leaves a container behind if it was made but would not start.
async fn start(request: ContainerRequest<GenericImage>) -> Result<ContainerAsync<GenericImage>> {
    let name = format!("stampede-{:016x}", rand::random::<u64>());
    let started = request.with_container_name(&name).start().await;
    if started.is_err() {
        remove(&engine().await?, &name, true).await;
    }
    Ok(started?)
}

/// Returns whether it was still there. A volume that has a name is never removed.
pub(super) async fn remove(engine: &Docker, container: &str, with_volumes: bool) -> bool {
    let options = RemoveContainerOptions { force: true, v: with_volumes, link: false };
    engine.remove_container(container, Some(options)).await.is_ok()
}

impl Container {
    /// testcontainers looks for a network by the name of the container's mode, which older engines call `default`.
    pub async fn own_address(&self) -> Result<String> {
        let container = engine().await?.inspect_container(self.inner.id(), None).await?;
        let networks = container.network_settings.and_then(|settings| settings.networks).unwrap_or_default();
        let mut addresses = networks.into_values().filter_map(|network| network.ip_address);
        addresses.find(|address| !address.is_empty()).context("the container has no address of its own")
    }

    pub async fn signal(&self, signal: Signal) -> Result<()> {
        let options = KillContainerOptions { signal: signal.as_str().into() };
        Ok(engine().await?.kill_container(self.inner.id(), Some(options)).await?)
    }

    pub async fn start_again(&self) -> Result<()> {
        self.inner.start().await?;
        self.follow_log();
        Ok(())
    }

    pub async fn set_frozen(&self, frozen: bool) -> Result<()> {
        Ok(if frozen { self.inner.pause().await } else { self.inner.unpause().await }?)
    }

    pub async fn exit_code(&self) -> Result<Option<i64>> {
        Ok(self.inner.exit_code().await?)
    }

    /// The stream ends when the container stops, and the next begins at the first line again.
    fn follow_log(&self) {
        let Some((log, sent)) = self.log.clone() else { return };
        let mut lines = self.inner.stderr(true).split(b'\n');
        tokio::spawn(async move {
            let mut sent = sent.lock().await;
            let mut read = 0;
            while let Ok(Some(line)) = lines.next_segment().await {
                read += 1;
                if read > *sent {
                    *sent = read;
                    let _ = log.send(String::from_utf8_lossy(&line).into_owned());
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_is_tried_unless_the_registry_is_out_of_reach() {
        let after = |status_code| {
            may_be_pulled(Some(Error::DockerResponseServerError { status_code, message: String::new() }))
        };
        assert_eq!([401, 404, 500].map(after), [true, true, false]);
    }
}
