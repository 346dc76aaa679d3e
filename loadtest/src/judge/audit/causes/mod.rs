//! Why a run was lost. A cause is given only with the operations that prove it, and is otherwise `unknown`.
//!
//! # Limits
//!
//! - Only an entry with one row gets a cause about its lock, since the fills of several rows cannot be told from
//!   duplicates one by one.
//! - Replies within a script are not seen. Who holds a lock that a script takes is worked out from the order of the
//!   commands and the lease.
//! - A lock outside Redis and Postgres is not seen, so a fault in it is `unknown`.
//! - A `NOTIFY` is not put down to an entry. A fill in process memory that it overtakes is told from the commit
//!   alone.

mod cures;
mod duplicates;
mod failures;
mod locks;
mod stale;
mod story;

use super::{Harm, harms};
use crate::judge::premise::never_filled_again;
use crate::model::cause::{Cause, CauseKind, Finding};
use crate::model::history::History;
use crate::model::summary::{Summary, Verdict};
use crate::model::term::Measure;
use story::Story;

/// Where the first is found, the second is only its effect.
const FOLLOW_FROM: [(CauseKind, CauseKind); 4] = [
    (CauseKind::SharingNotResumed, CauseKind::LockBypassed),
    (CauseKind::ScriptsNotReloaded, CauseKind::NotStored),
    (CauseKind::NoReconnect, CauseKind::LockBypassed),
    (CauseKind::NoReconnect, CauseKind::FallbackOutlivesOutage),
];

/// The entry whose old value users got, if the operations show that.
pub fn stale_entry(history: &History) -> Option<String> {
    stale::cause(&Story::of(history))?.entry
}

pub fn causes(history: &History, summary: &Summary) -> Vec<Cause> {
    if summary.result != Verdict::Lost {
        return Vec::new();
    }
    let story = Story::of(history);
    let harms = harms(summary);
    let or_unknown =
        |found: Vec<Finding>, entry| if found.is_empty() { vec![story.unknown(entry)] } else { found };
    let mut findings = Vec::new();

    if harms.contains(&Harm::Stale) || history.old_after_plain_write_ms.is_some() {
        findings.extend(or_unknown(stale::cause(&story).into_iter().collect(), story.aimed()));
    }
    let budget = history.header.rules.origin_budget;
    let limits_fills = summary.terms.iter().any(|it| it.term.measure() == Measure::Queries);
    let overfilled =
        summary.entries.iter().filter(|it| it.decides && it.result == Verdict::Lost && it.fills > budget);
    let overfilled: Vec<_> =
        overfilled.filter(|_| limits_fills).filter_map(|it| story.entry(&it.id)).collect();
    for entry in &overfilled {
        findings.extend(or_unknown(duplicates::causes(&story, entry), Some(entry)));
    }
    let was_never_refilled = never_filled_again(history).is_some();
    let has_hurt = harms.iter().any(|harm| !matches!(harm, Harm::Stale | Harm::Duplicates));
    if has_hurt || was_never_refilled {
        let found = failures::causes(&story, summary, was_never_refilled, !overfilled.is_empty());
        // A crowd at the database is enough to explain those who waited or failed.
        let is_explained = !overfilled.is_empty() || history.findings.iter().any(|it| it.harm.is_some());
        findings.extend(if is_explained { found } else { or_unknown(found, story.aimed()) });
    }
    findings.extend(history.findings.iter().filter(|finding| finding.harm.is_some()).cloned());

    for (root, effect) in FOLLOW_FROM {
        let has_root = findings.iter().any(|finding| finding.kind == root);
        findings.retain(|finding| !has_root || finding.kind != effect);
    }

    let mut causes: Vec<Cause> = Vec::new();
    for finding in or_unknown(findings, story.aimed()) {
        if causes.iter().all(|cause| cause.kind != finding.kind) {
            let entry = finding.entry.as_deref().and_then(|id| story.entry(id)).or(story.aimed());
            causes.push(Cause {
                kind: finding.kind,
                cure: cures::of(finding.kind, entry, &story),
                evidence: finding.evidence,
            });
        }
    }
    causes.sort_by_key(|cause| cause.kind == CauseKind::Unknown);
    causes
}
