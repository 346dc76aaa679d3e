//! The map of a page, and a result for each of its entries.

use serde_json::json;

use super::nest::{Chore, Entry, Finder, Lock, Nest, Page, Timer};
use super::nests::{AGGREGATE, LOOKUP, PRICE, audit, audit_with, check_fills, entry, mapped, nest, results};
use super::{assert_results, entries};

#[test]
fn a_locked_lookup_does_not_pass_the_aggregate_before_it_and_what_is_uncached_is_named() {
    let mut service = nest([
        entry("report", &format!("/* Reports::top */ {AGGREGATE}"), Lock::None),
        entry("label", LOOKUP, Lock::Redis),
    ]);
    service.pages[0].uncached = vec!["SELECT price FROM products WHERE name = 'zqsecret'".into()];
    let ended = audit(&service, "cold-start --slo 20s");
    assert_eq!(results(&ended), "lost report=lost label=survived");
    let map = json!({
        "pages": [{"path": "/", "entries": ["report", "label"], "uncached": ["SELECT price FROM products WHERE name = ?"]}],
        "entries": [
            {"id": "report", "keys": ["report"], "statements": [format!("/* Reports::top */ {AGGREGATE}")], "lock": null, "within": null},
            {"id": "label", "keys": ["label"], "statements": ["SELECT name FROM products WHERE id = ?"],
                "lock": {"key": "label:lock", "lease_ms": 20_000}, "within": null},
        ],
    });
    assert_eq!(ended.summary["map"], map);
    assert_results(&ended, &[("cold-start", "lost", "report lost: 45 users")]);
    let report = ended.file("out/report.html");
    assert!(
        report.contains("A cold request") && report.contains("label:lock") && !report.contains("zqsecret")
    );
    ended.exits(1).says("label survived").says("Every request runs: SELECT price");
}

#[test]
fn a_footer_with_no_lock_loses_alone_and_can_be_accepted_or_left_out_by_match() {
    let service = nest([entry("report", AGGREGATE, Lock::Script), entry("footer", LOOKUP, Lock::None)]);
    let accepted = audit(&service, "cold-start --slo 20s --accept cold-start:footer");
    assert_eq!(results(&accepted), "lost report=survived footer=lost");
    accepted.exits(0).says("footer lost: it was filled").says("lost, accepted");
    let matched = audit(&service, "cold-start --slo 20s --match 'from orders'");
    assert_eq!(results(&matched), "survived report=survived footer=lost");
    audit(&service, "cold-start --accept cold-start:foter").exits(2).says("did you mean `footer`");
}

#[test]
fn an_inner_value_is_no_lock_and_a_real_one_is_found_among_many_keys_that_setup_left() {
    let outer =
        |lock| Entry { inner: vec![entry("label", LOOKUP, Lock::None)], ..entry("page", AGGREGATE, lock) };
    let ended = audit(&nest([outer(Lock::None)]), "short-lease");
    assert_eq!(
        [&mapped(&ended, "page")["lock"], &mapped(&ended, "label")["within"]],
        [&json!(null), &json!("page")]
    );
    assert_results(&ended, &[("short-lease", "not_applicable", "no lock")]);

    let fill = "for key = 1, 200000 do redis.call(\"set\", key, key) end";
    let setup = format!(
        "--setup \"redis-cli -u \\$REDIS_URL --user default --no-auth-warning eval '{}' 0; ROLE=warm SERVICE\"",
        fill.replace('"', "\\\"")
    );
    let ended = audit(&nest([outer(Lock::Redis)]), &format!("--map {setup}"));
    assert_eq!(mapped(&ended, "page")["lock"]["key"], "page:lock");
    ended.exits(0).says("Mapped 2 entries on 1 page");
}

#[test]
fn what_setup_cached_is_emptied_and_the_addresses_that_it_stored_go_on_working() {
    let service = nest([entry("report", AGGREGATE, Lock::None), entry("label", LOOKUP, Lock::Redis)]);
    let store = "echo export DATABASE_URL=$DATABASE_URL REDIS_URL=$REDIS_URL >addresses";
    let flags =
        format!("--setup '{store}; ROLE=warm SERVICE' --start '. ./addresses; SERVICE' --trust-settings");
    let ended = audit_with(&service, &format!("cold-start --path / --slo 20s {flags}"));
    check_fills(&ended);
    assert_eq!(results(&ended), "lost report=lost label=survived");
    assert_eq!(mapped(&ended, "label")["lock"]["key"], "label:lock");
}

#[test]
fn set_up_is_no_fill_and_an_entry_with_no_sql_is_never_proved_safe() {
    let service = Nest { set_up: vec![LOOKUP.into()], ..nest([entry("log", "", Lock::Redis)]) };
    let ended = audit(&service, "cold-start --slo 20s");
    assert_eq!(results(&ended), "inconclusive log=inconclusive");
    assert_eq!(mapped(&ended, "log")["lock"]["key"], "log:lock");
    ended.exits(3).says("no entry of this page has SQL behind it");
}

