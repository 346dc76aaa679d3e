//! `stampede run`: one scenario under one strategy.

use anyhow::Result;

use super::export::ExportArgs;
use super::output::OutputArgs;
use super::plan::PlanArgs;
use crate::engine::Runner;
use crate::host::folder;
use crate::judge::Status;
use crate::report;
use crate::study;
use crate::subject::demo::RunPlan;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stampede run --strategy naive
  stampede run fleet --strategy singleflight --users 5000
  stampede run incident.toml --strategy shield --require 'origin.queries<=1' --json")]
pub struct Args {
    /// The cache strategy (see `stampede list`)
    #[arg(long, value_name = "NAME", default_value = "naive")]
    strategy: String,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    export: ExportArgs,
}

pub fn main(args: &Args) -> Result<Status> {
    let name = args.output.name.clone();
    let require = args.output.requirements();
    let plan = RunPlan { name, require, ..args.plan.plan(&args.strategy)? };
    let label = format!("{}-{}", plan.scenario.name, plan.strategy.name);
    let folder = folder::create(args.output.out.as_deref(), &label)?;
    args.export.begin()?;
    let run = || args.plan.settings.watch.during(&folder, |output| Runner::default().run(&plan, output));
    let (_, summary) = study::once(&folder, report::conclude, run)?;
    args.export.write(&summary)?;
    args.output.present(&folder, &summary)
}
