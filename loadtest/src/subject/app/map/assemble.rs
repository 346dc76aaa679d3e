//! Gathers a page's fills into entries, ranks them, and gives each the id that it has on every page.
//!
//! Cost ranks the entries. Test data makes every query quick, so cost counts statements, joins and aggregates as well
//! as time. Time counts in steps, at 40, 160, 640 and 2,560 ms, so that two audits give the same order.
//!
//! An entry's id is made of the first words of its key, and of its table too if those do not tell it apart.
//! `--accept` and `--baseline` use it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Entry, Fill, Shown, names};
use crate::model::secrets::HIDDEN;
use crate::net::resp::Key;

const SHORTEST_ID: usize = 3;

/// Returns the entries, and the keys that turned out to hold no work of their own.
/// `known` has the entries of earlier pages, and gains the new ones.
pub fn entries(fills: Vec<Fill>, known: &mut Vec<Entry>, shown: &Shown) -> (Vec<Entry>, Vec<Key>) {
    let (fills, versions) = without_tags(fills);
    let fills = without_companions(with_keys_joined(fills));
    let mut entries: Vec<Entry> = Vec::new();
    for fill in fills {
        let entry = Entry { id: String::new(), fills: vec![fill], within: Vec::new(), encloses: 0 };
        match entries.iter_mut().find(|other| are_of_a_kind(other, &entry)) {
            Some(other) => other.fills.extend(entry.fills),
            None => entries.push(entry),
        }
    }
    for place in 0..entries.len() {
        let lies_within = |fill: &Fill| entries[place].keys().any(|key| fill.around.contains(key));
        entries[place].encloses =
            entries.iter().filter(|other| other.fills.iter().any(lies_within)).count() as u32;
        identify(&mut entries[place], known, shown);
    }
    entries.sort_by_cached_key(|entry| (Reverse(entry.cost()), entry.id.clone()));
    for place in 0..entries.len() {
        entries[place].within = around(&entries, place);
    }
    (entries, versions)
}

fn forms(fill: &Fill) -> BTreeSet<u64> {
    fill.work.forms().into_iter().collect()
}

fn writes(fill: &Fill, other: &Fill) -> bool {
    other.keys.iter().any(|key| fill.written.contains(key))
}

/// A value may be kept under two keys, such as a page and the list of headers that it varies by.
fn with_keys_joined(fills: Vec<Fill>) -> Vec<Fill> {
    let mut joined: Vec<Fill> = Vec::new();
    for fill in fills {
        let is_same = |other: &&mut Fill| {
            fill.work.is_same_as(&other.work) && (writes(&fill, other) || writes(other, &fill))
        };
        let Some(other) = joined.iter_mut().find(is_same) else {
            joined.push(fill);
            continue;
        };
        other.keys.extend(fill.keys);
        other.written.extend(fill.written);
        other.takes = other.takes.min(fill.takes);
        other.life = other.life.into_iter().chain(fill.life).min();
    }
    joined
}

fn others(fills: &[Fill], place: usize) -> impl Iterator<Item = &Fill> {
    fills.iter().enumerate().filter(move |(other, _)| *other != place).map(|(_, fill)| fill)
}

/// A tag's loss only brings others' fills back, and none of those stores it anew. Also returns the tags' keys.
fn without_tags(fills: Vec<Fill>) -> (Vec<Fill>, Vec<Key>) {
    let is_tag = |place: usize| {
        let fill = &fills[place];
        let is_refilled =
            |other: &&Fill| writes(fill, other) && !writes(other, fill) && !other.work.is_empty();
        let refilled: Vec<_> = others(&fills, place).filter(is_refilled).collect();
        !refilled.is_empty()
            && refilled.iter().fold(fill.work.clone(), |left, other| left.without(&other.work)).is_empty()
    };
    let (tags, kept): (Vec<_>, Vec<_>) = (0..fills.len()).partition(|place| is_tag(*place));
    let versions = tags.into_iter().flat_map(|place| fills[place].keys.clone()).collect();
    (kept.into_iter().map(|place| fills[place].clone()).collect(), versions)
}

/// Leaves out a key with no SQL that another fill writes along the way.
fn without_companions(fills: Vec<Fill>) -> Vec<Fill> {
    let is_companion = |place: usize| {
        fills[place].work.is_empty() && others(&fills, place).any(|other| writes(other, &fills[place]))
    };
    (0..fills.len()).filter(|place| !is_companion(*place)).map(|place| fills[place].clone()).collect()
}

fn are_of_a_kind(one: &Entry, other: &Entry) -> bool {
    let [ours, theirs] = [one, other].map(|entry| &entry.fills[0]);
    let Some((our_key, their_key)) = ours.keys.first().zip(theirs.keys.first()) else {
        return ours.keys.is_empty() && theirs.keys.is_empty() && forms(ours) == forms(theirs);
    };
    match (ours.work.is_empty(), theirs.work.is_empty()) {
        _ if one.keys().any(|key| theirs.keys.contains(key)) => true,
        (true, true) => names::skeleton(our_key) == names::skeleton(their_key),
        (false, false) if forms(ours) == forms(theirs) => names::are_alike(our_key, their_key),
        // One row may need a statement that another does not.
        (false, false) => {
            let costliest = [one, other].map(|entry| entry.statements()[0].form);
            costliest[0] == costliest[1] && names::numbered_alike(our_key) == names::numbered_alike(their_key)
        }
        _ => false,
    }
}

fn identify(entry: &mut Entry, known: &mut Vec<Entry>, shown: &Shown) {
    if let Some(same) = known.iter_mut().find(|other| are_of_a_kind(other, entry)) {
        entry.id = same.id.clone();
        let is_new =
            |fill: &&Fill| !fill.keys.is_empty() && same.fills.iter().all(|old| old.keys != fill.keys);
        let new: Vec<Fill> = entry.fills.iter().filter(is_new).cloned().collect();
        return same.fills.extend(new);
    }
    let statements: Vec<String> = entry.statements().into_iter().map(|sent| shown.statement(sent)).collect();
    let table = statements
        .first()
        .and_then(|sql| Some(sql.to_lowercase().split_once(" from ")?.1.split(' ').next()?.to_owned()));
    let plainest =
        entry.fills[0].keys.iter().map(|key| shown.key(key)).min_by_key(|key| key.contains(HIDDEN));
    let names = [plainest, table];
    let mut ids = names.into_iter().flatten().map(|name| names::id(&name)).filter(|id| !id.is_empty());
    let mut words = ids.next().unwrap_or("entry".into());
    // Some libraries' keys are a prefix and a hash.
    if words.len() < SHORTEST_ID || known.iter().any(|other| other.id == words) {
        words.extend(ids.next().map(|table| format!("-{table}")));
    }
    let mut numbered =
        (1..).map(|number| if number == 1 { words.clone() } else { format!("{words}-{number}") });
    entry.id = numbered.find(|id| known.iter().all(|other| other.id != *id)).unwrap_or_default();
    known.push(entry.clone());
}

fn around(entries: &[Entry], place: usize) -> Vec<usize> {
    let owners = |fill: &Fill| {
        let owner = |key| entries.iter().position(|entry| entry.keys().any(|own| own == key));
        fill.around.iter().rev().filter_map(owner).collect::<Vec<_>>()
    };
    let fills = &entries[place].fills;
    let mut within = owners(&fills[0]);
    within.retain(|outer| *outer != place && fills.iter().all(|fill| owners(fill).contains(outer)));
    within.dedup();
    within
}
