//! The likely cause of a loss, and the kind of cure. It is inferred from outside, so it is no finding.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Harm, fault, had_miscoded_answers, harms};
use crate::judge::premise::never_filled_again;
use crate::model::history::History;
use crate::model::scenario::FaultKind;
use crate::model::summary::{Summary, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Advice {
    pub cause: &'static str,
    pub cure: &'static str,
}

const SHARED_LOCK: &str = "Take one lock for each key in Redis, look in the cache again once it is held, and have \
    the other readers wait for the value.";
const FENCE: &str = "Fence the store: have each write move a version on, and store a fill only if the version is \
    still the one that it started with.";
const RENEW: &str = "Use a short lease that the holder renews while it loads, and have waiters try for the lock \
    again as they wait.";
const FALL_BACK: &str = "Give Redis calls a timeout well under a second, treat an error as a miss, and let each \
    process load a key once and keep it in memory until Redis is back.";

pub fn advise(history: &History, summary: &Summary) -> Vec<Advice> {
    let had = |kind| fault(history, kind).is_some();
    let redis_out = had(FaultKind::KillRedis) || had(FaultKind::FreezeRedis);
    let writes_never_invalidate = history.old_after_plain_write_ms.is_some();
    let mut harms = harms(summary);
    harms.extend((writes_never_invalidate && !harms.contains(&Harm::Stale)).then_some(Harm::Stale));
    let mut losers = summary.entries.iter().filter(|entry| entry.decides && entry.result == Verdict::Lost);
    let has_other_duplicates = losers.any(|entry| entry.fills > history.header.rules.origin_budget)
        && !harms.contains(&Harm::Duplicates);
    let has_duplicates = harms.contains(&Harm::Duplicates) || has_other_duplicates;
    let advise = |harm: &Harm| {
        let (cause, cure) = match harm {
            Harm::Stale if writes_never_invalidate => (
                "A write leaves the cached entry as it is.",
                "Invalidate the entry after the commit, or say with --stale-ok how long an old value may be served.",
            ),
            Harm::Stale if history.faults.iter().all(|it| it.kind != FaultKind::FreezeHolder.name()) => (
                "A fill that read the data before the write stored it after the write's invalidation.",
                FENCE,
            ),
            Harm::Stale => (
                "A fill that began before the write was stored after it. A lock does not stop a holder that was paused.",
                FENCE,
            ),
            Harm::Wrong if had_miscoded_answers(history) => (
                "Answers are not compressed as their Content-Encoding says.",
                "Cache a body together with its Content-Encoding, or cache it before it is compressed.",
            ),
            Harm::Wrong => (
                "Readers who do not get the value are answered with an empty or partial body, as if all were well.",
                "Have them wait for the value, or serve the previous one.",
            ),
            Harm::Duplicates if redis_out => {
                ("Without Redis, nothing stops each request from running the query.", FALL_BACK)
            }
            Harm::Duplicates => duplicates(history, summary),
            Harm::Failures if had(FaultKind::KillRedis) => {
                ("An error from Redis fails the request.", FALL_BACK)
            }
            Harm::Failures | Harm::Slow if had(FaultKind::StopPostgres) => (
                "Once the entry has expired, there is nothing to serve while the query fails.",
                "Keep an entry past its expiry, and serve it while a refresh fails (stale-if-error).",
            ),
            // The crowd at the database explains these.
            Harm::Failures | Harm::Slow | Harm::Retries if has_duplicates && !had(FaultKind::FreezeRedis) => {
                return None;
            }
            Harm::Failures | Harm::Slow if redis_out => {
                ("Requests wait for a Redis that does not answer, or fail with it.", FALL_BACK)
            }
            Harm::Failures | Harm::Slow if had(FaultKind::KillHolder) || had(FaultKind::FreezeHolder) => {
                ("Waiters wait for a holder that is gone until its lease runs out, or give up.", RENEW)
            }
            Harm::Failures | Harm::Retries => (
                "Readers who find the lock taken are refused, or give up before the query ends.",
                "Have them wait longer than the slowest query, or serve the previous value meanwhile.",
            ),
            Harm::Slow => (
                "Waiters learn late that the value is there, or take the lock in turn.",
                "Poll more often or wake them with a message, and let them read without the lock.",
            ),
        };
        Some(Advice { cause, cure })
    };
    let mut advice: Vec<Advice> = harms.iter().filter_map(advise).collect();
    if has_other_duplicates && summary.entries.len() > 1 {
        advice.push(Advice { cause: "Several requests that miss an entry each fill it.", cure: SHARED_LOCK });
    }
    if never_filled_again(history).is_some() {
        let cure = "Free the lock when a fill fails, store nothing in its place, and try again within a few seconds.";
        advice.push(Advice {
            cause: "A fill that failed left something that keeps later ones from starting.",
            cure,
        });
    }
    advice.dedup_by_key(|advice| advice.cure);
    advice
}

/// How the queries lie in time tells a missing lock from one that is too narrow, too short or not checked.
fn duplicates(history: &History, summary: &Summary) -> (&'static str, &'static str) {
    let queries = &history.queries;
    let first = queries.first().map_or((0, 0), |first| (first.start, first.end.unwrap_or(i64::MAX)));
    let early: Vec<_> =
        queries.iter().filter(|query| query.start - first.0 < (first.1 - first.0) / 4).collect();
    let instances: BTreeSet<_> = early.iter().map(|query| query.instance).collect();
    if summary.origin.peak_concurrent <= Some(1) {
        (
            "The queries ran in turn: each waiter loads again once it has the lock, or refreshes are queued.",
            "Look in the cache again after taking the lock, and queue one refresh for each key.",
        )
    } else if early.len() == 1 && fault(history, FaultKind::KillHolder).is_some() {
        (
            "When the holder died, its waiters all ran the query.",
            "Have waiters compete for the lock again, so that one takes over.",
        )
    } else if early.len() == 1 {
        ("The lease ran out, or waiters gave up, while the first query was still running.", RENEW)
    } else if early.len() == instances.len() {
        (
            "Each instance runs the query for itself: it serves one request at a time, or has a lock that holds \
            within one process only.",
            SHARED_LOCK,
        )
    } else {
        ("Nothing stops every request that misses from running the query.", SHARED_LOCK)
    }
}
