use std::process::Command;

use crate::program::stampede;
use crate::servers::free_port;

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let mistakes = [
        ("--strategy fastest", "singleflight, mutex, xfetch"),
        ("--users 0", "--users"),
        ("--beta -1", "above zero"),
        ("--window 500", "its unit"),
        ("--instances 0", "`instances`: it must be from 1 to 100"),
        ("--strategy jitter --jitter 2", "below 1"),
        ("--require origin.querys<=1", "the nearest is `origin.queries`"),
        ("no-such-scenario", "cold-start"),
        ("missing.toml", "cannot read missing.toml"),
        ("/dev/zero", "over 256 KiB"),
        ("--out .", "never overwrites"),
    ];
    for (flags, words) in mistakes {
        let ended = stampede(&format!("run {flags}")).exits(2).says(words);
        assert!(!ended.stderr.contains("starting") && !ended.path("runs").exists(), "{flags}");
    }
}

#[test]
fn a_herd_beyond_the_descriptor_limit_is_refused_with_the_remedy() {
    for (command, status) in [("run", 2), ("doctor", 3)] {
        let line = format!("ulimit -n 1000; exec {} {command} --users 2000", env!("CARGO_BIN_EXE_stampede"));
        let output = Command::new("sh").args(["-c", &line]).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{said}");
        assert!(said.contains("=2500"), "{said}");
    }
}

#[test]
fn an_unreachable_postgres_is_named_without_its_password() {
    let address = format!("127.0.0.1:{}", free_port());
    for command in ["seed", "serve --listen 127.0.0.1:0 --redis-url redis://127.0.0.1:1"] {
        let ended = stampede(&format!("{command} --database-url postgres://me:hunter2@{address}/shop"));
        let ended = ended.exits(3).says(&format!("cannot reach Postgres at {address}"));
        assert!(!ended.stderr.contains("hunter2"));
    }
}

#[test]
fn list_names_every_strategy_and_prints_a_scenario_to_copy() {
    stampede("list").exits(0).says("write-behind").says("warmer-dies");
    assert_eq!(stampede("list fleet").stdout, include_str!("../../../scenarios/fleet.toml"));
    stampede("list fleat").exits(2).says("fleet");
}
