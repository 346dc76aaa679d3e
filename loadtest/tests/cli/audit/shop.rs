//! The service that the audits are aimed at. It is this test program, started again with `SHOP` set.
//!
//! `SHOP` names a strategy, and then any of: `lease=MS`, `ttl=MS`, `members` (needs a sign-in), `own-entry` (one
//! for each session), `slow=MS` (for every request, one at a time),
//! `null` (a reader that would wait gets `null`), `memory` (no Redis), `early` (refreshes ahead),
//! `job=1` (also loads on a timer), `slow-write=MS`.
//! `gzip` compresses its answers, and `gzip=1` does not say so.
//! `waits` (for Redis, without a timeout), `careless` (with its keys and SQL), `xsrf` (signs in as Laravel does),
//! `lazy` (connects on demand), `checks-users` (in Postgres), `needs-tables` and `makes-table` (as it starts), and
//! `migrate` (makes the tables, empties Redis and exits). With `PRIMARY_URL` set, it writes to that database,
//! and with `brief-writes` it does not connect until then.
//! Of `/products/ID`: `two-sorts` (most have another query than the first), `stand-in` (a miss gets an empty name,
//! and is filled later unless another fill is running), and `featured=ID` (each request runs the fill's query for that
//! product, or with 0 for its own mirror image). Product 77 has no name, and the others have a field that is filled by chance.
//! It appends the time of each load to `loads`, and makes the file `logins` at a sign-in.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::extract::{Path, Query, State};
use axum::http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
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
    primary: PgPool,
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
    // The audit repeats a service's last words, and the tests look for panics in what it prints.
    std::panic::set_hook(Box::new(|why| eprintln!("{}", why.payload_as_str().unwrap_or_default())));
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
        Cache::builder().prefix("shop").redis_url(variable("REDIS_URL"))
    };
    let pool = PgPoolOptions::new().max_connections(5).acquire_timeout(Duration::from_secs(1));
    let cache = cache.strategy(strategy).build().await.unwrap();
    let pool = connect(pool, &options).await.unwrap();
    if options.contains_key("migrate") {
        let _: () = sessions().await.unwrap().flushall().await.unwrap();
        return;
    }
    let primary = match std::env::var("PRIMARY_URL") {
        Ok(url) if options.contains_key("brief-writes") => {
            PgPoolOptions::new().acquire_timeout(Duration::from_secs(1)).connect_lazy(&url).unwrap()
        }
        Ok(url) => PgPool::connect(&url).await.unwrap(),
        Err(_) => pool.clone(),
    };
    let shop = Shop { cache, pool, primary, options, turn: tokio::sync::Mutex::default() };
    if shop.options.get("job") == Some(&1) {
        tokio::spawn(job(shop.pool.clone()));
    }
    let routes = Router::new()
        .route("/top", get(top))
        .route("/products/{id}", get(product))
        .route("/price", post(price))
        .route("/login", post(login))
        .route("/form", get(form));
    let listener = stampede_service::listen(format!("127.0.0.1:{}", variable("PORT")).parse().unwrap());
    let gzip = shop.options.get("gzip").copied();
    let routes = super::encodings::compressing(routes.with_state(Arc::new(shop)), gzip);
    axum::serve(listener.unwrap(), routes).await.unwrap();
}

async fn connect(pool: PgPoolOptions, options: &HashMap<String, u64>) -> sqlx::Result<PgPool> {
    let pool = pool.connect_lazy(&variable("DATABASE_URL"))?;
    if options.contains_key("lazy") {
        return Ok(pool);
    }
    // On a busy machine, the first connection can take longer than a request may wait for one.
    let began = Instant::now();
    while let Err(error) = pool.acquire().await {
        if !matches!(error, sqlx::Error::PoolTimedOut) || began.elapsed() > Duration::from_secs(4) {
            return Err(error);
        }
    }
    let work = [
        ("needs-tables", "SELECT FROM products"),
        ("makes-table", "CREATE TABLE IF NOT EXISTS migrated ()"),
        ("migrate", "CREATE TABLE migrated ()"),
        ("migrate", include_str!("../../../../examples/schema.sql")),
    ];
    for (_, sql) in work.into_iter().filter(|(option, _)| options.contains_key(*option)) {
        sqlx::raw_sql(sql).execute(&pool).await?;
    }
    Ok(pool)
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap()
}

async fn load(pool: PgPool) -> sqlx::Result<Vec<(String, i32, i64)>> {
    let mut connection = pool.acquire().await?;
    count_load()?;
    sqlx::query_as(include_str!("../../../../examples/top.sql")).fetch_all(&mut *connection).await
}

fn count_load() -> std::io::Result<()> {
    let loads = std::fs::File::options().create(true).append(true).open("loads");
    loads?.write_all(format!("{}\n", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros()).as_bytes())
}

