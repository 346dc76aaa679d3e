//! Machines that are set up otherwise than ours, played by scripts that stand before the real programs.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::{env, thread};

use stampede::rig::local::{find_postgres, find_redis};
use tempfile::TempDir;

use crate::program::{Ended, spawn_with};

const RUN: &str = "run cold-start --small --backend local --strategy mutex --users 60 --slo 60s --json";

/// A folder of shell scripts, by name.
fn programs(scripts: &[(&str, String)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, script) in scripts {
        fs::write(folder.path().join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(folder.path().join(name), Permissions::from_mode(0o755)).unwrap();
    }
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    folder
}

fn stampede_among(programs: &TempDir, line: &str) -> Ended {
    let path = format!("{}:{}", programs.path().display(), env::var("PATH").unwrap());
    let running = spawn_with(line, |command| {
        command
            .env("PATH", path)
            .env("LC_ALL", "xx_XX.UTF-8")
            .env_remove("REDIS_SERVER")
            .env_remove("DOCKER_HOST");
    });
    running.end()
}

#[test]
fn a_postgres_that_logs_to_files_and_a_redis_that_needs_its_locale_both_serve() {
    let (postgres, redis) = (find_postgres().unwrap(), find_redis().unwrap());
    let (postgres, redis) = (postgres.display(), redis.display());
    let to_files = "printf 'logging_collector = on\\nlog_destination = csvlog\\n' >>data/postgresql.conf";
    let folder = programs(&[
        ("initdb", format!(r#"'{postgres}/initdb' "$@" && {to_files}"#)),
        ("postgres", format!(r#"exec '{postgres}/postgres' "$@""#)),
        ("redis-server", format!(r#"[ "$LC_ALL" = C ] && exec '{redis}' "$@""#)),
    ]);
    let ended = stampede_among(&folder, RUN);
    assert_eq!((ended.number("origin.at_least"), ended.number("origin.at_most")), (1, 1));
}

#[test]
fn a_redis_that_stops_at_once_is_quoted_without_the_password() {
    let folder = programs(&[("redis-server", r#"echo "no good: $*"; exit 1"#.into())]);
    stampede_among(&folder, RUN).exits(3).says("Redis stopped as it started").says("--requirepass ***");
}

#[test]
fn with_no_servers_and_no_docker_one_line_says_what_to_run_on_this_system() {
    for (manager, command) in
        [("apt-get", "apt-get install -y postgresql "), ("dnf", "dnf install -y postgresql-")]
    {
        let folder = programs(&[(manager, String::new())]);
        for line in ["run", "audit --start ./serve --path /"] {
            let running = spawn_with(line, |command| {
                let no_engine = format!("unix://{}/none", folder.path().display());
                command.env_clear().env("PATH", folder.path()).env("DOCKER_HOST", no_engine);
            });
            let ended = running.end().exits(3).says(command).says("or start Docker");
            assert_eq!(
                (ended.stdout.lines().count(), ended.stderr.lines().count()),
                (0, 1),
                "{}",
                ended.stderr
            );
        }
    }
}

#[test]
fn the_engine_of_dockers_current_context_is_the_one_asked() {
    let folder = programs(&[("docker", r#"echo "unix://$(dirname "$0")/engine.sock""#.into())]);
    let (engine, (heard, requests)) =
        (UnixListener::bind(folder.path().join("engine.sock")).unwrap(), std::sync::mpsc::channel());
    thread::spawn(move || {
        for client in engine.incoming().flatten() {
            let _ = heard.send(BufReader::new(&client).lines().next().unwrap().unwrap());
        }
    });
    stampede_among(&folder, "doctor").says("no Docker engine answers");
    assert!(requests.try_recv().unwrap().contains("_ping"));
}
