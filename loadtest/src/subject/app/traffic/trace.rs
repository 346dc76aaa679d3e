//! The operations of some stretch of time.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use crate::net::postgres::{Cut, End, Execution, Statement};
use crate::net::resp::{Access, Key, Use};

/// One execution of a statement.
#[derive(Clone, Debug)]
pub struct Sent {
    pub id: u64,
    pub node: u16,
    pub at: Instant,
    pub execution: Execution,
    /// The same for all executions of one statement, in whatever order a process lists its columns.
    pub form: u64,
    pub role: Role,
    /// When Postgres began to answer, if the answer was then held.
    pub held: Option<Instant>,
    pub ended: Instant,
    pub end: End,
    pub cut: Option<Cut>,
    /// One of its rows had the number that the tap was looking for.
    pub returned_the_sought: bool,
    /// It makes the change of `--write` visible.
    pub commits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It stands for one fill of the entry that the scenario aims at.
    Aimed,
    /// A timer ran it, though a fill runs it too.
    Timed,
    Other,
}

/// What one command did to one key.
#[derive(Clone, Debug)]
pub struct Touch {
    pub node: u16,
    pub at: Instant,
    pub ended: Instant,
    pub access: Access,
}

/// Something that says more about the service than about one key's value.
#[derive(Clone, Debug)]
pub struct Signal {
    pub node: u16,
    pub at: Instant,
    pub kind: SignalKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SignalKind {
    /// On a channel, by the script if one did it.
    Announce(Key, Option<u64>),
    Listen,
    /// Its connection ended first.
    Unanswered(Access),
    UnknownScript,
}

/// Each list is in the order of sending.
#[derive(Clone, Default)]
pub struct Trace {
    pub statements: Vec<Sent>,
    pub touches: Vec<Touch>,
    pub signals: Vec<Signal>,
    /// When Postgres turned a connection away, by an outage or because there were too many.
    pub refusals: Vec<Instant>,
    pub unreadable: Option<&'static str>,
}

impl Sent {
    /// Why the service got no rows, if it did not.
    pub fn error(&self) -> Option<String> {
        match (&self.end, self.cut) {
            (End::Failed(code), _) => Some(format!("SQLSTATE {code}")),
            (_, Some(Cut::Cancelled)) => Some("the service cancelled it".into()),
            (End::Unknown, _) | (_, Some(Cut::Closed)) => Some("its connection was closed".into()),
            _ => None,
        }
    }

    pub fn statement(&self) -> &Statement {
        &self.execution.statement
    }

    /// How long Postgres itself took.
    pub fn took(&self) -> Duration {
        self.held.unwrap_or(self.ended) - self.at
    }
}

impl Touch {
    pub fn key(&self) -> &Key {
        &self.access.key
    }

    /// Whether it looked for the key, and was not seen to find it.
    pub fn missed(&self) -> bool {
        self.access.looks() && self.access.succeeded != Some(true)
    }

    /// Whether it wrote, as far as can be seen.
    pub fn wrote(&self) -> bool {
        self.access.writes() && self.access.succeeded != Some(false)
    }
}

impl Trace {
    pub fn append(&mut self, mut later: Self) {
        self.statements.append(&mut later.statements);
        self.touches.append(&mut later.touches);
        self.signals.append(&mut later.signals);
        self.refusals.append(&mut later.refusals);
        self.unreadable = self.unreadable.or(later.unreadable);
        self.sort();
    }

    pub(super) fn sort(&mut self) {
        self.statements.sort_by_key(|sent| sent.id);
        self.touches.sort_by_key(|touch| touch.at);
    }

    /// A script's replies are not seen. But within one request, a claim fails on a key that was just found.
    pub fn settle_claims(&mut self) {
        let mut found = HashSet::new();
        for Touch { node, access, .. } in &mut self.touches {
            let seen = (*node, access.key.clone());
            match (access.how, access.succeeded) {
                (Use::Claim, None) if found.contains(&seen) => access.succeeded = Some(false),
                (Use::Read, Some(true)) => _ = found.insert(seen),
                (Use::Read, _) | (Use::Remove, _) => _ = found.remove(&seen),
                _ => {}
            }
        }
    }

    pub fn of<'a>(&'a self, key: &'a Key) -> impl DoubleEndedIterator<Item = &'a Touch> {
        self.touches.iter().filter(move |touch| touch.key() == key)
    }

    pub fn writes<'a>(&'a self, key: &'a Key) -> impl DoubleEndedIterator<Item = &'a Touch> {
        self.of(key).filter(|touch| touch.wrote())
    }

    pub fn written(&self) -> BTreeSet<Key> {
        self.touches.iter().filter(|touch| touch.wrote()).map(|touch| touch.key().clone()).collect()
    }

    /// The keys that were looked at before anything else was done to them, in that order.
    pub fn looked_at(&self) -> Vec<Key> {
        self.opened_with(Access::looks)
    }

    /// The keys that were claimed with no look at them first, as a lock is.
    pub fn claimed(&self) -> Vec<Key> {
        self.opened_with(|access| access.how == Use::Claim)
    }

    fn opened_with(&self, is_wanted: fn(&Access) -> bool) -> Vec<Key> {
        let mut seen = HashSet::new();
        let firsts = self.touches.iter().filter(|touch| seen.insert(touch.key()));
        firsts.filter(|touch| is_wanted(&touch.access)).map(|touch| touch.key().clone()).collect()
    }

    /// From the first touch of one of these keys to the last write of one.
    pub fn span(&self, keys: &[Key]) -> Option<(Instant, Instant)> {
        let mut touches = self.touches.iter().filter(|touch| keys.contains(touch.key()));
        let first = touches.clone().next()?;
        Some((first.at, touches.rfind(|touch| touch.access.writes())?.at))
    }
}
