//! The search on a user's service, which is started, signed in to and mapped as for an audit.

use anyhow::{Result, anyhow};
use clap::{Args, Command};

use super::args::{LimitArgs, Typed};
use super::{Searches, adjust, run_settings, subject};
use crate::cli::audit::{self, AuditArgs};
use crate::cli::given;
use crate::cli::value::{Cores, PositiveTime};
use crate::judge::Status;
use crate::model::error::bad_input;
use crate::model::history::Stream;
use crate::model::limit::Limits;
use crate::model::pace::Spread;
use crate::model::scenario::{Prime, Scenario, ScenarioFile};
use crate::model::units::listed;
use crate::study::limit::{Bench, Folder, Refill, SearchPlan};
use crate::subject::app::AuditPlan;
use crate::subject::app::many_pages::{FAULTS, Traffic};

const UNNAMED: &str = "service";

pub fn main(args: &LimitArgs, typed: &Typed) -> Result<Status> {
    let flags = run_settings(typed)?;
    let mut scenario = ScenarioFile::find(&args.scenario)?.parse()?;
    flags.load.apply(&mut scenario);
    let (plan, traffic) = plan(args, typed, &mut scenario)?;
    // Before anything starts, and again once it is known which pages answer and how many entries they have.
    let search = search_plan(args, &scenario, &plan, &traffic, traffic.pages.len() as u64)?;
    let pages: Vec<_> = traffic.pages.iter().map(|page| (&page.request, page.requests)).collect();
    let AuditPlan { start, image, workers, setup, schema, env, headers, ok_statuses, matching, .. } = &plan;
    let decides = format!(
        "{:?}",
        (start, image, workers, setup, schema, env, headers, &traffic.expected, ok_statuses, matching, pages)
    );
    let name = if plan.name.is_empty() { UNNAMED } else { &plan.name };

    let mut folder = Folder::open(args.out.as_deref())?;
    // The service may have been changed since, and only a stopped search says that it was not.
    if folder.earlier.finished {
        folder.earlier = Limits::default();
    }
    let mut searches = Searches::new(args, &scenario, vec![subject(args, name, &search, &decides)], folder)?;
    let ended = Bench::with(&plan, &traffic, |bench| {
        bench.check(&scenario)?;
        let survey = &bench.survey;
        scenario.cache.ttl = survey.shortest_life();
        let mut search = search_plan(args, &scenario, &plan, &survey.traffic, survey.entries)?;
        search.notes.extend(survey.notes.clone());
        let seed = flags.load.seed.unwrap_or(1);
        searches.search(0, &search, |scenario, number, output| {
            bench.run(scenario, seed.wrapping_add(number << 8), output)
        })
    });
    searches.present(ended.map_err(|error| {
        let said = traffic.hide_recorded(&format!("{error:#}"));
        if Status::of_error(&error) == Status::BadInput { bad_input(said) } else { anyhow!(said) }
    }))
}

/// The audit's settings, with the scenario's values where they have none. The scenario then takes theirs.
fn plan(args: &LimitArgs, typed: &Typed, scenario: &mut Scenario) -> Result<(AuditPlan, Traffic)> {
    let mut settings =
        audit::read_settings(&typed.words_for(&AuditArgs::augment_args(Command::new("audit"))))?;
    let given = &mut settings.args;
    if !settings.has_query_time {
        given.query_time =
            PositiveTime(scenario.time_of(scenario.main_query()) + scenario.origin.injected_latency);
    }
    given.origin_cores.get_or_insert(Cores(scenario.origin.cpus));
    given.name = args.name.clone().or(given.name.take());
    settings.command = given::repeated();
    let (plan, traffic) = audit::plan_for_limit(settings, |flag| typed.has(flag))?;

    scenario.instances = plan.instances();
    scenario.origin.cpus = plan.origin_cores.unwrap_or(1);
    scenario.judge.slo = plan.slo.or(scenario.judge.slo);
    scenario.client.timeout = plan.timeout.unwrap_or(scenario.client.timeout);
    adjust(scenario, args, plan.query_time, |flag| {
        if flag == "slo" { plan.slo } else { plan.timeout }.is_some()
    });
    scenario.check().map_err(|problem| bad_input(format!("with these flags, {problem}")))?;
    if scenario.faults.is_empty() || scenario.faults.iter().any(|fault| !FAULTS.contains(&fault.kind)) {
        return Err(bad_input(format!(
            "`{}` cannot be tried on many pages of your service, where the faults are {}: give --fault, or another scenario",
            scenario.name,
            listed(&FAULTS.map(|kind| kind.name()), FAULTS.len())
        )));
    }
    scenario.prime = Prime::Warm;
    scenario.herd.users = 0;
    scenario.bystander.rate = 0.0;
    scenario.write.rate = 0.0;
    Ok((plan, traffic))
}

fn search_plan(
    args: &LimitArgs,
    scenario: &Scenario,
    plan: &AuditPlan,
    traffic: &Traffic,
    entries: u64,
) -> Result<SearchPlan> {
    let mut scenario = scenario.clone();
    let is_spread = matches!(scenario.steady.keys, Spread::Zipf | Spread::EightyTwenty | Spread::NinetyTen);
    if !is_spread || !traffic.is_even() {
        scenario.steady.keys = Spread::Uniform;
    }
    scenario.origin.products = traffic.requests().try_into().unwrap_or(u32::MAX);
    let keys = scenario.keys(Stream::Steady);
    let refill = Refill {
        keys: entries,
        capacity: f64::from(scenario.origin.cpus) / plan.query_time.as_secs_f64(),
        fill_takes: plan.query_time,
        share_of_first: &|filled| {
            let first = filled * traffic.pages.len() as f64 / entries.max(1) as f64;
            if traffic.is_even() { keys.share_of_first(first) } else { traffic.share_of_first(first) }
        },
    };
    super::search_plan(args, scenario, &refill)
}
