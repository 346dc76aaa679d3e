//! A user's own query behind our service: it is timed, and the plan is fitted to it.

use std::time::Duration;

use anyhow::Result;
use stampede_cache::Strategy;

use super::RunPlan;
use crate::host::{folder, progress};
use crate::model::error::bad_input;
use crate::model::history::{Counting, Header, Recorder};
use crate::model::units::{count, shown};
use crate::rig::Servers;
use crate::subject::sql::{Data, Measured, Sql};

/// Unprotected code gets away with a query that ends before this many more reads arrive.
const CROWD: f64 = 20.0;

pub struct UserQuery {
    /// The plan that is run, in place of the one asked for.
    pub plan: RunPlan,
    pub measured: Measured,
    /// The flag of `stampede serve` that gives it the query.
    pub flag: String,
    factor: f64,
    pool_asked_for: u32,
}

impl UserQuery {
    /// Runs that share `first` are all fitted to the first one's measurement, so that they compare.
    pub async fn fit(
        asked: &RunPlan,
        sql: &Sql,
        servers: &Servers,
        first: &mut Option<Measured>,
    ) -> Result<Self> {
        let mut plan = asked.clone();
        if let Some(foreign) = sql.foreign() {
            progress::step(format_args!("putting {}", foreign.describe_load(&plan.scenario)));
        }
        let (query, measured) = sql.measure(&servers.database()?).await?;
        let (scenario, Measured { time, slots }) = (&mut plan.scenario, *first.get_or_insert(measured));
        let factor = scenario.scale_to(time.max(Duration::from_millis(1)), |flag| sql.was_given(flag));
        if let Some((foreign, (_, free))) = sql.foreign().zip(slots) {
            scenario.pool.size = foreign.pool_size(scenario, sql.was_given("pool"), free)?;
        }
        let takes = format!("the query takes {}", shown(measured.time));
        scenario.check().map_err(|problem| bad_input(format!("{takes}, and scaled to that, {problem}")))?;
        progress::step(format_args!("{takes}, so the scenario's times are multiplied by {factor}"));
        plan.strategy = scenario.cache.apply(Strategy::named(plan.strategy.name)?, scenario.pool.size);
        plan.strategy.validate().map_err(|why| bad_input(format!("{takes}, and scaled to that, {why}")))?;

        let file = servers.launcher.folder.path().join("query.json");
        folder::write(&file, &serde_json::to_string(&query)?)?;
        let flag = format!("--own-query={}", file.display());
        Ok(Self { plan, measured, flag, factor, pool_asked_for: asked.scenario.pool.size })
    }

    pub fn describe(&self, header: &mut Header) {
        let Some(sql) = &self.plan.sql else { return };
        let data = match &sql.data {
            Data::Dump(path) => format!("the data of {}", path.display()),
            Data::Foreign(foreign) => format!("{foreign:?}"),
        };
        header.settings.insert(0, ("Query".into(), format!("{}, on {data}", sql.name())));
        header.settings.push(("Scenario's times".into(), format!("multiplied by {}", self.factor)));
        if let Some((limit, _)) = self.measured.slots {
            (header.rules.counting, header.max_connections) = (Counting::Sampled, Some(limit));
            header.settings.retain(|(name, _)| name != "Postgres");
        }
    }

    pub fn note_limits(&self, recorder: &Recorder) {
        let scenario = &self.plan.scenario;
        let time = self.measured.time;
        if scenario.pool.size < self.pool_asked_for {
            let size = scenario.pool.size;
            let asked = self.pool_asked_for;
            recorder.note(format!("The pool was cut from {asked} to {size}, to leave the database room."));
        }
        let of_herd =
            if time < scenario.herd.window { time.div_duration_f64(scenario.herd.window) } else { 1.0 };
        let crowd = f64::from(scenario.herd.users) * of_herd + scenario.steady.rate * time.as_secs_f64();
        if crowd < CROWD {
            let time = shown(time);
            let reads = count(crowd as u64, "read");
            recorder.doubt(
                format!("only about {reads} arrive in the {time} that the query takes ({CROWD} are needed)"),
                "test on data of production's size, raise --users, or shorten --window",
            );
        }
    }
}
