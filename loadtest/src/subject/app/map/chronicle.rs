//! Turns a run's traffic into the operations of its history, each put down to its part in the cache.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{Holder, Lock, Page, Shown};
use crate::model::history::{Act, EntryCount, MappedEntry, Micros, Operation, Part, micros};
use crate::net::postgres::End;
use crate::net::resp::{Access, Key, Use};
use crate::subject::app::Stage;
use crate::subject::app::traffic::{Habits, Role, Selection, Sent, Signal, SignalKind, Touch, Trace};

/// A look at an unchanged key is kept only this often for each node.
const REPEAT_AFTER: Micros = 100_000;
/// A command that took longer than this had waited on its way, and Redis ran it at the end.
const PROMPT: Duration = Duration::from_millis(50);
/// The first to take a lock may be held for a second reader, however soon that one comes.
const PROMPT_FOR_A_LOCK: Duration = Duration::from_millis(10);
const MOST_KEYS: usize = 2000;
const MOST_OPERATIONS: usize = 200_000;

/// When each node last repeated each act.
type Repeats = HashMap<(u16, Act), Micros>;

pub struct Chronicle<'a> {
    stage: &'a Stage<'a>,
    page: &'a Page,
    shown: Shown,
    habits: Habits,
    /// For each entry, the executions that stand for its fills, and how many each node has made.
    fills: Vec<(Option<Selection>, HashMap<u16, u64>)>,
    /// What all operations on a key have in common, and its repeats.
    keys: HashMap<Key, (Operation, Repeats)>,
    kept: usize,
    last_scripted: Micros,
}

impl<'a> Chronicle<'a> {
    pub fn new(stage: &'a Stage<'a>, page: &'a Page) -> Self {
        let fills =
            (0..page.entries.len()).map(|entry| page.held(entry, &|_| true).map(|it| it.selection.clone()));
        Self {
            stage,
            page,
            shown: stage.shown(),
            habits: stage.tap.habits(),
            fills: fills.map(|selection| (selection, HashMap::new())).collect(),
            keys: HashMap::new(),
            kept: 0,
            last_scripted: Micros::MIN,
        }
    }

    pub fn entries(&self, holders: &[Holder], counts: &[EntryCount]) -> impl Iterator<Item = MappedEntry> {
        let page = self.page;
        page.entries.iter().enumerate().map(move |(place, entry)| MappedEntry {
            id: entry.id.clone(),
            locked_by: page.outwards(place).find(|it| it.lock().is_some()).map(|it| it.id.clone()),
            within: entry.within.iter().map(|outer| page.entries[*outer].id.clone()).collect(),
            is_shared: page.is_shared_over(place),
            is_lock_awaited: page
                .outwards(place)
                .flat_map(|it| &it.fills)
                .any(|fill| fill.sharing.has_waited),
            lacks_sql: !entry.has_sql(),
            fills: counts[place].at_least,
            is_in_redis: entry.keys().next().is_some(),
            is_in_memory: entry.is_in_memory(),
            has_rows: entry.fills.len() > 1 || self.fills[place].0.as_ref().is_some_and(|it| it.times > 1),
            holds_write: holders.iter().any(|holder| holder.entry == place),
        })
    }

    pub fn operations(&mut self, trace: &Trace, time: &dyn Fn(Instant) -> Micros) -> Vec<Operation> {
        if self.kept > MOST_OPERATIONS {
            return Vec::new();
        }
        let mut touches: Vec<&Touch> = trace.touches.iter().collect();
        touches.sort_by_key(|touch| touch.ended);
        let mut operations: Vec<_> = touches.into_iter().filter_map(|it| self.of_touch(it, time)).collect();
        operations.extend(trace.signals.iter().filter_map(|signal| self.of_signal(signal, time(signal.at))));
        operations.extend(trace.statements.iter().filter_map(|sent| self.of_statement(sent, time)));
        self.kept += operations.len();
        operations
    }

