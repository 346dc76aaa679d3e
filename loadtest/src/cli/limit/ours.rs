//! The searches on our own service: one for each strategy, on one Postgres that does the work for real.

use anyhow::Result;

use super::args::{LimitArgs, Typed};
use super::{Searches, adjust, run_settings, subject};
use crate::cli::compare::distinct;
use crate::cli::given;
use crate::engine::Runner;
use crate::judge::Status;
use crate::model::error::bad_input;
use crate::model::history::Stream;
use crate::model::pace::Spread;
use crate::model::scenario::ScenarioFile;
use crate::study::limit::{Folder, Refill, SearchPlan};
use crate::subject::demo::RunPlan;

const STRATEGIES: [&str; 2] = ["naive", "shield"];

pub fn main(args: &LimitArgs, typed: &Typed) -> Result<Status> {
    distinct("--strategy", &args.strategy)?;
    let names = if args.strategy.is_empty() { &STRATEGIES[..] } else { &args.strategy };
    let source = ScenarioFile::find(&args.scenario)?;
    let plans = names.iter().map(|name| plan(args, typed, &source, name)).collect::<Result<Vec<_>>>()?;
    let subject = |(run, search): &(RunPlan, SearchPlan)| {
        subject(
            args,
            run.strategy.name,
            search,
            &format!("{:?} {} {:?}", run.strategy, run.seed, run.backend),
        )
    };
    let subjects: Vec<_> = plans.iter().map(subject).collect();
    let folder = match &args.out {
        None => Folder::unfinished(&subjects).map_or_else(|| Folder::open(None), Ok)?,
        Some(out) => Folder::open(Some(out))?,
    };
    let mut searches = Searches::new(args, plans[0].1.scenario(), subjects, folder)?;
    let mut runner = Runner::keeping_postgres();
    let ended = plans.iter().enumerate().try_for_each(|(place, (run, search))| {
        searches.search(place, search, |scenario, number, output| {
            let seed = run.seed.wrapping_add(number << 8);
            runner.run(&RunPlan { scenario: scenario.clone(), seed, ..run.clone() }, output)
        })
    });
    drop(runner);
    searches.present(ended)
}

fn plan(
    args: &LimitArgs,
    typed: &Typed,
    source: &ScenarioFile,
    strategy: &str,
) -> Result<(RunPlan, SearchPlan)> {
    let run = RunPlan { command: given::repeated(), ..run_settings(typed)?.plan(source.clone(), strategy)? };
    let mut scenario = run.scenario.clone();
    let fill_takes = scenario.time_of(scenario.main_query()) + scenario.origin.injected_latency;
    adjust(&mut scenario, args, fill_takes, |flag| typed.has(flag));
    scenario.check().map_err(|problem| bad_input(format!("with these flags, {problem}")))?;
    let keys = scenario.keys(Stream::Steady);
    let refill = Refill {
        keys: if keys.spread == Spread::One { 1 } else { keys.products.into() },
        capacity: scenario.capacity(),
        fill_takes,
        share_of_first: &|first| keys.share_of_first(first),
    };
    Ok((run, super::search_plan(args, scenario, &refill)?))
}
