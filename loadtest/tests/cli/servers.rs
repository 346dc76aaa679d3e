//! A Postgres or a Redis of a test's own, started as the product starts them, which ends when it is dropped.
//!
//! They are local programs, or containers if `STAMPEDE_BACKEND=docker`. Every call blocks.

use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use stampede::rig::{Backend, Dependency, Launcher, Part};
use tokio::runtime::Runtime;

use crate::sharing;

/// Of both servers. Distinctive, so that a test can search output for it.
pub const PASSWORD: &str = "s3cret-of-the-server";

/// Starting a server blocks a thread, so this is not the runtime on which other tests' services answer.
static STARTING: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A container must be dropped within a runtime.
struct Started(Option<(Dependency, Launcher)>);

impl Started {
    /// Without settings it is a Redis.
    fn new(postgres: Option<Vec<String>>) -> Self {
        let in_docker = env::var("STAMPEDE_BACKEND").is_ok_and(|backend| backend == "docker");
        Self::on(if in_docker { Backend::Docker } else { Backend::Local }, postgres)
    }

    fn on(backend: Backend, postgres: Option<Vec<String>>) -> Self {
        sharing::share();
        let start = async move {
            let launcher = Launcher::new(backend, PASSWORD.into()).await?;
            let server = match postgres {
                Some(settings) => launcher.postgres(&settings).await?.0,
                None => launcher.redis().await?,
            };
            anyhow::Ok(Self(Some((server, launcher))))
        };
        block_on(STARTING.spawn(start)).unwrap().unwrap()
    }

    /// On a thread of its own, since the test's may be within a runtime.
    fn with_server(&self, act: impl AsyncFnOnce(&Dependency) -> anyhow::Result<()> + Send) {
        let acted = std::thread::scope(|scope| scope.spawn(|| STARTING.block_on(act(self.server()))).join());
        acted.unwrap().unwrap();
    }

    fn server(&self) -> &Dependency {
        &self.0.as_ref().unwrap().0
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        block_on(async { drop(self.0.take()) });
    }
}

pub struct Postgres {
    /// The superuser `postgres`, in the database `postgres`.
    pub url: String,
    started: Started,
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Whatever the backend, so that it is of the same version as this machine's `pg_dump`.
    pub fn local() -> Self {
        let started = Started::on(Backend::Local, Some(vec!["fsync=off".into()]));
        Self { url: started.server().url.clone(), started }
    }

    /// Each setting is `name=value`.
    pub fn start_with(settings: &[&str]) -> Self {
        let settings = ["fsync=off", "shared_buffers=16MB"].iter().chain(settings);
        let started = Started::new(Some(settings.map(ToString::to_string).collect()));
        Self { url: started.server().url.clone(), started }
    }

    pub fn port(&self) -> u16 {
        self.started.server().port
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
    started: Started,
}

impl Redis {
    pub fn start() -> Self {
        let started = Started::new(None);
        Self { url: started.server().url.clone(), started }
    }

    pub fn port(&self) -> u16 {
        self.started.server().port
    }

    pub fn kill(&self) {
        self.started.with_server(async |server| server.set_stopped(true).await);
    }

    pub fn set_frozen(&self, frozen: bool) {
        self.started.with_server(async |server| server.set_frozen(frozen).await);
    }

    pub fn ask<T: redis::FromRedisValue + Send>(&self, words: &[&str]) -> T {
        let answer = block_on(self.started.server().ask(redis::cmd(words[0]).arg(&words[1..])));
        answer.unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }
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
    stampede::rig::free_port().unwrap()
}
