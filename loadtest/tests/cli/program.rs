//! Runs the `stampede` binary in an empty folder, and reads what it said and left.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::sharing;

/// A test that fails leaves it behind, with the histories that show why.
pub struct Folder(TempDir);

/// `stampede`, running in an empty folder.
pub struct Running {
    pub child: Child,
    pub folder: Option<Folder>,
}

pub struct Ended {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// Null, unless it printed JSON.
    pub summary: Value,
    pub folder: Folder,
}

/// Splits `line` as a shell would.
pub fn spawn(line: &str) -> Running {
    spawn_with(line, |_| {})
}

/// `adjust` has the last word on its environment.
pub fn spawn_with(line: &str, adjust: impl FnOnce(&mut Command)) -> Running {
    sharing::share();
    let folder = tempfile::tempdir().unwrap();
    let file = |name| File::create(folder.path().join(name)).unwrap();
    fs::create_dir(folder.path().join("tmp")).unwrap();
    // Under root, Postgres runs as another user, who must be able to reach its temporary folder.
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_stampede"));
    command
        .env("TMPDIR", folder.path().join("tmp"))
        .args(shlex::split(line).unwrap())
        .current_dir(&folder)
        .stdout(file("stdout"))
        .stderr(file("stderr"));
    // As in a small image, the system has no certificate authorities.
    command.env("SSL_CERT_FILE", "/dev/null").env_remove("SSL_CERT_DIR");
    adjust(&mut command);
    Running { child: command.spawn().unwrap(), folder: Some(Folder(folder)) }
}

pub fn stampede(line: &str) -> Ended {
    spawn(line).end()
}

impl Folder {
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("Kept {}", self.path().display());
        }
    }
}

impl Running {
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.as_ref().unwrap().path().join(name)).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn end(mut self) -> Ended {
        let status = self.child.wait().unwrap().code().unwrap_or(-1);
        let folder = self.folder.take().unwrap();
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Ended { status, summary: serde_json::from_str(&stdout).unwrap_or_default(), stdout, stderr, folder }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stderr, self.account());
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let said = self.stdout.contains(words) || self.stderr.contains(words);
        assert!(said, "no `{words}` in {}{}", self.stderr, self.account());
        self
    }

    pub fn account(&self) -> String {
        match &self.summary {
            Value::Null => self.stdout.clone(),
            summary => format!("{}\n{}\n{}", summary["origin"], summary["doubts"], summary["notes"]),
        }
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        let value = field.split('.').fold(&self.summary, |value, name| &value[name]);
        value.as_u64().unwrap_or_else(|| panic!("{field} is {value}: {}", self.stderr))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}
