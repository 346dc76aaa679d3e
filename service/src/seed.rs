//! Makes the schema and its data, and sets how many orders each query covers so that it takes a given time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection, SqlSafeStr};

use crate::database;
use crate::origin::{PRODUCT, TRENDING};

/// Orders refer to this many products, and the bystander route asks for this many orders.
pub const LEAST_ROWS: u32 = 1000;
/// Slow products are numbered from just above this, which no other product is.
pub const SLOW_PRODUCTS_AFTER: u32 = 1_000_000;
const MOST_ORDERS: f64 = 50e6;
const CLOSE_ENOUGH: f64 = 0.07;
const ROUNDS: usize = 6;
const LOOKUPS: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Trending,
    Product,
}

/// How many orders a query covers, and how long it then took.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub rows: u32,
    pub time: Duration,
}

/// Listed by hand, because sqlx's macros would have every user compile sqlx twice.
fn migrator() -> Migrator {
    let shop = include_str!("../../sql/migrations/0001_shop.sql").into_sql_str();
    Migrator::with_migrations(vec![Migration::new(1, "shop".into(), MigrationType::Simple, shop, false)])
}

/// A database with the schema in it. Everything lives in the schema `stampede`, and seeding again is safe.
pub struct Shop(PgConnection);

impl Shop {
    /// One that was created before.
    pub async fn open(options: &PgConnectOptions) -> Result<Self> {
        database::connect(&database::steady(options.clone())).await.map(Self)
    }

    pub async fn create(options: &PgConnectOptions, products: u32) -> Result<Self> {
        let Self(mut connection) = Self::open(options).await?;
        // The search path keeps the table of migrations apart from an application's own.
        sqlx::raw_sql("CREATE SCHEMA IF NOT EXISTS stampede; SET search_path TO stampede")
            .execute(&mut connection)
            .await
            .context("cannot create the schema `stampede`")?;
        migrator().run(&mut connection).await?;
        let products = sqlx::query(include_str!("../../sql/generate_products.sql"))
            .bind(i32::try_from(products.max(LEAST_ROWS))?);
        products.execute(&mut connection).await?;
        let mut shop = Self(connection);
        shop.grow(10 * LEAST_ROWS).await?;
        Ok(shop)
    }

    /// Finds the number of rows at which the query takes `wanted`, or comes as near as it can.
    pub async fn calibrate(&mut self, query: Query, wanted: Duration) -> Result<Cost> {
        let mut cost = self.cover(query, LEAST_ROWS).await?;
        for _ in 0..ROUNDS {
            let ratio = wanted.as_secs_f64() / cost.time.as_secs_f64();
            let rows = (f64::from(cost.rows) * ratio).round().clamp(1.0, MOST_ORDERS) as u32;
            if (ratio - 1.0).abs() <= CLOSE_ENOUGH || rows == cost.rows {
                break;
            }
            cost = self.cover(query, rows).await?;
        }
        Ok(cost)
    }

    /// Makes a product's lookup take this much CPU time, and times it. On a shared machine a fixed amount of work
    /// can take twice as long from one second to the next. `None` unless Postgres runs on Linux.
    /// Only for a database that is thrown away.
    pub async fn steady_products(&mut self, cpu_time: Duration) -> Result<Option<Duration>> {
        let state = "SELECT coalesce(pg_read_file('/proc/self/schedstat', 0, 64, true) NOT LIKE '0 %', false), \
            to_regproc('stampede.work') IS NOT NULL";
        let (is_possible, is_done): (bool, bool) = sqlx::query_as(state).fetch_one(&mut self.0).await?;
        if !is_possible {
            return Ok(None);
        }
        if !is_done {
            self.grow(LEAST_ROWS).await?;
            sqlx::raw_sql(include_str!("../../sql/steady_products.sql")).execute(&mut self.0).await?;
            // The statement has a cost of its own besides the sums, which is taken off them.
            let wanted = i64::try_from(cpu_time.as_nanos())?;
            let excess = self.lookup_nanoseconds(wanted).await? - wanted;
            self.set_effort(wanted - excess).await?;
        }
        self.time(Query::Product).await.map(Some)
    }

    async fn set_effort(&mut self, nanoseconds: i64) -> Result<()> {
        let update = sqlx::query("UPDATE stampede.effort SET nanoseconds = $1").bind(nanoseconds);
        update.execute(&mut self.0).await?;
        Ok(())
    }

    /// The median CPU time of a whole lookup whose sums take `effort`.
    async fn lookup_nanoseconds(&mut self, effort: i64) -> Result<i64> {
        self.set_effort(effort).await?;
        let mut readings = Vec::new();
        for _ in 0..=LOOKUPS {
            sqlx::query(PRODUCT).bind(1).fetch_all(&mut self.0).await?;
            let used = sqlx::query_scalar::<_, i64>("SELECT stampede.cpu_ns()");
            readings.push(used.fetch_one(&mut self.0).await?);
        }
        let mut costs: Vec<i64> = readings.windows(2).map(|pair| pair[1] - pair[0]).collect();
        costs.sort_unstable();
        Ok(costs[LOOKUPS / 2])
    }

    /// Makes the query cover this many orders, and times it.
    pub async fn cover(&mut self, query: Query, rows: u32) -> Result<Cost> {
        self.grow(rows).await?;
        let update = match query {
            Query::Trending => "UPDATE stampede.tuning SET trending_rows = $1",
            Query::Product => "UPDATE stampede.tuning SET product_rows = $1",
        };
        sqlx::query(update).bind(i32::try_from(rows)?).execute(&mut self.0).await?;
        Ok(Cost { rows, time: self.time(query).await? })
    }

    /// Adds products whose lookup takes `time`, and no CPU. Only for a database that is thrown away.
    pub async fn add_slow_products(&mut self, count: u32, time: Duration) -> Result<()> {
        let statements = include_str!("../../sql/slow_products.sql")
            .replace(":after", &SLOW_PRODUCTS_AFTER.to_string())
            .replace(":count", &count.to_string())
            .replace(":seconds", &time.as_secs_f64().to_string());
        sqlx::raw_sql(sqlx::AssertSqlSafe(statements)).execute(&mut self.0).await?;
        Ok(())
    }

    pub async fn close(self) -> Result<()> {
        Ok(self.0.close().await?)
    }

    async fn grow(&mut self, orders: u32) -> Result<()> {
        let generate =
            sqlx::query(include_str!("../../sql/generate_orders.sql")).bind(i32::try_from(orders)?);
        if generate.execute(&mut self.0).await?.rows_affected() > 0 {
            sqlx::raw_sql("VACUUM ANALYZE stampede.products, stampede.orders, stampede.tuning")
                .execute(&mut self.0)
                .await?;
        }
        Ok(())
    }

    /// The median of as many runs as fit in a moment, since one short run is mostly noise.
    async fn time(&mut self, query: Query) -> Result<Duration> {
        let (mut times, began) = (Vec::new(), Instant::now());
        while times.is_empty() || (times.len() < 15 && began.elapsed() < Duration::from_millis(250)) {
            let run = match query {
                Query::Trending => sqlx::query(TRENDING),
                Query::Product => sqlx::query(PRODUCT).bind(1),
            };
            let start = Instant::now();
            run.fetch_all(&mut self.0).await?;
            times.push(start.elapsed());
        }
        times.sort();
        Ok(times[(times.len() - 1) / 2])
    }
}
