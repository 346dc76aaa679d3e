//! Why an old value was served after a write.

mod races;
mod untold;

use super::story::{BLUR, Story};
use crate::judge::checker::stalest;
use crate::model::cause::{CauseKind as Kind, Finding};
use crate::model::history::{Act, MappedEntry, Micros, Operation, Part, Request, node_name};

/// A read that got an old value long after its write.
struct Stale<'a> {
    story: &'a Story<'a>,
    entry: &'a MappedEntry,
    read: &'a Request,
    write: &'a Request,
    commit: Option<&'a Operation>,
    /// When the next write was sent.
    next: Micros,
    /// What the write did to tell this entry, or else the cache at all.
    told: Vec<&'a Operation>,
}

pub(super) fn cause<'a>(story: &'a Story<'a>) -> Option<Finding> {
    let history = story.history;
    let of_a_plain_write =
        |it: &&Finding| matches!(it.kind, Kind::NotInvalidated | Kind::MemoryNotInvalidated);
    if let Some(finding) = history.findings.iter().find(of_a_plain_write) {
        return Some(finding.clone());
    }
    let (read, write) = stalest(history)?;
    let next = history.next_write_after(write);
    let since = || story.all().filter(move |it| (write.sent..next.min(read.done)).contains(&it.at));
    let commit = since().rfind(|it| it.act == Act::Commit && it.at <= write.done + BLUR);
    // A write may be acknowledged first, and committed by a job.
    let commit = commit.or_else(|| since().find(|it| it.act == Act::Commit));
    let is_the_writes = |it: &&Operation| {
        // A holder frees its lock with the same command as a write does.
        let is_a_release = it.part == Part::Lock && (it.node != write.instance || it.at > write.done);
        it.invalidates
            && it.act != Act::Unanswered
            && !is_a_release
            && (it.node == write.instance || it.act == Act::Remove)
    };
    let holders = story.aimed().into_iter().chain(history.mapped.iter().filter(|entry| entry.holds_write));
    let others = history.mapped.iter().filter(|entry| !entry.holds_write);
    let stale = |entry: &'a MappedEntry| {
        let concerns = |it: &&Operation| {
            it.entry.as_ref().is_none_or(|id| *id == entry.id) && !matches!(it.part, Part::Session)
        };
        let is_in_time = |it: &&Operation| it.at <= write.done || !is_a_fills(story, it);
        Stale {
            story,
            entry,
            read,
            write,
            commit,
            next,
            told: since().filter(is_the_writes).filter(concerns).filter(is_in_time).collect(),
        }
    };
    let all: Vec<_> = since().filter(is_the_writes).collect();
    let of_a_holder = holders.clone().map(stale).find_map(|it| {
        let found = (it.lost_in_the_outage().or_else(|| it.before_the_commit()).or_else(|| it.joined()))
            .or_else(|| it.skipped_after_the_outage())
            .or_else(|| it.overtaken())
            .or_else(|| it.late())
            .or_else(|| it.while_refreshing());
        found.map(|finding| finding.of_entry(&it.entry.id))
    });
    let around = holders.clone().flat_map(|entry| story.around(entry));
    of_a_holder
        .or_else(|| around.map(stale).find_map(|it| it.overtaken().map(|found| found.of_entry(&it.entry.id))))
        .or_else(|| {
            holders
                .clone()
                .chain(others)
                .map(stale)
                .find_map(|it| it.out_of_order(&all).map(|found| found.of_entry(&it.entry.id)))
        })
        .or_else(|| holders.map(stale).find_map(|it| it.unheard().map(|found| found.of_entry(&it.entry.id))))
}

/// Once a write is answered, a store is more likely a fill's. A fill may store the version again beside its value.
fn is_a_fills(story: &Story, operation: &Operation) -> bool {
    let is_its_value = |it: &Operation| {
        (it.node, it.part, it.act) == (operation.node, Part::Value, Act::Store)
            && (it.at - operation.at).abs() < BLUR
    };
    match operation.part {
        Part::Value => operation.act != Act::Remove,
        Part::Version => operation.act == Act::Store && story.all().any(is_its_value),
        _ => false,
    }
}

impl<'a> Stale<'a> {
    fn committed(&self) -> Micros {
        self.commit.map_or(self.write.done, |commit| commit.at)
    }

    /// The last invalidation that is surely meant for the entry, or else the last.
    fn plainest(&self) -> Option<&'a Operation> {
        let is_plain =
            |it: &&&Operation| matches!(it.part, Part::Value | Part::Version) || it.act == Act::Announce;
        self.told.iter().rfind(is_plain).or(self.told.last()).copied()
    }

    fn the_write(&self) -> String {
        let acknowledged = || {
            format!(
                "{} acknowledged the write at {}",
                node_name(self.write.instance),
                self.story.time(self.write.done)
            )
        };
        self.commit.map_or_else(acknowledged, |commit| self.story.tell(commit))
    }

    fn served(&self) -> String {
        format!(
            "{} still served the old value at {}",
            node_name(self.read.instance),
            self.story.time(self.read.sent)
        )
    }
}
