//! Each scenario is lost by one service and survived by another.

use super::{WRITE, assert_results, audit, begin, entries, mark, records, shop};

#[test]
fn a_fenced_and_renewing_lock_survives_every_fault_of_its_holder() {
    let names = "cold-start holder-dies holder-pauses short-lease write-race retry-storm";
    let ended = audit("shield", &format!("{names} {WRITE}"));
    assert_results(
        &ended,
        &[
            ("cold-start", "survived", "1 query ran"),
            ("holder-dies", "survived", "2 queries ran"),
            ("holder-pauses", "survived", "the holder was frozen"),
            ("short-lease", "survived", "under a lease of 1.0 s, and 1 query ran"),
            ("write-race", "survived", "a write landed inside a fill"),
            ("retry-storm", "survived", "1 query ran"),
        ],
    );
    ended.exits(0).says("SELECT name, price, count(*) AS sold FROM orders").says("also in process memory");
}

#[test]
fn queries_slow_each_other_once_the_origin_has_a_number_of_cores() {
    let ended = audit("naive", "cold-start --origin-cores 1 --query-time 200ms");
    let records = records(&ended, entries(&ended)[0]["folder"].as_str().unwrap());
    let times = |kind: &str| Vec::from_iter(records.iter().filter_map(|record| record[kind]["at"].as_i64()));
    let (starts, ends) = (times("query_start"), times("query_end"));
    let span = ends.iter().max().unwrap() - starts.iter().min().unwrap();
    assert!(starts.len() >= 5 && span >= 199_000 * starts.len() as i64, "{} in {span} µs", starts.len());
    assert!(ended.exits(1).file("out/report.html").contains("The relay gave the origin 1 core."));
}

#[test]
fn a_cache_that_serves_stale_and_falls_back_to_memory_survives_expiry_and_outages() {
    let ended = audit("shield ttl=3000", "expiry redis-restart redis-hang origin-down --fresh-for 3s");
    assert_results(
        &ended,
        &[
            ("expiry", "survived", "1 query ran"),
            ("redis-restart", "survived", "Redis was away for 4.0 s"),
            ("redis-hang", "survived", "Redis hung for 5.0 s"),
            ("origin-down", "survived", "Postgres was away for 4.0 s, and 1 query ran"),
        ],
    );
    ended.exits(0);
}

#[test]
fn plain_cache_aside_loses_to_herds_and_outages() {
    let names = "cold-start expiry redis-restart redis-hang origin-down retry-storm short-lease";
    let ended = audit("naive ttl=3000", &format!("{names} --fresh-for 3s"));
    assert_results(
        &ended,
        &[
            ("cold-start", "lost", "queries ran where 1 would do"),
            ("expiry", "lost", "queries ran where 1 would do"),
            ("redis-restart", "lost", "got status 503"),
            ("redis-hang", "lost", "got status 503"),
            ("origin-down", "lost", "got status 503"),
            ("retry-storm", "lost", "users retried"),
            ("short-lease", "not_applicable", "no lock"),
        ],
    );
    assert!(ended.file("out/report.html").contains("<code>no-lock</code>"));
    ended.exits(1);
}

#[test]
fn a_lock_with_a_long_lease_and_no_fence_loses_its_holder_and_a_write() {
    let names = "cold-start holder-dies write-race short-lease holder-pauses expiry";
    let ended = audit("mutex lease=30000", &format!("{names} {WRITE} --timeout 4s"));
    assert_results(
        &ended,
        &[
            ("cold-start", "survived", "1 query ran"),
            ("holder-dies", "lost", "users waited until they timed out"),
            ("write-race", "lost", "the old value was still served"),
            ("short-lease", "not_applicable", "its lease is 30.0 s"),
            ("holder-pauses", "not_applicable", "its lease is 30.0 s"),
            ("expiry", "not_applicable", "--fresh-for"),
        ],
    );
    let untried = &entries(&ended)[5];
    assert!(untried["folder"].is_null() && untried["summary"].is_null());
    ended.exits(1);
}

