//! The service that the audits are aimed at. It is this test program, started again with `SHOP` set.
//!
//! `SHOP` names a strategy, and then any of: `lease=MS`, `ttl=MS`, `members` (needs a sign-in), `own-entry` (one
//! for each session), `slow=MS` (for every request, one at a time), `forgets` (a write leaves the cache alone),
//! `null` (a reader that would wait gets `null`), `memory` (no Redis), `early` (refreshes ahead),
//! `job=1` (also loads on a timer), `nested` (a second cache, without a lock, around the first), `slow-write=MS`.
//! It appends the time of each load to `loads`.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{Query, State};
use axum::http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use redis::AsyncCommands;
use serde_json::{Value, json};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use stampede_cache::{Cache, Early, Strategy};

pub const PASSWORD: &str = "correct horse & battery";

struct Shop {
    options: HashMap<String, u64>,
    cache: Cache<Vec<(String, i32, i64)>>,
    pool: PgPool,
    turn: tokio::sync::Mutex<()>,
}

/// The shell command that starts it.
pub fn command(shop: &str) -> String {
    let program = std::env::current_exe().unwrap();
    format!("SHOP=\"{shop}\" exec '{}' --ignored --exact audit::shop::serve --nocapture", program.display())
}

#[tokio::test]
#[ignore = "it is no test, but the service that the audit's tests start"]
async fn serve() {
    let Ok(words) = std::env::var("SHOP") else { return };
    let mut words = words.split(' ').map(|word| word.split_once('=').unwrap_or((word, "0")));
    let mut strategy = Strategy::named(words.next().unwrap().0).unwrap();
    let options: HashMap<_, _> =
        words.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect();
    let time = |name: &str| options.get(name).copied().map(Duration::from_millis);
    strategy.lease = time("lease").unwrap_or(strategy.lease);
    strategy.ttl = time("ttl").unwrap_or(strategy.ttl);
    // Lives of a few seconds would be refreshed early all the time, and must end when `--fresh-for` says.
    strategy.jitter = 0.0;
    strategy.early = if options.contains_key("early") { Early::Background } else { Early::Off };
    let cache = if options.contains_key("memory") {
        Cache::builder()
    } else {
        Cache::builder().redis_url(variable("REDIS_URL"))
    };
    let pool = PgPoolOptions::new().max_connections(5).acquire_timeout(Duration::from_secs(1));
    let cache = cache.strategy(strategy).build().await.unwrap();
    // No panic: the audit repeats a service's last words, and the tests look for panics in what it prints.
    let pool = pool.connect(&variable("DATABASE_URL")).await.unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(1)
    });
    let shop = Shop { cache, pool, options, turn: tokio::sync::Mutex::default() };
    if shop.options.get("job") == Some(&1) {
        tokio::spawn(job(shop.pool.clone()));
    }
    let routes =
        Router::new().route("/top", get(top)).route("/price", post(price)).route("/login", post(login));
    let listener = stampede_service::listen(format!("127.0.0.1:{}", variable("PORT")).parse().unwrap());
    axum::serve(listener.unwrap(), routes.with_state(Arc::new(shop))).await.unwrap();
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap()
}

async fn load(pool: PgPool) -> sqlx::Result<Vec<(String, i32, i64)>> {
    let mut connection = pool.acquire().await?;
    let loads = std::fs::File::options().create(true).append(true).open("loads");
    loads?.write_all(format!("{}\n", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros()).as_bytes())?;
    sqlx::query_as(include_str!("../../../../examples/top.sql")).fetch_all(&mut *connection).await
}

async fn job(pool: PgPool) {
    for _ in 0..10 {
        load(pool.clone()).await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn top(State(shop): State<Arc<Shop>>, headers: HeaderMap) -> Result<Json<Value>, StatusCode> {
    let session = shop.session(&headers).await?;
    if let Some(slow) = shop.options.get("slow") {
        let _turn = shop.turn.lock().await;
        tokio::time::sleep(Duration::from_millis(*slow)).await;
    }
    let key = if shop.options.contains_key("own-entry") { format!("top:{session}") } else { "top".into() };
    let is_outer_miss =
        shop.options.contains_key("nested") && !sessions().await?.exists("outer").await.unwrap_or(true);
    if is_outer_miss {
        sqlx::query("SELECT count(*) FROM products").execute(&shop.pool).await.unwrap();
    }
    let pool = shop.pool.clone();
    let served = shop.cache.get_with(&key, move || load(pool.clone())).await;
    let served = served.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    if is_outer_miss {
        let _: () = sessions().await?.set("outer", 1).await.unwrap();
    }
    let is_null = shop.options.contains_key("null") && served.source == stampede_cache::Source::Shared;
    Ok(Json(json!({ "top": (!is_null).then_some(&*served.value) })))
}

async fn price(
    State(shop): State<Arc<Shop>>,
    Query(query): Query<HashMap<String, i32>>,
    headers: HeaderMap,
) -> Result<(), StatusCode> {
    shop.session(&headers).await?;
    tokio::time::sleep(Duration::from_millis(shop.options.get("slow-write").copied().unwrap_or(0))).await;
    let update = sqlx::query(include_str!("../../../../examples/price.sql")).bind(query["to"]);
    update.execute(&shop.pool).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    if shop.options.contains_key("forgets") {
        return Ok(());
    }
    shop.cache.invalidate("top").await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

/// Gives a cookie and a token, which are kept in Redis. It prints both, as a careless service would.
async fn login(Json(given): Json<Value>) -> Result<impl IntoResponse, StatusCode> {
    let (cookie, token) =
        (format!("id=cookie-{}", rand::random::<u64>()), format!("token-{}", rand::random::<u64>()));
    println!("{given} gets {cookie} and {token}");
    if given["password"] != PASSWORD {
        return Err(StatusCode::FORBIDDEN);
    }
    let _: () = sessions().await?.set(&cookie, format!("Bearer {token}")).await.unwrap();
    Ok(([(SET_COOKIE, format!("{cookie}; HttpOnly"))], Json(json!({ "token": token }))))
}

async fn sessions() -> Result<redis::aio::MultiplexedConnection, StatusCode> {
    let client = redis::Client::open(variable("REDIS_URL") + "/3").unwrap();
    client.get_multiplexed_async_connection().await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

impl Shop {
    async fn session(&self, headers: &HeaderMap) -> Result<String, StatusCode> {
        if !self.options.contains_key("members") {
            return Ok(String::new());
        }
        let header =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).ok_or(StatusCode::UNAUTHORIZED);
        let known: Option<String> = sessions().await?.get(header(COOKIE)?).await.ok().flatten();
        known.filter(|known| header(AUTHORIZATION) == Ok(known)).ok_or(StatusCode::UNAUTHORIZED)
    }
}
