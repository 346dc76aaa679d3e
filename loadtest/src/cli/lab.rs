//! `stampede lab`: the same reads and writes under four patterns.

use anyhow::Result;

use super::output::OutputArgs;
use super::plan::Settings;
use crate::engine::{Runner, Turns};
use crate::host::{folder, interrupt, progress};
use crate::judge::Status;
use crate::model::history::{micros, millis};
use crate::model::scenario::ScenarioFile;
use crate::report::lab::{Lab, Pattern};
use crate::rig::Backend;
use crate::study::{Listed, Next};
use crate::subject::demo::RunPlan;

const PATTERNS: [&str; 4] = ["none", "naive", "write-through", "write-behind"];

#[derive(clap::Args)]
#[command(after_help = "Each pattern gets 5,000 reads of 1,000 products at 80/20, then 100 writes.\n\
                        A --require is checked against each pattern's summary.")]
pub struct Args {
    /// Where Postgres and Redis run
    #[arg(long, value_enum, default_value_t, env = "STAMPEDE_BACKEND")]
    backend: Backend,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn main(args: &Args) -> Result<Status> {
    let source = ScenarioFile { label: "lab".into(), text: include_str!("../../scenarios/lab.toml").into() };
    let scenario = source.parse()?;
    let mut results = Lab::new(millis(micros(scenario.origin.injected_latency)));
    let settings = Settings { backend: args.backend, ..Settings::default() };
    let mut require = args.output.requirements();
    require.extend(scenario.judge.survive);
    let out = folder::create(args.output.out.as_deref(), "lab")?;

    let mut runner = Runner::default();
    runner.turns = Some(Turns { reads: 5000, readers: 20, writes: 100 });
    let mut runs = Vec::new();
    for strategy in PATTERNS {
        let name = args.output.name.as_ref().map(|name| format!("{name}: {strategy}"));
        let plan = settings.plan(source.clone(), strategy)?;
        let plan = RunPlan { name, require: require.clone(), command: "stampede lab".into(), ..plan };
        runs.push(Next { title: format!("pattern {strategy}"), folder: out.join(strategy), plan });
    }
    let mut study = Listed::new(runs.into_iter(), |_, made| {
        made.map(|(history, summary)| results.patterns.push(Pattern::new(&history, summary)))
    });
    let ended = settings.watch.conduct(&mut study, runner);
    if !interrupt::requested() {
        ended?;
    }

    let json = serde_json::to_string_pretty(&results)?;
    folder::write(&out.join("lab.json"), &format!("{json}\n"))?;
    super::print(if args.output.json { json } else { format!("\n{}", results.terminal()) });
    let summaries = || results.patterns.iter().map(|pattern| &pattern.summary);
    for summary in summaries() {
        let failed = summary.required().filter(|term| term.failed());
        let failed = failed.map(|term| format!("{} did not hold ({})", term.term, term.actual));
        for problem in summary.doubts.iter().map(|doubt| doubt.problem.clone()).chain(failed) {
            progress::step(format_args!("{}: {problem}", summary.name));
        }
    }
    progress::step(format_args!("the runs are in {}", out.display()));
    Ok(summaries().map(Status::of).max().filter(|_| !interrupt::requested()).unwrap_or(Status::Unproven))
}
