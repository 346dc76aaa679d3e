//! Commands that do not work are told why, and nothing of them is left, however the audit ends.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{WRITE, assert_results, audit, begin, shop};
use crate::program::{Ended, stampede};
use crate::servers::{Postgres, Redis, free_port, wait_until};

fn refused(start: &str, flags: &str) -> Ended {
    let ended = begin(start, flags).end().exits(2);
    assert!(!ended.stderr.contains("control:") && !ended.path("out").exists(), "{}", ended.stderr);
    ended
}

#[test]
fn flags_that_cannot_work_are_refused_before_anything_starts() {
    let mistakes = [
        ("--path /top", "give --start"),
        ("--start x --path top", "starts with `/`"),
        ("--start x --path /top --health /top", "would fill the cache"),
        ("--start x --path /top --write 'POST /price'", "must hold {version}"),
        ("--start x --path /top --env 'A={pgport}'", "{pg_port}"),
        ("--start x --path /top --accept write-rase", "did you mean `write-race`"),
        ("--start x --path /top fleet", "the audit has no scenario `fleet`"),
        ("--start x --path /top expiry expiry", "two scenarios are named"),
        ("--settings nowhere.toml", "cannot read nowhere.toml"),
    ];
    for (flags, words) in mistakes {
        let ended = stampede(&format!("audit {flags}")).exits(2).says(words);
        assert!(!ended.stderr.contains("starting"), "{}", ended.stderr);
    }
}

#[test]
fn a_command_that_does_not_serve_is_told_why_with_its_own_last_words() {
    let ended =
        refused("seq 100; echo \"no $DATABASE_URL or $PGPASSWORD with $1\"; exit 7 # --token abcdef", "");
    let ended = ended.says("it exited before it listened (exit status: 7)").says("| 100");
    ended.says("no postgresql://***@127.0.0.1").says("or *** with");
    refused("echo napping; sleep 600", "--start-timeout 1s").says("did not listen on PORT").says("| napping");
    refused("true", "--setup 'echo no such table; false' --trust-settings")
        .says("--setup failed")
        .says("| no such table");
    if cfg!(target_os = "linux") {
        let port = free_port();
        let ended = refused(&format!("PORT={port} {}", shop::command("mutex")), "--start-timeout 3s");
        ended.says("it ignores PORT").says(&format!("listens on port {port}"));
    }
    refused(&shop::command("mutex"), "--env 'DATABASE_URL={database_url}?sslmode=require'")
        .says("asks Postgres for TLS");
}

#[test]
fn a_service_on_other_servers_gets_no_load_and_no_write() {
    let (postgres, redis) = (Postgres::start(), Redis::start());
    postgres.execute(&fs::read_to_string(super::SCHEMA).unwrap());
    let start = shop::command("mutex");
    let ended = refused(&start, &format!("{WRITE} --env 'DATABASE_URL={}'", postgres.url));
    let loads = fs::read_to_string(ended.says("talks to some other database").path("loads"));
    assert!(loads.unwrap_or_default().lines().count() <= 1);
    assert_eq!(postgres.number("select price::int8 from products where id = 1"), 100);

    refused(&start, "--setup 'echo migrated'").says("--setup never connected").says("| migrated");
    refused(&start, &format!("--env 'REDIS_URL={}'", redis.url)).says("never touched the audit's Redis");
    redis.ask::<()>(&["FLUSHALL"]);
    refused(&start, &format!("--env 'REDIS_URL={}' --cache memory --trust-settings", redis.url))
        .says("the audit cannot empty");
    refused(&shop::command("singleflight memory"), "").says("--cache memory");
}

#[test]
fn an_endpoint_with_no_cache_or_no_such_statement_is_told_so() {
    refused(&shop::command("none"), "").says("--path has no cache").says("FROM orders JOIN products");
    refused(&shop::command("mutex"), "--match 'from users'")
        .says("contains the text of --match")
        .says("FROM orders");
    refused(&shop::command("mutex"), "--path /missing").says("/missing answered 404");
}

#[test]
fn a_timeout_that_a_hold_would_escape_proves_nothing() {
    let url = "--env 'DATABASE_URL={database_url}?options=-c%20statement_timeout%3D500'";
    let ended = audit("mutex", &format!("cold-start --match 'from ORDERS' {url}"));
    assert_results(&ended, &[("cold-start", "inconclusive", "statement_timeout is 500 ms")]);
    ended.exits(3);
}

/// The state of a process that has not ended, as `ps` gives it.
pub fn state(id: &str) -> Option<char> {
    let said = std::process::Command::new("ps").args(["-o", "stat=", "-p", id]).output().unwrap().stdout;
    String::from_utf8_lossy(&said).trim().chars().next().filter(|state| *state != 'Z')
}

#[test]
fn nothing_is_left_when_the_audit_is_stopped_while_an_instance_is_frozen() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        // A killed audit can end its instances' process groups, but no containers, and nothing that left a group.
        let is_orderly = signal == Signal::SIGINT;
        let stray =
            if is_orderly && cfg!(target_os = "linux") { "(setsid sleep 600 & echo $! >>ids);" } else { "" };
        let start = format!(
            "echo $$ >>ids; sleep 600 & echo $! >>ids; {stray} {}",
            shop::command("mutex lease=5000")
        );
        let backend = if is_orderly { "" } else { "--backend local" };
        let running = begin(&start, &format!("holder-pauses {WRITE} --junit out.xml {backend}"));
        wait_until("an instance is frozen", || running.file("ids").lines().any(|id| state(id) == Some('T')));
        running.signal(signal);
        let ended = running.end();
        let ids = ended.file("ids");
        let left = || ids.lines().filter(|id| state(id).is_some()).collect::<Vec<_>>();
        if !is_orderly {
            wait_until("the instances have ended", || left().is_empty());
            continue;
        }
        let left = left();
        for id in &left {
            let _ = kill(Pid::from_raw(id.parse().unwrap()), Signal::SIGKILL);
        }
        assert_eq!(left, [""; 0]);
        assert_eq!(fs::read_dir(ended.path("tmp")).unwrap().count(), 0, "the servers' folder is left");
        assert!(ended.file("out.xml").contains("did not finish"));
        ended.exits(3).says("interrupted");
    }
}
