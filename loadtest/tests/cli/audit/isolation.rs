//! Nothing of the user's is changed by a service whose settings ignore ours.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use super::gate::{members, with_settings};
use super::{SCHEMA, WRITE, assert_results, begin, shop};
use crate::program::{Ended, spawn_with, stampede};
use crate::servers::{Postgres, Redis};

const MIGRATED: &str = "SELECT count(*) FROM pg_tables WHERE tablename = 'migrated'";

/// With no schema, so that the service has no tables until `--setup` has run.
fn line(options: &str, flags: &str) -> String {
    let start = shlex::try_quote(&shop::command(options)).unwrap().into_owned();
    let setup = shlex::try_quote(&shop::command("mutex migrate")).unwrap().into_owned();
    // It does not apply, so the audit ends after discovery.
    format!("audit expiry --start {start} --setup {setup} --path /top --out out --json {flags}")
}

#[track_caller]
fn assert_discovered(ended: &Ended) {
    assert_results(ended, &[("expiry", "not_applicable", "--fresh-for")]);
}

#[test]
fn setup_does_not_run_on_the_users_database_unless_they_say_so() {
    let real = Postgres::start();
    let elsewhere = format!("--env 'DATABASE_URL={}'", real.url);
    for options in ["mutex", "mutex lazy", "mutex needs-tables"] {
        let ended = stampede(&line(options, &elsewhere));
        assert_eq!(real.number(MIGRATED), 0, "{options}");
        ended.exits(2).says("Stopped before --setup").says("--trust-settings");
    }
    let trusted = stampede(&line("mutex", &format!("{elsewhere} --trust-settings")));
    trusted.exits(2).says("--setup never connected");
    assert_eq!(real.number(MIGRATED), 1);
}

#[test]
fn setup_does_not_run_beside_the_users_redis() {
    let real = Redis::start();
    real.ask::<()>(&["SET", "precious", "1"]);
    let ended = stampede(&line("mutex", &format!("--env 'REDIS_URL={}'", real.url)));
    assert_eq!(real.ask::<u8>(&["EXISTS", "precious"]), 1);
    ended.exits(2).says("never touched the audit's Redis");
}

#[test]
fn a_service_that_is_lazy_or_needs_its_tables_or_makes_some_needs_no_flag() {
    for options in ["mutex lazy", "mutex needs-tables", "mutex makes-table"] {
        assert_discovered(&stampede(&line(options, "")));
    }
}

#[test]
fn a_migrations_own_variable_is_pointed_at_our_database() {
    let real = Postgres::start();
    let line = line("mutex", "").replace("--setup ", "--setup 'DATABASE_URL=$DIRECT_URL '");
    let ended = spawn_with(&line, |command| _ = command.env("DIRECT_URL", &real.url)).end();
    assert_eq!(real.number(MIGRATED), 0);
    assert_discovered(&ended);

    // A library that reads the file leaves a variable alone that is already set.
    let line = line.replace("$DIRECT_URL", "${DIRECT_URL:-$(cut -d\\\" -f2 .env)}");
    let dotenv = |command: &mut Command| {
        let file = command.get_current_dir().unwrap().join(".env");
        fs::write(file, format!("export DIRECT_URL=\"{}\"\r\n", real.url)).unwrap();
    };
    let ended = spawn_with(&line, dotenv).end();
    assert_eq!(real.number(MIGRATED), 0);
    assert_discovered(&ended);
}

#[test]
fn a_setup_that_spells_out_another_server_is_not_run() {
    let real = Postgres::start();
    let setup = format!("--setup 'DATABASE_URL={} '", real.url);
    let ended = stampede(&line("mutex", "").replace("--setup ", &setup));
    assert_eq!(real.number(MIGRATED), 0);
    ended.exits(2).says("--setup has the address of another").says("--trust-settings");
}

#[test]
fn a_service_never_gets_an_inherited_address_of_the_users_unless_they_say_so() {
    let real = Postgres::start();
    real.execute(&fs::read_to_string(SCHEMA).unwrap());
    let start = shlex::try_quote(&shop::command("mutex brief-writes")).unwrap().into_owned();
    let line = format!("audit write-race --start {start} --schema {SCHEMA} --path /top {WRITE}");
    let audit = |line: &str| spawn_with(line, |command| _ = command.env("PRIMARY_URL", &real.url)).end();
    let price = || real.number("SELECT price::int8 FROM products WHERE id = 1");

    let ended = audit(&line);
    assert_eq!(price(), 100);
    ended.exits(2).says("uses PRIMARY_URL, which names some other database").says("--env 'PRIMARY_URL=");
    audit(&format!("{line} --trust-settings"));
    assert_ne!(price(), 100);
}

