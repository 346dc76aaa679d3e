//! Knows a write's commit and its invalidations among the traffic, and makes them late. Each gap that a real network
//! opens now and then is thus open every time.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::statements::{is_change, is_data};
use super::trace::{Sent, SignalKind, Trace};
use crate::net::resp::{Access, Command, Commands, Use};
use crate::net::{Effect, Hold};
use crate::subject::app::map::skeleton;

/// Under the timeouts that clients of Redis have.
const INVALIDATION_IS_LATE_BY: Duration = Duration::from_millis(80);
/// Of one write.
const MOST_LATE_COMMITS: u32 = 3;
const MOST_LATE_INVALIDATIONS: u32 = 6;
const ANNOUNCEMENTS: [&str; 2] = ["PUBLISH", "SPUBLISH"];

/// What a plain write was seen to do.
#[derive(Clone, Default)]
pub struct Habits {
    /// The forms of the statements that change the data.
    changes: HashSet<u64>,
    /// What it does to which kinds of key, outside scripts.
    commands: HashSet<(String, String)>,
    scripts: HashSet<u64>,
}

impl Habits {
    /// `is_a_readers` knows the statements that requests for the page have too.
    pub fn of(writing: &Trace, is_a_readers: impl Fn(&Sent) -> bool) -> Self {
        let own =
            || writing.statements.iter().filter(|sent| is_data(sent.statement()) && !is_a_readers(sent));
        // A function can change data from within a SELECT.
        let has_a_change = own().any(|sent| is_change(sent.statement()));
        let changing = writing.touches.iter().map(|touch| &touch.access).filter(|access| !access.looks());
        let announcing = writing.signals.iter().filter_map(|signal| match signal.kind {
            SignalKind::Announce(_, script) => script,
            _ => None,
        });
        Self {
            changes: own()
                .filter(|sent| !has_a_change || is_change(sent.statement()))
                .map(|it| it.form)
                .collect(),
            commands: changing.clone().filter(|access| access.script.is_none()).map(habit).collect(),
            scripts: changing.filter_map(|access| access.script).chain(announcing).collect(),
        }
    }

    pub fn has(&self, access: &Access) -> bool {
        let is_plain = || self.commands.contains(&habit(access));
        !access.looks()
            && access.how != Use::Expire
            && access.script.map_or_else(is_plain, |it| self.has_script(it))
    }

    pub fn has_script(&self, script: u64) -> bool {
        self.scripts.contains(&script)
    }
}

fn habit(access: &Access) -> (String, String) {
    (access.command.clone(), skeleton(&access.key))
}

pub(super) fn announces(command: &Command) -> bool {
    ANNOUNCEMENTS.contains(&&*command.name)
}

struct Delaying {
    node: u16,
    commit_by: Duration,
    commits: u32,
    invalidations: u32,
}

#[derive(Default)]
pub(super) struct Writes {
    pub habits: Habits,
    /// By connection: whether its open transaction has the change.
    transactions: HashMap<u64, bool>,
    delaying: Option<Delaying>,
    /// The end of the last delay.
    late_until: Option<Instant>,
}

impl Writes {
    pub fn delay(&mut self, write: Option<(u16, Duration)>) {
        self.delaying =
            write.map(|(node, commit_by)| Delaying { node, commit_by, commits: 0, invalidations: 0 });
    }

    /// A fill that begins now must be quick, to end within the gap.
    pub fn is_in_a_gap(&self) -> bool {
        self.delaying.is_some() && self.late_until.is_some_and(|until| Instant::now() < until)
    }

    /// Notes whether it commits the change, and returns its delay if it has one.
    pub fn meet_statement(&mut self, connection: u64, sent: &mut Sent) -> Option<Hold> {
        let statement = sent.statement();
        let is_any = |verbs: &[&str]| verbs.iter().any(|verb| statement.is(verb));
        if is_any(&["begin", "start"]) {
            self.transactions.entry(connection).or_default();
        } else if is_any(&["commit", "end"]) {
            sent.commits = self.transactions.remove(&connection) == Some(true);
        } else if is_any(&["rollback", "abort"]) && !statement.shape.to_lowercase().contains(" to ") {
            self.transactions.remove(&connection);
        } else if self.habits.changes.contains(&sent.form) {
            sent.commits = self.transactions.get_mut(&connection).map(|has_it| *has_it = true).is_none();
        }
        let delaying =
            self.delaying.as_mut().filter(|it| it.node == sent.node && it.commits < MOST_LATE_COMMITS);
        let delaying = delaying.filter(|_| sent.commits)?;
        delaying.commits += 1;
        let lasts = delaying.commit_by;
        Some(self.late_by(lasts))
    }

    pub fn meet_command(&mut self, node: u16, command: &Command, commands: &Commands) -> Option<Hold> {
        let delaying = self
            .delaying
            .as_mut()
            .filter(|it| it.node == node && it.invalidations < MOST_LATE_INVALIDATIONS)?;
        let invalidates = announces(command)
            || command.script().is_some_and(|script| self.habits.has_script(script))
            || commands.accesses(command, None).iter().any(|access| self.habits.has(access));
        delaying.invalidations += u32::from(invalidates);
        invalidates.then(|| self.late_by(INVALIDATION_IS_LATE_BY))
    }

    fn late_by(&mut self, lasts: Duration) -> Hold {
        self.late_until = Some(Instant::now() + lasts);
        Hold::with(Effect::Late, lasts)
    }
}