    fn on_key(&mut self, access: &Access, node: u16, act: Act, at: Micros) -> Option<Operation> {
        let key = &access.key;
        if !self.keys.contains_key(key) && self.keys.len() < MOST_KEYS {
            let (part, entry) = self.stage.part_of(self.page, key);
            let entry = entry.map(|entry| self.page.entries[entry].id.clone());
            let common = Operation {
                name: self.shown.key(key),
                key: self.keys.len() + 1,
                part,
                entry,
                ..Operation::default()
            };
            self.keys.insert(key.clone(), (common, HashMap::new()));
        }
        let (common, repeated) = self.keys.get_mut(key)?;
        if !act.looks() && !matches!(act, Act::RefusedClaim | Act::Unanswered) {
            repeated.clear();
        } else if repeated.get(&(node, act)).is_some_and(|last| at < last + REPEAT_AFTER) {
            return None;
        } else {
            repeated.insert((node, act), at);
        }
        // A write may leave these to a hook that runs after its answer.
        let is_plainly_one = access.script.is_none()
            && matches!((common.part, access.how), (Part::Value, Use::Remove) | (Part::Version, Use::Count));
        let invalidates = is_plainly_one || self.habits.has(access);
        Some(Operation { at, node, act, invalidates, life: access.life.map(micros), ..common.clone() })
    }

    fn of_touch(&mut self, touch: &Touch, time: &dyn Fn(Instant) -> Micros) -> Option<Operation> {
        let act = match (touch.access.how, touch.access.succeeded) {
            (Use::Read | Use::Probe, Some(true)) => Act::Hit,
            (Use::Read | Use::Probe, Some(false)) => Act::Miss,
            (Use::Read | Use::Probe, None) => Act::Look,
            (Use::Claim, Some(true)) => Act::Claim,
            (Use::Claim, Some(false)) => Act::RefusedClaim,
            (Use::Claim, None) => Act::TriedClaim,
            (_, Some(false)) => return None,
            (Use::Store | Use::Count, _) => Act::Store,
            (Use::Expire, _) => Act::Renew,
            (Use::Remove, _) => Act::Remove,
        };
        let took = touch.ended - touch.at;
        let is_a_taking = || touch.access.writes() && self.page.part_of(touch.key()).0 == Part::Lock;
        let had_waited = took > PROMPT || (took > PROMPT_FOR_A_LOCK && is_a_taking());
        let mut at = time(if had_waited { touch.ended } else { touch.at });
        if touch.access.script.is_some() {
            // Only the order in which Redis showed them tells which script's claim was taken.
            at = at.max(self.last_scripted + 1);
            self.last_scripted = at;
        }
        self.on_key(&touch.access, touch.node, act, at)
    }

    fn of_signal(&mut self, signal: &Signal, at: Micros) -> Option<Operation> {
        let plain = Operation { at, node: signal.node, ..Operation::default() };
        match &signal.kind {
            SignalKind::Announce(channel, script) => Some(Operation {
                act: Act::Announce,
                name: self.shown.key(channel),
                invalidates: script.is_none_or(|script| self.habits.has_script(script)),
                ..plain
            }),
            SignalKind::Listen => Some(Operation { act: Act::Listen, ..plain }),
            SignalKind::Unanswered(access) => self.on_key(access, signal.node, Act::Unanswered, at),
            SignalKind::UnknownScript => None,
        }
    }

    fn of_statement(&mut self, sent: &Sent, time: &dyn Fn(Instant) -> Micros) -> Option<Operation> {
        let plain =
            Operation { at: time(sent.at), ended: time(sent.ended), node: sent.node, ..Operation::default() };
        let id = |place: usize| Some(self.page.entries[place].id.clone());
        let has_run = sent.end == End::Answered && sent.cut.is_none();
        if sent.commits {
            return has_run.then_some(Operation { act: Act::Commit, at: plain.ended, ..plain });
        }
        let takes_it = |lock: &Lock| matches!(lock, Lock::Postgres(lock) if lock.form == sent.form);
        if let Some(place) = self.page.entries.iter().position(|entry| entry.lock().is_some_and(takes_it)) {
            return Some(Operation { act: Act::AwaitLock, part: Part::Lock, entry: id(place), ..plain });
        }
        let has = |(selection, _): &(Option<Selection>, _)| selection.as_ref().is_some_and(|it| it.has(sent));
        let place = self.fills.iter().position(has).filter(|_| sent.role != Role::Timed)?;
        let (selection, made) = &mut self.fills[place];
        let made = made.entry(sent.node).or_default();
        *made += 1;
        let act = if has_run { Act::Fill } else { Act::FailedFill };
        (*made - 1).is_multiple_of(selection.as_ref()?.times).then(|| Operation {
            act,
            entry: id(place),
            ..plain
        })
    }
}
