//! The cache was told of the write, and a fill brought the old value back. Each function looks for the proof of one cause.

use super::Stale;
use crate::judge::audit::causes::story::BLUR;
use crate::model::cause::{CauseKind as Kind, Finding};
use crate::model::history::{Act, Micros, Operation, Part, node_name};

impl<'a> Stale<'a> {
    /// The fill whose result the read can have been given, and its store unless it is kept in memory alone.
    fn source(&self) -> Option<(&'a Operation, Option<&'a Operation>)> {
        let fills = self.story.fills(self.entry);
        let last_by = |node, until| {
            fills
                .iter()
                .filter(|it| it.node == node && it.act == Act::Fill && it.ended <= until)
                .max_by_key(|it| it.ended)
                .copied()
        };
        let own = last_by(self.read.instance, self.read.done)
            .filter(|fill| self.entry.is_in_memory && fill.at < self.committed());
        // A read that waited may have been given any of those that were stored meanwhile.
        let stores =
            self.story.stores(self.entry).filter(|it| it.act != Act::TriedClaim && it.at <= self.read.done);
        let since = stores.clone().rfind(|it| it.at <= self.read.sent).map_or(Micros::MIN, |it| it.at);
        let of_old_data = |store: &'a Operation| {
            last_by(store.node, store.at)
                .filter(|fill| fill.at < self.committed())
                .map(|fill| (fill, Some(store)))
        };
        stores.rev().take_while(|it| it.at >= since).find_map(of_old_data).or(own.map(|fill| (fill, None)))
    }

    pub(super) fn before_the_commit(&self) -> Option<Finding> {
        let commit = self.commit?;
        let is_direct = |it: &&&Operation| it.part != Part::Other || it.act == Act::Announce;
        self.told.iter().rfind(is_direct).or(self.told.last()).filter(|it| it.at < commit.at)?;
        let part = self.plainest()?.part;
        let fills = self.story.fills(self.entry);
        // A write may invalidate several times. The story needs the last time that a fill followed.
        let mut alike = self.told.iter().rev().filter(|it| it.part == part);
        let (told, fill) = alike.find_map(|told| {
            Some((told, fills.iter().find(|fill| (told.at..commit.at).contains(&fill.at))?))
        })?;
        // A later invalidation of its own, such as a NOTIFY, is not seen in Redis, but then a new fill would have followed.
        let is_refilled = fills.iter().any(|it| {
            it.at > commit.at
                && it.ended < self.read.sent
                && (!self.entry.is_in_memory || it.node == self.read.instance)
        });
        let evidence = format!(
            "{}, and {}. In between, {}, from the old data. Nothing invalidated it after the commit.",
            self.story.tell(told),
            self.story.deed(commit),
            self.story.tell(fill)
        );
        (!is_refilled).then(|| Finding::new(Kind::InvalidatedBeforeCommit, evidence))
    }

    pub(super) fn joined(&self) -> Option<Finding> {
        let story = self.story;
        let fills = story.fills(self.entry);
        let fill = fills.iter().rfind(|it| it.at < self.committed() && it.ended > self.write.done)?;
        let old =
            || story.history.reads().filter(|it| it.failure.is_none() && it.version == self.read.version);
        let waiter = old()
            .filter(|it| (self.write.done..fill.ended).contains(&it.sent) && it.done >= fill.ended)
            .last()?;
        let evidence = format!(
            "{}, and {}. A read that came to {} at {} waited for that fill, and got its old value at {}.",
            story.tell(fill),
            self.the_write(),
            node_name(waiter.instance),
            story.time(waiter.sent),
            story.time(waiter.done)
        );
        // Otherwise the old value was kept as well.
        (self.read.sent < waiter.done + BLUR).then(|| Finding::new(Kind::JoinedOldFill, evidence))
    }

    pub(super) fn overtaken(&self) -> Option<Finding> {
        let was_read = |store: &Operation| {
            let mut reads =
                self.story.of_entry(self.entry).filter(|it| matches!(it.act, Act::Hit | Act::Look));
            reads.any(|it| it.key == store.key && (store.at - BLUR..=self.read.done).contains(&it.at))
        };
        // A value that went under a key which nobody reads any more did no harm.
        let (fill, store) =
            self.source().filter(|(_, store)| self.entry.is_in_memory || store.is_none_or(was_read))?;
        let told = self.plainest().filter(|it| it.at <= self.write.done + BLUR);
        let kept = store.map_or(fill.ended, |store| store.at);
        let then = match store {
            // A fill may store several rows, and it is not known which of them had changed.
            Some(store) if self.entry.has_rows => {
                format!("the first stored its result at {}, with the old data", self.story.time(store.at))
            }
            Some(store) => format!("the first {}, with the old data", self.story.deed(store)),
            None => format!(
                "the fill ended at {}, and {} from its memory",
                self.story.time(fill.ended),
                self.served()
            ),
        };
        let and_told = told.map_or(String::new(), |it| format!(", and {}", self.story.deed(it)));
        let evidence =
            format!("{}. Meanwhile {}{and_told}. Then {then}.", self.story.tell(fill), self.the_write());
        let is_overtaken = kept > told.map_or(self.committed(), |it| it.at.max(self.committed()));
        is_overtaken.then(|| Finding::new(Kind::OvertakenFillStored, evidence))
    }

    pub(super) fn while_refreshing(&self) -> Option<Finding> {
        let fills = self.story.fills(self.entry);
        let fill = fills.iter().find(|it| {
            it.at > self.committed() && it.at < self.read.sent && it.ended + 5 * BLUR > self.read.sent
        })?;
        let evidence = format!(
            "{}, and {}. That fill took until {}, and {}.",
            self.the_write(),
            self.story.tell(fill),
            self.story.time(fill.ended),
            self.served()
        );
        let is_stored = self
            .story
            .stores(self.entry)
            .any(|it| (self.committed()..self.read.sent - BLUR).contains(&it.at) && !it.invalidates);
        let is_most_of_the_wait = 2 * (fill.ended - fill.at) > self.read.sent - self.write.done;
        (!is_stored && is_most_of_the_wait).then(|| Finding::new(Kind::OldValueWhileRefreshing, evidence))
    }

    /// The entry was made again from a copy that the write had not yet invalidated.
    pub(super) fn out_of_order(&self, all: &[&Operation]) -> Option<Finding> {
        let story = self.story;
        let is_its = |it: &Operation| it.entry.as_ref() == Some(&self.entry.id);
        all.iter().find_map(|first| {
            let is_outer = is_its(first) && first.part == Part::Value;
            let is_memorys =
                self.entry.is_in_memory && !is_outer && (first.act == Act::Announce || first.entry.is_none());
            let later = all
                .iter()
                .filter(|it| it.at > first.at && it.key != first.key && it.key > 0 && it.part != Part::Lock);
            later.filter(|_| is_outer || is_memorys).find_map(|second| {
                let between = || story.all().filter(|it| first.at < it.at && it.at < second.at);
                let mut hits =
                    between().filter(|it| it.key == second.key && matches!(it.act, Act::Hit | Act::Look));
                let store = story.stores(self.entry).rfind(|it| it.at <= self.read.done && it.at > first.at);
                let hit = hits.find(|it| match store {
                    Some(store) if is_outer => it.node == store.node && it.at < store.at,
                    _ => it.node == self.read.instance && is_its(it),
                })?;
                let then = match store {
                    Some(store) if is_outer && store.at < second.at + 50 * BLUR => story.tell(store),
                    _ if is_memorys => self.served() + " from its memory",
                    _ => return None,
                };
                let evidence = format!(
                    "{}, and only later {}. In between, {}, which was still old. Then {then}.",
                    story.tell(first),
                    story.deed(second),
                    story.tell(hit)
                );
                Some(Finding::new(Kind::InvalidatedOutOfOrder, evidence))
            })
        })
    }
}