async fn product(State(shop): State<Arc<Shop>>, Path(id): Path<i32>) -> Result<Json<Value>, StatusCode> {
    let sql = match id {
        6.. if shop.options.contains_key("two-sorts") => {
            "SELECT upper(name), id, 0::int8 FROM catalog WHERE id = $1"
        }
        _ => "SELECT name, id, 0::int8 FROM catalog WHERE id = $1",
    };
    let load = move |pool: PgPool| async move {
        let mut connection = pool.acquire().await?;
        count_load()?;
        sqlx::query_as(sql).bind(id).fetch_all(&mut *connection).await
    };
    let pool = shop.pool.clone();
    let key = format!("product:{id}");
    if let Some(featured) = shop.options.get("featured") {
        let other = if *featured > 0 { *featured as i32 } else { 2001 - id };
        sqlx::query(sql).bind(other).execute(&pool).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    }
    if shop.options.contains_key("stand-in") && shop.cache.peek(&key).await.is_none() {
        tokio::spawn(async move {
            let Ok(_turn) = shop.turn.try_lock() else { return };
            let _ = shop.cache.get_with(&key, move || load(pool.clone())).await;
        });
        return Ok(Json(json!({ "name": "" })));
    }
    let served = shop.cache.get_with(&key, move || load(pool.clone())).await;
    let rows = served.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?.value;
    let name = &rows.first().ok_or(StatusCode::NOT_FOUND)?.0;
    let offer = rand::random_bool(0.5).then_some("half price");
    Ok(Json(if id == 77 { json!({ "name": "" }) } else { json!({ "name": name, "offer": offer }) }))
}

async fn job(pool: PgPool) {
    loop {
        load(pool.clone()).await.unwrap();
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
}

async fn top(State(shop): State<Arc<Shop>>, headers: HeaderMap) -> Result<Json<Value>, StatusCode> {
    let session = shop.session(&headers).await?;
    if let Some(slow) = shop.options.get("slow") {
        let _turn = shop.turn.lock().await;
        tokio::time::sleep(Duration::from_millis(*slow)).await;
    }
    if shop.options.contains_key("waits") {
        let _: bool = sessions().await?.exists("top").await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    }
    if shop.options.contains_key("careless") {
        return careless(&shop).await;
    }
    let key = if shop.options.contains_key("own-entry") { format!("top:{session}") } else { "top".into() };
    let pool = shop.pool.clone();
    let served = shop.cache.get_with(&key, move || load(pool.clone())).await;
    let served = served.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let is_null = shop.options.contains_key("null") && served.source == stampede_cache::Source::Shared;
    Ok(Json(json!({ "top": (!is_null).then_some(&*served.value) })))
}

async fn careless(shop: &Shop) -> Result<Json<Value>, StatusCode> {
    let key = format!("cart:zqann@example.com:550e8400-e29b-41d4-a716-446655440000:{}", variable("TENANT"));
    let mut redis = sessions().await?;
    if !redis.exists(&key).await.unwrap_or(true) {
        let sql = "SELECT count(*) AS \"\u{1b}[J zqtenant\" FROM products";
        sqlx::query(sql).execute(&shop.pool).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        let _: () = redis.set(&key, 1).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    }
    Ok(Json(json!({ "top": 1 })))
}

async fn price(
    State(shop): State<Arc<Shop>>,
    Query(query): Query<HashMap<String, i32>>,
    headers: HeaderMap,
) -> Result<(), StatusCode> {
    shop.session(&headers).await?;
    tokio::time::sleep(Duration::from_millis(shop.options.get("slow-write").copied().unwrap_or(0))).await;
    let update = sqlx::query(include_str!("../../../../examples/price.sql")).bind(query["to"]);
    update.execute(&shop.primary).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    shop.cache.invalidate("top").await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

async fn form() -> impl IntoResponse {
    AppendHeaders([(SET_COOKIE, "XSRF-TOKEN=proof%3D%3D; path=/")])
}

/// Gives a cookie and a token, which are kept in Redis. It prints both, as a careless service would.
async fn login(
    State(shop): State<Arc<Shop>>,
    headers: HeaderMap,
    Json(given): Json<Value>,
) -> Result<impl IntoResponse, StatusCode> {
    std::fs::write("logins", "").unwrap();
    let has_xsrf = shop.options.contains_key("xsrf");
    if has_xsrf && headers["x-xsrf-token"] != "proof==" {
        return Err(StatusCode::FORBIDDEN);
    }
    let (cookie, token) =
        (format!("id=cookie-{}", rand::random::<u64>()), format!("token-{}", rand::random::<u64>()));
    println!("{given} gets {cookie} and {token}");
    if given["password"] != PASSWORD {
        return Err(StatusCode::FORBIDDEN);
    }
    let _: () = sessions().await?.set(&cookie, format!("Bearer {token}")).await.unwrap();
    // A request's cookies must be the session's alone, so this one must not come back.
    let deleted =
        has_xsrf.then(|| "XSRF-TOKEN=deleted; expires=Thu, 01 Jan 1970 00:00:01 GMT; path=/".to_owned());
    let cookies = deleted.into_iter().chain([format!("{cookie}; HttpOnly")]).map(|line| (SET_COOKIE, line));
    Ok((AppendHeaders(cookies), Json(json!({ "token": token }))))
}

async fn sessions() -> Result<redis::aio::MultiplexedConnection, StatusCode> {
    let client = redis::Client::open(variable("REDIS_URL") + "/3").unwrap();
    let patient = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client
        .get_multiplexed_async_connection_with_config(&patient)
        .await
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

impl Shop {
    async fn session(&self, headers: &HeaderMap) -> Result<String, StatusCode> {
        if !self.options.contains_key("members") {
            return Ok(String::new());
        }
        let header =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).ok_or(StatusCode::UNAUTHORIZED);
        if self.options.contains_key("checks-users") {
            let user = sqlx::query("SELECT $1").bind(header(AUTHORIZATION)?);
            user.execute(&self.pool).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        }
        let known: Option<String> = sessions().await?.get(header(COOKIE)?).await.ok().flatten();
        known.filter(|known| header(AUTHORIZATION) == Ok(known)).ok_or(StatusCode::UNAUTHORIZED)
    }
}
