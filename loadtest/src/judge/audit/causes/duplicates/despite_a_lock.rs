//! Why an entry was filled too often though it has a lock. Each function looks for the proof of one cause.

use super::Fills;
use crate::judge::audit::causes::locks::Tenure;
use crate::judge::audit::causes::story::BLUR;
use crate::model::cause::{CauseKind as Kind, Finding};
use crate::model::history::{Act, Micros, Operation, millis, node_name};
use crate::model::units::duration;

/// A fill that follows a refusal this soon had not waited.
const AT_ONCE: Micros = 3 * BLUR;
/// The same on a busy machine, if its node did no more than a holder does.
const STRAIGHT_ON: Micros = 15 * BLUR;
/// A claim that was held on its way is dated by its answer, which may be seen this long after the refusal of another.
const ANSWERED_LATE: Micros = 3 * BLUR;
const UNCONDITIONAL: &str = "That was a plain store, with no condition that the key was free.";

impl<'a> Fills<'a> {
    pub(super) fn of_the_lock(&self) -> Option<Finding> {
        // The fills of different rows are rightly apart, and cannot be told from duplicates one by one.
        if self.entry.has_rows {
            return None;
        }
        let pairs = self.tenures.iter().zip(self.tenures.iter().skip(1));
        let mut handovers = pairs.filter(|(one, next)| one.claim.key == next.claim.key);
        (handovers.find_map(|(one, next)| self.handover(one, next)))
            .or_else(|| self.placed_twice())
            .or_else(|| self.unlocked())
            .or_else(|| self.in_turn())
            .or_else(|| self.not_stored())
    }

