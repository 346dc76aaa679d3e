//! Temporary folders that name their owner, so that those of a killed run can be found.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use tempfile::TempDir;

use super::owner;

const PREFIX: &str = "stampede-";
const OWNER: &str = "owner";

pub fn create() -> Result<TempDir> {
    let create = || {
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir()?;
        fs::write(folder.path().join(OWNER), owner::this()).map(|()| folder)
    };
    create().context("cannot make a temporary folder: point TMPDIR at one that is writable")
}

/// Those whose owner has ended.
pub fn abandoned() -> Vec<PathBuf> {
    let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    let folders = named.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders
        .map(|entry| entry.path())
        .filter(|folder| read(folder, OWNER).is_some_and(|it| owner::has_ended(&it)))
        .collect()
}

/// Returns whether it has gone. The owner's name goes last, so that a later command can finish the work.
pub fn remove(folder: &Path) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    inner.all(|entry| fs::remove_dir_all(entry.path()).is_ok()) && fs::remove_dir_all(folder).is_ok()
}

/// A file that this user wrote. Anyone can make a folder that looks like ours.
pub fn read(folder: &Path, name: &str) -> Option<String> {
    let path = folder.join(name);
    let file = fs::symlink_metadata(&path).ok()?;
    (file.is_file() && file.uid() == Uid::effective().as_raw()).then(|| fs::read_to_string(path).ok())?
}
