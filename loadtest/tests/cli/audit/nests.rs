//! Audits a made-to-order service, and holds the audit's count of each entry's fills to the service's own.

use std::fs;

use serde_json::Value;
use tempfile::NamedTempFile;

use super::nest::{Entry, Lock, Nest, Page};
use super::{SCHEMA, entries, mark, records};
use crate::program::{Ended, spawn_with};

pub const AGGREGATE: &str = "SELECT count(*) FROM orders JOIN products ON products.id = product";
pub const LOOKUP: &str = "SELECT name FROM products WHERE id = 1";
pub const PRICE: &str = "SELECT price FROM products WHERE id = 1";
pub const WRITE: &str = "--write 'POST /{version}' --write-header 'Authorization: Bearer administrator'";
pub const SERVE: &str = "--ignored --exact audit::nest::serve --nocapture";

pub fn entry(key: &str, statement: &str, lock: Lock) -> Entry {
    let statements = [statement].into_iter().filter(|sql| !sql.is_empty()).map(String::from).collect();
    Entry { key: key.into(), statements, lock, ..Entry::default() }
}

pub fn page(path: &str, entries: impl Into<Vec<Entry>>) -> Page {
    Page { path: path.into(), entries: entries.into(), ..Page::default() }
}

pub fn nest(entries: impl Into<Vec<Entry>>) -> Nest {
    Nest { pages: vec![page("/", entries)], ..Nest::default() }
}

/// In `flags`, `SERVICE` stands for the command that starts it.
pub fn audit_with(nest: &Nest, flags: &str) -> Ended {
    audit_in(&[], nest, flags)
}

pub fn audit_in(environment: &[(&str, &str)], nest: &Nest, flags: &str) -> Ended {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, serde_json::to_vec(nest).unwrap()).unwrap();
    let program = std::env::current_exe().unwrap();
    let service = format!("NEST={} exec {} {SERVE}", file.path().display(), program.display());
    let flags = flags.replace("SERVICE", &service);
    let line = format!("audit --schema {SCHEMA} --users 45 --out out --json {flags}");
    spawn_with(&line, |command| _ = command.envs(environment.iter().copied())).end()
}

pub fn audit(nest: &Nest, flags: &str) -> Ended {
    let pages = if flags.contains("--crawl") || flags.contains("--path") { "" } else { "--path /" };
    let ended = audit_with(nest, &format!("--start 'SERVICE' {pages} {flags}"));
    check_fills(&ended);
    ended
}

/// An entry's id is its key up to the first colon. One with several keys is filled as often as its busiest.
pub fn check_fills(ended: &Ended) {
    let fills = fs::read_to_string(ended.path("fills")).unwrap_or_default();
    for result in entries(ended).iter().filter(|result| !result["folder"].is_null()) {
        let records = records(ended, result["folder"].as_str().unwrap());
        let zero = records[0]["epoch_us"].as_i64().unwrap();
        let during = -100_000..mark(&records, "finished");
        let lines = fills.lines().map(|line| line.split_once(' ').unwrap());
        let keys: Vec<&str> = lines
            .filter(|(at, _)| during.contains(&(at.parse::<i64>().unwrap() - zero)))
            .map(|it| it.1)
            .collect();
        for entry in result["entries"].as_array().unwrap() {
            let own = keys.iter().filter(|key| entry["id"] == key.split(':').next().unwrap());
            let busiest = own.map(|key| keys.iter().filter(|other| *other == key).count()).max().unwrap_or(0);
            assert_eq!(
                entry["fills"], busiest,
                "{} in {}:\n{}",
                entry["id"], result["scenario"], ended.stderr
            );
        }
    }
}

/// Of the first scenario: the page's result, and then each entry's, as `lost report=lost label=survived`.
pub fn results(ended: &Ended) -> String {
    let result = entries(ended).first().unwrap_or_else(|| panic!("{}", ended.stderr));
    let each = result["entries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!(" {}={}", text(&it["id"]), text(&it["result"])));
    text(&result["result"]).to_owned() + &each.collect::<String>()
}

pub fn mapped<'a>(ended: &'a Ended, id: &str) -> &'a Value {
    let entries = ended.summary["map"]["entries"].as_array().unwrap_or_else(|| panic!("{}", ended.stderr));
    entries.iter().find(|entry| entry["id"] == id).unwrap_or_else(|| panic!("no `{id}` in {}", ended.stderr))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
