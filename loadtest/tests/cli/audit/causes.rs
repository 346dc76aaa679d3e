//! Each kind of cause is told of a service that has that one flaw. The same service without it survives.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{WRITE, begin, entries, flawed};
use crate::program::{Ended, Running};

const SHORT_LIFE: &str = "--env TTL_MS=3000 --fresh-for 3s";
const SIGN_IN: &str = "[sign_in]\nheader = ['Authorization: Bearer {token}']\n\
    step = [{ request = 'POST /login', json = { user = '{session}' }, keep = { token = { json = 'token' } } }]";

fn audit(words: &str, scenarios: &str) -> Ended {
    let settings = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&settings, if words.contains("members") { SIGN_IN } else { "" }).unwrap();
    let life =
        if scenarios.contains("expiry") || scenarios.contains("origin-down") { SHORT_LIFE } else { "" };
    let flags = format!("{scenarios} {WRITE} {life} --users 36 --settings {}", settings.path().display());
    begin(&flawed::command(words), &flags).end()
}

fn kinds(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap()).collect()
}

#[track_caller]
fn loses(flaw: &str, design: &str, scenario: &str, evidence: &str) {
    let flaw = flaw.replace('_', "-");
    loses_as(&format!("{flaw} {design}"), scenario, &flaw, evidence);
}

#[track_caller]
fn loses_as(words: &str, scenario: &str, flaw: &str, evidence: &str) {
    let ended = audit(words, scenario);
    let result = &entries(&ended).first().unwrap_or_else(|| panic!("{}", ended.stderr));
    let told = format!("{} {:#}\n{}", result["reason"], result["causes"], ended.stderr);
    assert_eq!((&result["result"], kinds(&result["causes"])), (&"lost".into(), vec![flaw]), "{told}");
    assert!(result["causes"][0]["evidence"].as_str().unwrap().contains(evidence), "{told}");
    assert!(ended.file("out/report.html").contains(&format!("<code>{flaw}</code>")));
    ended.exits(1).says(&format!("{flaw}: "));
}

#[track_caller]
fn survives(design: &str, scenarios: &str) {
    let ended = audit(design, scenarios);
    let results: Vec<_> = entries(&ended).iter().map(|it| (&it["result"], kinds(&it["causes"]))).collect();
    let survived = &"survived".into();
    let count = scenarios.split(' ').take_while(|word| !word.starts_with("--")).count();
    assert_eq!(results, vec![(survived, vec![]); count], "{}", ended.stderr);
    ended.exits(0);
}

/// A design, scenarios that it survives, and then each flaw with the one of those that it loses and words of its evidence.
macro_rules! twins {
    ($($twin:ident: $design:literal, $survived:literal { $($flaw:ident: $scenario:literal, $evidence:literal;)* })*) => {
        $(
            #[test]
            fn $twin() {
                survives($design, $survived);
            }
            $(
                #[test]
                fn $flaw() {
                    assert!($scenario.split(' ').all(|word| $survived.contains(word)));
                    loses(stringify!($flaw), $design, $scenario, $evidence);
                }
            )*
        )*
    };
}

