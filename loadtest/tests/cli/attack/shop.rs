//! Someone else's service: a cached query, with or without a lock, that keeps the true count of its queries.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool, SqlSafeStr, Type};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::servers::{Postgres, Redis, block_on};

const QUERY: &str = r#"SELECT count(*) FROM "public"."orders", (SELECT pg_sleep($1)) AS delay"#;

pub struct Backend {
    pub postgres: Postgres,
    pub redis: Redis,
    /// A lock that all of its shops share.
    shared: Arc<tokio::sync::Mutex<()>>,
}

impl Backend {
    pub fn plain() -> Self {
        Self::around(Postgres::start())
    }

    pub fn with_statistics() -> Self {
        let postgres = Postgres::start_with(&["shared_preload_libraries=pg_stat_statements"]);
        postgres.execute("CREATE EXTENSION pg_stat_statements");
        Self::around(postgres)
    }

    fn around(postgres: Postgres) -> Self {
        postgres
            .execute("CREATE TABLE orders AS SELECT generate_series(1, 100) AS id; CREATE TABLE other ()");
        Self { postgres, redis: Redis::start(), shared: Arc::default() }
    }

    pub fn expire(&self) -> String {
        format!("--redis-url {} --expire top", self.redis.url)
    }

    pub fn count(&self) -> String {
        format!("--database-url {} --match 'from  ORDERS'", self.postgres.url)
    }

    /// A page that deletes the key, and a command that asks for it.
    pub fn purge(&self) -> (Web, String) {
        let client = redis::Client::open(&*self.redis.url).unwrap();
        let web = serve(Router::new().fallback(async move || {
            redis::cmd("DEL").arg("top").exec(&mut client.get_connection().unwrap()).unwrap();
        }));
        let command = format!("curl -sf --noproxy 127.0.0.1 {}", web.url);
        (web, command)
    }

    /// The flags that delete the key and count its query, for these shops.
    pub fn flags(&self, shops: &[Shop]) -> String {
        let urls: Vec<&str> = shops.iter().map(|shop| &*shop.top).collect();
        format!("{} {} {}", urls.join(" "), self.expire(), self.count())
    }

