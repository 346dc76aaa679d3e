//! `stampede matrix`: runs the cells that have no verdict yet, and saves the grid after each.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use stampede_cache::Strategy;

use super::compare::{distinct, strategy};
use super::output::OutputArgs;
use super::plan::Settings;
use crate::engine::Runner;
use crate::host::{folder, progress};
use crate::judge::Status;
use crate::model::plain;
use crate::model::scenario::{self, ScenarioFile};
use crate::model::units::count;
use crate::report;
use crate::study::matrix::{Cell, Folder, Matrix};
use crate::study::{Listed, Next};
use crate::subject::demo::RunPlan;

const DEFAULT_FOLDER: &str = "runs/matrix";
/// So many errors in a row are the machine's, and every further cell would meet them too.
const MOST_ERRORS: usize = 3;
/// For a scenario of one instance, where a lock within a process would pass for one across all of them.
const SEVERAL: u16 = 3;

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.help("The matrix's folder; an earlier one is resumed [default: runs/matrix]")))]
#[command(
    after_help = "A scenario of one instance runs on three, unless it has matrix_instances or --instances is given.

Examples:
  stampede matrix --scenarios expiry,cold-start,mine.toml --strategies naive,mutex,shield
  stampede matrix --small    everything, in under an hour; the same command goes on after a stop"
)]
pub struct Args {
    /// Built-in scenarios or TOML files [default: every built-in one]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    scenarios: Vec<String>,
    /// The strategies to try [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = strategy)]
    strategies: Vec<&'static str>,
    /// Run these cells anew, even where an earlier start left a verdict
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn main(args: Args) -> Result<Status> {
    let (mut cells, plans): (Vec<Cell>, Vec<RunPlan>) = args.cells()?.into_iter().unzip();
    let folder = Folder::open(args.output.out.as_deref().unwrap_or(Path::new(DEFAULT_FOLDER)))?;
    let mut open = Vec::new();
    for (index, (cell, plan)) in cells.iter_mut().zip(&plans).enumerate() {
        if !args.again {
            folder.recall(cell, &recipe(plan), &plan.require);
        }
        if args.settings.small {
            cell.skip_if_untouched(plan);
        }
        if !cell.state.is_settled() {
            open.push((index, plain::line(&cell.title()), folder.next_run(cell)));
        }
    }
    let to_run = count(open.len() as u64, "cell");
    let kept = cells.len() - open.len();
    progress::step(format_args!("{to_run} to run, {kept} already in {}", folder.path.display()));

    let save = |cells: &[Cell]| {
        let matrix = Matrix::new(
            args.output.name.clone().unwrap_or_default(),
            super::given::repeated(),
            cells.to_vec(),
        );
        report::matrix::save(&folder.path, &matrix).map(|()| matrix)
    };
    let mut matrix = save(&cells)?;
    let mut errors = 0;
    let runs = open.iter().zip(1..).map(|((index, who, name), number)| Next {
        title: format!("run {number} of {}: {who}", open.len()),
        folder: folder.path.join(name),
        plan: plans[*index].clone(),
    });
    let mut study = Listed::new(runs, |place, made| {
        let (index, who, name) = &open[place];
        let cell = &mut cells[*index];
        errors = if made.is_ok() { 0 } else { errors + 1 };
        match made.and_then(|(_, summary)| folder.complete(name, &recipe(&plans[*index])).map(|()| summary)) {
            Ok(summary) => cell.judge(name.clone(), summary),
            Err(error) => cell.fail(&error),
        }
        let reason = cell.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        progress::step(format_args!("{who}: {}{reason}", cell.state.name()));
        matrix = save(&cells)?;
        ensure!(errors < MOST_ERRORS, "stopping after {errors} errors in a row: see `stampede doctor`");
        Ok(())
    });
    // The cells that have a verdict are shown however the others ended.
    let stopped = args.settings.watch.conduct(&mut study, Runner::keeping_postgres()).err();
    stopped.iter().for_each(|error| progress::step(format_args!("{error:#}")));
    args.output.show(&folder.path, &report::matrix::terminal(&matrix), &matrix)?;
    Ok(if stopped.is_some() { Status::Unproven } else { matrix.status() })
}

impl Args {
    /// Every cell with its plan, so that a mistake in the last is found before the first is run.
    fn cells(&self) -> Result<Vec<(Cell, RunPlan)>> {
        distinct("--strategies", &self.strategies)?;
        // The presets' order, simplest first, is what the advice rests on.
        let mut strategies: Vec<&str> = Strategy::presets().iter().map(|preset| preset.name).collect();
        strategies.retain(|name| self.strategies.is_empty() || self.strategies.contains(name));
        let labels = match self.scenarios.is_empty() {
            true => scenario::built_in().into_iter().map(|scenario| scenario.name).collect(),
            false => self.scenarios.clone(),
        };
        let mut cells = Vec::new();
        let mut folders = Vec::new();
        for label in &labels {
            let source = ScenarioFile::find(label)?;
            let scenario = source.parse()?;
            folders.push(folder::slug(&scenario.name));
            let mut settings = self.settings.clone();
            settings.load.instances = settings
                .load
                .instances
                .or(scenario.matrix_instances)
                .or((scenario.instances == 1).then_some(SEVERAL));
            for strategy in &strategies {
                let plan = settings.plan(source.clone(), strategy);
                let plan = plan.with_context(|| format!("{strategy} on {label}"))?;
                let plan = RunPlan { require: self.output.requirements(), ..plan };
                cells.push((Cell::pending(&scenario.name, strategy), plan));
            }
        }
        distinct("--scenarios", &folders).context("each scenario needs a `name` of its own")?;
        Ok(cells)
    }
}

/// All that decides a run's result. Its name, its requirements and who watches it do not.
fn recipe(RunPlan { scenario, strategy, seed, backend, .. }: &RunPlan) -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!("stampede {version}\nseed {seed}\nbackend {backend:?}\n{scenario:#?}\n{strategy:#?}\n")
}
