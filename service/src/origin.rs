//! The queries, and the pool that they and the bystanders share.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgPoolOptions, PgRow};
use sqlx::{ConnectOptions, Connection, FromRow, PgPool, Postgres, Row};

use crate::metrics::Metrics;
use crate::own::OwnQuery;
use crate::{Config, database};

/// The comment that opens each of these is how the harness knows them in Postgres's log.
pub const TRENDING: &str = include_str!("../../sql/trending.sql");
pub const PRODUCT: &str = include_str!("../../sql/product.sql");

const POOL_OPENS_WITHIN: Duration = Duration::from_secs(30);
/// The pool tests a connection as it is released. A second test loses the connection if its caller leaves meanwhile,
/// which in a collapse empties the pool, and spends the service's CPU on signing in again.
const JUST_RELEASED: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Product {
    pub id: i32,
    pub name: String,
    pub price_cents: i32,
    pub version: i64,
}

impl FromRow<'_, PgRow> for Product {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            name: row.try_get("name")?,
            price_cents: row.try_get("price_cents")?,
            version: row.try_get("version")?,
        })
    }
}

#[derive(Serialize)]
pub struct Order {
    id: i32,
    product_id: i32,
    quantity: i32,
}

pub struct Origin {
    pool: PgPool,
    own: Option<OwnQuery>,
    injected_latency: Duration,
    metrics: Arc<Metrics>,
}

impl Origin {
    pub async fn connect(config: &Config, metrics: Arc<Metrics>) -> Result<Self> {
        let (options, own) = (config.database.clone(), config.own_query.clone());
        // A user's query runs with the settings that it would have had.
        let options =
            if own.is_some() { options.disable_statement_logging() } else { database::steady(options) };
        let mut first = database::connect(&options).await?;
        if own.is_none() {
            let seeded = sqlx::query("SELECT FROM stampede.tuning").execute(&mut first).await;
            seeded.context("this database has no data to serve: run `stampede seed` on it first")?;
        }
        first.close().await?;

        let pool = PgPoolOptions::new()
            .max_connections(config.pool_size)
            .min_connections(config.pool_min.min(config.pool_size))
            .acquire_timeout(config.acquire_timeout)
            .test_before_acquire(false)
            .before_acquire(|connection, released| {
                Box::pin(async move {
                    if released.idle_for > JUST_RELEASED {
                        connection.ping().await?;
                    }
                    Ok(true)
                })
            })
            .connect_lazy_with(options);
        // A request that waits for a new connection would make the pool look busy.
        let _ = tokio::time::timeout(POOL_OPENS_WITHIN, open_minimum(&pool)).await;
        Ok(Self { pool, own, injected_latency: config.injected_latency, metrics })
    }

    pub fn has_products(&self) -> bool {
        self.own.is_none()
    }

    /// The list's version, and the list as JSON.
    pub async fn trending(&self) -> sqlx::Result<(i64, String)> {
        let mut connection = self.acquire().await?;
        let _running = self.metrics.query_started();
        match &self.own {
            Some(own) => Ok((1, own.rows_as_json(&mut connection).await?)),
            None => sqlx::query_as(TRENDING).fetch_one(&mut *connection).await,
        }
    }

    pub async fn product(&self, id: i32) -> sqlx::Result<Option<Product>> {
        let mut connection = self.acquire().await?;
        let _running = self.metrics.query_started();
        sqlx::query_as(PRODUCT).bind(id).fetch_optional(&mut *connection).await
    }

    pub async fn products_between(&self, first: i32, last: i32) -> sqlx::Result<Vec<Product>> {
        let page = "SELECT id, name, price_cents, version FROM stampede.products WHERE id BETWEEN $1 AND $2";
        sqlx::query_as(page).bind(first).bind(last).fetch_all(&mut *self.acquire().await?).await
    }

    pub async fn order(&self, id: i32) -> sqlx::Result<Option<Order>> {
        let order = sqlx::query_as(match self.own {
            Some(_) => "SELECT $1 AS id, 1 AS product_id, 1 AS quantity",
            None => "SELECT id, product_id, quantity FROM stampede.orders WHERE id = $1",
        });
        let row = order.bind(id).fetch_optional(&mut *self.acquire().await?).await?;
        Ok(row.map(|(id, product_id, quantity)| Order { id, product_id, quantity }))
    }

    /// Each product comes with the sequence of its queued write, or 0 for a direct one.
    pub async fn save(&self, writes: &[(Product, i64)]) -> sqlx::Result<()> {
        let products = || writes.iter().map(|(product, _)| product);
        let save = sqlx::query(include_str!("../../sql/save_products.sql"))
            .bind(products().map(|product| product.id).collect::<Vec<_>>())
            .bind(products().map(|product| product.name.as_str()).collect::<Vec<_>>())
            .bind(products().map(|product| product.price_cents).collect::<Vec<_>>())
            .bind(products().map(|product| product.version).collect::<Vec<_>>())
            .bind(writes.iter().map(|(_, sequence)| *sequence).collect::<Vec<_>>());
        save.execute(&mut *self.acquire().await?).await.map(drop)
    }

    pub async fn set_trending_version(&self, version: i64) -> sqlx::Result<()> {
        let update = sqlx::query("UPDATE stampede.tuning SET trending_version = $1").bind(version);
        update.execute(&mut *self.acquire().await?).await.map(drop)
    }

    /// Asked of the pool, because a query whose caller has left keeps its connection until it ends.
    pub fn note_pool(&self) {
        self.metrics.in_use.set(i64::from(self.pool.size()) - self.pool.num_idle() as i64);
    }

    /// Tested as the pool would test it, but here, so that the test does not count as waiting.
    async fn idle_connection(&self) -> Option<PoolConnection<Postgres>> {
        loop {
            let mut connection = self.pool.try_acquire()?;
            if connection.ping().await.is_ok() {
                return Some(connection);
            }
            connection.close_on_drop();
        }
    }

    async fn acquire(&self) -> sqlx::Result<PoolConnection<Postgres>> {
        let acquired = match self.idle_connection().await {
            Some(connection) => Ok(connection),
            None => {
                let _waiting = self.metrics.waiting.enter();
                self.pool.acquire().await
            }
        };
        self.note_pool();
        if matches!(acquired, Err(sqlx::Error::PoolTimedOut)) {
            self.metrics.pool_timeouts.inc();
        }
        // With the connection held, as it would be while a distant database answered.
        if acquired.is_ok() && !self.injected_latency.is_zero() {
            tokio::time::sleep(self.injected_latency).await;
        }
        acquired
    }
}

async fn open_minimum(pool: &PgPool) {
    let (minimum, mut held) = (pool.options().get_min_connections() as usize, Vec::new());
    while held.len() < minimum {
        match pool.acquire().await {
            Ok(connection) => held.push(connection),
            Err(sqlx::Error::PoolTimedOut) => {}
            Err(_) => return,
        }
    }
    drop(held);
    // They return to the pool in the background.
    while pool.num_idle() < minimum {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
