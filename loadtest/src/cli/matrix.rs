//! `stampede matrix`: runs the cells that have no verdict yet, and saves the grid after each.

use std::path::Path;

use anyhow::{Context, Result};
use stampede_cache::Strategy;

use super::compare::{distinct, strategy};
use super::output::OutputArgs;
use super::plan::Settings;
use crate::engine::Runner;
use crate::host::{folder, interrupt, progress};
use crate::judge::Status;
use crate::model::plain;
use crate::model::scenario::{self, ScenarioFile};
use crate::model::units::count;
use crate::report;
use crate::study::matrix::{Cell, Folder, Matrix};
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
    if !args.again {
        let requirements = args.output.requirements();
        cells
            .iter_mut()
            .zip(&plans)
            .for_each(|(cell, plan)| folder.recall(cell, &recipe(plan), &requirements));
    }
    if args.settings.small {
        cells.iter_mut().zip(&plans).for_each(|(cell, plan)| cell.skip_if_untouched(plan));
    }
    let open: Vec<usize> = (0..cells.len()).filter(|index| !cells[*index].state.is_settled()).collect();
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
    let mut runner = Runner::keeping_postgres();
    let mut errors = 0;
    for (index, number) in open.iter().zip(1..) {
        let cell = &mut cells[*index];
        let plan = &plans[*index];
        let who = plain::line(&format!("{} on {}", cell.strategy, cell.scenario));
        progress::step(format_args!("run {number} of {}: {who}", open.len()));
        let made =
            folder.run(cell, &recipe(plan), |path| Ok(args.settings.watch.run(&mut runner, plan, path)?.1));
        errors = if made.is_ok() { 0 } else { errors + 1 };
        if let (Err(error), false) = (made, interrupt::requested()) {
            cell.fail(&error);
        }
        let reason = cell.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        progress::step(format_args!("{who}: {}{reason}", cell.state.name()));
        matrix = save(&cells)?;
        if interrupt::requested() {
            break;
        }
        if errors == MOST_ERRORS {
            progress::step(format_args!("stopping after {errors} errors in a row: see `stampede doctor`"));
            break;
        }
    }
    args.output.show(&folder.path, &report::matrix::terminal(&matrix), &matrix)?;
    Ok(matrix.status())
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
