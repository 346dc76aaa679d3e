//! The map as text: each page, and each entry where it first appears.

use std::collections::HashSet;

use crate::model::map::{Entry, Lock, Map, Page};
use crate::model::plain;
use crate::model::units::{count, duration, listed};

/// In brief, an entry shows this many keys and statements, and a line names this many entries.
const KEYS: usize = 3;
const STATEMENTS: usize = 2;
const NAMED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Small entries share a line.
    Brief,
    Whole,
}

pub fn text(map: &Map, detail: Detail) -> String {
    let mut seen = HashSet::new();
    let mut lines = Vec::new();
    let (cached, uncached): (Vec<&Page>, _) = map.pages.iter().partition(|page| !page.entries.is_empty());
    for page in cached.into_iter().chain(uncached.iter().copied().filter(|_| detail == Detail::Whole)) {
        let (new, old): (Vec<&Entry>, _) = map.entries_of(page).partition(|entry| seen.insert(&entry.id));
        let new_uncached: Vec<&String> =
            page.uncached.iter().filter(|statement| seen.insert(statement)).collect();
        let ids: Vec<&String> = old.iter().map(|entry| &entry.id).collect();
        lines.push(match (new.len(), ids.len()) {
            (0, 0) => format!("{} has no entry", page.path),
            (0, _) => format!("{} has {}", page.path, listed(&ids, NAMED)),
            (new, 0) => format!("{} has {}", page.path, count(new as u64, "entry")),
            (new, _) => format!("{} has {}, and {new} more", page.path, listed(&ids, NAMED)),
        });
        let is_in_full =
            |(place, entry): &(usize, &Entry)| detail == Detail::Whole || *place == 0 || !entry.is_small;
        let (large, small): (Vec<_>, Vec<_>) = new.into_iter().enumerate().partition(is_in_full);
        lines.extend(large.into_iter().flat_map(|(_, entry)| entry_lines(entry, detail)));
        let small: Vec<&String> = small.into_iter().map(|(_, entry)| &entry.id).collect();
        lines.extend(
            (!small.is_empty()).then(|| {
                format!("  {}: {}", count(small.len() as u64, "small entry"), listed(&small, NAMED))
            }),
        );
        lines.extend(new_uncached.into_iter().map(|statement| format!("  Every request runs: {statement}")));
        let set_up = page.set_up.iter().filter(|statement| detail == Detail::Whole && seen.insert(statement));
        lines.extend(set_up.map(|statement| format!("  Each process runs once: {statement}")));
        let versions: Vec<&String> = page.versions.iter().filter(|key| seen.insert(key)).collect();
        lines.extend((!versions.is_empty()).then(|| format!("  Version keys: {}", listed(&versions, NAMED))));
    }
    if detail == Detail::Brief && !uncached.is_empty() {
        let paths: Vec<&String> = uncached.iter().map(|page| &page.path).collect();
        lines.push(format!("No entry is on {}", listed(&paths, NAMED)));
    }
    lines.extend(map.timers.iter().map(|statement| format!("A timer runs: {statement}")));
    lines.extend(observations(map));
    lines.iter().map(|line| plain::line(line)).collect::<Vec<_>>().join("\n")
}

pub fn observations(map: &Map) -> impl Iterator<Item = String> {
    map.observations.iter().map(|observation| format!("Observed: {}", observation.text))
}

fn entry_lines(entry: &Entry, detail: Detail) -> Vec<String> {
    let [keys, statements] = if detail == Detail::Brief { [KEYS, STATEMENTS] } else { [usize::MAX; 2] };
    let mut lines = vec![format!("  {}: {}", entry.id, about(entry))];
    lines.extend((!entry.keys.is_empty()).then(|| format!("    Keys: {}", listed(&entry.keys, keys))));
    lines.extend(entry.statements.iter().take(statements).map(|statement| format!("    {statement}")));
    let more = entry.statements.len().saturating_sub(statements);
    lines.extend((more > 0).then(|| format!("    and {more} more, which --map and the report show")));
    lines
}

/// Its fill, its life and its lock, in a line.
pub fn about(entry: &Entry) -> String {
    let statements = if entry.statements.is_empty() {
        "no SQL".into()
    } else {
        count(entry.statements.len() as u64, "statement")
    };
    let memory = if entry.keys.is_empty() { "in process memory" } else { "also in process memory" };
    let parts = [
        Some(format!("{statements} in {}", duration(entry.fill_ms))),
        entry.within.as_ref().map(|outer| format!("within {outer}")),
        entry.is_in_memory.then(|| memory.into()),
        entry.life_ms.map(|ms| format!("a TTL of {}", life(ms))),
        Some(lock(entry)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn life(ms: f64) -> String {
    let units = [("d", 86_400_000.0), ("h", 3_600_000.0), ("min", 60_000.0), ("s", 1000.0)];
    let unit = units.into_iter().find(|(_, length)| ms >= 2.0 * length);
    unit.map_or(duration(ms), |(name, length)| format!("{:.0} {name}", ms / length))
}

fn lock(entry: &Entry) -> String {
    match &entry.lock {
        Some(Lock { key, is_in_redis: false, .. }) => format!("locked in Postgres by {key}"),
        Some(Lock { key, lease_ms: Some(ms), .. }) => {
            format!("locked by {key} with a lease of {}", duration(*ms as f64))
        }
        Some(Lock { key, lease_ms: None, .. }) => format!("locked by {key} with no lease"),
        None if entry.is_shared => "shared by instances with no lock in Redis or Postgres".into(),
        None => "no lock".into(),
    }
}
