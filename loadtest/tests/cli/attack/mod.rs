//! `stampede attack`, against small services that each test starts on real Postgres and Redis.

mod counting;
mod metrics;
mod misses;
mod refusals;
mod requests;
mod results;
mod shards;
mod shop;
mod stall;
mod tls;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::TempDir;

/// What a busy machine can do to any run. It says nothing about the service, so the run is made again.
const BUSY: [&str; 3] = ["the generator fell behind", "after the herd landed", "was ready"];
const ATTEMPTS: usize = 8;

/// `stampede`, running in an empty folder.
struct Running {
    child: Child,
    folder: Option<TempDir>,
}

struct Ended {
    status: i32,
    stdout: String,
    stderr: String,
    /// Null, unless it printed JSON.
    summary: Value,
    folder: TempDir,
}

/// Splits `line` as a shell would.
fn spawn(line: &str) -> Running {
    let folder = tempfile::tempdir().unwrap();
    let file = |name| File::create(folder.path().join(name)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_stampede"));
    command
        .args(shlex::split(line).unwrap())
        .current_dir(&folder)
        .stdout(file("stdout"))
        .stderr(file("stderr"));
    // As in a small image, the system has no certificate authorities.
    command.env("SSL_CERT_FILE", "/dev/null").env_remove("SSL_CERT_DIR");
    Running { child: command.spawn().unwrap(), folder: Some(folder) }
}

fn stampede(line: &str) -> Ended {
    spawn(line).end()
}

/// An attack that is judged by its counts alone, however slow the machine.
fn attack(flags: &str) -> Ended {
    undisturbed(|| attack_once(flags))
}

fn attack_once(flags: &str) -> Ended {
    let users = if flags.contains("--users") { "" } else { "--users 100" };
    stampede(&format!("attack {flags} {users} --slo 60s --json --out run"))
}

fn undisturbed(mut run: impl FnMut() -> Ended) -> Ended {
    for _ in 1..ATTEMPTS {
        let ended = run();
        if !BUSY.iter().any(|sign| ended.stdout.contains(sign)) {
            return ended;
        }
    }
    run()
}

impl Running {
    fn end(mut self) -> Ended {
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
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stderr, self.account());
        self
    }

    #[track_caller]
    fn is(self, outcome: &str) -> Self {
        assert_eq!(self.summary["outcome"], outcome, "{}{}", self.stderr, self.account());
        self.exits(match outcome {
            "protected" => 0,
            "inconclusive" => 3,
            _ => 1,
        })
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        let said = self.stdout.contains(words) || self.stderr.contains(words);
        assert!(said, "no `{words}` in {}{}", self.stderr, self.account());
        self
    }

    fn account(&self) -> String {
        match &self.summary {
            Value::Null => self.stdout.clone(),
            summary => format!("{}\n{}\n{}", summary["origin"], summary["doubts"], summary["notes"]),
        }
    }

    #[track_caller]
    fn number(&self, field: &str) -> u64 {
        let value = field.split('.').fold(&self.summary, |value, name| &value[name]);
        value.as_u64().unwrap_or_else(|| panic!("{field} is {value}: {}", self.stderr))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}
