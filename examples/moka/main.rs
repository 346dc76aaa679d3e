//! moka's asynchronous cache, in each process's memory.
//!
//! What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`,
//! `caller-leaves` and `retry-storm`):
//!
//! - Every herd: Each process has its own cache, and fills it with one query.
//! - `origin-down`: `time_to_live` drops the value, so callers wait for a load that cannot reach Postgres,
//!   until they time out.
//! - `write-warm`, `write-race`, `write-after-outage`, `holder-pauses`: `invalidate` reaches only the process
//!   that handled the write. Even there, a running load stores its result afterwards.
//!
//! Use `try_get_with` or `get_with`, which merge concurrent loads of a key, and not `get` and then `insert`.
//! The load runs in the first caller's future. If that is dropped, a waiter starts the query again, hence the
//! fourth query in `caller-leaves`.

use std::env;
use std::fs::File;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Json, Router, http::StatusCode};
use moka::future::Cache;
use serde::Deserialize;
use sqlx::PgPool;

type Top = Vec<(String, i32, i64)>;
type App = State<(Cache<&'static str, Top>, PgPool)>;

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
    cache.try_get_with("top", load_top(pool)).await.map(Json).or(Err(StatusCode::SERVICE_UNAVAILABLE))
}

async fn price(State((cache, pool)): App, Query(Price { to }): Query<Price>) -> StatusCode {
    if sqlx::query(include_str!("../price.sql")).bind(to).execute(&pool).await.is_err() {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    cache.invalidate("top").await;
    StatusCode::NO_CONTENT
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = PgPool::connect(&env::var("DATABASE_URL")?).await?;
    let ttl = Duration::from_secs(env::var("TTL")?.parse()?);
    let cache = Cache::builder().time_to_live(ttl).build();

    let routes = Router::new().route("/top", get(top)).route("/price", post(price));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", env::var("PORT")?.parse()?)).await?;
    Ok(axum::serve(listener, routes.with_state((cache, pool))).await?)
}
