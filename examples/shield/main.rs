//! stampede-cache on Redis, with its default strategy, `shield`.
//!
//! It loses no scenario of the audit. The safest settings tell it the size of the pool, and let it start
//! while Redis is away. The documentation of `Strategy::shield` says what it does not promise.

use std::env;
use std::fs::File;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Json, Router, http::StatusCode};
use serde::Deserialize;
use sqlx::PgPool;
use stampede_cache::{Cache, Strategy};

type Top = Vec<(String, i32, i64)>;
type App = State<(Cache<Top>, PgPool)>;

#[derive(Deserialize)]
struct Price {
    to: i32,
}

/// The service's own count, with which the audit's is compared.
fn count_load() -> anyhow::Result<()> {
    let mut loads = File::options().create(true).append(true).open(env::var("LOADS")?)?;
    Ok(loads.write_all(format!("{}\n", UNIX_EPOCH.elapsed()?.as_micros()).as_bytes())?)
}

async fn load_top(pool: PgPool) -> sqlx::Result<Top> {
    let mut connection = pool.acquire().await?;
    let _ = count_load();
    sqlx::query_as(include_str!("../top.sql")).fetch_all(&mut *connection).await
}

async fn top(State((cache, pool)): App) -> Result<Json<Top>, StatusCode> {
    let served = cache.get_with("top", || load_top(pool)).await;
    served.map(|served| Json(served.value.to_vec())).or(Err(StatusCode::SERVICE_UNAVAILABLE))
}

async fn price(State((cache, pool)): App, Query(Price { to }): Query<Price>) -> StatusCode {
    let committed = sqlx::query(include_str!("../price.sql")).bind(to).execute(&pool).await;
    match committed.is_ok() && cache.invalidate("top").await.is_ok() {
        true => StatusCode::NO_CONTENT,
        false => StatusCode::SERVICE_UNAVAILABLE,
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = PgPool::connect(&env::var("DATABASE_URL")?).await?;
    let mut builder = Cache::builder();
    if env::var("SETTINGS").is_ok_and(|settings| settings == "safest") {
        let size = pool.options().get_max_connections() as usize;
        builder = builder.strategy(Strategy::for_pool(size)).start_without_redis(true);
    }
    let ttl = Duration::from_secs(env::var("TTL")?.parse()?);
    let cache = builder.prefix("shop").redis_url(env::var("REDIS_URL")?).ttl(ttl).build().await?;

    let routes = Router::new().route("/top", get(top)).route("/price", post(price));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", env::var("PORT")?.parse()?)).await?;
    Ok(axum::serve(listener, routes.with_state((cache, pool))).await?)
}
