//! The flags of `stampede attack`. One that may hold a secret is taken as text and parsed later,
//! because clap repeats a value that it refuses.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::{ArgGroup, value_parser};

use crate::cli::export::ExportArgs;
use crate::cli::output::OutputArgs;
use crate::cli::request::{REQUEST, RequestArgs};
use crate::cli::watch::WatchArgs;
use crate::model::history::Shard;
use crate::model::units::{parse_duration, parse_positive, parse_positive_duration};

const AFTER_HELP: &str = "\
Examples:
  Delete a Redis key, and count the queries that follow:
    stampede attack http://127.0.0.1:8080/top --redis-url redis://127.0.0.1 --expire top \\
      --database-url postgres://app@127.0.0.1/shop --match 'from orders' --stall orders
  Find the text for --match:
    stampede attack http://127.0.0.1:8080/top --trigger ./purge.sh --database-url postgres://app@127.0.0.1/shop
  Test early refresh or stale serving, by a counter of the service's own:
    stampede attack http://127.0.0.1:8080/top --fresh-for 10s --rate 200 \\
      --origin-metric http://127.0.0.1:8080/metrics top_query_seconds_count
  Steady load alone:
    stampede attack http://127.0.0.1:8080/top --users 0 --rate 500 --duration 30s --require 'steady.p99_ms<50'

{env.NAME} in a URL or a header is replaced by that variable, whose value is kept out of all output.

It requires outcome==protected: queries within the budget, no failure, and each p99 within the SLO.
A --require replaces only the part about its own figure.";

const LOAD: &str = "The load";
const MISS: &str = "The miss (without one, the service is taken as cold)";
const ORIGIN: &str = "The origin";
const SHARDS: &str = "Many machines";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(group(ArgGroup::new("streams").args(["rate", "bystander_url"]).multiple(true)))]
#[command(group(ArgGroup::new("sharded").args(["shard", "kubernetes"]).conflicts_with("fresh_for")))]
pub struct AttackArgs {
    /// The cached endpoint; give one URL for each instance
    #[arg(value_name = "URL", required = true)]
    pub urls: Vec<String>,
    /// Permit servers beyond loopback, which must be yours to put under load
    #[arg(long)]
    pub allow_remote: bool,

    #[command(flatten)]
    pub request: RequestArgs,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE", help_heading = REQUEST)]
    pub ca_cert: Option<PathBuf>,

    /// Users in the herd, who send one request each
    #[arg(long, value_name = "N", default_value_t = 1000, help_heading = LOAD)]
    pub users: u32,
    /// The time within which the herd arrives
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = parse_duration, help_heading = LOAD)]
    pub window: Duration,
    /// Steady requests a second, besides the herd
    #[arg(long, value_name = "N", value_parser = parse_positive, help_heading = LOAD)]
    pub rate: Option<f64>,
    /// How long steady and bystander requests are sent [default: until 4s after the herd]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, requires = "streams", help_heading = LOAD)]
    pub duration: Option<Duration>,
    /// An uncached endpoint that should stay well; it gets 20 requests a second
    #[arg(long, value_name = "URL", help_heading = LOAD)]
    pub bystander_url: Option<String>,
    /// A URL or path of the same service, on which the herd opens its connections
    #[arg(long, value_name = "URL", help_heading = LOAD)]
    pub warm_url: Option<String>,
    /// How long a user waits for an answer
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_positive_duration, help_heading = LOAD)]
    pub timeout: Duration,
    /// Decides the moments of arrival
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = LOAD)]
    pub seed: u64,

    /// Delete these Redis keys as the herd lands
    #[arg(long, value_name = "KEY", num_args = 1.., requires = "redis_url", help_heading = MISS)]
    pub expire: Vec<String>,
    /// The Redis that holds the keys: redis://, redis+sentinel:// or redis+cluster://
    #[arg(long, value_name = "URL", requires = "expire", help_heading = MISS)]
    pub redis_url: Option<String>,
    /// Run this shell command, then land the herd
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["expire", "redis_url"], help_heading = MISS)]
    pub trigger: Option<String>,
    /// Land the herd this long after a fill, when the entry expires by itself
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = MISS)]
    pub fresh_for: Option<Duration>,

    /// The service's PostgreSQL; without --match, list the statements that rose most
    #[arg(long, value_name = "URL", help_heading = ORIGIN)]
    pub database_url: Option<String>,
    /// Count statements that contain this text, whatever their case, spacing and quotes
    #[arg(long = "match", value_name = "TEXT", requires = "database_url", allow_hyphen_values = true)]
    #[arg(help_heading = ORIGIN)]
    pub matching: Option<String>,
    /// Count by a Prometheus counter instead, such as queries_total{query="top"}; repeat it to sum instances
    #[arg(long, num_args = 2, value_names = ["URL", "NAME"], conflicts_with = "matching")]
    #[arg(help_heading = ORIGIN)]
    pub origin_metric: Vec<String>,
    /// A header for the metrics pages alone; may be repeated
    #[arg(long, value_name = "NAME: VALUE", requires = "origin_metric", help_heading = ORIGIN)]
    pub metric_header: Vec<String>,
    /// Go on counting after the load until no query has come for this long [default: three query times, and at least 2s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = ORIGIN)]
    pub settle: Option<Duration>,
    /// Lock this table as the herd lands, so that a query which is quick on test data is slow
    #[arg(long, value_name = "TABLE", requires = "database_url", help_heading = ORIGIN)]
    pub stall: Option<String>,
    /// How long the table stays locked
    #[arg(long, value_name = "TIME", default_value = "800ms", value_parser = parse_positive_duration)]
    #[arg(requires = "stall", help_heading = ORIGIN)]
    pub stall_for: Duration,
    /// The most queries that count as sparing the origin
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    #[arg(help_heading = ORIGIN)]
    pub origin_budget: u64,
    /// The slowest acceptable p99 [default: three times the query or stall, and at least 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = ORIGIN)]
    pub slo: Option<Duration>,

    /// Send part I (from 0) of N; shard 0 makes the miss and watches the origin.
    /// With `--out -`, print its history
    #[arg(long, value_name = "I/N", value_parser = shard, requires = "start_at", help_heading = SHARDS)]
    #[arg(conflicts_with_all = ["junit", "markdown", "json"])]
    pub shard: Option<Shard>,
    /// When all shards start, such as 2030-01-31T12:00:00Z [default with --kubernetes: in 2 minutes]
    #[arg(long, value_name = "TIME", value_parser = time, requires = "sharded", help_heading = SHARDS)]
    pub start_at: Option<SystemTime>,
    /// Send nothing, but print a Kubernetes Job that runs this attack as N shards
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..), help_heading = SHARDS)]
    #[arg(conflicts_with_all = ["junit", "markdown", "json", "out"])]
    pub kubernetes: Option<u16>,
    /// The Job's image, built from the Dockerfile
    #[arg(long, default_value = concat!("stampede:", env!("CARGO_PKG_VERSION")))]
    #[arg(requires = "kubernetes", help_heading = SHARDS)]
    pub image: String,

    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub export: ExportArgs,
    #[command(flatten)]
    pub watch: WatchArgs,
}

fn shard(text: &str) -> Result<Shard, &'static str> {
    let parts = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    let shard = parts.map(|(index, count)| Shard { index, count }).filter(|shard| shard.index < shard.count);
    shard.ok_or("number the shards from 0: those of four are 0/4 to 3/4")
}

fn time(text: &str) -> Result<SystemTime, &'static str> {
    humantime::parse_rfc3339_weak(text).map_err(|_| "write a time in UTC, as `date -u +%FT%TZ` does")
}
