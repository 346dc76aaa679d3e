//! Names the entry through which one user got another's answer, and tells how.

use anyhow::Result;

use super::users::Difference;
use super::{Comparison, Crossing, Wrong};
use crate::model::cause::{CauseKind, Finding};
use crate::model::history::{EntryCount, Record};
use crate::net::resp::Key;

impl Comparison<'_> {
    /// The cache must be as `crossing` left it.
    pub(super) async fn blame(&self, crossing: &Crossing, wrong: Wrong) -> Result<()> {
        let [filler, reader] = [crossing.filler, crossing.reader].map(|user| &self.users[user]);
        let other = &self.users[crossing.filler.max(crossing.reader)];
        let page = self.visits.page;
        let culprit = self.culprit(crossing).await?;
        let in_memory = page.entries.iter().position(|entry| entry.is_in_memory());
        let place = culprit.as_ref().map(|(entry, _)| *entry).or(in_memory);

        let statuses = [&crossing.read.seen, &self.own[crossing.reader][0]].map(|seen| seen.status);
        let got = match (wrong, statuses) {
            (Wrong::Coding, _) if crossing.read.seen.is_miscoded => {
                "a body that is not encoded as its head says".into()
            }
            (Wrong::Coding, _) => "a compressed body, which they had not asked for".into(),
            (Wrong::Cookie, _) => "the first one's new cookie, or its CSRF token".into(),
            (_, [Some(got), Some(own)]) if got != own => {
                format!("status {got}, where an empty cache gives them {own}")
            }
            _ => "what the first one gets, where an empty cache gives them something else".into(),
        };
        let kind = match (wrong, other.difference) {
            (Wrong::Coding, _) => CauseKind::EncodingLost,
            _ if crossing.is_a_meeting => CauseKind::FillSharedAcrossUsers,
            _ if place.is_none() => CauseKind::Unknown,
            (Wrong::Cookie, _) => CauseKind::CookieCached,
            (_, Difference::Identity) => CauseKind::KeyOmitsUser,
            (_, Difference::Partial) => CauseKind::PartialAnswerCached,
            _ => CauseKind::KeyOmitsHeader,
        };
        let how = match &culprit {
            _ if crossing.is_a_meeting => "came during that fill".into(),
            Some((_, key)) => {
                format!("read `{}`, which that fill had stored", self.visits.stage.shown().key(key))
            }
            None => "came to the same instance".into(),
        };
        let header =
            other.header().filter(|_| other.difference != Difference::Identity && wrong == Wrong::Content);
        let header = header.map_or(String::new(), |name| format!(" Their requests differ only in {name}."));
        let evidence = format!(
            "First {} filled an empty cache. Then {} {how}, and got {got}.{header}",
            filler.name, reader.name
        );
        let harm = format!("after {} had filled the cache, {} got a wrong answer", filler.name, reader.name);
        let finding = Finding::new(kind, evidence).harming(harm);

        let recorder = self.visits.recorder;
        let id =
            place.or((!page.entries.is_empty()).then_some(0)).map(|place| page.entries[place].id.clone());
        recorder.record(Record::Finding(Finding { entry: id.clone(), ..finding }));
        let count = |id| EntryCount {
            id,
            is_aimed: true,
            decides: true,
            has_sql: true,
            at_least: 1,
            ..EntryCount::default()
        };
        id.into_iter().for_each(|id| recorder.record(Record::Entry(count(id))));
        Ok(())
    }

    /// Of the entries that the reader found, the first without which their answer is right. With its key.
    async fn culprit(&self, crossing: &Crossing) -> Result<Option<(usize, Key)>> {
        let (stage, page) = (self.visits.stage, self.visits.page);
        let found = crossing
            .read
            .trace
            .touches
            .iter()
            .filter(|it| it.access.looks() && it.access.succeeded != Some(false));
        let mut found: Vec<_> =
            found.filter_map(|it| Some((page.entry_of(it.key())?, it.key().clone()))).collect();
        // A key that it also stored was not the filler's.
        found.retain(|(_, key)| crossing.read.trace.writes(key).next().is_none());
        // An entry's first key may only say which other one has the value.
        found.reverse();
        found.sort_by_key(|(entry, _)| *entry);
        found.dedup_by_key(|(entry, _)| *entry);
        if found.len() < 2 {
            return Ok(found.pop());
        }
        for (entry, key) in found {
            let is_within = |other: usize| other == entry || page.entries[other].within.contains(&entry);
            stage.evict(|key| page.entry_of(key).is_some_and(is_within)).await?;
            if self
                .wrong(&self.read(crossing.filler, crossing.filled.clone(), crossing.reader).await?)
                .is_none()
            {
                return Ok(Some((entry, key)));
            }
        }
        Ok(None)
    }
}
