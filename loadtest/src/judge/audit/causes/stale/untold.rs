//! Some part of the cache was not told of the write in time. Each function looks for the proof of one cause.

use super::Stale;
use crate::judge::audit::causes::story::BLUR;
use crate::model::cause::{CauseKind as Kind, Finding};
use crate::model::history::{Act, Micros, Part};
use crate::model::scenario::FaultKind;

impl Stale<'_> {
    pub(super) fn lost_in_the_outage(&self) -> Option<Finding> {
        let outage = self
            .story
            .history
            .redis_outage()
            .filter(|it| it.contains(&self.write.sent) && self.write.done < it.end)?;
        let is_told = self.told.iter().any(|it| it.part != Part::Other || it.act == Act::Announce);
        let evidence = format!(
            "While Redis was silent, {}, and the write was acknowledged at {}. Redis was back at {}, with its keys. No invalidation had reached it when {}.",
            self.the_write(),
            self.story.time(self.write.done),
            self.story.time(outage.end),
            self.served()
        );
        (!is_told).then(|| Finding::new(Kind::InvalidationLost, evidence))
    }

    /// A write that the service took just after an outage, and did not pass on.
    pub(super) fn skipped_after_the_outage(&self) -> Option<Finding> {
        let (cut, _) = self.story.history.fault(FaultKind::CutConnections)?;
        let is_silent = self.story.all().all(|it| {
            it.node != self.write.instance
                || it.key == 0
                || !(self.write.sent..self.write.done).contains(&it.at)
        });
        let look =
            self.story.of_entry(self.entry).rfind(|it| it.act == Act::Hit && it.at > self.write.done)?;
        let evidence = format!(
            "After the outage at {}, {}, and sent Redis nothing, unlike for a plain write. Then {}, which was still old.",
            self.story.time(cut),
            self.the_write(),
            self.story.tell(look)
        );
        (is_silent && self.told.is_empty()).then(|| Finding::new(Kind::InvalidationLost, evidence))
    }

    pub(super) fn late(&self) -> Option<Finding> {
        let mut later =
            self.story.of_entry(self.entry).filter(|it| it.at > self.write.done + BLUR && it.invalidates);
        let told = later
            .find(|it| it.act == Act::Remove && (it.node == self.write.instance || it.at < self.next))?;
        let evidence = format!(
            "{}, and the write was acknowledged at {}. Only after that, {}. Until then, readers got the old value.",
            self.the_write(),
            self.story.time(self.write.done),
            self.story.tell(told)
        );
        let is_the_first = self.told.iter().all(|it| it.at >= told.at || it.part != Part::Value);
        (is_the_first && told.at + BLUR > self.read.sent)
            .then(|| Finding::new(Kind::InvalidatedLate, evidence))
    }

    /// Nothing made the reader's instance look again.
    pub(super) fn unheard(&self) -> Option<Finding> {
        let story = self.story;
        let node = self.read.instance;
        let since = self.committed() + BLUR..self.read.done;
        let mut own = story.of_entry(self.entry).filter(|it| it.node == node && since.contains(&it.at));
        if let Some(look) = own.rfind(|it| it.act.looks() || it.act == Act::Fill) {
            let is_changed = story.all().any(|it| {
                it.key == look.key && !it.act.looks() && (self.write.sent..look.at).contains(&it.at)
            });
            let is_told = self.told.iter().any(|it| it.part == Part::Version);
            let evidence = format!(
                "{}. Nothing deleted or replaced `{}`, and {}.",
                self.the_write(),
                look.name,
                story.tell(look)
            );
            return (look.act == Act::Hit && !is_changed && !is_told)
                .then(|| Finding::new(Kind::NotInvalidated, evidence));
        }
        let told = self.told.iter().rfind(|it| it.act == Act::Announce).copied().or(self.plainest());
        let and_told = told.map_or(String::new(), |it| format!(", and {}", story.deed(it)));
        let (kind, why) = self.why_unheard(told.map_or(self.write.done, |it| it.at))?;
        let unasked = format!("{}, and had asked neither Redis nor Postgres for it since", self.served());
        Some(Finding::new(kind, format!("{}{and_told}. But {unasked}.{why}", self.the_write())))
    }

    fn why_unheard(&self, told: Micros) -> Option<(Kind, String)> {
        let (story, history) = (self.story, self.story.history);
        let cut = history
            .fault(FaultKind::CutConnections)
            .or(history.fault(FaultKind::KillRedis))
            .map(|(at, _)| at);
        let outage = cut.or(history.redis_outage().map(|outage| outage.start));
        if !self.entry.is_in_memory {
            let why =
                format!(" Before the outage at {}, every read of it went to Redis.", story.time(outage?));
            // With an entry around it, a request may have no need of this one.
            return (history.mapped.len() == 1).then_some((Kind::FallbackOutlivesOutage, why));
        }
        let listens = || story.all().filter(|it| it.node == self.read.instance && it.act == Act::Listen);
        let Some(outage) = outage.filter(|outage| listens().any(|it| it.at < *outage)) else {
            return Some((Kind::MemoryNotInvalidated, String::new()));
        };
        let lost = format!(" It lost its subscription in the outage at {}", story.time(outage));
        Some(match listens().find(|it| it.at > outage) {
            Some(again) if again.at > told => {
                (Kind::MessageMissed, format!("{lost}, and had it again only at {}.", story.time(again.at)))
            }
            None if cut.is_some() => {
                (Kind::NoResubscribe, format!("{lost}, and had not subscribed again by then."))
            }
            _ => (Kind::MemoryNotInvalidated, String::new()),
        })
    }
}
