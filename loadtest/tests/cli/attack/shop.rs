//! Someone else's service: a cached query, with or without a lock, that keeps the true count of its queries.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::servers::{Postgres, Redis, block_on};

const QUERY: &str = "SELECT count(*) FROM orders, (SELECT pg_sleep($1)) AS delay";

pub struct Backend {
    pub postgres: Postgres,
    pub redis: Redis,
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
        Self { postgres, redis: Redis::start() }
    }

    pub fn expire(&self) -> String {
        format!("--redis-url {} --expire top", self.redis.url)
    }

    pub fn count(&self) -> String {
        format!("--database-url {} --match 'from  ORDERS'", self.postgres.url)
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

    pub fn queries(&self) -> u64 {
        self.state.queries.lock().unwrap().0
    }
}

impl State {
    async fn top(self: Arc<Self>) {
        self.requests.fetch_add(1, SeqCst);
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
            _ if self.is_cached().await => {}
            Guard::None => self.load().await,
            Guard::Lock => {
                let _turn = self.loading.lock().await;
                if !self.is_cached().await {
                    self.load().await;
                }
            }
        }
    }

    async fn is_cached(&self) -> bool {
        self.redis.clone().exists("top").await.unwrap()
    }

    async fn load(&self) {
        let began = Instant::now();
        sqlx::query(QUERY).bind(self.kind.delay).execute(&self.pool).await.unwrap();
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
            "queries_total{{query=\"top\"}} {count}\nqueries_total{{query=\"other\"}} {}\n\
             query_seconds_count {count}\nquery_seconds_sum {seconds}\n",
            self.requests.load(SeqCst)
        )
    }
}