#[test]
fn keys_of_many_rows_are_one_entry_and_a_fill_of_many_statements_is_one_fill() {
    let row = |id| {
        entry(&format!("product:{id}"), &format!("SELECT name FROM products WHERE id = {id}"), Lock::None)
    };
    let statements = (1..=5).map(|id| format!("SELECT {{a, b}} FROM orders WHERE product = {id}")).collect();
    let list = Entry { statements, inner: (1..=6).map(row).collect(), ..entry("list", "", Lock::Redis) };
    let ended = audit(&nest([list]), "cold-start --slo 20s");
    assert_eq!(results(&ended), "survived list=survived product=survived");
    assert_eq!(mapped(&ended, "product")["keys"].as_array().unwrap().len(), 6);
}

#[test]
fn an_entry_is_not_convicted_by_readers_who_run_its_statement_while_they_wait_for_another() {
    let report = Entry { on_a_miss: Some(LOOKUP.into()), ..entry("report", AGGREGATE, Lock::Redis) };
    let ended = audit(&nest([entry("label", LOOKUP, Lock::Redis), report]), "cold-start --slo 20s");
    assert_eq!(results(&ended), "inconclusive report=survived label=inconclusive");
}

#[test]
fn a_read_after_the_store_is_not_the_one_that_is_held() {
    let report = Entry { after_the_store: Some(LOOKUP.into()), ..entry("report", AGGREGATE, Lock::None) };
    let ended = audit(&nest([report]), "cold-start --slo 20s");
    assert_eq!(mapped(&ended, "report")["lock"], json!(null));
    assert_eq!(results(&ended), "lost report=lost");
}

#[test]
fn a_lock_that_is_taken_before_the_look_belongs_to_the_inner_entry() {
    let inner = vec![Entry { locks_first: true, ..entry("report", AGGREGATE, Lock::Redis) }];
    let ended = audit(&nest([Entry { inner, ..entry("page", LOOKUP, Lock::None) }]), "--map");
    assert_eq!(
        [&mapped(&ended, "report")["lock"]["key"], &mapped(&ended, "page")["lock"]],
        [&json!("report:lock"), &json!(null)]
    );
}

#[test]
fn a_lock_that_only_this_machine_shares_passes_only_if_it_is_vouched_for() {
    let service = nest([entry("report", AGGREGATE, Lock::File)]);
    let ended = audit(&service, "cold-start --slo 20s");
    assert_results(&ended, &[("cold-start", "inconclusive", "add --lock external")]);
    assert_eq!(results(&audit(&service, "cold-start --slo 20s --lock external")), "survived report=survived");
}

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
fn a_key_that_only_a_heartbeat_reads_is_neither_an_entry_nor_a_version_key() {
    let service =
        Nest { polled_key: Some("epoch".into()), ..nest([entry("report", AGGREGATE, Lock::Redis)]) };
    let ended = audit(&service, "cold-start --slo 20s");
    assert_eq!(results(&ended), "survived report=survived", "{}", ended.stderr);
    assert!(!ended.stderr.contains("epoch"), "{}", ended.stderr);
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
    let write = "--write 'POST /{version}' --write-header 'Authorization: Bearer administrator'";
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    let scenario = "prime = 'cold'\nherd.users = 45\n[audit]\nfaults = [{ kind = 'write' }]\nsurvive = ['requests.failed==0']";
    std::fs::write(&file, scenario).unwrap();
    let ended = audit(&service, &format!("{} --slo 20s {write}", file.path().display()));
    assert_eq!(results(&ended), "survived price=survived", "{}", ended.stderr);
    ended.says("a write runs: SELECT id AS old");
}

#[test]
fn a_refused_login_a_rate_limit_and_other_servers_are_named() {
    let service = nest([entry("report", AGGREGATE, Lock::Redis)]);
    audit(&Nest { has_no_password: true, ..service.clone() }, "")
        .exits(2)
        .says("Redis refused its login: NOAUTH");
    let limited = audit(&Nest { rate_limit: Some(10), ..service.clone() }, "").exits(2);
    limited.says("limits its rate").says("The answer begins: slow down");
    let limited = audit(&Nest { rate_limit: Some(100), ..service }, "cold-start --users 300");
    assert_results(&limited, &[("cold-start", "inconclusive", "lift that limit")]);

    let refused =
        |start: &str| audit_with(&Nest::default(), &format!("--path / --start \"{start}\"")).exits(2);
    let ended = refused("echo Cannot connect to MySQL server; false").says("MySQL is not supported");
    assert!(!ended.stderr.contains("DB_PORT"), "{}", ended.stderr);
    refused("curl -s --max-time 3 telnet://127.0.0.1:$PGPORT </dev/null; false")
        .says("MySQL is not supported");
    refused(r"printf 'get top\r\n' | curl -s --max-time 3 telnet://127.0.0.1:${REDIS_URL##*:}; false")
        .says("memcached is not supported");
}
