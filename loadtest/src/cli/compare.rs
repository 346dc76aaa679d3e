//! `stampede compare`, and the series of runs that it shares with `stampede sweep`.

use std::fs;

use anyhow::{Context, Result};
use stampede_cache::Strategy;

use super::output::OutputArgs;
use super::plan::PlanArgs;
use crate::engine::Runner;
use crate::host::{folder, progress};
use crate::judge::Status;
use crate::model::error::bad_input;
use crate::model::units::count;
use crate::report;
use crate::study::compare::{self, Comparison, Entry, MOST_RUNS, Run};
use crate::study::{Listed, Next};
use crate::subject::demo::RunPlan;

pub const USUAL: [&str; 6] = ["naive", "singleflight", "mutex", "xfetch", "swr", "shield"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stampede compare
  stampede compare cold-start --strategies mutex,shield --repeat 5")]
pub struct Args {
    /// The strategies to rank
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = strategy, default_values = USUAL)]
    strategies: Vec<&'static str>,
    #[command(flatten)]
    series: SeriesArgs,
}

#[derive(clap::Args)]
pub struct SeriesArgs {
    /// Make every run this many times, and show the median and range
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    repeat: u16,
    #[command(flatten)]
    pub plan: PlanArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// A row of the comparison that is still to be run.
pub struct Row {
    strategy: &'static str,
    /// The value of the setting that a sweep varies.
    value: Option<String>,
    pub plan: RunPlan,
}

pub fn main(Args { strategies, series }: Args) -> Result<Status> {
    distinct("--strategies", &strategies)?;
    let rows = strategies.iter().map(|strategy| Row::new(&series.plan, strategy, None));
    series.run(None, rows.collect::<Result<_>>()?)
}

/// A strategy's name as it is written, from that name in any case.
pub fn strategy(name: &str) -> Result<&'static str, String> {
    Strategy::named(name.trim()).map(|strategy| strategy.name).map_err(|error| error.to_string())
}

pub fn distinct(flag: &str, names: &[impl AsRef<str>]) -> Result<()> {
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    match names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
        Some((_, name)) => Err(bad_input(format!("{flag} names {name:?} twice: give each once"))),
        None => Ok(()),
    }
}

impl Row {
    pub fn new(args: &PlanArgs, strategy: &'static str, value: Option<&str>) -> Result<Self> {
        Ok(Self { strategy, value: value.map(Into::into), plan: args.plan(strategy)? })
    }
}

impl SeriesArgs {
    pub fn run(&self, varied: Option<&str>, rows: Vec<Row>) -> Result<Status> {
        let planned = rows.len() * usize::from(self.repeat);
        if planned > MOST_RUNS {
            return Err(bad_input(format!(
                "that is {}, and a comparison holds up to {MOST_RUNS}: name fewer, or lower --repeat",
                count(planned as u64, "run")
            )));
        }
        let label = if varied.is_some() { "sweep" } else { "comparison" };
        let folder = folder::create(self.output.out.as_deref(), label)?;
        let title = |number: usize| {
            let row = &rows[(number - 1) % rows.len()];
            compare::title(row.strategy, varied, row.value.as_deref())
        };
        let name = |number| compare::subfolder(number, &title(number).replace(", ", " "));
        // Rows take turns, so that a slow minute on the machine does not fall on one of them alone.
        let runs = rows.iter().cycle().zip(1..=planned).map(|(row, number)| Next {
            title: format!("run {number} of {planned}: {}", title(number)),
            folder: folder.join(name(number)),
            plan: RunPlan {
                name: varied.map(|_| title(number)),
                require: self.output.requirements(),
                ..row.plan.clone()
            },
        });
        let mut made = Vec::new();
        let mut study = Listed::new(runs, |place, run| {
            let (history, summary) = run.context(title(place + 1))?;
            progress::step(report::sentence(&summary));
            made.push(Run { folder: name(place + 1), summary, header: history.header });
            Ok(())
        });
        let stopped = self.plan.settings.watch.conduct(&mut study, Runner::default()).err();

        let entries = rows.iter().take(made.len()).enumerate().map(|(index, row)| {
            let runs = made.iter().skip(index).step_by(rows.len()).cloned().collect();
            Entry::new(row.strategy.into(), row.value.clone(), runs)
        });
        let name = self.output.name.clone().unwrap_or_default();
        let mut comparison =
            Comparison::new(name, super::given::repeated(), varied.map(Into::into), entries.collect());
        let Some(error) = stopped else { return super::report::present(&self.output, &folder, &comparison) };
        // Finished runs may have taken minutes, so they are compared all the same.
        if let made @ 1.. = comparison.runs().count() {
            comparison.verdict += &format!(" Only {made} of {planned} runs were made.");
            comparison.notes.push(format!("The runs stopped early: {error:#}."));
            super::report::present(&self.output, &folder, &comparison)?;
        } else {
            let _ = fs::remove_dir(&folder);
        }
        Err(error)
    }
}
