//! `stampede seed`: the schema and data that `stampede serve` needs, in a database of the user's choosing.

use std::time::Duration;

use anyhow::Result;
use sqlx::postgres::PgConnectOptions;
use stampede_service::seed::{Query, Shop};

use crate::host::{interrupt, progress};
use crate::judge::Status;
use crate::model::units::{self, count, shown};
use crate::rig::foreign;

#[derive(clap::Args)]
pub struct DatabaseArgs {
    /// The Postgres to use, as postgres://user:password@host:port/database
    #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database_url: String,
}

impl DatabaseArgs {
    pub fn options(&self) -> Result<PgConnectOptions> {
        foreign::options(&foreign::parse_url(&self.database_url)?)
    }
}

#[derive(clap::Args)]
#[command(after_help = "It touches only the schema `stampede`, and can be run again with other times.")]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArgs,
    /// How long the trending query should take
    #[arg(long, value_name = "TIME", default_value = "800ms", value_parser = query_time)]
    query_time: Duration,
    /// How long a product's lookup should take
    #[arg(long, value_name = "TIME", default_value = "5ms", value_parser = query_time)]
    product_time: Duration,
    /// How many products to make
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1000..=1_000_000))]
    products: u32,
}

fn query_time(text: &str) -> Result<Duration, String> {
    let time = units::parse_positive_duration(text)?;
    (time <= Duration::from_secs(60)).then_some(time).ok_or("the limit is 60s".into())
}

pub fn main(args: &Args) -> Result<Status> {
    let options = args.database.options()?;
    tokio::runtime::Runtime::new()?.block_on(interrupt::unless(async {
        progress::step("making the schema `stampede` and its data");
        let mut shop = Shop::create(&options, args.products).await?;
        let queries =
            [(Query::Trending, "trending", args.query_time), (Query::Product, "product", args.product_time)];
        for (query, name, wanted) in queries {
            progress::step(format_args!("calibrating the {name} query to {wanted:?}"));
            let cost = shop.calibrate(query, wanted).await?;
            let time = shown(cost.time);
            let rows = count(cost.rows.into(), "order");
            super::print(format_args!("The {name} query takes {time}, over {rows}."));
        }
        shop.close().await?;
        Ok(Status::Held)
    }))
}
