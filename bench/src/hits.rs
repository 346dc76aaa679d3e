//! Four routes that differ only in where they get the same body.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use redis::AsyncCommands;
use redis::IntoConnectionInfo;
use redis::io::tcp::TcpSettings;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use stampede_cache::{Cache, Strategy};
use tokio::net::TcpSocket;

pub const KEY: &str = "trending";
/// As many as wrk has connections, so that no request waits for one.
const POOL_SIZE: usize = 64;

pub type Json = Box<RawValue>;

struct Sources {
    constant: Bytes,
    shield: Cache<Json>,
    naive: Cache<Json>,
    pool: deadpool_redis::Pool,
}

/// Twenty products, about a kilobyte.
pub fn body() -> Result<Json> {
    let product = |id: u32| json!({ "id": id, "name": format!("Product number {id}"), "sold": 9000 / id });
    Ok(to_raw_value(&(1..=20).map(product).collect::<Vec<_>>())?)
}

/// A cache that holds the body for longer than any benchmark runs.
pub async fn filled(strategy: Strategy, redis_url: &str) -> Result<Cache<Json>> {
    let builder = Cache::builder().prefix(strategy.name).strategy(strategy);
    let cache = builder.ttl(Duration::from_secs(3600)).redis_url(redis_url).build().await?;
    let body = body()?;
    cache.get_with(KEY, || async { io::Result::Ok(body) }).await?;
    Ok(cache)
}

/// The loader of every timed read, so that a miss is an error and cannot pass for a hit.
pub async fn miss() -> io::Result<Json> {
    Err(io::Error::other("the entry was not cached"))
}

pub async fn serve(redis_url: &str) -> Result<()> {
    let constant = Bytes::from(body()?.get().to_owned());
    let info = redis_url.into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let pool =
        deadpool_redis::Pool::builder(deadpool_redis::Manager::new(info)?).max_size(POOL_SIZE).build()?;
    let () = pool.get().await?.set(KEY, &constant[..]).await?;
    let shield = filled(Strategy::shield(), redis_url).await?;
    let naive = filled(Strategy::naive(), redis_url).await?;

    type Shared = State<Arc<Sources>>;
    let routes = Router::new()
        .route("/constant", get(async |State(from): Shared| answer(Ok(from.constant.clone()))))
        .route("/shield", get(async |State(from): Shared| answer(cached(&from.shield).await)))
        .route("/redis", get(async |State(from): Shared| answer(cached(&from.naive).await)))
        .route("/deadpool", get(async |State(from): Shared| answer(checked_out(&from.pool).await)))
        .with_state(Arc::new(Sources { constant, shield, naive, pool }));
    Ok(axum::serve(crate::listen(TcpSocket::new_v4()?)?, routes).await?)
}

async fn cached(cache: &Cache<Json>) -> Result<Bytes> {
    struct Text(Arc<Json>);
    impl AsRef<[u8]> for Text {
        fn as_ref(&self) -> &[u8] {
            self.0.get().as_bytes()
        }
    }
    Ok(Bytes::from_owner(Text(cache.get_with(KEY, miss).await?.value)))
}

async fn checked_out(pool: &deadpool_redis::Pool) -> Result<Bytes> {
    Ok(pool.get().await?.get::<_, Vec<u8>>(KEY).await?.into())
}

fn answer(body: Result<Bytes>) -> Response {
    match body {
        Ok(body) => ([(CONTENT_TYPE, "application/json")], body).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
