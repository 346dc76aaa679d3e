//! The flags that put a user's own query behind the strategies.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::ArgGroup;
use stampede_service::seed::Query;

use super::given::{self, Given};
use crate::model::error::bad_input;
use crate::model::scenario::FaultKind;
use crate::model::units;
use crate::rig::foreign;
use crate::subject::demo::RunPlan;
use crate::subject::sql::{Data, Foreign, Sql};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Your own query")]
#[command(group(ArgGroup::new("data").args(["database_url", "schema"]).requires("sql")))]
pub struct SqlArgs {
    /// Cache the query in this file instead of ours; the scenario's times are scaled to it
    #[arg(long, value_name = "FILE", requires = "data")]
    sql: Option<PathBuf>,
    /// The value of $1; repeat it for $2 and on
    #[arg(long, value_name = "VALUE", requires = "sql", allow_hyphen_values = true)]
    param: Vec<String>,
    /// Load this schema and data, such as a plain pg_dump, into a disposable Postgres
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Run it on this database of yours, read-only, over at most --max-connections [default: 20]
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Agree to put that database under load
    #[arg(long, requires = "sql")]
    yes: bool,
    /// When Postgres cancels the query [default: 60s]
    #[arg(long, value_name = "TIME", requires = "sql", value_parser = timeout)]
    statement_timeout: Option<Duration>,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let time = units::parse_positive_duration(text)?;
    // Postgres takes whole milliseconds, and none for no limit.
    let usable = (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&time);
    usable.then_some(time).ok_or("it must be from 1ms to 1h".into())
}

impl SqlArgs {
    /// `given` names the other flags that were given, without their dashes.
    pub fn add_to(&self, mut plan: RunPlan, given: Vec<String>) -> Result<RunPlan> {
        let Some(query) = &self.sql else { return Ok(plan) };
        let has = |flag| given.iter().any(|given| given == flag);
        let cap =
            if has("max-connections") { plan.scenario.origin.max_connections } else { Foreign::DEFAULT_CAP };
        let data = match (&self.database_url, &self.schema) {
            (Some(url), _) => Data::Foreign(Foreign { url: foreign::parse_url(url)?, cap }),
            (None, schema) => Data::Dump(schema.clone().unwrap_or_default()),
        };
        let sql = Sql::new(query, &self.param, self.statement_timeout.unwrap_or(TIMEOUT), data, given)?;
        check(&plan, &sql).map_err(bad_input)?;
        if let Some(foreign) = sql.foreign() {
            foreign.pool_size(&plan.scenario, sql.was_given("pool"), u32::MAX)?;
            if !self.yes {
                let load = foreign.describe_load(&plan.scenario);
                return Err(bad_input(format!(
                    "this would put {load}.\nThat can stall everything else there. \
                     Add --yes if it is yours to put under load, or test a copy with --schema"
                )));
            }
        }
        plan.command += &given::words(&self.flags(&sql));
        Ok(RunPlan { sql: Some(Arc::new(sql)), ..plan })
    }

    fn flags(&self, sql: &Sql) -> Vec<Given> {
        let data = match &sql.data {
            Data::Dump(path) => ("schema", path.display().to_string()),
            Data::Foreign(foreign) => ("database-url", foreign.url.to_string()),
        };
        let timeout =
            self.statement_timeout.map(|time| ("statement-timeout", format!("{}ms", time.as_millis())));
        let parameters = self.param.iter().map(|value| ("param", value.clone()));
        let flags = [("sql", sql.name().into()), data].into_iter().chain(parameters).chain(timeout);
        flags.map(|(name, value)| Given::flag(name, Some(&value))).collect()
    }
}

fn check(RunPlan { scenario, .. }: &RunPlan, sql: &Sql) -> Result<(), String> {
    let name = &scenario.name;
    let foreign = sql.foreign().is_some();
    let has_fault = |kind| scenario.faults.iter().any(|fault| fault.kind == kind);
    if sql.was_given("query-time") {
        Err("--sql measures how long the query takes: leave out --query-time".into())
    } else if scenario.reads(Query::Product) {
        Err(format!("{name} reads many keys, and --sql has one: choose another scenario, such as expiry"))
    } else if scenario.write.rate > 0.0 || has_fault(FaultKind::Write) {
        Err(format!("{name} would write, and --sql only reads: choose a scenario without writes"))
    } else if foreign && has_fault(FaultKind::StopPostgres) {
        Err(format!("{name} stops Postgres, which is not ours to stop: use --schema"))
    } else if foreign && sql.was_given("db-cpus") {
        Err("--db-cpus is for a Postgres that we start: leave it out, or use --schema".into())
    } else {
        Ok(())
    }
}
