//! The flags that choose a scenario and override its settings, shared by every command that runs one.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Command, FromArgMatches, value_parser};
use serde::Serialize;
use stampede_cache::Strategy;
use stampede_service::seed::Query;

use super::given::{self, Given};
use super::sql::SqlArgs;
use super::watch::WatchArgs;
use crate::host::{cpus, limits};
use crate::model::error::bad_input;
use crate::model::names::nearest;
use crate::model::scenario::{Scenario, ScenarioFile, Tuning, flags_of};
use crate::model::units;
use crate::rig::Backend;
use crate::subject::demo::RunPlan;

#[derive(Clone, Debug, Args)]
pub struct PlanArgs {
    /// A built-in scenario (see `stampede list`), or a TOML file
    #[arg(value_name = "SCENARIO", default_value = "expiry")]
    pub scenario: String,
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub sql: SqlArgs,
}

/// Everything but the choice of scenario.
#[derive(Clone, Debug, Default, Args)]
#[command(args_override_self = true)]
pub struct Settings {
    #[command(flatten)]
    pub load: Overrides,
    /// Use the scenario's smaller, quicker form: fewer users, and a shorter query and wait
    #[arg(long)]
    pub small: bool,
    /// Where Postgres and Redis run
    #[arg(long, value_enum, default_value_t, env = "STAMPEDE_BACKEND")]
    pub backend: Backend,
    #[command(flatten)]
    pub cache: Tuning,
    #[command(flatten)]
    pub watch: WatchArgs,
}

#[derive(Clone, Debug, Default, Serialize, Args)]
#[command(next_help_heading = "Load and servers (the scenario gives the defaults)")]
pub struct Overrides {
    /// Users in the herd
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    pub users: Option<u32>,
    /// The time within which they arrive
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    #[serde(with = "humantime_serde")]
    window: Option<Duration>,
    /// Steady reads a second
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    rate: Option<f64>,
    /// Bystander requests a second
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    bystander_rate: Option<f64>,
    /// Writes a second
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    write_rate: Option<f64>,
    /// Products, where the scenario reads many keys
    #[arg(long, value_name = "N")]
    products: Option<u32>,
    /// The least length of the load
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    #[serde(with = "humantime_serde")]
    duration: Option<Duration>,
    /// How much longer it goes on while the service has not recovered
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    #[serde(with = "humantime_serde")]
    recovery_wait: Option<Duration>,
    /// When a client gives up on a request
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_duration)]
    #[serde(with = "humantime_serde")]
    timeout: Option<Duration>,
    /// How often a client tries again
    #[arg(long, value_name = "N")]
    retries: Option<u8>,
    /// Its pause before the first retry, which doubles each time
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    #[serde(with = "humantime_serde")]
    backoff: Option<Duration>,
    /// Instances of the service
    #[arg(long, value_name = "N")]
    pub instances: Option<u16>,
    /// How long the origin query takes with the database at rest
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_duration)]
    #[serde(with = "humantime_serde")]
    query_time: Option<Duration>,
    /// Database connections in each instance
    #[arg(long, value_name = "N")]
    pool: Option<u32>,
    /// How long a request waits for one
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_duration)]
    #[serde(with = "humantime_serde")]
    acquire_timeout: Option<Duration>,
    /// Postgres's max_connections
    #[arg(long, value_name = "N")]
    max_connections: Option<u32>,
    /// CPUs for Postgres alone
    #[arg(long, value_name = "N")]
    db_cpus: Option<u16>,
    /// Redis nodes for redlock: 3 or 5
    #[arg(long, value_name = "N")]
    lock_nodes: Option<u8>,
    /// Queries for one key that may run at once
    #[arg(long, value_name = "N")]
    origin_budget: Option<u64>,
    /// The p99 latency above which users count as hurt [default: three query times, at least 1s]
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_duration)]
    #[serde(with = "humantime_serde")]
    slo: Option<Duration>,
    /// Decides the arrival times and keys [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

