use std::{env, time::Duration};

use axum::extract::{Json, Path, State};
use axum::{Router, http::StatusCode, routing::get};
use sqlx::{PgPool, postgres::PgPoolOptions};
use stampede_cache::{Cache, Error, Strategy};
use tokio::signal::unix::{SignalKind, signal};

const POOL: u32 = 20;

type App = State<(Cache<i32>, PgPool)>;

async fn read(State((cache, pool)): App, Path(id): Path<i32>) -> Result<Json<i32>, StatusCode> {
    let load = move || async move {
        sqlx::query_scalar("SELECT cents FROM prices WHERE id = $1").bind(id).fetch_optional(&pool).await
    };
    let served = cache.get_optional_with(&id.to_string(), load).await.map_err(unavailable)?;
    served.value.map(|cents| Json(*cents)).ok_or(StatusCode::NOT_FOUND)
}

async fn write(State((cache, pool)): App, Path(id): Path<i32>, cents: Json<i32>) -> Result<(), StatusCode> {
    let Json(cents) = cents;
    let commit = move || async move {
        let upsert = "INSERT INTO prices VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET cents = $2";
        sqlx::query(upsert).bind(id).bind(cents).execute(&pool).await.map(drop)
    };
    cache.write(&id.to_string(), Some(cents), commit).await.map_err(unavailable)
}

fn unavailable(error: Error<sqlx::Error>) -> StatusCode {
    eprintln!("{error}");
    StatusCode::SERVICE_UNAVAILABLE
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The cache says through `tracing` what its Redis lacks.
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let pool = PgPoolOptions::new().max_connections(POOL).connect(&env::var("DATABASE_URL")?).await?;
    sqlx::query("CREATE TABLE IF NOT EXISTS prices (id int PRIMARY KEY, cents int)").execute(&pool).await?;
    let cache = Cache::builder()
        .strategy(Strategy::for_pool(POOL as usize))
        .redis_url(env::var("REDIS_URL")?)
        .start_without_redis(true)
        .prefix("prices")
        .ttl(Duration::from_secs(30))
        .build()
        .await?;

    let routes = Router::new().route("/prices/{id}", get(read).put(write));
    let address = env::var("LISTEN").unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    let mut terminate = signal(SignalKind::terminate())?;
    let stopped = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };
    axum::serve(listener, routes.with_state((cache.clone(), pool))).with_graceful_shutdown(stopped).await?;
    cache.shutdown().await;
    Ok(())
}