#[test]
fn nobody_signs_in_to_the_users_database() {
    let real = Postgres::start();
    real.execute(&fs::read_to_string(SCHEMA).unwrap());
    let settings = members("mutex lazy members", shop::PASSWORD);
    let ended = with_settings(&settings, &format!("--env 'DATABASE_URL={}'", real.url));
    assert!(!ended.path("logins").exists());
    ended.exits(2).says("Stopped before the sign-in").says("give --health");

    // This one looks a made-up session up in Postgres.
    let ended = with_settings(&members("mutex lazy members checks-users", shop::PASSWORD), "expiry");
    assert_discovered(&ended);
}

#[cfg(target_os = "linux")]
#[test]
fn a_service_that_uses_the_users_database_beside_ours_gets_no_write() {
    let real = Postgres::local();
    real.execute(&fs::read_to_string(SCHEMA).unwrap());
    let flags = format!("write-race {WRITE} --env 'PRIMARY_URL={}'", real.url);
    let ended = begin(&shop::command("mutex"), &flags).end();
    assert_eq!(real.number("SELECT price::int8 FROM products WHERE id = 1"), 100);
    ended.exits(2).says(&format!("some other database, at 127.0.0.1:{}", real.port()));
}

#[cfg(target_os = "linux")]
#[test]
fn a_setup_that_finds_an_address_for_itself_is_kept_from_it() {
    let (real, redis) = (Postgres::local(), Redis::start());
    redis.ask::<()>(&["SET", "precious", "1"]);
    let said = "--setup talks to some other database";
    for (file, variable, said) in [
        ("address", format!("DATABASE_URL={}", real.url), said),
        (".env", format!("DATABASE_URL={}", real.url), said),
        (".env", format!("REDIS_URL={}", redis.url), "--setup connects to another Redis"),
    ] {
        // The script ends well, whatever became of its first migration.
        let migrate = shop::command("mutex migrate");
        let first = shlex::try_quote(&format!("(set -a; . ./{file}; {migrate}); ")).unwrap().into_owned();
        let line = line("mutex", "").replace("--setup ", &format!("--setup {first}"));
        let settings = |command: &mut Command| {
            fs::write(command.get_current_dir().unwrap().join(file), &variable).unwrap();
        };
        let ended = spawn_with(&line, settings).end();
        assert_eq!((real.number(MIGRATED), redis.ask::<u8>(&["EXISTS", "precious"])), (0, 1), "{variable}");
        ended.exits(2).says(said).says("was kept from it");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_write_does_not_reach_an_address_that_the_service_finds_for_itself() {
    let real = Postgres::local();
    real.execute(&fs::read_to_string(SCHEMA).unwrap());
    let start = format!("export PRIMARY_URL={}; {}", real.url, shop::command("mutex brief-writes"));
    let ended = begin(&start, &format!("write-race {WRITE}")).end();
    assert_eq!(real.number("SELECT price::int8 FROM products WHERE id = 1"), 100);
    ended.exits(2).says(&format!("some other database, at 127.0.0.1:{}, and was kept from it", real.port()));
}

#[cfg(target_os = "linux")]
#[test]
fn a_socket_file_of_the_users_postgres_gets_no_connection() {
    let folder = tempfile::tempdir().unwrap();
    let real = std::os::unix::net::UnixListener::bind(folder.path().join(".s.PGSQL.5432")).unwrap();
    real.set_nonblocking(true).unwrap();
    let start = format!("psql 'host={} port=5432 connect_timeout=2'", folder.path().display());
    let ended = begin(&start, "cold-start").end();
    assert!(real.accept().is_err());
    ended.exits(2).says(".s.PGSQL.5432\", and was kept from it");
}

#[test]
fn on_a_terminal_the_user_is_asked() {
    for (answer, runs) in [("\n", false), ("y\n", true)] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut keyboard = File::from(terminal.master);
        keyboard.write_all(answer.as_bytes()).unwrap();
        let running = spawn_with("audit --start false --setup 'touch ran' --path /top", |command| {
            command.stdin(terminal.slave.try_clone().unwrap()).stderr(terminal.slave);
        });
        assert_eq!(running.end().exits(2).path("ran").exists(), runs);
    }
}
