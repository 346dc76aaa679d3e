//! Random services whose truth is known get a true map, and no result that they have not earned.
//! `STAMPEDE_SEEDS=100..200` tries others than the usual few.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::entries;
use super::nest::{Entry, LEASE_MS, Lock, Nest, Page, Timer};
use super::nests::{audit, mapped, text};

const NAMES: [&str; 7] = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf"];
const LOCKS: [Lock; 6] = [Lock::None, Lock::None, Lock::None, Lock::Redis, Lock::Script, Lock::Advisory];

fn random_entries(random: &mut SmallRng, names: &mut Vec<&'static str>, depth: u8) -> Vec<Entry> {
    let mut entries = Vec::new();
    for _ in 0..random.random_range(usize::from(depth == 0)..=3 - usize::from(depth)) {
        let Some(name) = names.pop() else { break };
        let row = 10 + 10 * names.len();
        let statements = match random.random_range(0..6) {
            0 => Vec::new(),
            1 => vec![format!("SELECT count(*) AS {name} FROM orders")],
            // Other entries, and the page itself, run this one for other rows.
            2 => vec![format!("SELECT name FROM products WHERE id = {row}")],
            3 => (row..row + 3)
                .map(|row| format!("SELECT price AS {name} FROM products WHERE id = {row}"))
                .collect(),
            4 => vec![format!("SELECT {{a, b}} FROM products AS {name}")],
            _ => {
                ["orders", "products"].map(|table| format!("SELECT id AS {name} FROM {table} LIMIT 1")).into()
            }
        };
        let inner = random_entries(random, names, depth + 1);
        let lock = *LOCKS.choose(random).unwrap();
        entries.push(Entry { key: name.into(), statements, inner, lock, ..Entry::default() });
    }
    entries
}

fn random_nest(seed: u64) -> Nest {
    let random = &mut SmallRng::seed_from_u64(seed);
    let mut entries = random_entries(random, &mut NAMES.into(), 0);
    entries[0].statements.insert(0, "SELECT sum(id) FROM orders".into());
    let sometimes = |random: &mut SmallRng, sql: &str| random.random_bool(0.5).then(|| sql.to_owned());
    let uncached = sometimes(random, "SELECT name FROM products WHERE id = 1").into_iter().collect();
    let timer = sometimes(random, "SELECT max(price) AS timed FROM products");
    Nest {
        pages: vec![Page { path: "/".into(), entries, uncached, ..Page::default() }],
        set_up: sometimes(random, "SELECT id AS setting FROM products LIMIT 1").into_iter().collect(),
        timer: timer.map(|statement| Timer {
            period_ms: *[100, 900, 2000].choose(random).unwrap(),
            statement,
            key: None,
            is_chosen_in_postgres: false,
        }),
        version_key: random.random_bool(0.3).then(|| "version".into()),
        ..Nest::default()
    }
}

/// Each entry by its key, with the entries around it, the nearest first.
fn flattened<'a>(
    entries: &'a [Entry],
    around: &[&'a Entry],
    all: &mut BTreeMap<&'a str, (&'a Entry, Vec<&'a Entry>)>,
) {
    for entry in entries {
        all.insert(&entry.key, (entry, around.into()));
        flattened(&entry.inner, &[&[entry], around].concat(), all);
    }
}

fn check(seed: u64) {
    let nest = random_nest(seed);
    let ended = audit(&nest, "cold-start --slo 20s");
    let context = format!("seed {seed}: {}\n{}", json!(nest), ended.stderr);
    let mut truth = BTreeMap::new();
    flattened(&nest.pages[0].entries, &[], &mut truth);

    let page = &ended.summary["map"]["pages"][0];
    let mut ids: Vec<&str> = page["entries"].as_array().expect(&context).iter().map(text).collect();
    ids.sort_unstable();
    assert_eq!(ids, truth.keys().copied().collect::<Vec<_>>(), "{context}");
    assert_eq!(page["uncached"].as_array().unwrap().len(), nest.pages[0].uncached.len(), "{context}");

    let result = &entries(&ended)[0];
    let mut is_any_lost = false;
    for judged in result["entries"].as_array().unwrap() {
        let (entry, around) = &truth[text(&judged["id"])];
        let found = mapped(&ended, &entry.key);
        let mut shapes: Vec<String> =
            entry.statements.iter().map(|sql| sql.replace(char::is_numeric, "")).collect();
        shapes.dedup();
        assert_eq!(found["statements"].as_array().unwrap().len(), shapes.len(), "{}, {context}", entry.key);
        assert_eq!(found["within"], json!(around.first().map(|outer| &outer.key)), "{context}");
        // No second reader gets past a lock in Postgres, so a lock within it may go unseen.
        let is_hidden = around.iter().any(|outer| outer.lock == Lock::Advisory);
        let lock = found["lock"]
            .as_object()
            .map(|lock| (text(&lock["key"]).replace(":***", ""), lock["lease_ms"].clone()));
        let expected = match entry.lock {
            _ if is_hidden && lock.is_none() => None,
            Lock::Redis | Lock::Script => Some((format!("{}:lock", entry.key), json!(LEASE_MS))),
            Lock::Advisory => Some(("SELECT pg_try_advisory_xact_lock(hashtext(?))".into(), Value::Null)),
            Lock::None | Lock::File => None,
        };
        assert_eq!(lock, expected, "{}, {context}", entry.key);

        let is_protected = around.iter().chain([entry]).any(|entry| entry.lock != Lock::None);
        let earned: &[&str] = match (is_protected, entry.statements.is_empty()) {
            (true, false) => &["survived"],
            (true, true) => &["inconclusive"],
            // A busy machine can keep the crowd at an inner lock for the whole of this fill.
            (false, false) if text(&judged["reason"]).contains("no crowd met") => &["inconclusive"],
            (false, false) => &["lost"],
            (false, true) => &["lost", "inconclusive"],
        };
        assert!(earned.contains(&text(&judged["result"])), "{judged}, {context}");
        is_any_lost |= judged["result"] == "lost";
    }
    assert_eq!(result["result"], if is_any_lost { "lost" } else { "survived" }, "{context}");
}

fn check_every(nth: usize) {
    let seeds = std::env::var("STAMPEDE_SEEDS").unwrap_or("0..8".into());
    let (from, to) = seeds.split_once("..").unwrap();
    (from.parse::<u64>().unwrap()..to.parse().unwrap()).skip(nth).step_by(2).for_each(check);
}

#[test]
fn half_of_the_random_services_get_a_true_map_and_only_earned_results() {
    check_every(0);
}

#[test]
fn so_do_the_others() {
    check_every(1);
}
