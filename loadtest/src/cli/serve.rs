//! `stampede serve`: the victim service alone, on servers of the user's choosing.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use stampede_cache::{BuildError, Strategy};
use stampede_service::{Config, Service};
use tokio::runtime::Builder;

use super::seed::DatabaseArgs;
use crate::host::interrupt;
use crate::judge::Status;
use crate::model::error::bad_input;
use crate::model::scenario::Tuning;
use crate::model::units;

#[derive(clap::Args)]
#[command(after_help = "Example:
  stampede seed  --database-url postgres://postgres:secret@127.0.0.1/postgres
  stampede serve --database-url postgres://postgres:secret@127.0.0.1/postgres \\
                 --redis-url redis://127.0.0.1 --strategy shield

Routes: GET /trending, GET and PUT /products/{id}, GET /orders/{id}, /healthz, /metrics.")]
pub struct Args {
    /// The cache strategy (see `stampede list`)
    #[arg(long, value_name = "NAME", default_value = "shield")]
    strategy: String,
    /// The address and port to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    #[command(flatten)]
    database: DatabaseArgs,
    /// The Redis to cache in: redis://, redis+sentinel:// or redis+cluster://, or rediss… for TLS
    #[arg(long, value_name = "URL", env = "REDIS_URL", hide_env_values = true)]
    redis_url: String,
    /// Start even if Redis does not answer, and join it when it does
    #[arg(long)]
    start_without_redis: bool,
    /// An independent Redis for redlock; give three or five
    #[arg(long, value_name = "URL", env = "LOCK_NODE_URLS", hide_env_values = true, value_delimiter = ',')]
    lock_node_url: Vec<String>,
    /// The most database connections
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pool: u32,
    /// Connections to open at the start
    #[arg(long, value_name = "N", default_value_t = 0)]
    pool_min: u32,
    /// How long a request waits for a connection
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = units::parse_positive_duration)]
    acquire_timeout: Duration,
    /// Latency to add to each database call
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = units::parse_duration)]
    inject_latency: Duration,
    /// Serve the routes by which the harness primes and invalidates; loopback only
    #[arg(long, hide = true)]
    control: bool,
    /// The user's own query, as the harness prepared it
    #[arg(long, hide = true, requires = "control")]
    own_query: Option<PathBuf>,
    /// Serve on one thread, so as to leave the other CPUs to Postgres
    #[arg(long, hide = true)]
    one_thread: bool,
    #[command(flatten)]
    cache: Tuning,
}

pub fn main(args: &Args) -> Result<Status> {
    let strategy = args.cache.apply(Strategy::named(&args.strategy).map_err(bad_input)?, args.pool);
    strategy.validate().map_err(bad_input)?;
    if args.control && !args.listen.ip().is_loopback() {
        return Err(bad_input("--control is for loopback only"));
    }
    let own_query = args.own_query.as_ref().map(std::fs::read).transpose()?;
    let config = Config {
        strategy,
        database: args.database.options()?,
        redis_url: args.redis_url.clone(),
        start_without_redis: args.start_without_redis,
        lock_nodes: args.lock_node_url.clone(),
        pool_size: args.pool,
        pool_min: args.pool_min,
        acquire_timeout: args.acquire_timeout,
        injected_latency: args.inject_latency,
        control: args.control,
        own_query: own_query.map(|file| serde_json::from_slice(&file)).transpose()?,
    };
    let mut runtime =
        if args.one_thread { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build()?.block_on(async {
        let listener = stampede_service::listen(args.listen)?;
        let service = interrupt::unless(Service::connect(config)).await.map_err(|error| {
            if matches!(error.downcast_ref(), Some(BuildError::Invalid(_))) {
                bad_input(error)
            } else {
                error
            }
        })?;
        // The harness reads the port from this line.
        super::print(format_args!("{} is listening on http://{}", args.strategy, listener.local_addr()?));
        // In a task, so that accepting needs no hop between threads.
        tokio::spawn(service.serve(listener, interrupt::signalled())).await??;
        Ok(Status::Held)
    })
}
