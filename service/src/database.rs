//! Direct connections to Postgres, whose errors name the server but never its password.

use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A pool would retry in silence and report only a timeout; this shows the cause.
pub async fn connect(options: &PgConnectOptions) -> Result<PgConnection> {
    let connect = async {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
        anyhow::Ok(connected.context("no answer in 10 s")??)
    };
    let address = format!("{}:{}", options.get_host(), options.get_port());
    connect.await.with_context(|| format!("cannot reach Postgres at {address}"))
}

/// JIT and parallel workers would make the cost of a query depend on what else is running.
pub(crate) fn steady(options: PgConnectOptions) -> PgConnectOptions {
    options.options([("jit", "off"), ("max_parallel_workers_per_gather", "0")]).disable_statement_logging()
}
