//! `--stall` makes a quick query slow, and always lets go.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::shop::*;
use super::{attack, spawn};
use crate::servers::wait_until;

fn is_locked(backend: &Backend) -> bool {
    let locks =
        "SELECT count(*) FROM pg_locks WHERE relation = 'orders'::regclass AND mode = 'AccessExclusiveLock'";
    backend.postgres.number(locks) > 0
}

#[test]
fn a_protected_quick_query_passes_once_its_table_is_stalled_and_nothing_is_written() {
    for backend in [Backend::plain(), Backend::with_statistics()] {
        let shop = Shop::start(&backend, QUICK_LOCKED);
        let flags = format!("{} {} {}", shop.top, backend.expire(), backend.count());
        attack(&format!("{flags} --users 19 --stall orders")).is("inconclusive").says("(20 are needed)");
        attack(&format!("{flags} --users 5 --stall other")).is("inconclusive");

        backend.postgres.execute("ALTER ROLE postgres SET default_transaction_read_only = on");
        assert_eq!(attack(&format!("{flags} --stall orders")).is("protected").number("origin.queries"), 1);
        assert!(!is_locked(&backend));
    }
}

#[test]
fn the_table_is_let_go_when_stampede_is_interrupted_killed_or_frozen() {
    let backend = Backend::plain();
    let shop = Shop::start(&backend, QUICK_LOCKED);
    let flags =
        format!("attack {} --users 20 {} {} --stall orders", shop.top, backend.expire(), backend.count());
    for (signal, hold) in [(Signal::SIGINT, "60s"), (Signal::SIGKILL, "60s"), (Signal::SIGSTOP, "3s")] {
        backend.redis.ask::<()>(&["SET", "top", "1"]);
        let running = spawn(&format!("{flags} --stall-for {hold}"));
        let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND mode = 'AccessShareLock'";
        wait_until("the query is held", || backend.postgres.number(waiting) > 0);
        kill(Pid::from_raw(running.child.id() as i32), signal).unwrap();

        // It fails, rather than waits, if the lock stays for its full minute.
        backend.postgres.execute("SET lock_timeout = '30s'; SELECT FROM orders");
        if signal == Signal::SIGINT {
            running.end().exits(3).says("cut short");
        }
    }
}

#[test]
fn a_table_in_mixed_case_is_found_without_its_quotes() {
    let backend = Backend::plain();
    backend.postgres.execute(r#"CREATE TABLE "Order" ()"#);
    let shop = Shop::start(&backend, QUICK_LOCKED);
    for name in ["Order", "public.Order", r#"'"Order"'"#] {
        let ended = attack(&format!("{} --database-url {} --stall {name}", shop.top, backend.postgres.url));
        assert!(ended.file("run/history.jsonl").contains(r#""\"Order\" locked""#), "{name}");
    }
}

#[test]
fn the_slo_follows_from_the_stall_alone_and_is_shown_before_the_load_and_on_a_pass() {
    let backend = Backend::plain();
    let shops = [Shop::warm(&backend, QUICK_LOCKED)];
    let ended =
        spawn(&format!("attack {} --stall orders --stall-for 2s --users 30 --json", backend.flags(&shops)))
            .end();
    assert_eq!(ended.summary["slo_ms"], 6000.0);
    ended.says("the SLO is 6.0 s").says("an SLO of 6.0 s");
}

#[test]
fn a_table_that_cannot_be_locked_is_refused_before_any_request() {
    let backend = Backend::plain();
    let shop = Shop::start(&backend, QUICK_LOCKED);
    let with = |url: &str, table: &str| {
        attack(&format!("{} --database-url {url} --stall {table}", shop.top)).exits(2)
    };
    with(&backend.postgres.url, "odrers").says("no such table; it has `orders`");
    with(&backend.postgres.url, r#""orders'); DROP TABLE other; --""#).says("--stall");
    backend.postgres.execute("CREATE MATERIALIZED VIEW totals AS SELECT 1");
    with(&backend.postgres.url, "totals").says("only tables and plain views");
    with(&backend.role("reader"), "orders").says("GRANT UPDATE ON orders TO reader");
    assert_eq!((shop.requests(), backend.postgres.number("SELECT count(*) FROM other")), (0, 0));
}
