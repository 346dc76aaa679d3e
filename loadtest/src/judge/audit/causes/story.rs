//! A run's operations, and the words in which they are told. Times count from the trigger, as the report's lanes do.

use std::collections::HashMap;

use crate::model::cause::{CauseKind, Finding};
use crate::model::history::{
    Act, History, MappedEntry, MarkKind, Micros, Operation, Part, node_name, seconds,
};
use crate::model::scenario::FaultKind;

/// Two operations that are closer than this may have reached their servers in either order.
pub(super) const BLUR: Micros = 20_000;
/// A timeline with no cause shows so many.
const TOLD: usize = 12;

pub(super) struct Story<'a> {
    pub history: &'a History,
    zero: Micros,
    /// Of the entries that have no SQL behind them: each from a miss, or the lock taken after it, to its store.
    unqueried: Vec<Operation>,
}

impl<'a> Story<'a> {
    pub fn of(history: &'a History) -> Self {
        let lacks_sql = |it: &&Operation| {
            history.mapped.iter().any(|entry| entry.lacks_sql && it.entry.as_ref() == Some(&entry.id))
        };
        let (mut misses, mut claims) = (HashMap::new(), HashMap::new());
        let mut unqueried = Vec::new();
        for it in history.operations.iter().filter(lacks_sql) {
            match (it.part, it.act, misses.get(&(it.node, it.key))) {
                (Part::Value, Act::Miss, _) => drop(misses.insert((it.node, it.key), it.at)),
                (Part::Lock, Act::Claim, _) => drop(claims.insert((it.node, &it.entry), it.at)),
                (Part::Value, Act::Store, Some(&missed)) => {
                    let at = claims.get(&(it.node, &it.entry)).map_or(missed, |claimed| missed.max(*claimed));
                    unqueried.push(Operation { act: Act::Fill, at, ended: it.at, ..it.clone() })
                }
                _ => {}
            }
        }
        unqueried.sort_by_key(|fill| fill.at);
        Self { history, zero: history.mark(MarkKind::Trigger).unwrap_or(0), unqueried }
    }

    pub fn entry(&self, id: &str) -> Option<&'a MappedEntry> {
        self.history.mapped.iter().find(|entry| entry.id == id)
    }

    /// The entries around it, the nearest first.
    pub fn around(&self, entry: &'a MappedEntry) -> impl Iterator<Item = &'a MappedEntry> + Clone {
        entry.within.iter().filter_map(|id| self.entry(id))
    }

    pub fn aimed(&self) -> Option<&'a MappedEntry> {
        self.entry(&self.history.entries.iter().find(|entry| entry.is_aimed)?.id)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &'a Operation> + Clone + use<'a> {
        self.history.operations.iter()
    }

    /// Those on its keys, and its fills.
    pub fn of_entry(
        &self,
        entry: &'a MappedEntry,
    ) -> impl DoubleEndedIterator<Item = &'a Operation> + Clone + use<'a> {
        self.all().filter(|it| it.part != Part::Lock && it.entry.as_ref() == Some(&entry.id))
    }

    /// Those on the lock that covers its fill.
    pub fn of_lock(
        &self,
        entry: &'a MappedEntry,
    ) -> impl DoubleEndedIterator<Item = &'a Operation> + Clone + use<'a> {
        self.all().filter(|it| it.part == Part::Lock && it.entry.is_some() && it.entry == entry.locked_by)
    }

    pub fn fills(&'a self, entry: &'a MappedEntry) -> Vec<&'a Operation> {
        let queried = self.of_entry(entry).filter(|it| matches!(it.act, Act::Fill | Act::FailedFill));
        queried.chain(self.unqueried.iter().filter(|it| it.entry.as_ref() == Some(&entry.id))).collect()
    }

    pub fn stores(
        &self,
        entry: &'a MappedEntry,
    ) -> impl DoubleEndedIterator<Item = &'a Operation> + Clone + use<'a> {
        self.of_entry(entry).filter(|it| matches!(it.act, Act::Store | Act::Claim | Act::TriedClaim))
    }

    /// When the holder was killed or frozen, and which node that was.
    pub fn struck(&self) -> Option<(Micros, u16)> {
        let kinds = [FaultKind::KillHolder, FaultKind::FreezeHolder].map(FaultKind::name);
        let fault = self.history.faults.iter().find(|fault| kinds.contains(&&*fault.kind))?;
        let mut nodes = self.all().map(|it| it.node);
        Some((fault.at, nodes.find(|node| fault.label.starts_with(&format!("{} ", node_name(*node))))?))
    }

    pub fn time(&self, at: Micros) -> String {
        format!("{:.2} s", seconds(at - self.zero))
    }

    /// "instance 2 deleted `top` at 1.20 s".
    pub fn tell(&self, operation: &Operation) -> String {
        format!("{} {}", node_name(operation.node), self.deed(operation))
    }

    /// The same without who did it.
    pub fn deed(&self, operation: &Operation) -> String {
        let Operation { name, entry, at, .. } = operation;
        let id = entry.as_deref().unwrap_or_default();
        let did = match operation.act {
            Act::Hit | Act::Look => format!("read `{name}`"),
            Act::Miss => format!("missed `{name}`"),
            Act::Store if operation.part == Part::Version => format!("moved `{name}` on"),
            Act::Store | Act::Claim | Act::TriedClaim if operation.part != Part::Lock => {
                format!("stored `{name}`")
            }
            Act::Store | Act::Claim => format!("took `{name}`"),
            Act::TriedClaim => format!("asked for `{name}`"),
            Act::RefusedClaim => format!("was refused `{name}`"),
            Act::Renew => format!("set the life of `{name}`"),
            Act::Remove => format!("deleted `{name}`"),
            Act::Announce => format!("published on `{name}`"),
            Act::Listen => "subscribed".into(),
            Act::Unanswered => format!("gave up on a command for `{name}`"),
            Act::Fill | Act::FailedFill => format!("began to fill {id}"),
            Act::Commit => "committed".into(),
            Act::AwaitLock => "asked Postgres for the lock".into(),
        };
        format!("{did} at {}", self.time(*at))
    }

    pub fn unknown(&self, entry: Option<&'a MappedEntry>) -> Finding {
        let is_its = |it: &&Operation| {
            let has_a_part =
                entry.is_none_or(|entry| it.entry.as_ref() == Some(&entry.id) || it.entry == entry.locked_by);
            let repeats = it.act.looks()
                || matches!(it.act, Act::RefusedClaim | Act::TriedClaim | Act::Renew | Act::Listen);
            it.act == Act::Commit || it.invalidates || (has_a_part && it.entry.is_some() && !repeats)
        };
        let told: Vec<String> = self.all().filter(is_its).take(TOLD).map(|it| self.tell(it)).collect();
        let which = entry
            .filter(|_| self.history.mapped.len() > 1)
            .map_or(String::new(), |it| format!(" for {}", it.id));
        let timeline = if told.is_empty() {
            String::new()
        } else {
            format!(" The first were these: {}.", told.join("; "))
        };
        Finding::new(CauseKind::Unknown, format!("The operations prove no cause{which}.{timeline}"))
    }
}