    /// Another client, which runs `sql` again and again until this is dropped.
    pub fn other_client(&self, sql: &'static str) -> AbortOnDropHandle<()> {
        let pool = block_on(PgPool::connect(&self.postgres.url)).unwrap();
        let client = async move {
            loop {
                sqlx::query(sql).execute(&pool).await.unwrap();
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        block_on(async { Some(AbortOnDropHandle::new(tokio::spawn(client))) }).unwrap()
    }

    /// Makes a role with no privilege, and returns its URL.
    pub fn role(&self, name: &str) -> String {
        self.postgres.execute(&format!("CREATE ROLE {name} LOGIN PASSWORD 'of-the-role'"));
        format!("postgres://{name}:of-the-role@127.0.0.1:{}/postgres", self.postgres.port())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    None,
    /// One load at a time in this instance.
    Lock,
    /// Kept in memory for this long, then served stale while one load runs.
    Stale(Duration),
    /// Everyone who missed takes the lock in turn, and loads without looking again.
    NoSecondLook,
    /// One reader of each instance takes the shared lock, and loads without looking again.
    InstancesInTurn,
    /// Those who find the lock taken are answered with this body.
    StandIn(&'static str),
    /// The first six misses each queue a load for one worker, who rests this long after each. All wait for the first.
    Queue(Duration),
    /// A lock, whose holder also runs this statement before its query.
    After(&'static str),
    /// A lock, whose holder prepares the query on a new connection, looks something up, and only then runs it.
    Preparing,
    /// A lock, whose holder's first try is cancelled.
    Impatient,
}

#[derive(Clone, Copy)]
pub struct Kind {
    pub guard: Guard,
    pub delay: f64,
    pub pool: u32,
}

pub const LOCKED: Kind = Kind { guard: Guard::Lock, delay: 0.6, pool: 4 };
pub const QUICK_LOCKED: Kind = Kind { delay: 0.0, ..LOCKED };
pub const QUICK_UNPROTECTED: Kind = Kind { guard: Guard::None, ..QUICK_LOCKED };

/// A router on a port of its own.
pub struct Web {
    pub url: String,
    pub port: u16,
    _task: AbortOnDropHandle<()>,
}

pub fn serve(router: Router) -> Web {
    block_on(async {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener: TcpListener = socket.listen(1024).unwrap();
        let port = listener.local_addr().unwrap().port();
        let task = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Web { url: format!("http://127.0.0.1:{port}"), port, _task: AbortOnDropHandle::new(task) }
    })
}

pub struct Shop {
    pub web: Web,
    /// The cached endpoint.
    pub top: String,
    state: Arc<State>,
}

struct State {
    kind: Kind,
    pool: PgPool,
    redis: MultiplexedConnection,
    loading: Arc<tokio::sync::Mutex<()>>,
    shared: Arc<tokio::sync::Mutex<()>>,
    jobs: AtomicU64,
    filled: Mutex<Option<Instant>>,
    requests: AtomicU64,
    /// How many queries have ended, and the seconds that they took.
    queries: Mutex<(u64, f64)>,
}

impl Shop {
    pub fn start(backend: &Backend, kind: Kind) -> Self {
        let state = Arc::new(block_on(async {
            let pool = PgPoolOptions::new().max_connections(kind.pool).connect(&backend.postgres.url);
            let redis = redis::Client::open(&*backend.redis.url).unwrap();
            let patient =
                redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
            State {
                kind,
                pool: pool.await.unwrap(),
                redis: redis.get_multiplexed_async_connection_with_config(&patient).await.unwrap(),
                loading: Arc::default(),
                shared: backend.shared.clone(),
                jobs: AtomicU64::default(),
                filled: Mutex::default(),
                requests: AtomicU64::default(),
                queries: Mutex::default(),
            }
        }));
        type Shared = axum::extract::State<Arc<State>>;
        let router = Router::new()
            .route("/top", get(async |state: Shared| state.0.top().await))
            .route("/metrics", get(async |state: Shared| state.metrics()))
            .route("/healthz", get(async || "well"));
        let web = serve(router.with_state(state.clone()));
        Self { top: format!("{}/top", web.url), web, state }
    }

    /// Requests to the cached endpoint so far.
    pub fn requests(&self) -> u64 {
        self.state.requests.load(SeqCst)
    }

    /// A shop whose entry is cached already, so that all of its queries are the herd's.
    pub fn warm(backend: &Backend, kind: Kind) -> Self {
        backend.redis.ask::<()>(&["SET", "top", "1"]);
        Self::start(backend, kind)
    }

    pub fn queries(&self) -> u64 {
        self.state.queries.lock().unwrap().0
    }
}

impl State {
    /// No two answers are the same.
    async fn top(self: Arc<Self>) -> Result<String, StatusCode> {
        let number = self.requests.fetch_add(1, SeqCst);
        let whole = format!(r#"{{"top":{:?},"request":"r{number}"}}"#, vec![7; 1 + number as usize % 40]);
        let was_cached =
            self.redis.clone().exists("top").await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        Ok(self.read(was_cached).await.map_or(whole, Into::into))
    }

    /// Returns the stand-in, if that is the answer.
    async fn read(self: Arc<Self>, was_cached: bool) -> Option<&'static str> {
        let age = || self.filled.lock().unwrap().map(|filled| filled.elapsed());
        match self.kind.guard {
            Guard::Stale(_) if age().is_none() => self.load().await,
            Guard::Stale(life) => {
                if let Ok(turn) = self.loading.clone().try_lock_owned()
                    && age() >= Some(life)
                {
                    tokio::spawn(async move {
                        self.load().await;
                        drop(turn);
                    });
                }
            }
            _ if was_cached => {}
            Guard::None => self.load().await,
            Guard::NoSecondLook => self.load_in_turn().await,
            Guard::StandIn(body) => match self.loading.try_lock() {
                Ok(_turn) => self.load().await,
                Err(_) => return Some(body),
            },
            Guard::Queue(rest) => {
                if self.jobs.fetch_add(1, SeqCst) < 6 {
                    let state = self.clone();
                    tokio::spawn(async move {
                        let _worker = state.shared.lock().await;
                        state.load().await;
                        tokio::time::sleep(rest).await;
                    });
                }
                while !self.is_cached().await {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
            guard => {
                let _turn = self.loading.lock().await;
                match guard {
                    _ if self.is_cached().await => {}
                    Guard::InstancesInTurn => self.load_in_turn().await,
                    _ => self.load().await,
                }
            }
        }
        None
    }

    async fn load_in_turn(&self) {
        let _turn = self.shared.lock().await;
        self.load().await;
    }

    async fn query(&self) -> sqlx::Result<()> {
        let mut connection = self.pool.acquire().await?;
        match self.kind.guard {
            Guard::After(other) => connection.execute(other).await.map(drop)?,
            Guard::Preparing => {
                connection.close_on_drop();
                connection
                    .prepare_with(QUERY.into_sql_str(), &[<f64 as Type<sqlx::Postgres>>::type_info()])
                    .await?;
                connection.execute("SELECT pg_sleep(0.05) FROM pg_type LIMIT 1").await?;
            }
            Guard::Impatient => {
                connection.execute("SET statement_timeout = 1500").await?;
                sqlx::query(QUERY).bind(5.0).execute(&mut *connection).await.unwrap_err();
                self.queries.lock().unwrap().0 += 1;
                connection.execute("RESET statement_timeout").await?;
            }
            _ => {}
        }
        sqlx::query(QUERY).bind(self.kind.delay).execute(&mut *connection).await?;
        // As many pools do, which leaves no trace of the query in the session.
        connection.execute("RESET ALL").await.map(drop)
    }

    async fn is_cached(&self) -> bool {
        self.redis.clone().exists("top").await.unwrap()
    }

    async fn load(&self) {
        let began = Instant::now();
        self.query().await.unwrap();
        {
            let (count, seconds) = &mut *self.queries.lock().unwrap();
            (*count, *seconds) = (*count + 1, *seconds + began.elapsed().as_secs_f64());
        }
        let () = self.redis.clone().set("top", 1).await.unwrap();
        *self.filled.lock().unwrap() = Some(Instant::now());
    }

    fn metrics(&self) -> String {
        let (count, seconds) = *self.queries.lock().unwrap();
        format!(
            "queries_total{{query=\"top\"}} {count}\nqueries_total{{query=\"other\"}} {0}\n\
             query_seconds_count {count}\nquery_seconds_sum {seconds}\nhttp_requests_total {0}\n",
            self.requests.load(SeqCst)
        )
    }
}
