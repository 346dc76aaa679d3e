//! A line of `MONITOR`, which is the only way to see what a script does.

use super::frames;
use super::session::Command;

#[derive(Debug, PartialEq)]
pub struct Monitored {
    pub command: Command,
    /// A script called it. That script is the last one that a client was seen to run.
    pub is_scripted: bool,
}

impl Monitored {
    /// Such as `1700000000.000001 [0 lua] "GET" "top"`.
    pub fn parse(line: &str) -> Option<Self> {
        let (head, words) = line.split_once("] \"").map(|(head, _)| line.split_at(head.len() + 1))?;
        let (database, client) = head.split_once('[')?.1.split_once(' ')?;
        let command = Command::new(database.parse().ok()?, frames::words(words.as_bytes()))?;
        Some(Self { command, is_scripted: client == "lua]" })
    }
}
