//! Work that is no fill: that of timers and heartbeats, and what requests do only now and then.

use super::nest::{Chore, Entry, Finder, Lock, Nest, Page, Poll, Timer};
use super::nests::{AGGREGATE, LOOKUP, PRICE, WRITE, audit, entry, mapped, nest, results};
use super::{assert_results, entries};

#[test]
fn a_timer_that_refills_the_entry_is_recognised_and_convicts_nobody() {
    check_a_timer(false);
}

#[test]
fn so_is_one_that_no_key_tells_of() {
    check_a_timer(true);
}

fn check_a_timer(is_chosen_in_postgres: bool) {
    let key = Some("report".into());
    let timer = Timer { period_ms: 3000, statement: AGGREGATE.into(), key, is_chosen_in_postgres };
    let service = Nest { timer: Some(timer), ..nest([entry("report", AGGREGATE, Lock::Redis)]) };
    let ended = audit(&service, "cold-start retry-storm expiry --slo 20s --fresh-for 10s");
    let expected = [
        ("cold-start", "survived", "1 query ran"),
        ("retry-storm", "survived", "1 query ran"),
        ("expiry", "not_applicable", "a timer refreshes the entry every"),
    ];
    assert_results(&ended, &expected);
    assert!(ended.file("out/report.html").contains("A timer runs"));
}

#[test]
fn what_a_service_stores_on_losing_its_version_key_is_set_up_whoever_finds_the_loss() {
    for finder in [Finder::Reader, Finder::Heartbeat] {
        let service = Nest {
            version_key: Some("version".into()),
            notes_a_lost_version: Some(finder),
            ..nest([entry("report", AGGREGATE, Lock::Redis)])
        };
        let ended = audit(&service, "cold-start --slo 20s");
        assert_eq!(results(&ended), "survived report=survived", "{}", ended.stderr);
        ended.says("Version keys: version");
    }
}

#[test]
fn a_key_that_only_a_heartbeat_stores_is_neither_an_entry_nor_a_version_key() {
    check_a_heartbeat(Poll { key: "epoch".into(), every_ms: 5, begins_with_a_request: false });
}

#[test]
fn nor_is_it_one_if_the_heartbeat_falls_within_every_request_that_tries_it() {
    check_a_heartbeat(Poll { key: "epoch".into(), every_ms: 1000, begins_with_a_request: true });
}

fn check_a_heartbeat(poll: Poll) {
    let service = Nest {
        poll: Some(poll),
        status_key: Some("status".into()),
        ..nest([entry("report", AGGREGATE, Lock::Redis)])
    };
    let ended = audit(&service, "cold-start --slo 20s");
    assert_eq!(results(&ended), "survived report=survived", "{}", ended.stderr);
    assert!(!ended.stderr.contains("epoch"), "{}", ended.stderr);
}

#[test]
fn a_key_is_an_entry_though_a_worker_stores_what_the_request_has_read() {
    let on_a_miss = Some(AGGREGATE.into());
    let report = Entry { on_a_miss, is_filled_by_worker: true, ..entry("report", "", Lock::None) };
    let service = nest([report, entry("label", LOOKUP, Lock::Redis)]);
    let ended = audit(&service, "--map --worker 'ROLE=work SERVICE'");
    assert!(mapped(&ended, "report").to_string().contains(AGGREGATE), "{}", ended.stderr);
}

#[test]
fn work_that_belongs_to_nothing_is_named_and_keeps_the_page_from_passing() {
    check_left_over(false);
}

#[test]
fn a_backlog_of_such_work_is_not_taken_for_a_timer() {
    check_left_over(true);
}

fn check_left_over(is_crowded_queued: bool) {
    let crowded = Page {
        crowded: Some(LOOKUP.into()),
        is_crowded_queued,
        ..nest([entry("report", AGGREGATE, Lock::Redis)]).pages.remove(0)
    };
    let ended = audit(&Nest { pages: vec![crowded], ..Nest::default() }, "cold-start --slo 20s");
    assert_eq!(results(&ended), "inconclusive report=survived");
    assert_results(&ended, &[("cold-start", "inconclusive", "`SELECT name FROM products WHERE id = ?` ran")]);
    assert!(entries(&ended)[0]["summary"]["origin"]["queries"] == 1);
}

/// Discovery sends fewer than 80 requests, and the control 45 more.
fn with_a_chore(is_cached: bool) -> Nest {
    let chore = Chore { method: "GET".into(), first: 100, every: 20, is_cached };
    Nest { chore: Some(chore), ..nest([entry("report", AGGREGATE, Lock::Redis)]) }
}

#[test]
fn what_a_warm_request_does_now_and_then_is_the_pages_own_work() {
    let ended = audit(&with_a_chore(false), "cold-start --slo 20s");
    assert_eq!(results(&ended), "survived report=survived", "{}", ended.stderr);
    assert!(ended.path("out/cold-start.void-1/history.jsonl").exists());
    ended.says("a warm request runs: SELECT id AS old").says("a warm request stores tidied");
}

#[test]
fn what_it_does_now_and_then_after_a_miss_is_still_left_over() {
    let ended = audit(&with_a_chore(true), "cold-start --slo 20s");
    assert_results(&ended, &[("cold-start", "inconclusive", "`SELECT id AS old")]);
}

#[test]
fn a_run_is_not_made_again_while_a_read_of_it_is_unexplained() {
    let mut service = with_a_chore(false);
    service.pages[0].crowded = Some(LOOKUP.into());
    let ended = audit(&service, "cold-start --slo 20s").says("a warm request runs: SELECT id AS old");
    assert_eq!(results(&ended), "inconclusive report=survived");
    assert!(!ended.path("out/cold-start.void-1").exists());
}

#[test]
fn what_a_write_does_now_and_then_is_the_writes_own_work() {
    // Two plain writes come before the scenario's.
    let chore = Chore { method: "POST".into(), first: 3, every: 10, is_cached: false };
    let service = Nest { chore: Some(chore), ..nest([entry("price", PRICE, Lock::Redis)]) };
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    let scenario = "prime = 'cold'\nherd.users = 45\n[audit]\nfaults = [{ kind = 'write' }]\nsurvive = ['requests.failed==0']";
    std::fs::write(&file, scenario).unwrap();
    let ended = audit(&service, &format!("{} --slo 20s {WRITE}", file.path().display()));
    assert_eq!(results(&ended), "survived price=survived", "{}", ended.stderr);
    ended.says("a write runs: SELECT id AS old");
}
