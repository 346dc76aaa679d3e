//! `stampede limit`: the rate that a service holds warm, the rate that it recovers from, and how far it must be shed.

mod args;
mod ours;
mod theirs;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};

pub use args::LimitArgs;

use super::export::ExportArgs;
use super::output::OutputArgs;
use super::plan::Settings;
use super::{audit, given};
use crate::engine::Output;
use crate::host::{interrupt, progress};
use crate::judge::{self, Status};
use crate::model::error::bad_input;
use crate::model::history::{History, micros, millis};
use crate::model::limit::{FORMAT, Found, Limits};
use crate::model::scenario::{FaultKind, PlannedFault, Prime, Scenario};
use crate::model::term::{Operator, Term};
use crate::model::units::count;
use crate::report;
use crate::study;
use crate::study::limit::{self, Folder, Reach, Refill, Search, SearchPlan};
use args::Typed;

const LONGEST_DEADLINE: Duration = Duration::from_secs(3600);
const REDIS_IS_AWAY_FOR: Duration = Duration::from_secs(2);
/// A scenario's SLO and timeout are for its own query. Unless given, they are at least so many of a slower one.
const QUERIES_IN_AN_SLO: u32 = 3;

/// The searches of one command, and what they have found so far.
struct Searches<'a> {
    args: &'a LimitArgs,
    folder: Folder,
    limits: Limits,
}

pub fn main(args: &LimitArgs) -> Result<Status> {
    args.export.begin()?;
    if args.deadline.0 > LONGEST_DEADLINE {
        return Err(bad_input("--deadline can be 1h at most"));
    }
    let typed = Typed::read();
    let has_settings =
        args.strategy.is_empty() && typed.of_ours().is_none() && Path::new(audit::FILE).exists();
    let ours = typed.of_ours().or((!args.strategy.is_empty()).then_some("strategy"));
    match (typed.of_theirs(), ours) {
        (Some(theirs), Some(ours)) => Err(bad_input(format!(
            "--{theirs} is for a service of your own, and --{ours} is for ours: leave one of them out"
        ))),
        (theirs, _) if theirs.is_some() || has_settings => theirs::main(args, &typed),
        _ => ours::main(args, &typed),
    }
}

/// The flags that are as under `run`.
fn run_settings(typed: &Typed) -> Result<Settings> {
    let command = Settings::augment_args(Command::new("run")).no_binary_name(true);
    let words = typed.words_for(&command);
    Ok(Settings::from_arg_matches(&command.try_get_matches_from(words)?)?)
}

/// Applies `--fault`, and fits the times that were not given to the query.
fn adjust(scenario: &mut Scenario, args: &LimitArgs, query: Duration, is_given: impl Fn(&str) -> bool) {
    if let Some(kind) = args.fault() {
        let lasts = (kind == FaultKind::KillRedis).then_some(REDIS_IS_AWAY_FOR);
        scenario.faults = vec![PlannedFault { lasts, ..PlannedFault::new(kind, scenario.trigger_at) }];
        scenario.prime = Prime::Warm;
        scenario.trigger = kind.name().into();
        scenario.about = format!("{} strikes under steady traffic", kind.name());
    }
    if !is_given("slo") {
        scenario.judge.slo = scenario.judge.slo.map(|slo| slo.max(QUERIES_IN_AN_SLO * query));
    }
    if !is_given("timeout") {
        let slo = scenario.judge.slo.unwrap_or(QUERIES_IN_AN_SLO * query);
        scenario.client.timeout = scenario.client.timeout.max(slo);
    }
}

fn search_plan(args: &LimitArgs, scenario: Scenario, refill: &Refill) -> Result<SearchPlan> {
    let plan = SearchPlan::new(scenario, args.deadline.0, refill)?;
    args.at.iter().try_for_each(|rate| plan.check_rate("--at", rate.0))?;
    args.max_rate.iter().try_for_each(|rate| plan.check_rate("--max-rate", rate.0))?;
    Ok(plan)
}

/// A subject with no trials yet. `decides` is all that its trials depend on besides the plan.
fn subject(args: &LimitArgs, name: &str, plan: &SearchPlan, decides: &str) -> Found {
    let recipe = limit::recipe(&format!("{plan:?} {:?} {decides}", args.at.map(|rate| rate.0)));
    Found { subject: name.into(), recipe, ..Found::default() }
}