impl PlanArgs {
    /// Refuses, before anything starts, whatever could not be run.
    pub fn plan(&self, strategy: &str) -> Result<RunPlan> {
        let names = self.settings.overrides().map(|flag| flag.name);
        self.sql.add_to(self.settings.plan(ScenarioFile::find(&self.scenario)?, strategy)?, names.collect())
    }

    /// The same with one more flag, named without its dashes.
    pub fn with(&self, flag: &str, value: &str) -> Result<Self> {
        let flag = flag.trim_start_matches('-').replace('_', "-");
        let command =
            Tuning::augment_args_for_update(Overrides::augment_args_for_update(Command::new("stampede")));
        let known = || command.get_arguments().filter_map(|argument| argument.get_long());
        if !known().any(|name| name == flag) {
            let nearest = nearest(&flag, known()).unwrap_or("beta");
            return Err(bad_input(format!("there is no setting `{flag}`; the nearest is `{nearest}`")));
        }
        let refuse = |error: clap::Error| {
            bad_input(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
        };
        let given =
            command.try_get_matches_from(["stampede", &format!("--{flag}={value}")]).map_err(refuse)?;
        let mut changed = self.clone();
        changed.settings.load.update_from_arg_matches(&given).map_err(refuse)?;
        changed.settings.cache.update_from_arg_matches(&given).map_err(refuse)?;
        Ok(changed)
    }
}

impl Settings {
    fn overrides(&self) -> impl Iterator<Item = Given> {
        flags_of(&self.load)
            .chain(flags_of(&self.cache))
            .map(|(name, value)| Given::flag(&name, Some(&value)))
    }

    pub fn plan(&self, source: ScenarioFile, strategy: &str) -> Result<RunPlan> {
        let preset = Strategy::named(strategy).map_err(bad_input)?;
        let source = if self.small { source.small()? } else { source };
        let mut scenario = source.parse()?;
        self.load.apply(&mut scenario);
        scenario.cache = self.cache.over(&scenario.cache)?;
        scenario.check().map_err(|problem| bad_input(format!("with these flags, {problem}")))?;
        let strategy = scenario.cache.apply(preset, scenario.pool.size);
        strategy.validate().map_err(bad_input)?;
        limits::check_herd(scenario.herd.users, scenario.instances.into())?;
        if scenario.origin.cpus > 1 && (1..=scenario.origin.cpus.into()).contains(&cpus::allowed()) {
            let cpus = cpus::allowed();
            return Err(bad_input(format!(
                "this machine has {cpus} CPUs, and the load needs one: lower --db-cpus"
            )));
        }
        let mut chosen = vec![Given::plain(&source.label), Given::flag("strategy", Some(strategy.name))];
        chosen.extend(self.small.then(|| Given::flag("small", None)));
        chosen.extend(self.overrides());
        Ok(RunPlan {
            command: given::command_line("run", &chosen),
            source,
            scenario,
            strategy,
            seed: self.load.seed.unwrap_or(1),
            backend: self.backend,
            name: None,
            require: Vec::new(),

            sql: None,
        })
    }
}

impl Overrides {
    pub fn apply(&self, scenario: &mut Scenario) {
        macro_rules! set {
            ($($flag:ident => $($field:ident).+,)*) => {$(
                scenario.$($field).+ = self.$flag.map_or(scenario.$($field).+, Into::into);
            )*};
        }
        set! {
            users => herd.users,
            window => herd.window,
            rate => steady.rate,
            bystander_rate => bystander.rate,
            write_rate => write.rate,
            products => origin.products,
            duration => duration,
            recovery_wait => recovery_wait,
            timeout => client.timeout,
            retries => client.retries,
            backoff => client.backoff,
            instances => instances,
            pool => pool.size,
            acquire_timeout => pool.acquire_timeout,
            max_connections => origin.max_connections,
            db_cpus => origin.cpus,
            lock_nodes => redis.lock_nodes,
            origin_budget => judge.origin_budget,
            slo => judge.slo,
        }
        if scenario.main_query() == Query::Trending {
            set! { query_time => origin.query_time, }
        } else {
            set! { query_time => origin.product_time, }
        }
    }
}
