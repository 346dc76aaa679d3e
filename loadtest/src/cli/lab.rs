//! `stampede lab`: the same reads and writes under four patterns.

use anyhow::Result;

use super::output::OutputArgs;
use super::plan::Settings;
use crate::exit::Status;
use crate::history::{micros, millis};
use crate::report::lab::{Lab, Pattern};
use crate::run::{Plan, Runner, lab};
use crate::scenario::Source;
use crate::stack::Backend;
use crate::{folder, interrupt, progress};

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
    let source = Source { label: "lab".into(), text: lab::SCENARIO.into() };
    let mut results = Lab::new(millis(micros(source.parse()?.origin.injected_latency)));
    let settings = Settings { backend: args.backend, ..Settings::default() };
    let mut require = args.output.requirements();
    require.extend(["write.failed==0", "freshness.lost_writes==0"].map(Into::into));
    let out = folder::create(args.output.out.as_deref(), "lab")?;

    let mut runner = Runner::default();
    for strategy in PATTERNS.into_iter().take_while(|_| !interrupt::requested()) {
        let name = args.output.name.as_ref().map(|name| format!("{name}: {strategy}"));
        let plan = settings.plan(source.clone(), strategy)?;
        let plan = Plan { name, require: require.clone(), command: "stampede lab".into(), ..plan };
        let folder = folder::create(Some(&out.join(strategy)), strategy)?;
        let history = runner.lab(&plan, &folder)?;
        results.patterns.push(Pattern::new(&history, folder::conclude(&folder, &history)?));
    }

    let json = serde_json::to_string_pretty(&results)?;
    folder::write(&out.join("lab.json"), &format!("{json}\n"))?;
    super::print(if args.output.json { json } else { format!("\n{}", results.terminal()) });
    let summaries = || results.patterns.iter().map(|pattern| &pattern.summary);
    for summary in summaries() {
        let failed = summary.requirements.iter().filter(|term| !term.held);
        let failed = failed.map(|term| format!("{} did not hold ({})", term.requirement, term.actual));
        for problem in summary.doubts.iter().map(|doubt| doubt.problem.clone()).chain(failed) {
            progress::step(format_args!("{}: {problem}", summary.name));
        }
    }
    progress::step(format_args!("the runs are in {}", out.display()));
    Ok(summaries().map(Status::of).max().filter(|_| !interrupt::requested()).unwrap_or(Status::Unproven))
}
