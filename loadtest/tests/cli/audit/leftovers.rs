//! The next command removes what a killed one left, and nothing else. With containers, that includes those
//! that `--start` ran.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use super::refusals::state;
use crate::program::{Running, spawn_with};
use crate::servers::wait_until;

fn in_docker() -> bool {
    std::env::var("STAMPEDE_BACKEND").is_ok_and(|backend| backend == "docker")
}

fn docker(line: &str) -> Vec<String> {
    if !in_docker() {
        return Vec::new();
    }
    let said = Command::new("docker").args(shlex::split(line).unwrap()).output().unwrap();
    assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
    String::from_utf8(said.stdout).unwrap().split_whitespace().map(String::from).collect()
}

/// An audit whose service never listens, and what it has by then.
struct Stuck {
    running: Running,
    stray: String,
    containers: Vec<String>,
}

impl Stuck {
    fn start(temporary: &Path) -> Self {
        let container =
            "docker run --detach -e DATABASE_URL --entrypoint sleep ${REDIS_IMAGE:-redis:7.4.5} 600";
        let container = if in_docker() { container } else { "true" };
        let start = format!("{container} >container; (setsid sleep 600 & echo $! >stray); sleep 600");
        let line = format!("audit --start '{start}' --path /top --start-timeout 10m");
        let running = spawn_with(&line, |command| _ = command.env("TMPDIR", temporary));
        wait_until("the service has started", || running.file("stray").ends_with('\n'));
        let mut containers =
            docker(&format!("ps -q --no-trunc --filter label=stampede.pid={}", running.child.id()));
        containers.extend(running.file("container").lines().map(String::from));
        assert_eq!(containers.len(), if in_docker() { 3 } else { 0 });
        Self { stray: running.file("stray").trim().into(), containers, running }
    }
}

fn left(kind: &str, names: &[String]) -> usize {
    docker(kind).iter().filter(|name| names.contains(name)).count()
}

#[test]
fn the_next_command_removes_what_a_killed_audit_left_and_nothing_else() {
    const CONTAINERS: &str = "ps -a -q --no-trunc";
    let temporary = tempfile::tempdir().unwrap();
    fs::set_permissions(&temporary, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let folders =
        || fs::read_dir(&temporary).unwrap().map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>();
    fs::create_dir(temporary.path().join("stampede-of-the-user")).unwrap();
    let living = Stuck::start(temporary.path());
    let kept = folders();
    let killed = Stuck::start(temporary.path());
    let mounts = "inspect -f '{{range .Mounts}}{{.Name}} {{end}}'";
    let volumes = docker(&format!("{mounts} {}", killed.containers.join(" ")));
    assert_eq!(volumes.is_empty(), !in_docker());
    killed.running.signal(Signal::SIGKILL);
    killed.running.end();
    assert_ne!(folders(), kept);

    spawn_with("list", |command| _ = command.env("TMPDIR", temporary.path())).end().exits(0);
    assert_eq!(folders(), kept);
    wait_until("the stray has ended", || state(&killed.stray).is_none());
    // Another test's command may have begun to remove them first.
    wait_until("the containers are gone", || {
        left(CONTAINERS, &killed.containers) + left("volume ls -q", &volumes) == 0
    });
    assert!(state(&living.stray).is_some());
    assert_eq!(left(CONTAINERS, &living.containers), living.containers.len());

    living.running.signal(Signal::SIGINT);
    living.running.end().exits(3);
    assert_eq!(left(CONTAINERS, &living.containers), 0);
}
