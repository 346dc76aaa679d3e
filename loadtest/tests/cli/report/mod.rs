//! `stampede report`, on made-up histories.

mod browser;
mod series;

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

/// Saves a run in which `queries` refill a key at once, while `failed` of a herd of 100 fail.
fn save(folder: &Path, name: &str, queries: u32, failed: u32) {
    let mut lines = vec![
        json!({"format": 1, "name": name, "scenario": "expiry", "strategy": "naive", "trigger": "expiry",
            "pool_size": 20, "command": name, "settings": [[name, name]],
            "rules": {"counting": "logged", "origin_budget": 1}}),
        json!({"mark": {"at": 1_000_000, "kind": "trigger"}}),
        json!({"mark": {"at": 4_000_000, "kind": "load_end"}}),
        json!({"mark": {"at": 4_000_000, "kind": "finished"}}),
        json!({"origin_count": {"exact": true}}),
        json!({"fault": {"at": 3_000_000, "kind": "kill-redis", "label": name, "repair": false}}),
        json!({"note": name}),
    ];
    for id in 0..queries {
        lines.push(json!({"query_start": {"id": id, "at": 1_000_000, "key": 0, "instance": 0}}));
        lines.push(json!({"query_end": {"id": id, "at": 2_900_000, "error": name}}));
    }
    for step in 0..40 {
        let in_use = if (10..30).contains(&step) { queries } else { 0 };
        lines.push(json!({"instance": {"at": step * 100_000, "in_use": in_use, "waiting": in_use}}));
    }
    for user in 0..100 {
        let (at, failure) = (1_000_000 + user * 5000, (user < failed).then_some("pool_timeout"));
        let herd =
            json!({"stream": "herd", "planned": at, "sent": at, "done": 1_900_000, "failure": failure});
        lines.push(json!({ "request": herd }));
    }
    fs::create_dir(folder).unwrap();
    fs::write(folder.join("history.jsonl"), lines.iter().map(|line| format!("{line}\n")).collect::<String>())
        .unwrap();
}

fn report(directory: &Path, arguments: &[&str]) -> Output {
    stampede(directory, &[&["report"], arguments].concat())
}

fn stampede(directory: &Path, arguments: &[&str]) -> Output {
    crate::sharing::share();
    Command::new(env!("CARGO_BIN_EXE_stampede")).current_dir(directory).args(arguments).output().unwrap()
}

fn json_of(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn one_run_is_drawn_again_in_place_and_judged_again_in_a_copy() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path();
    save(&here.join("a"), "mine", 20, 80);
    let redrawn = report(here, &["a", "--json"]);
    assert_eq!((redrawn.status.code(), &json_of(&redrawn)["herd"]["failed"]), (Some(0), &json!(80)));
    assert!(fs::read_to_string(here.join("a/report.html")).unwrap().contains("80 of 100 requests failed"));

    assert_eq!(report(here, &["a", "--require", "origin.queries<=1", "--out", "b"]).status.code(), Some(1));
    let saved: Value = serde_json::from_slice(&fs::read(here.join("a/summary.json")).unwrap()).unwrap();
    assert_eq!(saved, json_of(&redrawn));
    let mut copy = json_of(&report(here, &["b", "--json"]));
    assert_eq!(copy["terms"][0]["actual"], 20);
    // This history has no terms of its own, so its requirement took their place.
    for judged in ["terms", "reason"] {
        copy[judged] = saved[judged].clone();
    }
    assert_eq!(copy, saved);
}

#[test]
fn several_runs_are_ranked_in_a_folder_that_stands_alone() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path();
    save(&here.join("a"), "=1+1", 20, 80);
    save(&here.join("b"), "<script>", 1, 0);
    let output =
        report(here, &["a", "b/history.jsonl", "--json", "--out", "c", "--require", "herd.failed==0"]);
    let comparison = json_of(&output);
    let best = &comparison["entries"][0];
    assert_eq!(
        (output.status.code(), &best["label"], &best["rank"]),
        (Some(1), &json!("<script>"), &json!(1))
    );
    assert_eq!(comparison["notes"], json!(["=1+1 failed the requirement herd.failed==0 (was 80)."]));
    assert!(here.join("c").join(best["runs"][0]["folder"].as_str().unwrap()).join("report.html").exists());
    let read = |name: &str| fs::read_to_string(here.join("c").join(name)).unwrap();
    assert!(read("comparison.csv").contains("\n2,'=1+1,,,stampede,lost,1,20,20,20,80,80,80,"));
    assert!(read("comparison.md").contains(r"| 1 | \<script\> | survived | protected |"));
}

#[test]
fn shards_are_merged_into_one_run_and_a_missing_one_is_a_doubt() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path();
    for (index, failed) in [(0, 30), (1, 12)] {
        save(&here.join(index.to_string()), "shards", 20, failed);
        let file = here.join(format!("{index}/history.jsonl"));
        let shard = format!(r#"{{"shard":{{"index":{index},"count":2}},"#);
        fs::write(&file, fs::read_to_string(&file).unwrap().replacen('{', &shard, 1)).unwrap();
    }
    let whole = json_of(&report(here, &["1", "0", "--json", "--out", "whole", "--junit", "junit.xml"]));
    assert_eq!((&whole["herd"]["scheduled"], &whole["herd"]["failed"]), (&json!(200), &json!(42)));
    assert_eq!((&whole["outcome"], &whole["origin"]["queries"]), (&json!("stampede"), &json!(20)));
    assert_eq!(json_of(&report(here, &["whole", "--json"])), whole);
    assert!(fs::read_to_string(here.join("junit.xml")).unwrap().contains("<testsuite"));
    assert_eq!(report(here, &["0"]).status.code(), Some(3));
}

#[test]
fn what_is_not_a_run_is_refused_and_nothing_is_written() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path();
    fs::write(here.join("text"), "hello\n").unwrap();
    for (path, said) in
        [(".", "holds no history.jsonl"), ("text", "not a stampede history"), ("gone", "cannot open")]
    {
        let output = report(here, &[path]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(said), "{output:?}");
    }
    assert_eq!(fs::read_dir(here).unwrap().count(), 1);
}
