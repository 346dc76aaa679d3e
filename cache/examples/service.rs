//! A price service behind `shield`. Its database is a map that takes half a second to ask.
//!
//! ```sh
//! REDIS_URL=redis://127.0.0.1 cargo run -p stampede-cache --example service   # or without Redis
//! curl -i 127.0.0.1:3000/prices/kettle
//! curl -X PUT -d 2400 127.0.0.1:3000/prices/kettle
//! ```

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use stampede_cache::{Cache, Error, Event};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

#[derive(Clone)]
struct Database(Arc<Mutex<HashMap<String, u32>>>);

impl Database {
    async fn price(self, product: String) -> io::Result<Option<u32>> {
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(self.0.lock().await.get(&product).copied())
    }

    async fn set_price(self, product: String, cents: u32) -> io::Result<()> {
        self.0.lock().await.insert(product, cents);
        Ok(())
    }
}

type App = State<(Cache<u32>, Database)>;

async fn read(
    State((cache, database)): App,
    Path(product): Path<String>,
) -> Result<impl IntoResponse, StatusCode> {
    let key = product.clone();
    let served = cache.get_optional_with(&key, || database.price(product)).await.map_err(unavailable)?;
    let headers = [("age", served.age.as_secs().to_string()), ("x-source", served.source.name().to_owned())];
    Ok((headers, format!("{}\n", served.value.ok_or(StatusCode::NOT_FOUND)?)))
}

async fn write(
    State((cache, database)): App,
    Path(product): Path<String>,
    body: String,
) -> Result<(), StatusCode> {
    let (key, cents) = (product.clone(), body.trim().parse().map_err(|_| StatusCode::BAD_REQUEST)?);
    cache.write(&key, Some(cents), move || database.set_price(product, cents)).await.map_err(unavailable)
}

fn unavailable(error: Error<io::Error>) -> StatusCode {
    eprintln!("{error}");
    StatusCode::SERVICE_UNAVAILABLE
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut builder =
        Cache::builder().prefix("prices").ttl(Duration::from_secs(30)).on_event(|event, key| {
            if !matches!(event, Event::Served(_)) {
                println!("{} {key:?}", event.name());
            }
        });
    if let Ok(url) = env::var("REDIS_URL") {
        builder = builder.redis_url(url);
    }
    let cache = builder.build().await?;
    let database = Database(Arc::new(Mutex::new([("kettle".to_owned(), 2900)].into())));

    let routes = Router::new().route("/prices/{product}", get(read).put(write));
    let listener = TcpListener::bind(env::var("LISTEN").unwrap_or("127.0.0.1:3000".into())).await?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, routes.with_state((cache.clone(), database)))
        .with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) })
        .await?;
    cache.shutdown().await;
    Ok(())
}
