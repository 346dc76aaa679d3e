//! A Redis of the test's own, on loopback, which ends with it.

use std::env;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};

use redis::FromRedisValue;
use tempfile::TempDir;
use testcontainers::bollard::models::PortBinding;
use testcontainers::core::{IntoContainerPort, WaitFor};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};

use super::eventually;

const READY: &str = "Ready to accept connections";
const SENTINEL_READY: &str = "+monitor";

pub struct Server {
    pub port: u16,
    /// What follows `redis://` to log in, such as `:password@`.
    pub login: &'static str,
    _running: Running,
}

#[expect(dead_code, reason = "held so that they end with the server")]
enum Running {
    Process(Process, TempDir),
    Container(Box<ContainerAsync<GenericImage>>),
}

/// What a server had saved.
pub struct Snapshot(Vec<u8>);

impl Snapshot {
    /// The server as it would come back from a crash.
    pub async fn start(&self) -> Server {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("dump.rdb"), &self.0).unwrap();
        Server::local_in(folder, "--port {port}", "").await
    }
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Server {
    pub async fn start() -> Self {
        Self::configured("--port {port}", &[]).await
    }

    /// `{port}` in `options` is the port to listen on, and `{spare}` another. The server can read `files`.
    pub async fn configured(options: &str, files: &[PathBuf]) -> Self {
        match (env::var("REDIS_SERVER"), env::var("STAMPEDE_BACKEND").as_deref()) {
            (Ok(_), _) => Self::local(options, "").await,
            (_, Ok("docker")) => Self::container(options, files).await,
            _ => Self::local(options, "").await,
        }
    }

    /// A process under every backend, for servers that must reach each other and be reached at one address.
    pub async fn local(options: &str, file: &str) -> Self {
        Self::local_in(tempfile::tempdir().unwrap(), options, file).await
    }

    async fn local_in(folder: TempDir, options: &str, file: &str) -> Self {
        let program = &env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let options = &with_tls(options);
        let log = || fs::read_to_string(folder.path().join("log")).unwrap();
        // Another program may take a free port before the server does.
        for _ in 0..5 {
            let [port, spare] = [(); 2]
                .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
                .map(|listener| listener.local_addr().unwrap().port());
            fs::write(folder.path().join("redis.conf"), file).unwrap();
            let started = Command::new(program)
                .arg("redis.conf")
                .args(arguments(options, port, spare))
                .args(["--bind", "127.0.0.1"])
                .current_dir(&folder)
                .env("LC_ALL", "C")
                .stdout(File::create(folder.path().join("log")).unwrap())
                .spawn();
            let mut process = Process(started.unwrap_or_else(|error| {
                panic!("cannot run {program}: {error}. Install it, or set REDIS_SERVER. With STAMPEDE_BACKEND=docker, only the tests of failover need it")
            }));
            let is_ready = || log().contains(READY) || log().contains(SENTINEL_READY);
            eventually(|| is_ready() || process.0.try_wait().unwrap().is_some()).await;
            if is_ready() {
                return Self { port, login: "", _running: Running::Process(process, folder) };
            }
        }
        panic!("{program} did not start:\n{}", log());
    }

    async fn container(options: &str, files: &[PathBuf]) -> Self {
        let image = env::var("REDIS_IMAGE").unwrap_or("redis:7.4.5".into());
        let (name, tag) =
            image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((&image, "latest"));
        let mut request = GenericImage::new(name, tag)
            .with_exposed_port(6379.tcp())
            .with_wait_for(WaitFor::message_on_stdout(READY))
            .with_cmd(arguments(&format!("redis-server {options} --protected-mode no"), 6379, 6380))
            .with_host_config_modifier(|host| {
                let loopback = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: None };
                host.publish_all_ports = Some(false);
                host.port_bindings = Some([("6379/tcp".into(), Some(vec![loopback]))].into());
            });
        for file in files {
            request = request.with_copy_to(file.to_str().unwrap(), fs::read(file).unwrap());
        }
        let container = request.start().await.unwrap_or_else(|error| panic!("cannot start {image}: {error}"));
        let port = container.get_host_port_ipv4(6379).await.unwrap();
        Self { port, login: "", _running: Running::Container(Box::new(container)) }
    }

    pub fn url(&self) -> String {
        let host = env::var(CLUSTER_HOST).unwrap_or("127.0.0.1".into());
        format!("{}://{}{host}:{}", scheme(), self.login, self.port)
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        self.ask_words(&Vec::from_iter(command.split(' ')))
    }

    #[track_caller]
    pub fn ask_words<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub fn info(&self, field: &str) -> String {
        self.ask::<redis::InfoDict>("INFO").get(field).unwrap_or_default()
    }

    pub async fn replicate(&self, primary: &Self) {
        primary.ask::<()>("CONFIG SET repl-diskless-sync-delay 0");
        self.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
        eventually(|| self.info("master_link_status") == "up").await;
    }

    /// Only for a local process.
    pub fn snapshot(&self) -> Snapshot {
        self.ask::<()>("SAVE");
        let (_, folder): (String, String) = self.ask("CONFIG GET dir");
        Snapshot(fs::read(PathBuf::from(folder).join("dump.rdb")).unwrap())
    }

    /// Makes the user `app`, and returns its password and name as a URL has them.
    pub fn user(&self, rules: &str) -> &'static str {
        self.ask::<()>(&format!("ACL SETUSER app reset on >s3cret {rules}"));
        "app:s3cret@"
    }

    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.ask(&format!("KEYS {pattern}"))
    }

    /// The owner of this key's lock.
    pub fn holder(&self, key: &str) -> Option<String> {
        self.ask(&format!("GET stampede:{{k:{key}}}:lock"))
    }

    /// Does to a lock what the end of its lease would.
    pub fn lapse(&self, key: &str) {
        assert!(self.ask::<bool>(&format!("DEL stampede:{{k:{key}}}:lock")), "nobody held {key}");
    }

    /// The commands run so far, those within scripts included.
    pub fn commands(&self) -> usize {
        let stats: redis::InfoDict = self.ask("INFO stats");
        stats.get("total_commands_processed").unwrap()
    }
}

/// Names a folder of certificates. In a process that has it, every local server speaks only TLS.
pub const CERTIFICATES: &str = "STAMPEDE_TEST_CERTIFICATES";

/// The name by which a Cluster is reached, if not by its address.
pub const CLUSTER_HOST: &str = "STAMPEDE_TEST_CLUSTER_HOST";

pub fn scheme() -> &'static str {
    if env::var(CERTIFICATES).is_ok() { "rediss" } else { "redis" }
}

fn with_tls(options: &str) -> String {
    let Ok(folder) = env::var(CERTIFICATES) else { return options.into() };
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let tls = format!(
        "--port 0 --tls-port {{port}} --tls-auth-clients no --tls-replication yes --tls-cluster yes \
         --tls-cert-file {folder}/redis.pem --tls-key-file {folder}/redis.key --tls-ca-cert-file {folder}/ca.pem"
    );
    options.replace("--port {port}", &tls)
}

fn arguments(options: &str, port: u16, spare: u16) -> Vec<String> {
    let options = options.replace("{port}", &port.to_string()).replace("{spare}", &spare.to_string());
    options.split_whitespace().chain(["--save", ""]).map(Into::into).collect()
}
