//! The folder that a run is saved in. An earlier run is never written over.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::model::error::bad_input;

pub const SUMMARY: &str = "summary.json";
pub const REPORT: &str = "report.html";

/// Makes `out`, which may exist if it is empty, or else a new folder under `runs/` named for `label`.
pub fn create(out: Option<&Path>, label: &str) -> Result<PathBuf> {
    let Some(out) = out else { return create_under_runs(label) };
    let unusable = |error| bad_input(format!("cannot use {} for --out: {error}", out.display()));
    fs::create_dir_all(out).map_err(unusable)?;
    if fs::read_dir(out).map_err(unusable)?.next().is_some() {
        let out = out.display();
        return Err(bad_input(format!(
            "{out} is not empty, and a run never overwrites: give --out a new folder"
        )));
    }
    Ok(out.to_owned())
}

/// Keeps a second command from the folder while it is still empty, for as long as the result is kept.
pub fn claim(folder: &Path) -> Result<File> {
    let claim = File::open(folder)?;
    if let Err(TryLockError::WouldBlock) = claim.try_lock() {
        let folder = folder.display();
        return Err(bad_input(format!(
            "another stampede is writing to {folder}: give --out a folder of its own"
        )));
    }
    Ok(claim)
}

fn create_under_runs(label: &str) -> Result<PathBuf> {
    fs::create_dir_all("runs").context("cannot create runs/ here: choose a folder with --out")?;
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let label = slug(label);
    let mut name = format!("{time}-{label}");
    for attempt in 2.. {
        match fs::create_dir(Path::new("runs").join(&name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                name = format!("{time}-{label}-{attempt}")
            }
            Err(error) => {
                return Err(error).context("cannot create a folder in runs/: choose one with --out");
            }
            Ok(()) => break,
        }
    }
    Ok(Path::new("runs").join(name))
}

/// Keeps a run that is to be made again, as `NAME.void-1` or the next such name that is free.
pub fn set_aside(run: &Path) -> Result<()> {
    let mut names = (1..u32::MAX).map(|number| format!("{}.void-{number}", run.display()));
    let free = names.find(|name| !Path::new(name).exists()).unwrap_or_default();
    fs::rename(run, free).with_context(|| format!("cannot set {} aside", run.display()))
}

/// A user's text as part of a folder's name, which is safe in a path and in a link.
pub fn slug(text: &str) -> String {
    text.chars().take(60).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect()
}

/// A file is replaced whole or not at all.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let path = path.canonicalize().unwrap_or(path.into());
        let mode = fs::metadata(&path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let beside = tempfile::Builder::new().permissions(mode).tempfile_in(path.parent().unwrap_or(&path));
        match beside {
            Ok(mut new) if path.is_file() || !path.exists() => {
                new.write_all(text.as_bytes())?;
                // A file that is mounted by itself cannot be replaced.
                new.persist(&path).map(drop).or_else(|_| fs::write(&path, text))
            }
            // A pipe, a device, or a file in a folder that is not ours to write.
            _ => fs::write(&path, text),
        }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
