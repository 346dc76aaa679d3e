//! Why an entry was filled more often than it should have been. Each function looks for the proof of one cause.

mod despite_a_lock;

use std::collections::BTreeSet;

use super::locks::{Tenure, tenures};
use super::story::{BLUR, Story};
use crate::model::cause::{CauseKind as Kind, Finding};
use crate::model::history::{Act, MappedEntry, Micros, Operation, Part, SECOND, node_name};
use crate::model::units::count;

/// A service may keep away from Redis for this long after it is back.
const STAYS_AWAY: Micros = SECOND;

struct Fills<'a> {
    story: &'a Story<'a>,
    entry: &'a MappedEntry,
    /// Those that began while Redis was there.
    all: Vec<&'a Operation>,
    tenures: Vec<Tenure<'a>>,
}

pub(super) fn causes<'a>(story: &'a Story<'a>, entry: &'a MappedEntry) -> Vec<Finding> {
    let is_without_redis = |fill: &&Operation| {
        story.history.redis_outage().is_some_and(|outage| {
            let is_back = story.of_entry(entry).any(|it| {
                it.node == fill.node
                    && it.key > 0
                    && it.act != Act::Unanswered
                    && (outage.end..=fill.at).contains(&it.at)
            });
            fill.at >= outage.start
                && fill.at < outage.end.saturating_add(if entry.is_in_redis { STAYS_AWAY } else { 0 })
                && !is_back
        })
    };
    let (without_redis, all): (Vec<_>, Vec<_>) = story.fills(entry).into_iter().partition(is_without_redis);
    let fills = Fills { story, entry, all, tenures: tenures(story, entry) };
    let deleted = fills.deleted_while_fresh();
    let with_redis = fills.keys_differ().or_else(|| match entry.locked_by {
        Some(_) => fills.of_the_lock().filter(|_| deleted.is_none()),
        None => fills.without_a_lock(),
    });
    let found = [no_fallback(story, &without_redis), with_redis, deleted];
    found.into_iter().flatten().map(|finding| finding.of_entry(&entry.id)).collect()
}

fn no_fallback(story: &Story, fills: &[&Operation]) -> Option<Finding> {
    let of_node = |node| fills.iter().filter(move |fill| fill.node == node);
    let busiest = fills.iter().map(|fill| fill.node).max_by_key(|node| of_node(*node).count())?;
    let (first, last) = (of_node(busiest).next()?, of_node(busiest).skip(1).last()?);
    let evidence = format!(
        "While Redis was out, {} ran {} by itself, from {} to {}.",
        node_name(busiest),
        count(of_node(busiest).count() as u64, "fill"),
        story.time(first.at),
        story.time(last.at)
    );
    Some(Finding::new(Kind::NoFallback, evidence))
}

impl<'a> Fills<'a> {
    fn tell(&self, operation: &Operation) -> String {
        self.story.tell(operation)
    }

    fn deed(&self, operation: &Operation) -> String {
        self.story.deed(operation)
    }

    fn keys_differ(&self) -> Option<Finding> {
        let keys = |node| -> BTreeSet<usize> {
            let looks = self.story.of_entry(self.entry).filter(|it| it.node == node && it.act.looks());
            looks.map(|it| it.key).collect()
        };
        let store = |fill: &Operation| self.story.stores(self.entry).find(|it| it.node == fill.node);
        let first = self.all.iter().find_map(|fill| store(fill))?;
        let mut others = self.all.iter().filter_map(|fill| store(fill));
        let ours = keys(first.node);
        let second =
            others.find(|it| it.key != first.key && !ours.is_empty() && ours.is_disjoint(&keys(it.node)))?;
        let evidence = format!(
            "{}, and {} stored the same entry under another key at {}. Neither ever looked under the other's key.",
            self.tell(first),
            node_name(second.node),
            self.story.time(second.at)
        );
        Some(Finding::new(Kind::KeysDiffer, evidence))
    }

