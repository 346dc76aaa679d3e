//! `stampede report`: draws one saved run again, merges shards, or compares several runs.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::export::ExportArgs;
use super::given::{self, Given};
use super::output::OutputArgs;
use crate::host::folder;
use crate::judge::Status;
use crate::model::error::bad_input;
use crate::model::history::{self, History};
use crate::model::limit;
use crate::report;
use crate::study::compare::{Comparison, Entry, MOST_RUNS, Run, subfolder};
use crate::study::{self, shards};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a run or a search, or a history file; several are compared, and shards of one run are merged
    #[arg(required = true, value_name = "DIR")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    export: ExportArgs,
}

pub fn main(Args { runs: paths, output, export }: Args) -> Result<Status> {
    export.begin()?;
    if let [path] = &paths[..]
        && path.join(limit::FILE).exists()
    {
        return draw_limits(path, &output, &export);
    }
    let (shards, mut runs): (Vec<_>, Vec<_>) =
        read(&paths)?.into_iter().partition(|(_, history)| history.header.shard.is_some());
    let merged = !shards.is_empty();
    if let Some(&(first, _)) = shards.first() {
        runs.push((first, shards::merge(shards.into_iter().map(|(_, history)| history).collect())?));
    }
    if runs.len() > 1 && export.is_wanted() {
        return Err(bad_input(
            "--junit and --markdown take one run; a comparison writes comparison.md by itself",
        ));
    }
    if runs.len() > MOST_RUNS {
        return Err(bad_input(format!("a comparison holds up to {MOST_RUNS} runs: name fewer")));
    }
    if !output.require.is_empty() {
        runs.iter_mut().for_each(|(_, history)| history.header.rules.require = output.requirements());
    }
    let [(path, history)] = &mut runs[..] else { return compare(&paths, &runs, &output) };
    // A saved run's summary stays what its own history says, so any change to the rules makes a copy.
    let unchanged = output.out.is_none() && output.require.is_empty() && output.name.is_none();
    let folder = if unchanged && !merged && path.is_dir() {
        path.to_owned()
    } else {
        let folder = folder::create(output.out.as_deref(), "report")?;
        history.header.name = output.name.clone().unwrap_or(history.header.name.clone());
        history.write(&folder)?;
        folder
    };
    let summary = report::conclude(&folder, history)?;
    export.write(&summary)?;
    output.present(&folder, &summary)
}

fn draw_limits(folder: &Path, output: &OutputArgs, export: &ExportArgs) -> Result<Status> {
    if output.out.is_some() || output.name.is_some() || !output.require.is_empty() {
        return Err(bad_input("a search is drawn again as it is: leave out --out, --name and --require"));
    }
    let limits = study::limit::read(folder)?;
    report::limit::save(folder, &limits)?;
    super::limit::present(folder, &limits, output, export)
}

fn read(paths: &[PathBuf]) -> Result<Vec<(&Path, History)>> {
    let mut runs = Vec::new();
    for path in paths {
        if path.is_dir() && !path.join(history::FILE).exists() {
            let path = path.display();
            let file = history::FILE;
            return Err(bad_input(format!("{path} holds no {file}: name the folder of each run itself")));
        }
        runs.push((path.as_path(), History::read(path).map_err(bad_input)?));
    }
    Ok(runs)
}

fn compare(paths: &[PathBuf], runs: &[(&Path, History)], output: &OutputArgs) -> Result<Status> {
    let folder = folder::create(output.out.as_deref(), "comparison")?;
    let mut entries = Vec::new();
    for ((path, history), number) in runs.iter().zip(1..) {
        let own = label(history);
        let same_scenario = |other: &History| other.header.scenario == history.header.scenario;
        let label = match runs.iter().filter(|(_, other)| label(other) == own).count() {
            1 => own.to_owned(),
            _ if runs.iter().filter(|(_, other)| label(other) == own && same_scenario(other)).count()
                == 1 =>
            {
                format!("{own} on {}", history.header.scenario)
            }
            _ => format!("{own} ({})", path.display()),
        };
        // The comparison gets its own copy of each run, so that its folder can be sent as it is.
        let name = subfolder(number, own);
        let copy = folder::create(Some(&folder.join(&name)), "")?;
        history.write(&copy)?;
        let summary = report::conclude(&copy, history)?;
        entries.push(Entry::new(
            label,
            None,
            vec![Run { folder: name, summary, header: history.header.clone() }],
        ));
    }
    let paths: Vec<Given> = paths.iter().map(|path| Given::plain(&path.to_string_lossy())).collect();
    let command = given::command_line("report", &paths);
    let comparison = Comparison::new(output.name.clone().unwrap_or_default(), command, None, entries);
    present(output, &folder, &comparison)
}

fn label(history: &History) -> &str {
    let header = &history.header;
    let names = [report::given_name(header), header.strategy.as_deref(), Some(&header.scenario)];
    names.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or("run")
}

/// Saves a comparison and shows it.
pub(super) fn present(output: &OutputArgs, folder: &Path, comparison: &Comparison) -> Result<Status> {
    report::comparison::save(folder, comparison)?;
    output.show(folder, &report::comparison::terminal(comparison), comparison)?;
    Ok(comparison.status())
}
