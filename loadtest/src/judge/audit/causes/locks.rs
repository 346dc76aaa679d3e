//! Follows a lock in Redis from one holder to the next.

use super::story::{BLUR, Story};
use crate::model::history::{Act, MappedEntry, Micros, Operation};

/// A node that stores its lock again any sooner does so for another request.
const RENEWS_AFTER: Micros = 5 * BLUR;

/// One node's time with the lock.
pub(super) struct Tenure<'a> {
    pub claim: &'a Operation,
    /// When its lease ran out or was to, if it had one.
    pub lapses: Option<Micros>,
    pub freed: Option<&'a Operation>,
    pub was_renewed: bool,
}

impl Tenure<'_> {
    /// "instance 0 took `top:lock` at 0.04 s".
    pub fn told(&self, story: &Story) -> String {
        story.tell(&Operation { act: Act::Claim, ..self.claim.clone() })
    }

    pub fn end(&self) -> Micros {
        self.freed.map(|it| it.at).or(self.lapses).unwrap_or(Micros::MAX)
    }
}

pub(super) fn tenures<'a>(story: &Story<'a>, entry: &'a MappedEntry) -> Vec<Tenure<'a>> {
    let mut tenures: Vec<Tenure> = Vec::new();
    for operation in story.of_lock(entry) {
        let Operation { at, node, life, key, .. } = *operation;
        let lapses = life.map(|life| at.saturating_add(life));
        let held = tenures
            .iter_mut()
            .rfind(|it| it.claim.key == key)
            .filter(|it| it.freed.is_none() && at < it.end());
        match (operation.act, held) {
            (Act::Renew, Some(held)) => {
                held.was_renewed |= held.lapses.is_some();
                held.lapses = lapses.or(held.lapses);
            }
            // The last holder's release may be seen just after the next one's claim.
            (Act::Remove, Some(held)) if held.claim.node == node || at > held.claim.at + BLUR => {
                held.freed = Some(operation);
            }
            (Act::Store, Some(held)) if held.claim.node == node && at > held.claim.at + RENEWS_AFTER => {
                (held.was_renewed, held.lapses) = (true, lapses);
            }
            (Act::Claim | Act::Store, _) | (Act::TriedClaim, None) => {
                tenures.push(Tenure { claim: operation, lapses, freed: None, was_renewed: false });
            }
            _ => {}
        }
    }
    tenures
}