twins! {
    a_sound_lock_survives_its_herds_and_its_holders: "plain", "cold-start holder-dies short-lease" {
        no_lock: "cold-start", "3 instances. No lock";
        keys_differ: "cold-start", "under another key";
        locks_differ: "cold-start", "not the same key";
        lock_not_atomic: "cold-start", "a plain store";
        lock_not_awaited: "cold-start", "was refused `top:lock`";
        lock_freed_early: "cold-start", "deleted `top:lock`";
        no_second_look: "cold-start", "though the value was there";
        not_stored: "cold-start", "had stored nothing";
        deleted_while_fresh: "cold-start", "deleted `top`";
        waiters_give_up: "cold-start", "was refused `top:lock`";
        waiters_get_nothing: "cold-start", "without its data";
        waiters_wake_late: "cold-start", "waited";
        unknown: "cold-start", "took `top:lock`";
        lease_lapsed: "short-lease", "ran out 1.0 s later, with no renewal";
        long_lease: "holder-dies", "the lease lasted until 30.";
        lock_without_lease: "holder-dies", "the lock had no lease";
        waiters_never_retry: "holder-dies", "nobody had begun another fill";
    }
    a_previous_value_covers_an_expiry_and_a_failed_fill: "stale", "expiry origin-down" {
        lock_bypassed: "expiry", "had not asked for the lock";
        refreshed_by_all: "expiry", "had a value to serve";
        lifetime_in_wrong_unit: "expiry", "1,000 times";
        lock_leaked: "origin-down", "was never freed";
        error_cached: "origin-down", "stored `top`";
        no_stale_copy: "origin-down", "missed `top`";
    }
    a_fallback_survives_redis_and_comes_back: "plain", "redis-restart redis-hang" {
        no_fallback: "redis-restart", "by itself";
        redis_error_fails_request: "redis-restart", "GET `top` failed. That key holds the entry top";
        no_reconnect: "redis-restart", "no look at top in Redis";
        sharing_not_resumed: "redis-restart", "set off 3 fills";
        scripts_not_reloaded: "redis-restart", "NOSCRIPT";
        value_changed_in_memory: "redis-restart", "more than once in `top`";
        no_redis_timeout: "redis-hang", "for GET `top`";
        no_circuit_breaker: "redis-hang", "still tried";
    }
    a_rate_limit_lets_users_through_without_redis: "limits", "redis-restart" {
        other_key_needs_redis: "redis-restart", "INCR `requests` failed";
    }
    an_invalidation_after_the_commit_survives_every_write: "plain", "write-warm write-in-outage write-after-outage write-race" {
        not_invalidated: "write-warm", "DEL `pot`";
        invalidated_before_commit: "write-warm", "deleted `top` at";
        invalidated_late: "write-warm", "Only after that";
        check_then_read: "write-warm", "EXISTS `top`";
        invalidation_lost: "write-in-outage", "No invalidation had reached it";
        fallback_outlives_outage: "write-after-outage", "every read of it went to Redis";
        failure_remembered: "write-after-outage", "sent Postgres no statement";
        overtaken_fill_stored: "write-race", "stored `top`";
    }
    a_slow_fill_hides_no_write: "plain", "write-warm write-race --query-time 2s" {
        old_value_while_refreshing: "write-warm --query-time 2s", "That fill took until";
        joined_old_fill: "write-race --query-time 2s", "waited for that fill";
    }
    a_copy_in_memory_hears_of_every_write: "memory", "write-warm write-after-outage" {
        memory_not_invalidated: "write-warm", "PUBLISH `changed`";
        invalidated_out_of_order: "write-warm", "published on `changed`";
        no_resubscribe: "write-after-outage", "had not subscribed again";
        message_missed: "write-after-outage", "had it again only at";
        exited: "write-after-outage", "exited";
    }
    a_lock_in_postgres_needs_one_connection: "advisory", "cold-start" {
        pool_starved: "cold-start", "of its own sat in Postgres";
    }
    a_flight_outlives_its_first_caller_and_is_one_users: "flights members", "caller-leaves other-users" {
        fill_cancelled: "caller-leaves", "its caller left";
        key_omits_user: "other-users", "session 2 read `top`";
        fill_shared_across_users: "other-users", "came during that fill";
    }
    each_kind_of_user_gets_their_own_answer: "languages gzip visitors", "other-users" {
        key_omits_header: "other-users", "accept-language";
        partial_answer_cached: "other-users", "a HEAD request";
        cookie_cached: "other-users", "new cookie";
        encoding_lost: "other-users", "not encoded as its head says";
    }
}

#[test]
fn a_lock_that_is_not_atomic_loses_though_readers_come_to_it_late_and_one_by_one() {
    loses("lock-not-atomic", "dawdles", "cold-start", "a plain store");
}

#[test]
fn a_watch_that_begins_after_the_look_is_no_lock() {
    loses_as("watches-late lock-not-atomic dawdles", "cold-start", "lock-not-atomic", "took `top:lock`");
}

#[test]
fn a_script_does_not_make_a_look_before_it_atomic() {
    loses_as("takes-by-script lock-not-atomic dawdles", "cold-start", "lock-not-atomic", "a plain store");
}

#[test]
fn a_placeholder_that_is_stored_without_a_condition_is_no_lock() {
    loses_as("placeholder", "cold-start", "lock-not-atomic", "as a placeholder");
}

#[test]
fn a_reader_who_ignores_its_refusal_is_no_waiter_who_gave_up() {
    loses_as("ignores-refusal flights", "cold-start", "lock-not-awaited", "had found that key free too");
}

