//! Postgres and Redis as child processes in a temporary folder.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use tokio::sync::mpsc::UnboundedSender;

use super::Node;
use crate::host::cpus::Cpus;
use crate::host::output::Output;
use crate::host::process::{Placement, Process};

/// Each package manager, and how it installs both servers. `{sudo}` is nothing for root.
const INSTALLS: [(&str, &str); 8] = [
    ("apt-get", "{sudo}apt-get update && {sudo}apt-get install -y postgresql redis-server"),
    ("dnf", "{sudo}dnf install -y postgresql-server postgresql-contrib redis"),
    ("zypper", "{sudo}zypper install -y postgresql-server postgresql-contrib redis"),
    ("pacman", "{sudo}pacman -S postgresql valkey"),
    ("brew", "brew install postgresql@17 redis"),
    ("micromamba", "micromamba install -y -c conda-forge postgresql redis-server"),
    ("mamba", "mamba install -y -c conda-forge postgresql redis-server"),
    ("conda", "conda install -y -c conda-forge postgresql redis-server"),
];

/// Debian, Red Hat and Homebrew keep each version's programs off the PATH, in `PARENT/PREFIX*/bin`.
const POSTGRES_HOMES: [(&str, &str); 4] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

/// The folder that holds `postgres` and `initdb`.
pub fn find_postgres() -> Result<PathBuf> {
    let on_path =
        which::which("postgres").ok().and_then(|path| Some(path.canonicalize().ok()?.parent()?.to_owned()));
    let installed = POSTGRES_HOMES.into_iter().flat_map(|(parent, prefix)| {
        let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
        let homes = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        let mut folders: Vec<PathBuf> = homes.map(|home| home.path().join("bin")).collect();
        folders.sort_by(|a, b| b.cmp(a));
        folders
    });
    let complete = |folder: &PathBuf| ["postgres", "initdb"].iter().all(|name| folder.join(name).is_file());
    on_path.into_iter().chain(installed).find(complete).with_context(|| missing("PostgreSQL is"))
}

pub fn find_redis() -> Result<PathBuf> {
    match std::env::var_os("REDIS_SERVER").filter(|name| !name.is_empty()) {
        Some(name) => which::which(&name).with_context(|| format!("REDIS_SERVER is {}", name.display())),
        None => {
            which::which("redis-server").or_else(|_| which::which("valkey-server")).ok().with_context(|| {
                missing(if find_postgres().is_ok() { "Redis is" } else { "PostgreSQL and Redis are" })
            })
        }
    }
}

fn missing(subject: &str) -> String {
    format!("{subject} not installed: {}, or start Docker", remedy())
}

/// What installs the servers on this system.
fn remedy() -> String {
    let sudo = if Uid::effective().is_root() { "" } else { "sudo " };
    match INSTALLS.iter().find(|(manager, _)| which::which(manager).is_ok()) {
        Some((_, command)) => format!("run `{}`", command.replace("{sudo}", sudo)),
        None => "install PostgreSQL's and Redis's server programs".into(),
    }
}

/// Also returns whether it is pinned.
pub(super) fn postgres(
    folder: &Path,
    port: u16,
    password: &str,
    settings: Vec<String>,
    cpus: &Cpus,
    log: UnboundedSender<String>,
) -> Result<(Node, bool)> {
    let programs = find_postgres()?;
    let folder = folder.canonicalize()?;
    std::fs::write(folder.join("password"), password)?;
    // Postgres refuses to run as root.
    let owner = Uid::effective().is_root().then(|| User::from_name("nobody")).transpose()?.flatten();
    let owner = owner.map(|user| (user.uid.as_raw(), user.gid.as_raw()));
    if let Some((user, group)) = owner {
        [folder.join("password"), folder.clone()]
            .iter()
            .try_for_each(|path| chown(path, Some(user), Some(group)))?;
    }
    let command = move |name: &str| {
        let mut command = Command::new(programs.join(name));
        command.current_dir(&folder).args(["-D", "data"]).env("LC_ALL", "C").process_group(0);
        owner.map(|(user, group)| command.uid(user).gid(group));
        command
    };
    let as_whom = if owner.is_some() { " as `nobody`, who must be able to reach it and TMPDIR" } else { "" };
    let made = command("initdb")
        .args([
            "--username=postgres",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-sync",
        ])
        .output()
        .with_context(|| format!("cannot run initdb{as_whom}"))?;
    ensure!(
        made.status.success(),
        "initdb failed{as_whom}: {}",
        String::from_utf8_lossy(&made.stderr).trim()
    );

    // SIGQUIT ends the backends too, and frees their shared memory.
    let placement =
        Placement { cpus: cpus.database.clone(), last_signal: Signal::SIGQUIT, ..Placement::ANYWHERE };
    let server = Node::launched(move || {
        let mut postgres = command("postgres");
        postgres.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]).args(&settings);
        postgres.stdout(Stdio::null()).stderr(Stdio::piped());
        let process = Process::spawn(postgres, placement.clone(), None)?;
        let written = process.child().stderr.take().context("Postgres has no log")?;
        let log = log.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(written).split(b'\n').map_while(Result::ok) {
                // Read on even with no listener, or Postgres would block on a full pipe.
                let _ = log.send(String::from_utf8_lossy(&line).into_owned());
            }
        });
        Ok(process)
    })?;
    Ok((server, !cpus.database.is_empty()))
}

/// It writes to `output`, which says why if it stops.
pub(super) fn redis(
    folder: &Path,
    port: u16,
    settings: Vec<String>,
    placement: Placement,
    output: Output,
) -> Result<Node> {
    let program = find_redis()?;
    let folder = folder.to_owned();
    Node::launched(move || {
        let mut redis = Command::new(&program);
        redis.args(["--bind", "127.0.0.1", "--port", &port.to_string()]).args(&settings);
        // Since 7.2 it exits if the environment names a locale that is not installed.
        redis.current_dir(&folder).env("LC_ALL", "C");
        output.capture(&mut redis)?;
        Process::spawn(redis, placement.clone(), None)
    })
}
