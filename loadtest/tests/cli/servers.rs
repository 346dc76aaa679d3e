//! A Postgres or a Redis of a test's own, on loopback, which ends when it is dropped.
//!
//! They are local programs, or containers if `STAMPEDE_BACKEND=docker`. Every call blocks.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tempfile::TempDir;
use testcontainers::bollard::models::PortBinding;
use testcontainers::core::Mount;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};
use tokio::runtime::Runtime;

/// Of both servers. Distinctive, so that a test can search output for it.
pub const PASSWORD: &str = "s3cret-of-the-server";
const NOBODY: u32 = 65534;

pub struct Postgres {
    /// The superuser `postgres`, in the database `postgres`.
    pub url: String,
    server: Server,
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Each setting is `name=value`.
    pub fn start_with(settings: &[&str]) -> Self {
        let settings = ["fsync=off", "shared_buffers=16MB"].iter().chain(settings);
        let arguments: Vec<&str> = settings.flat_map(|setting| ["-c", setting]).collect();
        let url = |port| format!("postgres://postgres:{PASSWORD}@127.0.0.1:{port}/postgres");
        let answers = |port| block_on(async { PgConnection::connect(&url(port)).await.is_ok() });
        let server = match in_docker() {
            true => Server::container("POSTGRES_IMAGE", "postgres:17.6", 5432, &arguments, answers),
            false => Server::process(|folder, port| local_postgres(folder, port, &arguments), answers),
        };
        Self { url: url(server.port), server }
    }

    pub fn port(&self) -> u16 {
        self.server.port
    }

    /// Runs one or more statements on a new connection.
    pub fn execute(&self, sql: &str) -> Vec<PgRow> {
        let rows = block_on(async {
            let mut connection = PgConnection::connect(&self.url).await?;
            let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await?;
            connection.close().await.map(|()| rows)
        });
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The one `bigint` that a query returns.
    pub fn number(&self, sql: &str) -> i64 {
        self.execute(sql)[0].get(0)
    }
}

pub struct Redis {
    pub url: String,
    server: Server,
}

impl Redis {
    pub fn start() -> Self {
        let arguments = ["--save", "", "--requirepass", PASSWORD];
        let url = |port| format!("redis://:{PASSWORD}@127.0.0.1:{port}");
        let answers = |port| connect(&url(port)).is_ok();
        let local = |_: &Path, port: u16| {
            let mut command = Command::new(program("redis-server"));
            command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]).args(arguments);
            command
        };
        let server = match in_docker() {
            true => Server::container("REDIS_IMAGE", "redis:7.4.5", 6379, &arguments, answers),
            false => Server::process(local, answers),
        };
        Self { url: url(server.port), server }
    }

    pub fn port(&self) -> u16 {
        self.server.port
    }

    pub fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let answer =
            connect(&self.url).and_then(|mut redis| redis::cmd(words[0]).arg(&words[1..]).query(&mut redis));
        answer.unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }
}

fn connect(url: &str) -> redis::RedisResult<redis::Connection> {
    redis::Client::open(url)?.get_connection_with_timeout(Duration::from_secs(10))
}

/// Runs `work` to its end, from a plain test or an asynchronous one. Tasks that it spawns go on.
pub fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(work)).join().unwrap())
}

/// The limit only guards against hanging.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn in_docker() -> bool {
    env::var("STAMPEDE_BACKEND").is_ok_and(|backend| backend == "docker")
}

struct Server {
    port: u16,
    process: Option<(Child, TempDir)>,
    container: Option<ContainerAsync<GenericImage>>,
}

impl Server {
    fn process(command: impl Fn(&Path, u16) -> Command, answers: impl Fn(u16) -> bool) -> Self {
        let mut said = String::new();
        // Another test may take the port first.
        for _ in 0..3 {
            let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
            let log = folder.path().join("log");
            let file = File::create(&log).unwrap();
            let mut command = command(folder.path(), port);
            let child = command.current_dir(&folder).stdout(file.try_clone().unwrap()).stderr(file).spawn();
            let mut server = Self { port, process: Some((child.unwrap(), folder)), container: None };
            // Only its own word shows that the port is its own.
            let listens = || fs::read_to_string(&log).unwrap().contains("eady to accept connections");
            wait_until("the server answers", || server.ended() || listens() && answers(port));
            if !server.ended() {
                return server;
            }
            said = fs::read_to_string(&log).unwrap();
        }
        panic!("the server did not start:\n{said}");
    }

    fn container(
        variable: &str,
        image: &str,
        port: u16,
        arguments: &[&str],
        answers: impl Fn(u16) -> bool,
    ) -> Self {
        let image = env::var(variable).unwrap_or(image.into());
        let (name, tag) =
            image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((&image, "latest"));
        let request = GenericImage::new(name, tag)
            .with_env_var("POSTGRES_PASSWORD", PASSWORD)
            .with_mount(Mount::volume_mount("", "/var/lib/postgresql"))
            .with_cmd(arguments.iter().copied())
            .with_host_config_modifier(move |host| {
                let loopback = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: None };
                host.publish_all_ports = Some(false);
                host.port_bindings = Some([(format!("{port}/tcp"), Some(vec![loopback]))].into());
            });
        let container = block_on(request.start()).unwrap_or_else(|error| panic!("{image}: {error}"));
        let mut server = Self { port, process: None, container: Some(container) };
        server.port = block_on(server.container.as_ref().unwrap().get_host_port_ipv4(port)).unwrap();
        wait_until("the server answers", || answers(server.port));
        server
    }

    fn ended(&mut self) -> bool {
        self.process.as_mut().is_some_and(|(child, _)| child.try_wait().unwrap().is_some())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(container) = self.container.take() {
            let _ = block_on(container.rm());
        }
        if !self.ended()
            && let Some((child, _)) = &mut self.process
        {
            // Both end at once on this, and Postgres takes its backends and shared memory with it.
            let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGINT);
            let _ = child.wait();
        }
    }
}

fn local_postgres(folder: &Path, port: u16, arguments: &[&str]) -> Command {
    let command = |name| {
        let mut command = Command::new(program(name));
        // Postgres refuses to run as root.
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(folder).args(["-D", "data"]);
        command
    };
    if geteuid().is_root() {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    fs::write(folder.join("password"), PASSWORD).unwrap();
    fs::set_permissions(folder.join("password"), Permissions::from_mode(0o644)).unwrap();
    let options = ["--username=postgres", "--pwfile=password", "--auth=scram-sha-256"];
    let made =
        command("initdb").args(options).args(["--no-sync", "--no-locale", "-E", "UTF8"]).output().unwrap();
    assert!(made.status.success(), "initdb: {}", String::from_utf8_lossy(&made.stderr));
    let mut postgres = command("postgres");
    postgres.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]).args(arguments);
    postgres
}

/// On `PATH`, or where Debian keeps Postgres's programs.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists());
    let found = which::which(name).ok().or(debian.max());
    found.unwrap_or_else(|| panic!("install {name}, or set STAMPEDE_BACKEND=docker"))
}
