//! What a command does to which keys. Redis itself says which commands write, and where their keys are.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::frames::Frame;
use super::session::Command;

const SCRIPTS: [&str; 6] = [EVAL, "EVALSHA", "EVAL_RO", "EVALSHA_RO", "FCALL", "FCALL_RO"];
pub const EVAL: &str = "EVAL";
pub const WATCH: &str = "WATCH";
const PROBES: [&str; 5] = ["EXISTS", "TTL", "PTTL", "TYPE", WATCH];
/// Words in the names of the commands that take something away.
const REMOVALS: [&str; 7] = ["DEL", "UNLINK", "REM", "POP", "TRIM", "XACK", "XREADGROUP"];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub database: u8,
    pub name: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    /// Asks about the key, and not for its value.
    Probe,
    Store,
    /// Stores only if the key is missing.
    Claim,
    Count,
    /// Sets its life.
    Expire,
    Remove,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub key: Key,
    pub command: String,
    pub how: Use,
    /// Whether a read found something, or a write was taken. A script's replies are not seen.
    pub succeeded: Option<bool>,
    /// What it sets the key's life to.
    pub life: Option<Duration>,
    /// What it stores is a whole number.
    pub stores_number: bool,
    /// The script that did it, by [`Command::script`].
    pub script: Option<u64>,
}

impl Access {
    pub fn looks(&self) -> bool {
        matches!(self.how, Use::Read | Use::Probe)
    }

    /// Whether it makes the key exist, or tries to.
    pub fn writes(&self) -> bool {
        matches!(self.how, Use::Store | Use::Claim | Use::Count)
    }
}

/// One row of `COMMAND`: whether it writes, and the places of its first key, its last, and the step between.
#[derive(Clone, Copy)]
pub struct Layout {
    pub writes: bool,
    pub first: i64,
    pub last: i64,
    pub step: i64,
}

/// By name in upper case.
#[derive(Default)]
pub struct Commands(pub HashMap<String, Layout>);

impl Command {
    /// Which script it runs, if it runs one.
    pub fn script(&self) -> Option<u64> {
        SCRIPTS.contains(&&*self.name).then(|| digest(self.arguments.first()))
    }

    /// The same for two calls with the same arguments.
    pub fn digest(&self) -> u64 {
        digest(&self.arguments)
    }

    /// The first key that a script is given.
    pub fn key_of_script(&self) -> Option<Key> {
        let name = self.arguments.get(2).filter(|_| self.script().is_some() && self.number(1) > Some(0))?;
        Some(Key { database: self.database, name: name.clone() })
    }

    /// Whether one of its arguments is this key.
    pub fn names(&self, key: &Key) -> bool {
        self.database == key.database && self.arguments.contains(&key.name)
    }

    /// The place of an option of `SET`, which follow the key and the value.
    fn option(&self, name: &str) -> Option<usize> {
        let is_it = |place: &usize| self.arguments[*place].eq_ignore_ascii_case(name.as_bytes());
        (2..self.arguments.len()).find(is_it).filter(|_| self.name == "SET")
    }

    fn how(&self, writes: bool) -> Use {
        let name = &*self.name;
        match name {
            _ if PROBES.contains(&name) => Use::Probe,
            _ if !writes || name == "GETEX" || name == "HGETEX" => Use::Read,
            _ if name.ends_with("SETNX") || self.option("NX").is_some() => Use::Claim,
            _ if name.contains("INCR") || name.contains("DECR") => Use::Count,
            _ if name.contains("EXPIRE") || name == "PERSIST" => Use::Expire,
            _ if REMOVALS.iter().any(|word| name.contains(word)) => Use::Remove,
            _ => Use::Store,
        }
    }

    fn life(&self) -> Option<Duration> {
        let after = |option| self.number(self.option(option)? + 1);
        match &*self.name {
            "SETEX" | "EXPIRE" => self.number(1).map(Duration::from_secs),
            "PSETEX" | "PEXPIRE" => self.number(1).map(Duration::from_millis),
            _ => after("EX").map(Duration::from_secs).or(after("PX").map(Duration::from_millis)),
        }
    }

    fn stores_number(&self) -> bool {
        match &*self.name {
            "SET" | "SETNX" => self.number(1).is_some(),
            "SETEX" | "PSETEX" => self.number(2).is_some(),
            _ => false,
        }
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Commands {
    /// Those that it names. Of a script's, only the first.
    pub fn keys(&self, command: &Command) -> impl Iterator<Item = Key> {
        self.accesses(command, None).into_iter().map(|access| access.key).chain(command.key_of_script())
    }

    /// A script has none of its own: they are those of the commands that it calls.
    pub fn accesses(&self, command: &Command, reply: Option<&Frame>) -> Vec<Access> {
        let Some(layout) = self.0.get(&command.name).filter(|layout| layout.first > 0) else {
            return Vec::new();
        };
        let how = command.how(layout.writes);
        let count = command.arguments.len() as i64;
        let last = if layout.last < 0 { count + 1 + layout.last } else { layout.last.min(count) };
        let places = (layout.first..=last).step_by(layout.step.max(1) as usize);
        let access = |(turn, place): (usize, i64)| Access {
            key: Key { database: command.database, name: command.arguments[place as usize - 1].clone() },
            command: command.name.clone(),
            how,
            succeeded: reply.map(|reply| succeeded(command, how, reply, turn)),
            life: command.life(),
            stores_number: command.stores_number(),
            script: None,
        };
        places.enumerate().map(access).collect()
    }
}

fn succeeded(command: &Command, how: Use, reply: &Frame, turn: usize) -> bool {
    let Frame { head, items } = reply;
    let is_denial = head.kind == b':' && [&b"0"[..], b"-2"].contains(&&*head.bytes);
    let found = match how {
        Use::Read if command.name == "MGET" => items.get(turn).is_none_or(|item| !item.is_nothing),
        Use::Read if !items.is_empty() => items.iter().any(|item| !item.is_nothing),
        // With GET, the reply is the value that was there.
        Use::Claim if command.option("GET").is_some() => head.is_nothing,
        Use::Read | Use::Probe | Use::Claim => !head.is_nothing && !is_denial,
        _ => true,
    };
    found && !head.is_error()
}
