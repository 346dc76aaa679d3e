//! `stampede audit`, against a service that keeps its own count of its queries.

mod background;
mod causes;
mod effects;
mod encodings;
mod flawed;
mod gate;
mod isolation;
#[cfg(target_os = "linux")]
mod leftovers;
mod map;
mod nest;
mod nests;
mod pages;
mod property;
mod refusals;
mod scenarios;
mod secrets;
pub mod shop;
mod writes;

use std::fs;

use serde_json::Value;

use crate::program::{Ended, Running, spawn};

pub const SCHEMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/schema.sql");
const WRITE: &str = "--write 'POST /price?to={version}'";

/// Starts an audit of this shell command.
fn begin(start: &str, flags: &str) -> Running {
    let [start, schema] = [start, SCHEMA].map(|word| shlex::try_quote(word).unwrap());
    spawn(&format!("audit --start {start} --schema {schema} --path /top --users 60 --out out --json {flags}"))
}

/// Audits the shop, and holds every count to the shop's own.
fn audit(shop: &str, flags: &str) -> Ended {
    let ended = begin(&shop::command(shop), flags).end();
    check_counts(&ended);
    ended
}

fn check_counts(ended: &Ended) {
    let loads = fs::read_to_string(ended.path("loads")).unwrap_or_default();
    for entry in entries(ended).iter().filter(|entry| !entry["folder"].is_null()) {
        let records = records(ended, entry["folder"].as_str().unwrap());
        // Priming has ended some time before the load starts.
        let (zero, length) = (records[0]["epoch_us"].as_i64().unwrap(), mark(&records, "finished"));
        let own =
            loads.lines().filter(|at| (-100_000..length).contains(&(at.parse::<i64>().unwrap() - zero)));
        assert_eq!(entry["summary"]["origin"]["queries"], own.count(), "{}", entry["scenario"]);
    }
}

fn records(ended: &Ended, folder: &str) -> Vec<Value> {
    let history = ended.file(&format!("{folder}/history.jsonl"));
    history.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn mark(records: &[Value], kind: &str) -> i64 {
    records.iter().find(|record| record["mark"]["kind"] == kind).unwrap()["mark"]["at"].as_i64().unwrap()
}

fn entries(ended: &Ended) -> &[Value] {
    ended.summary["results"].as_array().map_or(&[], Vec::as_slice)
}

/// Each is a scenario, its result, and words of its reason.
#[track_caller]
fn assert_results(ended: &Ended, expected: &[(&str, &str, &str)]) {
    assert_eq!(entries(ended).len(), expected.len(), "{}", ended.stderr);
    for (entry, (scenario, result, words)) in entries(ended).iter().zip(expected) {
        let fits = entry["scenario"] == *scenario && entry["result"] == *result;
        let says = entry["reason"].as_str().unwrap().contains(words);
        assert!(fits && says, "wanted {scenario} {result}, with `{words}`, in:\n{}", ended.stderr);
    }
}
