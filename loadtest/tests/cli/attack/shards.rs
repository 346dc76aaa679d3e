//! One attack as several processes, and their histories merged.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::shop::*;
use super::{Ended, spawn, stampede};

fn start_in(seconds: u64) -> String {
    format!(
        "--start-at {}",
        humantime::format_rfc3339_millis(SystemTime::now() + Duration::from_secs(seconds))
    )
}

fn report(shards: &[&Ended]) -> Ended {
    let paths: Vec<String> = shards.iter().map(|shard| shard.path("stdout").display().to_string()).collect();
    stampede(&format!("report {} --json --out merged", paths.join(" ")))
}

fn requests(history: &str) -> Vec<Value> {
    let records = history.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.filter_map(|record| record.get("request").cloned()).collect()
}

#[test]
fn shards_make_one_verdict_and_a_missing_or_late_one_makes_it_inconclusive() {
    let backend = Backend::with_statistics();
    let shop = Shop::warm(&backend, Kind { delay: 1.5, ..LOCKED });
    // Under steady readers `--expire` has only 100 ms before the herd, which a busy machine can miss.
    let (_page, purge) = backend.purge();
    let flags = format!(
        "attack {} --users 100 --rate 30 --duration 2s --slo 60s --out - --trigger '{purge}' {}",
        shop.top,
        backend.count()
    );
    let start = start_in(8);
    let shards =
        [0, 1, 2].map(|index| spawn(&format!("{flags} {start} --shard {index}/3"))).map(|shard| shard.end());
    let whole = report(&[&shards[2], &shards[0], &shards[1]]).is("protected");
    assert!(shards.iter().all(|shard| shard.status == 0));
    assert_eq!(["origin.queries", "herd.ok", "steady.ok"].map(|field| whole.number(field)), [1, 100, 60]);
    assert!(whole.summary["generator"]["clock_offset_ms"].is_number());

    let herds = shards
        .iter()
        .map(|shard| requests(&shard.stdout).into_iter().filter(|sent| sent["stream"] == "herd"));
    let latency = |sent: Value| sent["done"].as_i64().unwrap() - sent["planned"].as_i64().unwrap();
    let latencies: Vec<Vec<i64>> = herds.map(|herd| herd.map(latency).collect()).collect();
    assert_eq!(latencies.iter().map(Vec::len).collect::<Vec<_>>(), [34, 33, 33]);
    let mut all = latencies.concat();
    all.sort_unstable();
    assert_eq!(whole.summary["herd"]["p95_ms"], all[94] as f64 / 1000.0);

    report(&[&shards[0], &shards[2]]).is("inconclusive").says("shard 1 of 3 is missing");
    report(&[&shards[0]]).is("inconclusive");
    report(&[&shards[0], &shards[1], &shards[1]]).exits(2).says("twice");

    let before = shop.requests();
    let late = stampede(&format!("{flags} {start} --shard 1/3")).exits(3);
    assert_eq!(shop.requests(), before);
    report(&[&shards[0], &late, &shards[2]]).is("inconclusive").says("choose a later --start-at");

    let stranger = stampede(&format!("{flags} {start} --shard 1/3 --seed 2"));
    report(&[&shards[0], &stranger, &shards[2]]).exits(2).says("differs in `seed`");
}
