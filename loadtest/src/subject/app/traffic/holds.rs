//! Decides which operations are made slow, and for how long.
//!
//! The answer to the aimed entry's last read is held back until `--query-time` has passed. So a query that takes 2 ms
//! on test data keeps its connection busy for as long as a slow one would. In `cold-start` and `expiry`, each other
//! entry is held until a second fill of it begins, or briefly if instances share it.
//!
//! The first 30 ms of a herd's Redis commands are collected, and let through together. If readers look at a lock
//! before they take it, the first to take it is held until a second tries to, for up to a quarter of the query time.
//! A `WATCH` that follows the look is held until the other reader has the lock. So a lock that is not atomic fails
//! without bad luck. If a lock over the aimed fill gets its lease from a second command, `holder-dies.before-lease`
//! kills the holder between the two. If the service cancels a held query, it gets the error that a slow one would
//! give.

use std::time::{Duration, Instant};

use super::trace::Sent;
use crate::net::Hold;
use crate::net::resp::{Command, Commands, EVAL, Key, WATCH};
use crate::subject::app::map::skeleton;

/// Well under any client's timeout for Redis.
pub const STORE_HELD_FOR: Duration = Duration::from_millis(50);
/// Every entry gets this much of a race, even when the others have used up the time that they share.
const SHORTEST_RACE: Duration = Duration::from_millis(50);
/// A `WATCH` misses a change that came before it, so the first reader gets this long to take the lock.
const HEAD_START: Duration = Duration::from_millis(50);

/// Some executions of one statement.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub form: u64,
    pub values: Values,
    /// How many there are in one fill.
    pub times: u64,
}

/// By the hash of an execution's constants and parameters.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    Only(u64),
    Except(Vec<u64>),
}

impl Selection {
    pub fn has(&self, sent: &Sent) -> bool {
        self.form == sent.form
            && match &self.values {
                Values::Only(values) => *values == sent.execution.values,
                Values::Except(others) => !others.contains(&sent.execution.values),
            }
    }
}

/// The operation that stands for a fill, or for its start.
#[derive(Clone, Debug)]
pub enum Trigger {
    Statement(Selection),
    /// The command that writes this key, or the script that does.
    Store {
        key: Key,
        script: Option<u64>,
    },
    /// This command, on a lock with this skeleton. `EVAL` stands for any script.
    Taking {
        lock: String,
        command: String,
    },
}

#[derive(Clone)]
pub struct Rule {
    pub trigger: Trigger,
    pub hold: Hold,
    /// The scenario aims at this entry.
    pub is_aimed: bool,
    /// It ends as soon as there are more fills than this, since nothing more is to be learned.
    pub ends_beyond: Option<u64>,
    /// Later fills pass at once.
    pub holds_one_fill: bool,
    /// How many operations it has met.
    pub met: u64,
    began: Option<Instant>,
}

impl Rule {
    pub fn new(trigger: Trigger, lasts: Duration) -> Self {
        let hold = Hold::lasting(lasts);
        Self { trigger, hold, is_aimed: false, ends_beyond: None, holds_one_fill: false, met: 0, began: None }
    }

    pub fn times(&self) -> u64 {
        match &self.trigger {
            Trigger::Statement(selection) => selection.times,
            Trigger::Store { .. } | Trigger::Taking { .. } => 1,
        }
    }
}

#[derive(Default)]
pub(super) struct Holds {
    pub rules: Vec<Rule>,
    /// By the rules that end early. They share their time, or twenty entries would outlast any SLO.
    spent: Duration,
}

impl Holds {
    pub fn new(rules: Vec<Rule>) -> Self {
        Self { rules, spent: Duration::ZERO }
    }

    /// Returns the rule if this is the one execution of a fill that is held.
    pub fn meet_statement(&mut self, sent: &Sent) -> Option<&Rule> {
        let has = |rule: &Rule| matches!(&rule.trigger, Trigger::Statement(selection) if selection.has(sent));
        self.meet(self.rules.iter().position(has)?)
    }

    pub fn meet_command(&mut self, command: &Command, commands: &Commands) -> Option<Hold> {
        let stores = |rule: &Rule| match &rule.trigger {
            Trigger::Store { key, script } if command.names(key) && command.script() == *script => {
                script.is_some() || commands.accesses(command, None).iter().any(|access| access.writes())
            }
            Trigger::Taking { lock, command: name }
                if name == command.script().map_or(&*command.name, |_| EVAL) =>
            {
                commands.keys(command).any(|key| skeleton(&key) == *lock)
            }
            _ => false,
        };
        let rule = self.meet(self.rules.iter().position(stores)?)?;
        let is_the_second_to_watch = command.name == WATCH && rule.met == 2;
        Some(if is_the_second_to_watch { Hold::lasting(HEAD_START) } else { rule.hold.clone() })
    }

    fn meet(&mut self, place: usize) -> Option<&Rule> {
        let rule = &mut self.rules[place];
        let times = rule.times();
        let opens_a_fill = rule.met.is_multiple_of(times);
        if rule.holds_one_fill && rule.met >= times {
            rule.hold.lasts = Duration::ZERO;
        }
        rule.met += 1;
        if let Some(most) = rule.ends_beyond.filter(|_| !rule.hold.release.is_cancelled()) {
            if rule.began.is_none() {
                rule.hold.lasts = rule.hold.lasts.saturating_sub(self.spent).max(SHORTEST_RACE);
            }
            let began = *rule.began.get_or_insert_with(Instant::now);
            if rule.met > most * times {
                rule.hold.release.cancel();
                self.spent += began.elapsed().min(rule.hold.lasts);
            }
        }
        Some(&*rule).filter(|_| opens_a_fill)
    }
}
