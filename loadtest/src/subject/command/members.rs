//! What `/proc` shows of a command's processes. Where there is none, it shows nothing, and only the
//! process group is known.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use nix::unistd::Pid;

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

/// The processes of the group, those that carry its mark in their environment, and their descendants.
pub fn of(group: Pid, mark: &str) -> Vec<Member> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| read(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)));
    let is_marked = |member: &Member| {
        let environment = fs::read(format!("/proc/{}/environ", member.id)).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable.starts_with(mark.as_bytes()))
    };
    let all: Vec<(Member, u64)> = all.collect();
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

/// A living process, and when it began.
fn read(id: Pid) -> Option<(Member, u64)> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The name before them, in brackets, may hold anything.
    let after_name = str::from_utf8(stat.get(memchr::memrchr(b')', &stat)? + 2..)?).ok()?;
    let fields: Vec<&str> = after_name.splitn(21, ' ').collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    let pid = |index| Some(Pid::from_raw(number(index)?.try_into().ok()?));
    let state = *fields.first().filter(|state| !["Z", "X"].contains(state))?;
    let (is_busy, ticks) = (["R", "D"].contains(&state), number(11)? + number(12)?);
    Some((Member { id, parent: pid(1)?, group: pid(2)?, is_busy, ticks }, number(19)?))
}

/// The TCP ports on which these processes listen.
pub fn ports(members: &[Member]) -> BTreeSet<u16> {
    const LISTENING: &str = "0A";
    let descriptors =
        members.iter().flat_map(|member| fs::read_dir(format!("/proc/{}/fd", member.id))).flatten();
    let sockets: HashSet<_> =
        descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] => {
            let is_theirs = sockets.contains(std::path::Path::new(&format!("socket:[{inode}]")));
            u16::from_str_radix(local.rsplit(':').next()?, 16).ok().filter(|_| is_theirs)
        }
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}
