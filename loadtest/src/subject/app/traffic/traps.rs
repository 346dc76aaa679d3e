//! Catches Redis commands on their way, to break their connections or to do something before they arrive.

use std::collections::HashSet;
use std::time::Instant;

use crate::net::Hold;
use crate::net::resp::{Access, Command, Commands, Key, Use};
use crate::subject::app::map::skeleton;

#[derive(Clone)]
pub struct Caught {
    pub node: u16,
    pub at: Instant,
    pub command: String,
    pub key: Key,
}

enum Prey {
    /// Those with one of these skeletons.
    Keys(HashSet<String>),
    /// Every command. One that names no key is caught with an empty one.
    All,
    /// The first command that gives a key with this skeleton its life.
    Lease(String),
    /// One such command, after so many others.
    Look(Access, usize),
}

pub struct Trap {
    prey: Prey,
    pub(super) hold: Hold,
    pub(super) caught: Vec<Caught>,
}

impl Trap {
    pub fn for_keys_like(keys: &[&Key], hold: Hold) -> Self {
        Self { prey: Prey::Keys(keys.iter().map(|key| skeleton(key)).collect()), hold, caught: Vec::new() }
    }

    pub fn for_all(hold: Hold) -> Self {
        Self { prey: Prey::All, ..Self::for_keys_like(&[], hold) }
    }

    pub fn for_the_lease_of(lock: &Key, hold: Hold) -> Self {
        Self { prey: Prey::Lease(skeleton(lock)), ..Self::for_keys_like(&[], hold) }
    }

    pub fn for_a_look(look: &Access, earlier: usize, hold: Hold) -> Self {
        Self { prey: Prey::Look(look.clone(), earlier), ..Self::for_keys_like(&[], hold) }
    }

    pub(super) fn meet(&mut self, node: u16, command: &Command, commands: &Commands) -> Option<Hold> {
        let accesses = || commands.accesses(command, None).into_iter();
        let key = match &mut self.prey {
            Prey::Keys(kinds) => commands.keys(command).find(|it| kinds.contains(&skeleton(it)))?,
            Prey::All => commands.keys(command).next().unwrap_or_default(),
            _ if !self.caught.is_empty() => return None,
            Prey::Lease(lock) => {
                accesses().find(|it| it.how == Use::Expire && skeleton(&it.key) == *lock)?.key
            }
            Prey::Look(look, earlier) => {
                let key = accesses().find(|it| it.command == look.command && it.key == look.key)?.key;
                if let Some(fewer) = earlier.checked_sub(1) {
                    *earlier = fewer;
                    return None;
                }
                key
            }
        };
        self.caught.push(Caught { node, at: Instant::now(), command: command.name.clone(), key });
        Some(self.hold.clone())
    }
}
