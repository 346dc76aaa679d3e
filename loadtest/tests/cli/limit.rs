//! `stampede limit`, on our own service and on one that keeps its own count of its fills.
//! Each rate here is far from the limit, so that a busy machine cannot change a result.

use std::fs;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::audit::{SCHEMA, shop};
use crate::program::{Ended, spawn, stampede};

/// Its origin only waits, so it takes no CPU from other tests.
const OURS: &str = "limit metastable --products 3000 --retries 0 --json";

fn theirs(strategy: &str, flags: &str) -> Ended {
    let [start, schema] =
        [&shop::command(strategy), SCHEMA].map(|word| shlex::try_quote(word).unwrap().into_owned());
    stampede(&format!("limit --start {start} --schema {schema} --instances 2 --out out --json {flags}"))
}

fn trials(ended: &Ended) -> &[Value] {
    ended.summary["results"][0]["trials"].as_array().unwrap()
}

fn last_history(ended: &Ended) -> Vec<Value> {
    let folder = trials(ended).last().unwrap()["folder"].as_str().unwrap();
    ended
        .file(&format!("out/{folder}/history.jsonl"))
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn naive_is_stuck_after_losing_its_cache_and_the_gate_says_so() {
    let flags =
        "--strategy naive --pool 2 --at 120 --deadline 12s --junit limit.xml --markdown limit.md --out out";
    let ended = stampede(&format!("{OURS} {flags}")).exits(1).says("does not recover from 120/s");
    let ended = ended.says("it is stuck, held down by abandoned fills and a queue");
    let trial = trials(&ended).last().unwrap();
    assert_eq!(
        [&trial["rate"], &trial["faulted"], &trial["held"]],
        [&json!(120), &json!(true), &json!(false)]
    );
    assert_eq!(
        trial["seconds"].as_array().unwrap().iter().map(|it| &it["due"]).collect::<Vec<_>>(),
        [120; 14]
    );
    assert!(ended.file("limit.xml").contains(r#"failures="1""#));
    assert!(ended.file("limit.md").contains("| naive | – | under 120/s | – |"), "{}", ended.file("limit.md"));
    let again = stampede(&format!("report --json '{}'", ended.path("out").display())).exits(1);
    assert_eq!(again.summary, ended.summary);
}

#[test]
fn our_fills_take_their_cpu_time_in_postgres() {
    let ended = stampede(
        "limit --strategy naive --at 5 --products 10 --query-time 20ms --deadline 7s --out out --json",
    );
    let history = last_history(&ended.exits(0));
    let total = |kind: &str| history.iter().filter_map(|record| record[kind]["at"].as_i64()).sum::<i64>();
    let fills = history.iter().filter(|record| record["query_start"].is_object()).count() as i64;
    // The log has whole milliseconds.
    assert!(fills >= 5 && total("query_end") - total("query_start") >= 19_000 * fills, "{fills} fills");
}

#[test]
fn a_search_that_was_stopped_goes_on_from_its_trials() {
    // The instances give way to the other tests, so a restart or an answer can take seconds.
    let patience = "--deadline 14s --slo 6s --timeout 6s";
    let line = format!("{OURS} --strategy shield --max-rate 20 --fault restart-instances {patience}");
    let running = spawn(&line);
    while !running.file("stderr").contains("trial 2") {
        std::thread::sleep(Duration::from_millis(50));
    }
    running.signal(Signal::SIGINT);
    let stopped = running.end().exits(3).says("goes on");
    assert_eq!((trials(&stopped).len(), &stopped.summary["finished"]), (1, &json!(false)));

    let line = format!("{line} --require recovery_limit>=20");
    let resumed = crate::program::spawn_with(&line, |command| _ = command.current_dir(stopped.path("")));
    let ended = resumed.end().exits(0).says("going on from 1 trial").says("shield holds at least 20/s warm");
    assert_eq!(trials(&ended)[0], trials(&stopped)[0]);
    let found = &ended.summary["results"][0];
    assert_eq!(
        [&found["warm_limit"], &found["recovery_limit"], &found["heals_below"]],
        [&json!(20), &json!(20), &Value::Null]
    );
    assert_eq!(fs::read_dir(stopped.path("runs")).unwrap().count(), 1);
}

#[test]
fn a_log_gives_the_pages_the_relay_bounds_their_fills_and_nothing_personal_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let line = |id: u32| {
        format!(
            "203.0.113.9 - zqann [10/Oct/2026:13:55:36 +0000] \"GET /products/{id}?mail=zqann%40example.com HTTP/1.1\" 200 9\r\n"
        )
    };
    let log = folder.path().join("access.log");
    fs::write(&log, (1..=300).chain([1; 50]).chain([9999]).map(line).collect::<String>()).unwrap();
    let flags =
        format!("--paths '{}' --origin-cores 2 --query-time 200ms --at 100 --deadline 8s", log.display());
    let ended = theirs("naive", &flags).exits(1).says("0.2% of the recorded requests are left out");

    let history = last_history(&ended);
    let zero = history[0]["epoch_us"].as_i64().unwrap();
    let own = ended.file("loads").lines().filter(|at| at.parse::<i64>().unwrap() > zero).count();
    let starts = history.iter().filter(|record| record["query_start"].is_object()).count();
    // A reader may time out between the shop's count and its query.
    assert!(starts > 0 && starts <= own && own - starts <= own / 10, "{starts} of {own}");
    let is_in_time =
        |end: &&Value| end["at"].as_i64().is_some_and(|at| at < 10_000_000) && end["error"].is_null();
    let filled = history.iter().map(|record| &record["query_end"]).filter(is_in_time).count();
    assert!((1..=80).contains(&filled), "two cores made {filled} fills of 200 ms in 8 s");

    let trial = trials(&ended).last().unwrap()["folder"].as_str().unwrap();
    let files = ["limit.json", "report.html"].map(|name| format!("out/{name}"));
    let of_trial = ["history.jsonl", "summary.json", "report.html"].map(|name| format!("out/{trial}/{name}"));
    for text in files.iter().chain(&of_trial).map(|name| ended.file(name)).chain([ended.stderr.clone()]) {
        assert!(!text.contains("zqann") && !text.contains("203.0.113"));
    }
}

#[test]
fn each_fault_strikes_a_service_of_the_users_own() {
    for (strategy, fault, label) in [
        ("naive", "lose-entries", "a third of the keys lost"),
        ("naive", "kill-redis", "Redis killed"),
        ("naive memory", "invalidate-all --cache memory", "cache emptied, instances restarted"),
    ] {
        let ended =
            theirs(strategy, &format!("--path '/products/{{1..30}}' --at 20 --deadline 12s --fault {fault}"));
        let history = last_history(&ended.exits(0));
        assert!(history.iter().any(|record| record["fault"]["label"] == label), "{label}");
        let fills: Vec<i64> =
            history.iter().filter_map(|record| record["query_start"]["at"].as_i64()).collect();
        assert!(!fills.is_empty() && fills.iter().all(|at| *at > 2_000_000), "{fault}: {fills:?}");
    }
}

#[test]
fn fills_that_the_first_page_does_not_show_cost_the_origin_too() {
    let flags = "--path '/products/{1..200}' --query-time 100ms --at 60 --deadline 9s";
    theirs("naive two-sorts", flags).exits(1).says("Some pages fill with other queries");
}

#[test]
fn a_fill_costs_the_origin_though_warm_requests_run_its_query_for_another_row() {
    let flags = "--path '/products/{2..200}' --query-time 100ms --at 60 --deadline 9s";
    let ended = theirs("naive featured=1", flags).exits(1);
    let before_the_fault =
        |record: &Value| record["query_start"]["at"].as_i64().is_some_and(|at| at < 2_000_000);
    assert!(!last_history(&ended).iter().any(before_the_fault));
    theirs("naive featured=0", flags)
        .exits(2)
        .says("pages with 100% of the traffic have a fill whose queries");
}

#[test]
fn a_stand_in_is_no_good_answer_though_one_warm_page_is_as_empty() {
    let flags = "--path '/products/{1..200}' --query-time 100ms --at 60 --deadline 9s";
    let ended = theirs("naive stand-in", flags).exits(1);
    assert!(last_history(&ended).iter().any(|record| record["request"]["failure"] == "wrong_answer"));
}

#[test]
fn bad_input_is_refused_before_any_load() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("access.log");
    fs::write(&log, "203.0.113.9 - - [10/Oct/2026:13:55:36 +0000] \"POST /cart HTTP/1.1\" 200 9\n").unwrap();
    for (strategy, flags, said) in [
        ("naive", &*format!("--paths '{}'", log.display()), "1 neither GET nor HEAD"),
        ("naive", "--path '/products/{1..99999999999}'", "the limit is 100,000 pages"),
        ("naive", "--path '/products/{1..20}' --deadline 3s", "too short for any refill"),
        ("naive", "--path '/products/{1..90000}'", "Give --deadline 905s, or fewer keys"),
        ("naive", "--path /top --strategy naive", "leave one of them out"),
        ("naive", "--path /top holder-dies", "cannot be tried on many pages"),
        (
            "naive memory",
            "--path '/products/{1..20}' --cache memory --fault kill-redis",
            "would touch nothing",
        ),
        ("none", "--path '/products/{1..20}'", "--path has no cache"),
        ("naive", "--path '/products/{1995..2004}'", "4 pages of --path gave no good answer"),
    ] {
        let ended = theirs(strategy, flags).exits(2).says(said);
        assert!(!ended.path("out").exists() && !ended.stderr.contains("trial 1"), "{flags}");
    }
}