    /// The fill that a holder began.
    fn fill_of(&self, tenure: &Tenure) -> Option<&'a Operation> {
        let claim = tenure.claim;
        self.all
            .iter()
            .find(|fill| fill.node == claim.node && fill.at + BLUR >= claim.at && fill.at < tenure.end())
            .copied()
    }

    /// A store that comes after its node's next fill may be that one's.
    fn store_of(&self, fill: &Operation) -> Option<&'a Operation> {
        let next = self.all.iter().find(|it| it.node == fill.node && it.at > fill.at);
        let store = self.story.stores(self.entry).find(|it| it.node == fill.node && it.at >= fill.ended)?;
        next.is_none_or(|next| store.at < next.ended).then_some(store)
    }

    /// Whether the lock passed on while its holder still needed it.
    fn handover(&self, one: &Tenure, next: &Tenure) -> Option<Finding> {
        let fill = self.fill_of(one)?;
        let mut others = self.all.iter().filter(|other| !std::ptr::eq(**other, fill));
        let second = others.find(|it| it.node == next.claim.node && it.at + BLUR >= next.claim.at)?;
        let was_struck = self.story.struck().is_some_and(|(_, node)| node == one.claim.node);
        let stored = self.store_of(fill);
        if was_struck || fill.act == Act::FailedFill || next.claim.at > stored.map_or(fill.ended, |it| it.at)
        {
            return None;
        }
        let whose = if next.claim.node == one.claim.node { "another request on " } else { "" };
        let taken = format!("{whose}{}, and {}", next.told(self.story), self.deed(second));
        let (kind, how) = match one.freed {
            _ if next.claim.at < one.end() && next.claim.act == Act::Store => {
                (Kind::LockNotAtomic, UNCONDITIONAL.into())
            }
            Some(freed)
                if freed.at <= next.claim.at
                    && (stored.is_some() || freed.at < fill.ended)
                    && self.story.history.writes().next().is_none() =>
            {
                (Kind::LockFreedEarly, format!("Before it had stored the value, {}.", self.tell(freed)))
            }
            None if one.end() <= next.claim.at + BLUR => {
                let lease = duration(millis(one.end() - one.claim.at));
                let renewed = if one.was_renewed { "after its last renewal" } else { "with no renewal" };
                (
                    Kind::LeaseLapsed,
                    format!(
                        "It ran out {lease} later, {renewed}, and the query went on until {}.",
                        self.story.time(fill.ended)
                    ),
                )
            }
            _ => return None,
        };
        Some(Finding::new(kind, format!("{}. {how} Then {taken}.", one.told(self.story))))
    }

    /// Tries to write the entry's own key before any fill had ended. That key is then the lock.
    fn placeholders(&self) -> impl Iterator<Item = &'a Operation> {
        let fills = self.story.fills(self.entry);
        let ended = fills.iter().map(|fill| fill.ended).min().filter(|_| self.tenures.is_empty());
        let tries = self
            .story
            .of_entry(self.entry)
            .filter(|it| matches!(it.act, Act::Store | Act::Claim | Act::RefusedClaim));
        tries.filter(move |it| ended.is_some_and(|ended| it.at < ended))
    }

    fn placed_twice(&self) -> Option<Finding> {
        let mut stores = self.placeholders().filter(|it| it.act == Act::Store);
        let one = stores.next()?;
        let next = stores.find(|it| it.key == one.key)?;
        let mut fills = self.all.iter().filter(|it| it.node == next.node && it.at + BLUR >= next.at);
        let second = fills.nth((one.node == next.node).into())?;
        let evidence = format!(
            "{}, as a placeholder for its fill. {UNCONDITIONAL} Then another request on {}, and {}.",
            self.tell(one),
            self.tell(next),
            self.deed(second)
        );
        Some(Finding::new(Kind::LockNotAtomic, evidence))
    }

    /// The first fill for which its node had not taken the lock.
    fn fill_without_the_lock(&self) -> Option<&'a Operation> {
        // Those of fills that Postgres refused cover none of these.
        let first = self.all.first()?.at;
        let is_used = |it: &&Tenure| it.freed.is_none_or(|freed| freed.at > first);
        let is_in_redis = self.story.of_lock(self.entry).all(|it| it.act != Act::AwaitLock);
        let (_, fill) = self.all.iter().enumerate().filter(|_| is_in_redis).find(|(place, fill)| {
            // A reader who was refused may reach Postgres before the holder does.
            let is_a_duplicate = *place > 0 || self.asked_before(fill).any(|it| it.act == Act::RefusedClaim);
            let claims = self
                .tenures
                .iter()
                .filter(is_used)
                .filter(|it| it.claim.node == fill.node && it.claim.at < fill.at + BLUR);
            is_a_duplicate
                && claims.count() <= self.all[..*place].iter().filter(|it| it.node == fill.node).count()
        })?;
        Some(fill)
    }

    /// What the fill's node had done about the lock.
    fn asked_before(&self, fill: &'a Operation) -> impl Iterator<Item = &'a Operation> {
        self.story.of_lock(self.entry).filter(|it| it.node == fill.node && it.at < fill.at)
    }

    /// A waiter comes back to the lock or the entry. A holder looks once more at the entry, at most.
    fn follows_straight(&self, fill: &Operation, refused: &Operation) -> bool {
        let is_between = |it: &&Operation| it.node == fill.node && refused.at < it.at && it.at < fill.at;
        let has_come_back = self.story.of_lock(self.entry).any(|it| is_between(&it))
            || self.story.of_entry(self.entry).filter(is_between).count() > 1;
        fill.at < refused.at + if has_come_back { AT_ONCE } else { STRAIGHT_ON }
    }

    fn unlocked(&self) -> Option<Finding> {
        let fill = self.fill_without_the_lock()?;
        let asked_by_its_node = || self.asked_before(fill);
        let first = self.tenures.first().filter(|it| it.claim.at < fill.at + ANSWERED_LATE);
        let holder = self.tenures.iter().rfind(|it| it.claim.at < fill.at).or(first);
        let waited = holder.and_then(|holder| {
            asked_by_its_node().find(|it| {
                let blur = if it.act == Act::RefusedClaim { ANSWERED_LATE } else { BLUR };
                it.at + blur >= holder.claim.at
                    && !std::ptr::eq(*it, holder.claim)
                    && !matches!(it.act, Act::Renew | Act::Miss)
            })
        });
        let ignores = |asked: &Operation| {
            let refused = asked_by_its_node().find(|it| it.act == Act::RefusedClaim && it.at >= asked.at)?;
            (self.follows_straight(fill, refused) && asked_by_its_node().any(|it| it.act == Act::Miss))
                .then_some(refused)
        };
        if let Some((holder, refused)) = holder.zip(waited.and_then(ignores)) {
            let evidence = format!(
                "{}. A request on {} had found that key free too. It {}, and {} all the same.",
                holder.told(self.story),
                node_name(fill.node),
                self.deed(refused),
                self.deed(fill)
            );
            return Some(Finding::new(Kind::LockNotAwaited, evidence));
        }
        let (kind, evidence) = match holder.zip(waited) {
            Some((holder, asked)) if !self.entry.is_lock_awaited => (
                Kind::LockNotAwaited,
                format!(
                    "{}. Then {}, and {} all the same. A lone second reader did not wait for that key either.",
                    holder.told(self.story),
                    self.tell(asked),
                    self.deed(fill)
                ),
            ),
            Some((holder, asked)) => (
                Kind::WaitersGiveUp,
                format!(
                    "{}. Then {}, and {} without it, {} later.",
                    holder.told(self.story),
                    self.tell(asked),
                    self.deed(fill),
                    duration(millis(fill.at - asked.at))
                ),
            ),
            None if asked_by_its_node().chain(self.placeholders()).any(|it| it.node == fill.node) => {
                return None;
            }
            None => (
                Kind::LockBypassed,
                format!(
                    "{}, and {}. It had not asked for the lock that a cold request takes.",
                    self.tell(self.all[0]),
                    self.tell(fill)
                ),
            ),
        };
        Some(Finding::new(kind, evidence))
    }

    /// A holder who filled what the last one had just stored.
    fn in_turn(&self) -> Option<Finding> {
        // A holder that frees the lock with no fill has looked again.
        let filled = self.all.first()?.ended;
        if self
            .tenures
            .iter()
            .any(|it| it.claim.at > filled && it.freed.is_some() && self.fill_of(it).is_none())
        {
            return None;
        }
        self.all.iter().zip(self.all.iter().skip(1)).find_map(|(one, next)| {
            let stored = self.story.stores(self.entry).find(|it| it.at >= one.ended && it.at < next.at)?;
            let is_taken = |it: &&Operation| {
                matches!(it.act, Act::Claim | Act::TriedClaim | Act::Store | Act::AwaitLock)
            };
            let mut claims =
                self.story.of_lock(self.entry).filter(is_taken).filter(|it| it.node == next.node);
            let taken = claims.rfind(|it| it.at.max(it.ended) <= next.at)?;
            let taken_at = taken.at.max(taken.ended);
            let is_gone = self.story.of_entry(self.entry).any(|it| {
                (it.act == Act::Miss && it.at > stored.at + BLUR
                    || it.act == Act::Remove && it.at > stored.at)
                    && it.at < next.at
            });
            let evidence = format!(
                "{}. Then {} got the lock at {}, and {}, though the value was there.",
                self.tell(stored),
                node_name(next.node),
                self.story.time(taken_at),
                self.deed(next)
            );
            (taken_at + BLUR >= stored.at && !is_gone).then(|| Finding::new(Kind::NoSecondLook, evidence))
        })
    }
}
