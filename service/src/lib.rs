//! The victim: an axum service that runs a slow aggregation on PostgreSQL behind a cache strategy.
//!
//! This crate is a part of the `stampede` program, and has no stable interface of its own.

mod api;
mod catalog;
pub mod control;
pub mod database;
mod metrics;
mod origin;
pub mod own;
pub mod seed;
mod upkeep;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::serve::ListenerExt;
use sqlx::postgres::PgConnectOptions;
use stampede_cache::Strategy;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

pub use api::ERROR_HEADER;
pub use catalog::{PREFIX, ProductChange, product_key};

use catalog::Catalog;

/// How long a shutdown waits for requests under way.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Config {
    pub strategy: Strategy,
    pub database: PgConnectOptions,
    pub redis_url: String,
    pub start_without_redis: bool,
    pub lock_nodes: Vec<String>,
    pub pool_size: u32,
    /// Connections opened at the start, and kept open.
    pub pool_min: u32,
    pub acquire_timeout: Duration,
    /// Added once to each database call, to stand for a distant database.
    pub injected_latency: Duration,
    /// Whether the harness's routes are served.
    pub control: bool,
    /// Served at `/trending`, on a database that need not have our schema.
    pub own_query: Option<own::OwnQuery>,
}

/// A service that has reached its servers.
pub struct Service {
    catalog: Arc<Catalog>,
    control: bool,
}

impl Service {
    pub async fn connect(config: Config) -> Result<Self> {
        let catalog = Arc::new(Catalog::open(&config).await?);
        // The harness starts the warmer itself, when its load begins.
        if !config.control {
            catalog.start_warmer();
        }
        Ok(Self { catalog, control: config.control })
    }

    /// Serves until `shutdown`, then finishes the requests under way and flushes queued writes.
    pub async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) -> Result<()> {
        let mut routes = api::routes(self.catalog.origin.has_products());
        if self.control {
            ensure!(listener.local_addr()?.ip().is_loopback(), "the control routes are for loopback only");
            routes = routes.merge(control::routes());
        }
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let stopping = CancellationToken::new();
        let server = axum::serve(listener, routes.with_state(self.catalog.clone()).into_make_service())
            .with_graceful_shutdown(stopping.clone().cancelled_owned());
        let deadline = async {
            shutdown.await;
            tracing::info!("shutting down");
            stopping.cancel();
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            served = server => served?,
            () = deadline => tracing::warn!("requests were still under way after {GRACE:?}"),
            never = upkeep::follow(&self.catalog) => match never {},
        }
        self.catalog.cache.shutdown().await;
        Ok(())
    }
}

/// Listens with the longest backlog that the system allows. The usual 128 would drop part of a herd.
pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(65_535)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}