#[test]
fn a_void_run_does_not_use_up_a_flaw_that_each_process_shows_once() {
    let mut running = begin(&flawed::command("deleted-while-fresh"), "cold-start --users 36");
    let is_before = |running: &mut Running, words| {
        sleep(Duration::from_millis(120));
        !running.file("stderr").contains(words) && running.child.try_wait().unwrap().is_none()
    };
    while is_before(&mut running, "cold-start:") {}
    while is_before(&mut running, "trying again") {
        running.signal(Signal::SIGSTOP);
        sleep(Duration::from_millis(120));
        running.signal(Signal::SIGCONT);
    }
    running
        .end()
        .exits(1)
        .says("trying again, because the generator fell behind")
        .says("deleted-while-fresh: ");
}

#[test]
fn a_client_with_no_timeout_until_it_is_connected_has_none_that_helps() {
    loses_as(
        "connects-patiently no-circuit-breaker",
        "redis-hang",
        "no-redis-timeout",
        "but that one does not",
    );
}

#[test]
fn a_look_before_an_atomic_claim_does_no_harm() {
    survives("dawdles checks-first", "cold-start holder-dies");
}

#[test]
fn a_dead_holder_keeps_the_lock_of_the_entry_around_its_fill_too() {
    loses_as("framed frame-has-long-lease", "holder-dies", "long-lease", "took `frame:lock`");
}

#[test]
fn a_holder_is_killed_before_the_lease_of_the_lock_around_its_fill() {
    loses_as("framed frame-is-leased-late", "holder-dies", "lock-without-lease", "took `frame:lock`");
}

#[test]
fn an_open_circuit_breaker_does_not_hide_the_invalidation_that_it_skipped() {
    loses("invalidation-lost", "breaker", "write-after-outage", "sent Redis nothing");
}

#[test]
fn a_wait_at_another_key_does_not_hide_that_the_cache_waits_for_redis_too() {
    let ended = audit("limits no-circuit-breaker", "redis-hang");
    let mut causes = kinds(&entries(&ended)[0]["causes"]);
    causes.sort_unstable();
    assert_eq!(causes, ["no-circuit-breaker", "other-key-needs-redis"], "{}", ended.stderr);
}

#[test]
fn neither_a_heartbeat_nor_a_counter_shows_that_the_cache_has_come_back() {
    loses("no-reconnect", "beats tallies", "redis-restart", "no look at top in Redis");
}

#[test]
fn a_cache_that_stores_again_and_never_reads_has_not_come_back() {
    loses_as("stops-reading", "redis-restart", "no-reconnect", "no look at top in Redis");
}

#[test]
fn nor_has_one_that_reads_again_and_serves_its_fallback_on_every_miss() {
    loses_as("stops-filling", "redis-restart", "fallback-outlives-outage", "still missed it in Redis");
}

#[test]
fn no_command_that_goes_out_during_a_wait_is_blamed_for_it() {
    loses("no-redis-timeout", "beats tallies-meanwhile", "redis-hang", "for GET `top`");
}

#[test]
fn no_key_is_blamed_for_a_breaker_that_another_has_opened() {
    loses("other-key-needs-redis", "limits tallies brief-breaker", "redis-restart", "INCR `requests` failed");
}

#[test]
fn a_sound_cache_survives_redis_beside_its_other_uses() {
    survives("beats tallies", "redis-restart");
}

#[test]
fn a_site_whose_usual_language_is_german_is_read_in_another_too() {
    loses("key-omits-header", "german", "other-users", "prefers English");
}

#[test]
fn users_are_compared_on_every_page_though_two_have_one_entry() {
    let ended = audit("members", "other-users --path /careless");
    let results: Vec<_> =
        entries(&ended).iter().map(|it| format!("{} {}", it["path"], it["result"])).collect();
    assert_eq!(results, [r#""/top" "survived""#, r#""/careless" "lost""#], "{}", ended.stderr);
}

#[test]
fn what_the_traffic_shows_needs_no_scenario() {
    let observed = |words| {
        let ended = audit(words, "--map");
        kinds(&ended.exits(0).summary["map"]["observations"]).join(" ")
    };
    let flaws = ["plain", "lock-without-lease", "keys-differ", "members"];
    assert_eq!(flaws.map(observed), ["", "lock-without-lease", "not-shared", "not-shared"]);
}
