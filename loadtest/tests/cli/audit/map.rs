//! The map of a page, and a result for each of its entries.

use serde_json::json;

use super::assert_results;
use super::nest::{Entry, Lock, Nest};
use super::nests::{AGGREGATE, LOOKUP, PRICE, audit, audit_with, check_fills, entry, mapped, nest, results};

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
        "observations": [],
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
fn a_tables_stamp_is_a_version_key_and_does_not_make_its_rows_one() {
    let row = |id| Entry {
        stamp: Some("table".into()),
        ..entry(&format!("product:{id}"), &format!("SELECT name FROM products WHERE id = {id}"), Lock::None)
    };
    let ended = audit(&nest([row(1), row(2)]), "--map");
    assert_eq!(mapped(&ended, "product")["keys"], json!(["product:1", "product:2"]));
    ended.says("Version keys: table");
}

#[test]
fn a_stamp_that_a_script_claims_is_neither_an_entry_nor_a_lock_and_a_placeholder_is_a_lock() {
    let placeholder = json!({"key": "report", "lease_ms": 20_000});
    for (lock, mapped_lock) in [(Lock::None, json!(null)), (Lock::Redis, placeholder)] {
        let report =
            Entry { stamp: Some("table".into()), claims_its_stamp: true, ..entry("report", AGGREGATE, lock) };
        let ended = audit(&nest([report]), "--map");
        let only = json!({"id": "report", "keys": ["report"], "statements": [AGGREGATE], "lock": mapped_lock, "within": null});
        assert_eq!(ended.summary["map"]["entries"], json!([only]));
        ended.says("Version keys: table");
    }
}

#[test]
fn entries_whose_keys_say_too_little_are_named_after_their_tables_too() {
    let entries =
        [("q:1", AGGREGATE), ("memo:2", "SELECT max(id) FROM orders"), ("memo:3", LOOKUP), ("as:4", PRICE)];
    let ended = audit(&nest(entries.map(|(key, sql)| entry(key, sql, Lock::None))), "--map");
    for (id, key) in
        [("orders", "q:1"), ("memo", "memo:2"), ("memo-products", "memo:3"), ("as-products", "as:4")]
    {
        assert_eq!(mapped(&ended, id)["keys"], json!([key]));
    }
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