    /// Its lock is one that the map does not have.
    fn without_a_lock(&self) -> Option<Finding> {
        let first = self.all.first()?;
        let stored = self.story.stores(self.entry).find(|it| it.at >= first.ended);
        let is_apart = |fill: &Operation| !self.entry.is_in_redis && fill.node != first.node;
        let unaware = |fill: &&&Operation| fill.at < stored.map_or(first.ended, |it| it.at) || is_apart(fill);
        let racing: Vec<&Operation> = self.all.iter().filter(unaware).copied().collect();
        let nodes: BTreeSet<u16> = racing.iter().map(|fill| fill.node).collect();
        let rival = racing.iter().find(|fill| fill.node != first.node).or(racing.get(1));
        let Some(rival) = rival.filter(|_| !self.entry.is_shared) else { return self.not_stored() };
        let claim = |fill: &Operation| {
            let mut claims = self.story.all().filter(|it| it.act == Act::Claim && it.part == Part::Other);
            claims.rfind(|it| it.node == fill.node && it.at <= fill.at).filter(|claim| {
                self.story.all().any(|it| it.key == claim.key && it.act == Act::Remove && it.at >= fill.ended)
            })
        };
        if let Some((one, other)) = claim(first).zip(claim(rival)).filter(|(one, other)| one.key != other.key)
        {
            let evidence = format!(
                "Before they filled {}, two readers each claimed a key and freed it afterwards, but not the same key: at {} and at {}, as `{}`.",
                self.entry.id,
                self.story.time(one.at),
                self.story.time(other.at),
                other.name
            );
            return Some(Finding::new(Kind::LocksDiffer, evidence));
        }
        let each = if racing.len() == nodes.len() { "one on each of" } else { "on" };
        let evidence = format!(
            "{}, and {}. {} began before one could serve the others, {each} {}. No lock made a reader on another instance wait.",
            self.tell(first),
            if rival.node == first.node {
                format!("again at {}", self.story.time(rival.at))
            } else {
                format!("{} at {}", node_name(rival.node), self.story.time(rival.at))
            },
            count(racing.len() as u64, "fill"),
            count(nodes.len() as u64, "instance")
        );
        Some(Finding::new(Kind::NoLock, evidence))
    }

    fn not_stored(&self) -> Option<Finding> {
        let struck = self.story.struck().map(|(_, node)| node);
        let mut pairs = self.all.iter().zip(self.all.iter().skip(1));
        let (one, next) = pairs.find(|(one, next)| {
            let is_stored = self
                .story
                .stores(self.entry)
                .any(|it| it.node == one.node && (one.ended..next.at + BLUR).contains(&it.at));
            one.act == Act::Fill
                && one.ended < next.at
                && Some(one.node) != struck
                && self.entry.is_in_redis
                && !is_stored
        })?;
        let evidence = format!(
            "{}, and had its answer at {}. It had stored nothing when {}.",
            self.tell(one),
            self.story.time(one.ended),
            self.tell(next)
        );
        Some(Finding::new(Kind::NotStored, evidence))
    }

    fn deleted_while_fresh(&self) -> Option<Finding> {
        let was_stored = |removal: &Operation| {
            self.story.stores(self.entry).any(|it| it.key == removal.key && it.at + BLUR < removal.at)
        };
        let takes_the_lock_too = |removal: &Operation| {
            let mut freed = self.tenures.iter().filter_map(|tenure| tenure.freed);
            freed.any(|it| it.node == removal.node && it.invalidates && (it.at - removal.at).abs() < BLUR)
        };
        let mut removals =
            self.story.of_entry(self.entry).filter(|it| it.act == Act::Remove && it.invalidates);
        let has_no_write = self.story.history.writes().next().is_none();
        let removal = removals.find(|it| has_no_write && (was_stored(it) || takes_the_lock_too(it)))?;
        let fill = self.all.iter().find(|fill| fill.at > removal.at)?;
        let evidence = format!("With no write under way, {}. Then {}.", self.tell(removal), self.tell(fill));
        Some(Finding::new(Kind::DeletedWhileFresh, evidence))
    }
}
