//! The two promises, against what the first release offered and stored. The files here are never changed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::attack::shop::serve;
use crate::program::{spawn_with, stampede};
use crate::run::serve::{Service, command, seeded};
use crate::servers::Redis;

/// Figures that were wrong as released: they claimed more or less than the run had shown.
const CORRECTED: [(&str, &[&str]); 5] = [
    // Nothing was written, so no read could have been stale.
    ("protected", &["freshness.stale_reads", "freshness.max_stale_ms"]),
    ("stampede", &["freshness.stale_reads", "freshness.max_stale_ms"]),
    // Nor did its fault touch anything.
    ("untouched", &["freshness.stale_reads", "freshness.max_stale_ms", "outcome"]),
    // It served a replaced value to its end.
    ("stale", &["recovered", "recovery_ms"]),
    // Samples give no upper bound.
    ("attack-sampled", &["outcome"]),
];

/// What format 2 of the summary changed. Each has its step in the changelog.
const REPLACED: [&str; 6] = ["format", "verdict", "survived", "origin.exact", "survival", "requirements"];

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/released").join(name)
}

fn entries(folder: &str) -> Vec<PathBuf> {
    fs::read_dir(path(folder)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn every_command_keeps_its_flags() {
    for (command, flags) in include_str!("commands.txt").lines().filter_map(|line| line.split_once(' ')) {
        let help = stampede(&format!("{command} --help")).exits(0).stdout;
        for flag in flags.split(' ') {
            assert!(
                help.split_whitespace().any(|word| word.split('[').next() == Some(flag)),
                "{command} {flag}"
            );
        }
    }
}

#[test]
fn run_folders_open_with_every_field_and_figure() {
    let runs = entries("runs");
    assert_eq!(runs.len(), 6);
    for run in runs {
        let then: Value = serde_json::from_slice(&fs::read(run.join("summary.json")).unwrap()).unwrap();
        let now = stampede(&format!("report {} --json --out copy", run.display())).summary;
        assert_eq!(now["format"], 2);
        let terms = now["terms"].as_array().unwrap();
        for (list, role) in [("survival", "decides_result"), ("requirements", "required")] {
            for old in then[list].as_array().unwrap() {
                let is_kept = terms.iter().any(|new| new["term"] == old["requirement"] && new[role] == true);
                assert!(is_kept, "{run:?}: {old} is gone");
            }
        }
        for field in include_str!("summary-fields.txt").lines().filter(|field| !REPLACED.contains(field)) {
            let pointer = format!("/{}", field.replace('.', "/"));
            let (now, then) = (now.pointer(&pointer), then.pointer(&pointer));
            assert!(now.is_some(), "{field} is gone");
            let is_words = then.is_some_and(Value::is_array);
            let corrected =
                CORRECTED.iter().any(|(name, known)| run.ends_with(name) && known.contains(&field));
            assert!(is_words || corrected != (now == then), "{run:?}: {field} was {then:?}, and is {now:?}");
        }
    }
}

#[test]
fn the_runs_of_an_audit_keep_their_results_reasons_and_counts() {
    let audit: Value = serde_json::from_str(include_str!("audit/audit.json")).unwrap();
    let results = audit["results"].as_array().unwrap();
    let said: Vec<&Value> = results.iter().map(|entry| &entry["result"]).collect();
    assert_eq!(said, ["survived", "lost", "not_applicable"]);
    for entry in &results[..2] {
        let run = path("audit").join(entry["scenario"].as_str().unwrap());
        let now = stampede(&format!("report {} --json --out copy", run.display())).summary;
        let fields = [
            "/result",
            "/reason",
            "/origin/queries",
            "/origin/peak_concurrent",
            "/requests/ok",
            "/requests/failed",
            "/herd/ok",
        ];
        for field in fields {
            assert_eq!(
                now.pointer(field).expect(field),
                entry["summary"].pointer(field).expect(field),
                "{field}"
            );
        }
    }
}

#[test]
fn a_settings_file_is_still_understood() {
    // The folder is checked after all the settings have been.
    let running = spawn_with("audit --out .", |command| {
        let folder = command.get_current_dir().unwrap();
        fs::copy(path("audit/stampede.toml"), folder.join("stampede.toml")).unwrap();
        fs::write(folder.join("schema.sql"), "").unwrap();
        command.env("PASSWORD", "any");
    });
    running.end().exits(2).says("never overwrites");
}

#[test]
fn scenario_files_are_still_understood() {
    let files = entries("scenarios");
    assert_eq!(files.len(), 20);
    for file in files {
        // The folder is checked after the whole scenario has been.
        stampede(&format!("run {} --users 10 --out .", file.display())).exits(2).says("never overwrites");
    }
}

/// A Redis with the saved entries and queue, as if they had been stored just now.
fn restored_redis() -> Redis {
    let saved = include_str!("redis.jsonl");
    let is_time = |part: &str| part.len() == 16 && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = || {
        saved.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).flat_map(str::from_utf8)
    };
    let began: i64 = parts().find(|part| is_time(part)).unwrap().parse().unwrap();
    let shift = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as i64 - began - 60_000_000;
    let moved = |part: &str| {
        if is_time(part) { (part.parse::<i64>().unwrap() + shift).to_string() } else { part.into() }
    };
    let redis = Redis::start();
    for line in parts().map(moved).collect::<String>().lines() {
        let words: Vec<String> = serde_json::from_str(line).unwrap();
        redis.ask::<()>(&words.iter().map(String::as_str).collect::<Vec<_>>());
    }
    redis
}

#[test]
fn cache_entries_are_hits_queued_writes_are_flushed_and_the_service_keeps_its_metrics() {
    let (postgres, redis) = (seeded(), restored_redis());
    let shield = Service::start(&command(&postgres, &redis.url, "--strategy shield --ttl 30d"));
    for (route, status) in [("/trending", 200), ("/products/7", 200), ("/products/5000", 404)] {
        let (found, how, _) = shield.get(route);
        assert!(found == status && how.starts_with("stampede; hit; detail=redis"), "{route}: {found} {how}");
    }
    assert_eq!(shield.get("/trending").2, include_str!("trending.json"));

    let flusher = Service::start(&command(&postgres, &redis.url, "--strategy write-behind"));
    let metrics = shield.get("/metrics").2 + &flusher.get("/metrics").2;
    for name in include_str!("service-metrics.txt").lines() {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name} is gone");
    }
    flusher.running.signal(Signal::SIGTERM);
    flusher.running.end().exits(0);
    let flushed = "SELECT count(*) FROM stampede.products WHERE name = 'Queued ' || id AND price_cents = id";
    assert_eq!(postgres.number(flushed), 3);
}

#[test]
fn a_run_keeps_its_metrics() {
    let written = Arc::new(Mutex::new(String::new()));
    let page = written.clone();
    let prometheus = serve(axum::Router::new().fallback(async move |body: axum::body::Bytes| {
        *page.lock().unwrap() +=
            &String::from_utf8_lossy(&snap::raw::Decoder::new().decompress_vec(&body).unwrap());
    }));
    let scenario = "prime = 'warm'\ntrigger_at = '0s'\norigin.query_time = '10ms'\nsteady.rate = 20";
    for strategy in ["prewarm", "write-behind"] {
        crate::run::run_beside_others(
            scenario,
            &format!("--strategy {strategy} --prometheus-url {}", prometheus.url),
        );
    }
    for name in include_str!("run-metrics.txt").lines() {
        assert!(written.lock().unwrap().contains(name), "{name} is gone");
    }
}
