//! The audit's settings. Each field is both a flag and a key of `stampede.toml`. One that may hold a secret is
//! taken as text and parsed later, because clap and serde repeat a value that they refuse.

use std::path::PathBuf;

use serde::Deserialize;

use crate::cli::export::ExportArgs;
use crate::cli::request::{REQUEST, RequestArgs};
use crate::cli::value::{Cores, Freshness, Instances, PositiveTime, Queries, Rate, Time, Users};
use crate::rig::Backend;

const AFTER_HELP: &str = "\
Examples:
  stampede audit --start 'gunicorn shop.wsgi -b 127.0.0.1:$PORT' --schema dump.sql --path /top
  stampede audit --start './serve' --setup './migrate' --crawl --map      see what every page caches
  stampede audit                with the same flags in stampede.toml, such as: path = \"/top\"
  stampede audit write-race --write 'POST /price?to={version}'

Scenarios: cold-start, expiry, holder-dies, holder-pauses, short-lease, caller-leaves, retry-storm, \
redis-restart, redis-hang, origin-down, write-warm, write-race, write-in-outage, write-after-outage, other-users.

An instance gets PORT, DATABASE_URL, PGHOST, PGPORT, PGUSER, PGPASSWORD, PGDATABASE, PGSSLMODE and REDIS_URL.

Exit status, without the accepted scenarios: 1 one was lost, or is worse than in --baseline; else 3 one is inconclusive, one that was named \
does not apply, or none applied; else 0. 2 is bad input.";

const SERVICE: &str = "The service";
const LOAD: &str = "The load";
const TERMS: &str = "The terms";
const RESULTS: &str = "Results";

#[derive(clap::Args, Deserialize)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
pub struct AuditArgs {
    /// Scenarios by name, or files of your own [default: all fifteen]
    #[arg(value_name = "SCENARIO")]
    pub scenarios: Vec<String>,
    /// A file of these flags, and of the sign-in [default: stampede.toml, if it is there]
    #[arg(long, value_name = "FILE")]
    pub settings: Option<PathBuf>,

    /// The shell command that runs one instance, on 127.0.0.1:$PORT
    #[arg(long, value_name = "COMMAND", help_heading = SERVICE)]
    pub start: Option<String>,
    /// Run each instance as a container of this image, on this machine's network; --start replaces its command
    #[arg(long, help_heading = SERVICE)]
    pub image: Option<String>,
    /// The shell command of a job runner beside the instances; may be repeated
    #[arg(long, value_name = "COMMAND", help_heading = SERVICE)]
    pub worker: Vec<String>,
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
    /// Instances of the service [default: 3]
    #[arg(long, value_name = "N", help_heading = SERVICE)]
    pub instances: Option<Instances>,
    /// An uncached path that succeeds once an instance is ready
    #[arg(long, value_name = "PATH", help_heading = SERVICE)]
    pub health: Option<String>,
    /// How long an instance may take to start [default: 60s]
    #[arg(long, value_name = "TIME", help_heading = SERVICE)]
    pub start_timeout: Option<PositiveTime>,
    /// Where the service keeps its cache
    #[arg(long, value_enum, default_value_t = Cache::Redis, help_heading = SERVICE)]
    pub cache: Cache,
    /// Where its lock is, if the audit cannot see it
    #[arg(long, value_enum, help_heading = SERVICE)]
    pub lock: Option<Lock>,
    /// How long an entry is fresh, or `ttl` if that is as long as its key lives; expiry and origin-down need it
    #[arg(long, value_name = "TIME", help_heading = SERVICE)]
    pub fresh_for: Option<Freshness>,
    /// Text in a statement of the one entry that is to decide
    #[arg(long = "match", value_name = "TEXT", allow_hyphen_values = true, help_heading = SERVICE)]
    pub matching: Option<String>,
    /// Where Postgres and Redis run
    #[arg(long, value_enum, default_value_t, env = "STAMPEDE_BACKEND", help_heading = SERVICE)]
    pub backend: Backend,

    /// A page to audit; may be repeated
    #[arg(long, help_heading = REQUEST)]
    pub path: Vec<String>,
    /// Pages from a list, an access log or a HAR file: the 100 that were asked for most
    #[arg(long, value_name = "FILE", help_heading = REQUEST)]
    pub paths: Option<PathBuf>,
    /// Find up to 100 pages by following the site's own links, from those given or from /
    #[arg(long, help_heading = REQUEST)]
    pub crawl: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub request: RequestArgs,
    /// A request that changes what --path shows, such as 'POST /price?to={version}'; holder-pauses and
    /// the write- scenarios need it
    #[arg(long, value_name = "REQUEST", help_heading = REQUEST)]
    pub write: Option<String>,
    /// Its body, which may hold the {version} instead
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = REQUEST)]
    pub write_body: Option<String>,
    /// A header for that request alone, such as an administrator's token; may be repeated
    #[arg(long, value_name = "NAME: VALUE", help_heading = REQUEST)]
    pub write_header: Vec<String>,

    /// Users in a herd [default: 300]
    #[arg(long, value_name = "N", help_heading = LOAD)]
    pub users: Option<Users>,
    /// Steady requests a second, besides the herd [default: 50 where a scenario needs them]
    #[arg(long, value_name = "N", help_heading = LOAD)]
    pub rate: Option<Rate>,
    /// How long the costliest entry's statement is made to take
    #[arg(long, value_name = "TIME", default_value = "800ms", help_heading = LOAD)]
    pub query_time: PositiveTime,
    /// Give the origin this many cores, of which a slow statement needs one, so that they slow each other
    #[arg(long, value_name = "N", help_heading = LOAD)]
    pub origin_cores: Option<Cores>,
    /// How long a user waits for an answer [default: two and a half times the SLO]
    #[arg(long, value_name = "TIME", help_heading = LOAD)]
    pub timeout: Option<PositiveTime>,

    /// The slowest acceptable answer [default: three times a fill, and at least 1s]
    #[arg(long, value_name = "TIME", help_heading = TERMS)]
    pub slo: Option<PositiveTime>,
    /// The most queries after one miss, before what a fault adds [default: 1]
    #[arg(long, value_name = "N", help_heading = TERMS)]
    pub origin_budget: Option<Queries>,
    /// How long after a write the old value may still be served
    #[arg(long, value_name = "TIME", default_value = "1s", help_heading = TERMS)]
    pub stale_ok: Time,
    /// A known loss, which is still run and shown but left out of the exit status; may be repeated
    #[arg(long, value_name = "SCENARIO[:ENTRY]", value_delimiter = ',', help_heading = TERMS)]
    pub accept: Vec<String>,
    /// An earlier audit.json: fail only on a new loss, a worse one, or a scenario that no longer applies
    #[arg(long, value_name = "FILE", help_heading = TERMS)]
    pub baseline: Option<PathBuf>,

    /// Stop once the pages are mapped, and show the whole map
    #[arg(long, help_heading = RESULTS)]
    pub map: bool,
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
    #[serde(flatten)]
    pub export: ExportArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cache {
    /// In Redis, with or without a layer in memory
    Redis,
    /// Only in each instance's memory
    Memory,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lock {
    /// In neither Redis nor Postgres, but in something that a whole fleet shares
    External,
}
