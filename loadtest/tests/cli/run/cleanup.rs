use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::program::{Ended, Running, spawn};
use crate::servers::wait_until;

const LONG: &str = "run expiry --strategy shield --users 20 --query-time 20ms --duration 5m --json --out run";

fn output(program: &str, arguments: &[&str]) -> String {
    String::from_utf8(Command::new(program).args(arguments).output().unwrap().stdout).unwrap()
}

fn children(pid: u32) -> Vec<String> {
    output("pgrep", &["-P", &pid.to_string()]).lines().map(String::from).collect()
}

/// The processes and containers that a run has, by what is said of them.
fn belongings(pid: u32, children: &[String], folder: &str) -> String {
    // Postgres and Redis overwrite their environment, but stay in the run's temporary folder.
    // A container hides the folder of another user's process, so the run's children are also known by number.
    let within = |process: &fs::DirEntry| {
        fs::read_link(process.path().join("cwd")).is_ok_and(|path| path.starts_with(folder))
            || children.iter().any(|child| process.file_name() == **child)
    };
    let processes = fs::read_dir("/proc").unwrap().flatten().filter(within);
    let mut found: String =
        processes.flat_map(|process| fs::read_to_string(process.path().join("comm"))).collect();
    if std::env::var("STAMPEDE_BACKEND").is_ok_and(|backend| backend == "docker") {
        let label = format!("label=stampede.pid={pid}");
        found += &output("docker", &["ps", "--all", "--filter", &label, "--format", "{{.Image}} {{.Ports}}"]);
    }
    found
}

fn interrupt(running: Running, signal: Signal) -> Ended {
    let (pid, folder) = (running.child.id(), running.folder.as_ref().unwrap().path().display().to_string());
    let children = children(pid);
    running.signal(signal);
    let ended = running.end().exits(3);
    assert_eq!(belongings(pid, &children, &folder), "");
    assert_eq!(fs::read_dir(ended.path("tmp")).unwrap().count(), 0);
    ended
}

#[test]
fn two_runs_go_at_once_and_each_keeps_its_records_when_it_is_stopped() {
    let runs = [(spawn(LONG), Signal::SIGINT), (spawn(LONG), Signal::SIGTERM)];
    for (running, _) in &runs {
        wait_until("requests are recorded", || {
            running.file("run/history.jsonl").matches("steady").count() > 50
        });
        let folder = running.folder.as_ref().unwrap().path().display().to_string();
        let has = belongings(running.child.id(), &children(running.child.id()), &folder);
        assert!(has.contains("postgres") && has.contains("redis") && !has.contains("0.0.0.0"), "{has}");
    }
    for (running, signal) in runs {
        let ended = interrupt(running, signal).says("cut short");
        assert!(ended.number("steady.ok") >= 50);
        assert_eq!(ended.number("steady.failed"), 0);
    }
}

#[test]
fn an_interrupt_while_the_servers_start_leaves_nothing() {
    let running = spawn(LONG);
    wait_until("the servers start", || running.file("stderr").contains("starting Postgres"));
    assert!(!interrupt(running, Signal::SIGINT).says("interrupted").path("run").exists());
}