#[test]
fn a_lease_that_is_not_renewed_loses_to_a_slow_query_and_to_a_pause() {
    let ended = audit("mutex lease=1000", &format!("short-lease holder-pauses holder-dies {WRITE}"));
    assert_results(
        &ended,
        &[
            ("short-lease", "lost", "2 queries ran where 1 would do"),
            ("holder-pauses", "lost", "the old value was still served"),
            ("holder-dies", "survived", "2 queries ran"),
        ],
    );
    ended.exits(1);
}

#[test]
fn a_cache_in_memory_loads_once_in_each_instance_and_has_no_redis_to_lose() {
    let ended = audit("singleflight memory", "cold-start redis-hang --cache memory");
    let expected =
        [("cold-start", "lost", "3 queries ran"), ("redis-hang", "not_applicable", "does not use Redis")];
    assert_results(&ended, &expected);
    assert!(ended.file("out/report.html").contains("one on each of 3 instances"));
}

#[test]
fn an_empty_answer_is_a_loss_though_only_one_query_ran() {
    let ended = audit("shield null", "cold-start");
    assert_results(&ended, &[("cold-start", "lost", "got an answer without its data")]);
    assert_eq!(entries(&ended)[0]["summary"]["origin"]["queries"], 1);
}

#[test]
fn a_scenario_whose_premise_is_missing_passes_nobody() {
    // The entry outlives --fresh-for, and the write's version goes where no answer shows it.
    let flags = "expiry origin-down write-race --fresh-for 2s --write 'POST /price?to=7&unused={version}'";
    let ended = audit("mutex", flags);
    let expected = [
        ("expiry", "inconclusive", "never had to be loaded"),
        ("origin-down", "inconclusive", "never tried Postgres"),
        ("write-race", "inconclusive", "never showed"),
    ];
    assert_results(&ended, &expected);
    ended.exits(3);
}

#[test]
fn slowness_that_is_not_the_caches_lowers_the_load_or_proves_nothing() {
    // Thirty users on each instance take 1.8 s in turn, and twelve 0.7 s.
    let ended = audit("mutex slow=60", "cold-start --users 90 --slo 3s");
    assert_results(&ended, &[("cold-start", "survived", "36 users")]);
    ended.exits(0).says("lowered to 36 users");

    let ended = audit("mutex slow=150", "cold-start --users 9 --slo 600ms --query-time 100ms");
    assert_results(&ended, &[("cold-start", "inconclusive", "the control failed")]);
    ended.exits(3).says("raise --slo to ");
}

#[test]
fn an_early_refresh_gets_its_readers_and_survives_expiry() {
    let ended = audit("mutex early ttl=8000", "expiry --fresh-for 8s --query-time 400ms");
    assert_results(&ended, &[("expiry", "survived", "1 query ran")]);
    let records = records(&ended, "out/expiry");
    let query = records.iter().find_map(|record| record["query_start"]["at"].as_i64());
    assert!(query.unwrap() < mark(&records, "trigger"), "the query at {query:?} was not early");
}

#[test]
fn what_the_count_cannot_vouch_for_is_no_pass() {
    let ended = audit("mutex slow-write=500", &format!("write-race {WRITE}"));
    assert_results(&ended, &[("write-race", "inconclusive", "too long to land inside the query")]);
}

#[test]
fn a_job_that_runs_the_cached_statement_on_a_timer_is_told_from_a_fill() {
    let ended = begin(&shop::command("mutex job=$NUMBER"), "cold-start --env 'NUMBER={instance}'").end();
    assert_results(&ended, &[("cold-start", "survived", "1 query ran")]);
}

#[test]
fn a_timeout_for_idle_sessions_that_a_hold_would_trip_proves_nothing() {
    let ended = audit(
        "mutex",
        "cold-start --env 'DATABASE_URL={database_url}?options=-c%20idle_session_timeout%3D700'",
    );
    assert_results(&ended, &[("cold-start", "inconclusive", "idle_session_timeout is 700 ms")]);
}
