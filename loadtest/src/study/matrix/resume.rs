//! The folder of a matrix, which remembers its runs so that a second start goes on from the first.
//!
//! Each run is `SCENARIO/STRATEGY-N/`. None is ever written over: another attempt gets the next number.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Cell;
use crate::host::folder;
use crate::judge;
use crate::model::error::bad_input;
use crate::model::history::History;

const LOCK: &str = "matrix.lock";
/// Everything that a run depends on. It is written last, so it also says that the run was completed.
const RECIPE: &str = "recipe.txt";

pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Opens a folder that is new, empty or an earlier matrix's.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.join(LOCK).exists() {
            folder::create(Some(path), "")?;
        }
        let lock =
            File::create(path.join(LOCK)).with_context(|| format!("cannot write in {}", path.display()))?;
        let busy =
            format!("another matrix is running in {}: wait for it, or choose another --out", path.display());
        lock.try_lock().map_err(|_| bad_input(busy))?;
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// Fills a cell from its latest run of the same recipe, judged anew by today's requirements.
    pub fn recall(&self, cell: &mut Cell, recipe: &str, requirements: &[String]) {
        let saved = |number: usize| {
            let name = attempt(cell, number);
            let run = self.path.join(&name);
            fs::read_to_string(run.join(RECIPE)).ok().filter(|saved| saved == recipe)?;
            Some((name, History::read(&run).ok()?))
        };
        if let Some((name, mut history)) = (1..=self.last_attempt(cell)).rev().find_map(saved) {
            history.header.rules.require = requirements.into();
            cell.judge(name, judge::summarize(&history));
        }
    }

    /// The folder of a cell's next run, within this one.
    pub fn next_run(&self, cell: &Cell) -> String {
        attempt(cell, self.last_attempt(cell) + 1)
    }

    /// Marks a run as one that may be recalled.
    pub fn complete(&self, run: &str, recipe: &str) -> Result<()> {
        folder::write(&self.path.join(run).join(RECIPE), recipe)
    }

    /// The highest number in use, which need not be the count: a user may have deleted a run.
    fn last_attempt(&self, cell: &Cell) -> usize {
        let prefix = folder::slug(&cell.strategy) + "-";
        let runs = fs::read_dir(self.path.join(folder::slug(&cell.scenario))).into_iter().flatten().flatten();
        let number = |run: fs::DirEntry| run.file_name().to_str()?.strip_prefix(&prefix)?.parse::<u16>().ok();
        runs.filter_map(number).max().map_or(0, usize::from)
    }
}

fn attempt(cell: &Cell, number: usize) -> String {
    format!("{}/{}-{number}", folder::slug(&cell.scenario), folder::slug(&cell.strategy))
}
