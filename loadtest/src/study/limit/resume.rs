//! The folder of a search, from whose `limit.json` a second start goes on. No trial's folder is ever written over.
//!
//! A search that was stopped goes on if you repeat the command with the same `--out`. One of our service also does
//! without that, for six hours. A finished search of your service is never reused, since the service may have
//! changed. Its result is kept as `limit-1.json`, as is that of any other search in the folder.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::host::folder;
use crate::model::error::bad_input;
use crate::model::limit::{FILE, FORMAT, Found, Limits};

const LABEL: &str = "limit";
/// An older search is resumed only if `--out` names it, since the machine and the service may have changed.
const RESUMES_WITHIN: Duration = Duration::from_secs(6 * 3600);

pub struct Folder {
    pub path: PathBuf,
    pub earlier: Limits,
    _claim: File,
}

/// A hash, since what decides a trial may hold a secret.
pub fn recipe(decides: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), decides).hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

pub fn read(folder: &Path) -> Result<Limits> {
    let path = folder.join(FILE);
    let read = || {
        let text = fs::read_to_string(&path)?;
        let limits: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let format = limits["format"].as_u64().context("it is not the result of a search")?;
        ensure!(
            format <= FORMAT.into(),
            "it has format {format}, and this stampede reads {FORMAT}: upgrade it"
        );
        Ok(serde_json::from_value(limits)?)
    };
    read().map_err(|error: anyhow::Error| bad_input(format!("cannot read {}: {error}", path.display())))
}

impl Folder {
    /// `out` is new, empty or an earlier search's. Without it, a new one is made.
    pub fn open(out: Option<&Path>) -> Result<Self> {
        if let Some(out) = out.filter(|out| out.join(FILE).exists()) {
            return Self::resume(out);
        }
        let path = folder::create(out, LABEL)?;
        Ok(Self { _claim: folder::claim(&path)?, path, earlier: Limits::default() })
    }

    /// The latest search of these subjects under `runs/`, if it was stopped.
    pub fn unfinished(subjects: &[Found]) -> Option<Self> {
        let is_recent = |path: &PathBuf| {
            let age =
                fs::metadata(path.join(FILE)).and_then(|file| file.modified()).map(|time| time.elapsed());
            matches!(age, Ok(Ok(age)) if age < RESUMES_WITHIN)
        };
        let mut paths: Vec<PathBuf> =
            fs::read_dir("runs").ok()?.flatten().map(|run| run.path()).filter(is_recent).collect();
        paths.sort_unstable();
        let is_the_same = |folder: &Self| subjects.iter().all(|subject| folder.recall(subject).is_some());
        let latest = paths.iter().rev().filter_map(|path| Self::resume(path).ok()).find(is_the_same);
        latest.filter(|folder| !folder.earlier.finished)
    }

    fn resume(path: &Path) -> Result<Self> {
        Ok(Self { _claim: folder::claim(path)?, earlier: read(path)?, path: path.to_owned() })
    }

    pub fn recall(&self, subject: &Found) -> Option<&Found> {
        self.earlier
            .results
            .iter()
            .find(|found| found.recipe == subject.recipe && found.subject == subject.subject)
    }

    /// Keeps an earlier result that `results` do not go on from, as `limit-1.json` or the next such name that is free.
    pub fn keep_other_results(&self, results: &[Found]) -> Result<()> {
        let goes_on =
            |old: &Found| results.iter().any(|new| new.recipe == old.recipe && !new.trials.is_empty());
        let earlier = read(&self.path).unwrap_or_default().results;
        if earlier.iter().any(|old| !old.trials.is_empty() && !goes_on(old)) {
            let mut names = (1..u32::MAX).map(|number| self.path.join(format!("{LABEL}-{number}.json")));
            let free = names.find(|name| !name.exists()).unwrap_or_default();
            fs::rename(self.path.join(FILE), free).context("cannot keep the earlier search")?;
            // So that the folder is still known for a search's.
            folder::write(&self.path.join(FILE), &format!("{{\"format\": {FORMAT}}}\n"))?;
        }
        Ok(())
    }

    pub(super) fn next_trial(&self, subject: &str, trial: &str) -> String {
        let name = format!("{}-{trial}", folder::slug(subject));
        let again = (2..).map(|attempt| format!("{name}-{attempt}"));
        [name.clone()]
            .into_iter()
            .chain(again)
            .find(|name| !self.path.join(name).exists())
            .unwrap_or_default()
    }
}
