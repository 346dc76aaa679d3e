//! What `/proc` shows of a command's processes. Where there is none, it shows nothing, and only the
//! process group is known.

use std::fs;

use nix::unistd::Pid;

use super::owner;

/// How the name of a variable begins that a command's children inherit. Its value is their owner.
const MARK: &str = "STAMPEDE_GROUP_";

#[derive(Clone, Copy)]
pub struct Member {
    pub id: Pid,
    pub group: Pid,
    parent: Pid,
    /// On a CPU, waiting for one, or waiting for the disk.
    pub is_busy: bool,
    /// The CPU time that it has used, in clock ticks.
    pub ticks: u64,
}

pub fn new_mark() -> String {
    format!("{MARK}{:016X}", rand::random::<u64>())
}

/// The processes of the group, those that carry its mark in their environment, and their descendants.
pub fn of(group: Pid, mark: &str) -> Vec<Member> {
    let is_marked = |member: &Member| marks(member.id).iter().any(|variable| variable.starts_with(mark));
    let all: Vec<(Member, u64)> = ids().filter_map(read).collect();
    // Only what began after the group can belong to it, so no older process's environment is read.
    let began = all.iter().find(|(member, _)| member.id == group).map(|(_, began)| *began);
    let began = began.or_else(|| Some(read(Pid::this())?.1)).unwrap_or(0);
    let younger = all.into_iter().filter(|(_, start)| *start >= began).map(|(member, _)| member);
    let (mut members, mut others): (Vec<_>, Vec<_>) =
        younger.partition(|member| member.group == group || is_marked(member));
    while let Some(at) =
        others.iter().position(|other| members.iter().any(|member| member.id == other.parent))
    {
        members.push(others.swap_remove(at));
    }
    members
}

/// The same for processes that are in no group of ours, as a container's are.
pub fn marked(mark: &str) -> Vec<Member> {
    of(Pid::from_raw(-1), mark)
}

/// Those that carry the mark of an owner that has ended.
pub fn abandoned() -> Vec<Pid> {
    let is_abandoned = |variable: &String| {
        variable
            .split_once('=')
            .is_some_and(|(name, value)| name.starts_with(MARK) && owner::has_ended(value))
    };
    ids().filter(|id| *id != Pid::this() && marks(*id).iter().any(is_abandoned)).collect()
}

/// Those that run one of these programs.
pub fn named(programs: &[&str]) -> Vec<Member> {
    let is_one = |id: &Pid| {
        fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|name| programs.contains(&name.trim()))
    };
    ids().filter(is_one).filter_map(read).map(|(member, _)| member).collect()
}

/// When a living process began, in clock ticks since the machine did.
pub fn began(id: Pid) -> Option<u64> {
    read(id).map(|(_, began)| began)
}

fn ids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)))
}

/// Each as `NAME=OWNER`.
fn marks(id: Pid) -> Vec<String> {
    let all = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
    let ours = all.split(|byte| *byte == 0).filter(|variable| variable.starts_with(MARK.as_bytes()));
    ours.map(|variable| String::from_utf8_lossy(variable).into_owned()).collect()
}

/// A living process, and when it began.
fn read(id: Pid) -> Option<(Member, u64)> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The name before them, in brackets, may hold anything.
    let after_name = str::from_utf8(stat.get(memchr::memrchr(b')', &stat)? + 2..)?).ok()?;
    let fields: Vec<&str> = after_name.splitn(21, ' ').collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    let pid = |index| Some(Pid::from_raw(number(index)?.try_into().ok()?));
    let state = *fields.first().filter(|state| !["Z", "X"].contains(state))?;
    let is_busy = ["R", "D"].contains(&state);
    let ticks = number(11)? + number(12)?;
    Some((Member { id, parent: pid(1)?, group: pid(2)?, is_busy, ticks }, number(19)?))
}