impl<'a> Searches<'a> {
    /// Each subject goes on from the trials that `folder` has of it.
    fn new(args: &'a LimitArgs, scenario: &Scenario, subjects: Vec<Found>, folder: Folder) -> Result<Self> {
        let results: Vec<Found> =
            subjects.into_iter().map(|new| folder.recall(&new).cloned().unwrap_or(new)).collect();
        folder.keep_other_results(&results)?;
        let kept = results.iter().map(|found| found.trials.len() as u64).sum();
        if kept > 0 {
            progress::step(format_args!(
                "going on from {} in {}",
                count(kept, "trial"),
                folder.path.display()
            ));
        }
        let limits = Limits {
            format: FORMAT,
            name: args.name.clone().unwrap_or_default(),
            command: given::repeated(),
            scenario: scenario.about.clone(),
            deadline_ms: millis(micros(args.deadline.0)),
            at: args.at.map(|rate| rate.0),
            finished: false,
            results,
        };
        Ok(Self { args, folder, limits })
    }

    /// Searches for the limits of the subject at `place`. `make` is given each trial's scenario and number.
    fn search(
        &mut self,
        place: usize,
        plan: &SearchPlan,
        mut make: impl FnMut(&Scenario, u64, &Output) -> Result<History>,
    ) -> Result<()> {
        let Self { args, folder, limits } = self;
        let reach = match (args.at, args.max_rate) {
            (Some(rate), _) => Reach::At(rate.0),
            (None, Some(rate)) => Reach::UpTo(rate.0),
            (None, None) => Reach::OfTheMachine(plan.highest_rate()),
        };
        let found = &mut limits.results[place];
        for note in &plan.notes {
            progress::step(note);
            found.notes.extend((!found.notes.contains(note)).then(|| note.clone()));
        }
        limit::conclude(plan, reach, found);
        let found = found.clone();
        // So that the folder is known for a search's, even if its first trial is cut off.
        report::limit::save(&folder.path, limits)?;
        let mut hear = |found: &Found| {
            found
                .trials
                .last()
                .inspect(|trial| progress::step(format_args!("  {}", report::limit::outcome(trial))));
            limits.results[place] = found.clone();
            report::limit::save(&folder.path, limits)
        };
        let mut search = Search::new(plan, reach, folder, found, &mut hear);
        study::conduct(&mut search, report::conclude, |(scenario, number), folder| {
            progress::quietly(|| args.watch.during(folder, |output| make(scenario, *number, output)))
        })
    }

    /// Shows what was found, however the searches ended.
    fn present(mut self, ended: Result<()>) -> Result<Status> {
        let Self { args, folder, limits } = &mut self;
        let path = &folder.path;
        if let Err(error) = ended {
            if limits.results.iter().all(|found| found.trials.is_empty()) {
                // This succeeds only if nothing was recorded in it.
                let _ = std::fs::remove_dir(path);
                return Err(error);
            }
            if !interrupt::requested() {
                progress::error(&error);
            }
            progress::step(format_args!("stopped: the same command with --out {} goes on", path.display()));
        } else {
            limits.finished = true;
        }
        let output = OutputArgs { json: args.json, ..OutputArgs::default() };
        conclude(path, limits, &args.require, &output, &args.export)
    }
}

/// Checks the requirements, and saves and shows the results.
fn conclude(
    folder: &Path,
    limits: &mut Limits,
    require: &[Term],
    output: &OutputArgs,
    export: &ExportArgs,
) -> Result<Status> {
    let recovers =
        |rate: u32| Term { field: "recovery_limit".into(), operator: Operator::AtLeast, limit: rate.into() };
    let implied = limits.at.filter(|_| require.is_empty()).map(recovers);
    for found in &mut limits.results {
        found.requirements =
            require.iter().chain(&implied).map(|term| judge::limit::check(term, found)).collect();
    }
    report::limit::save(folder, limits)?;
    present(folder, limits, output, export)
}

pub(super) fn present(
    folder: &Path,
    limits: &Limits,
    output: &OutputArgs,
    export: &ExportArgs,
) -> Result<Status> {
    export.write_both(&report::limit::junit(limits)?, &report::limit::markdown(limits))?;
    output.show(folder, &report::limit::terminal(limits), limits)?;
    Ok(judge::limit::status(limits))
}
