//! The flags of `stampede audit`. One that may hold a secret is taken as text and parsed later,
//! because clap repeats a value that it refuses.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use crate::cli::export::ExportArgs;
use crate::model::units::{parse_duration, parse_positive, parse_positive_duration};
use crate::rig::Backend;

const AFTER_HELP: &str = "\
Examples:
  stampede audit --start 'gunicorn shop.wsgi -b 127.0.0.1:$PORT' --schema dump.sql --path /top
  stampede audit                with the same flags in stampede.toml, such as: path = \"/top\"
  stampede audit write-race --write 'POST /price?to={version}'

Scenarios: cold-start, expiry, holder-dies, holder-pauses, short-lease, redis-restart, redis-hang, \
origin-down, write-race, retry-storm.

An instance gets PORT, DATABASE_URL, PGHOST, PGPORT, PGUSER, PGPASSWORD, PGDATABASE and REDIS_URL.

Exit status, without the accepted scenarios: 1 one was lost; else 3 one is inconclusive, one that was named \
does not apply, or none applied; else 0. 2 is bad input.";

const SERVICE: &str = "The service";
const REQUESTS: &str = "The requests";
const LOAD: &str = "The load";
const TERMS: &str = "The terms";
const RESULTS: &str = "Results";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
pub struct AuditArgs {
    /// Scenarios by name, or files of your own [default: all ten]
    #[arg(value_name = "SCENARIO")]
    pub scenarios: Vec<String>,
    /// The command line has replaced the scenarios of the settings file.
    #[arg(skip)]
    pub names_others: bool,
    /// A file of these flags, and of the sign-in [default: stampede.toml, if it is there]
    #[arg(long, value_name = "FILE")]
    pub settings: Option<PathBuf>,

    /// The shell command that runs one instance, on 127.0.0.1:$PORT
    #[arg(long, value_name = "COMMAND", help_heading = SERVICE)]
    pub start: Option<String>,
    /// A shell command that fills the empty database, once the service has been seen to connect to it
    #[arg(long, value_name = "COMMAND", help_heading = SERVICE)]
    pub setup: Option<String>,
    /// Run --setup, the sign-in and writes even if the service cannot be shown to use the audit's servers alone
    #[arg(long, help_heading = SERVICE)]
    pub trust_settings: bool,
    /// SQL or a plain pg_dump to load, before --setup
    #[arg(long, value_name = "FILE", help_heading = SERVICE)]
    pub schema: Option<PathBuf>,
    /// One more variable, such as 'DB_PORT={pg_port}'; may be repeated
    #[arg(long, value_name = "NAME=VALUE", help_heading = SERVICE)]
    pub env: Vec<String>,
    /// [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=32), help_heading = SERVICE)]
    pub instances: Option<u16>,
    /// An uncached path that succeeds once an instance is ready
    #[arg(long, value_name = "PATH", help_heading = SERVICE)]
    pub health: Option<String>,
    /// How long an instance may take to start [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = SERVICE)]
    pub start_timeout: Option<Duration>,
    /// Where the service keeps its cache
    #[arg(long, value_enum, default_value_t = Cache::Redis, help_heading = SERVICE)]
    pub cache: Cache,
    /// How long an entry is fresh; expiry and origin-down need it, and wait that long
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = SERVICE)]
    pub fresh_for: Option<Duration>,
    /// Text in the cached statement, in place of the one that the audit chooses
    #[arg(long = "match", value_name = "TEXT", allow_hyphen_values = true, help_heading = SERVICE)]
    pub matching: Option<String>,
    /// Where Postgres and Redis run
    #[arg(long, value_enum, default_value_t, env = "STAMPEDE_BACKEND", help_heading = SERVICE)]
    pub backend: Backend,

    /// The cached endpoint
    #[arg(long, help_heading = REQUESTS)]
    pub path: Option<String>,
    /// [default: GET, or POST with a body]
    #[arg(long, help_heading = REQUESTS)]
    pub method: Option<String>,
    /// A header for every request, in which {env.NAME} is that variable; may be repeated
    #[arg(long, value_name = "NAME: VALUE", help_heading = REQUESTS)]
    pub header: Vec<String>,
    /// The body of a request to --path
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = REQUESTS)]
    pub body: Option<String>,
    /// Statuses that are a success besides 2xx, such as 304,404
    #[arg(long, value_name = "CODES", value_delimiter = ',', value_parser = value_parser!(u16).range(200..600))]
    #[arg(help_heading = REQUESTS)]
    pub ok_status: Vec<u16>,
    /// Text that every good answer has
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = REQUESTS)]
    pub expect: Option<String>,
    /// A request that changes what --path shows, such as 'POST /price?to={version}'; write-race and
    /// holder-pauses need it
    #[arg(long, value_name = "REQUEST", help_heading = REQUESTS)]
    pub write: Option<String>,
    /// Its body, which may hold the {version} instead
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = REQUESTS)]
    pub write_body: Option<String>,

    /// Users in a herd [default: 300]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..=100_000), help_heading = LOAD)]
    pub users: Option<u32>,
    /// Steady requests a second, besides the herd [default: 50 where a scenario needs them]
    #[arg(long, value_name = "N", value_parser = parse_positive, help_heading = LOAD)]
    pub rate: Option<f64>,
    /// How long the cached statement is made to take
    #[arg(long, value_name = "TIME", default_value = "800ms", value_parser = parse_positive_duration)]
    #[arg(help_heading = LOAD)]
    pub query_time: Duration,
    /// How long a user waits for an answer [default: two and a half times the SLO]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = LOAD)]
    pub timeout: Option<Duration>,

    /// The slowest acceptable answer [default: three times a fill, and at least 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = TERMS)]
    pub slo: Option<Duration>,
    /// The most queries after one miss, before what a fault adds [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000), help_heading = TERMS)]
    pub origin_budget: Option<u64>,
    /// How long after a write the old value may still be served
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration, help_heading = TERMS)]
    pub stale_ok: Duration,
    /// A known loss, which is still run and shown but left out of the exit status; may be repeated
    #[arg(long, value_name = "SCENARIO", value_delimiter = ',', help_heading = TERMS)]
    pub accept: Vec<String>,

    /// A new or empty folder for the results [default: a new one under runs/]
    #[arg(long, value_name = "DIR", help_heading = RESULTS)]
    pub out: Option<PathBuf>,
    /// Print the results as JSON, alone on standard output
    #[arg(long, help_heading = RESULTS)]
    pub json: bool,
    /// Your own name for this audit
    #[arg(long, help_heading = RESULTS)]
    pub name: Option<String>,
    #[command(flatten)]
    pub export: ExportArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Cache {
    /// In Redis, with or without a layer in memory
    Redis,
    /// Only in each instance's memory
    Memory,
}
