//! An audit's account of what was done and what was seen. The result itself comes from the rules of evidence.

mod causes;

use std::collections::BTreeMap;

pub use causes::{causes, stale_entry};

use crate::model::history::{
    Act, Failure, History, MISCODED, MarkKind, Micros, REPEATED, Request, SECOND, Stream, millis,
};
use crate::model::scenario::FaultKind;
use crate::model::summary::Summary;
use crate::model::term::{Measure, Term};
use crate::model::units::{count, duration, thousands};

/// The ways in which a scenario's terms are broken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    Stale,
    Duplicates,
    Wrong,
    Failures,
    Retries,
    Slow,
}

fn harms(summary: &Summary) -> Vec<Harm> {
    let is_mostly_wrong = 2 * summary.requests.failures[&Failure::WrongAnswer] > summary.requests.failed;
    let of_term = |term: &Term| match term.measure() {
        Measure::Freshness => Some(Harm::Stale),
        Measure::Queries => Some(Harm::Duplicates),
        Measure::Failures if is_mostly_wrong => Some(Harm::Wrong),
        Measure::Failures => Some(Harm::Failures),
        Measure::Retries => Some(Harm::Retries),
        Measure::Latency if term.parts().1 == "max_ms" => Some(Harm::Slow),
        _ => None,
    };
    // A term that is no ceiling is a user's own, and is quoted as it is.
    let ceilings = summary.broken().map(|it| &it.term).filter(|term| term.ceiling().is_some());
    let mut harms: Vec<Harm> = ceilings.filter_map(of_term).collect();
    harms.sort();
    harms.dedup();
    // Users who timed out were slow too.
    let has_timeouts = harms.contains(&Harm::Failures) && summary.requests.failures[&Failure::Timeout] > 0;
    harms.retain(|harm| !(has_timeouts && *harm == Harm::Slow));
    harms
}

/// Whether queries began well after the last answer, when no request can have asked for them.
/// A request whose user gave up may still be queued in the service, so then this cannot be told.
pub fn queries_by_itself(history: &History) -> bool {
    if history.requests.iter().any(|request| request.failure == Some(Failure::Timeout)) {
        return false;
    }
    let last_answer = history.requests.iter().map(|request| request.done).max().unwrap_or(0);
    history.queries.iter().any(|query| query.start > last_answer + SECOND / 2)
}

pub fn had_miscoded_answers(history: &History) -> bool {
    history.notes.iter().any(|note| note.starts_with(MISCODED))
}

/// What was done and what was seen, in one sentence without its capital or stop.
pub(super) fn account(history: &History, summary: &Summary) -> String {
    if let Some(users) = history.faults.iter().find(|fault| fault.kind == FaultKind::OtherUsers.name()) {
        let harms: Vec<&str> =
            history.findings.iter().filter_map(|finding| finding.harm.as_deref()).collect();
        let fine = || format!("{}, and each got what an empty cache gives them", users.label);
        return if harms.is_empty() { fine() } else { harms.join("; ") };
    }
    let seen = harm(history, summary).or_else(|| refused_write(history)).unwrap_or_else(|| {
        let slowest = duration(summary.requests.max_ms.unwrap_or_default());
        match summary.freshness.max_stale_ms.filter(|_| summary.write.scheduled > 0) {
            Some(0.0) => "no later read returned the old value".into(),
            Some(late) => format!("the old value was gone {} after the write", duration(late)),
            None if summary.requests.failed > 0 => {
                format!("{} ran, and {}", queries(summary), failures(history))
            }
            None if summary.requests.caught > 0 => {
                format!(
                    "{} ran, with every user of the other instances answered within {slowest}",
                    queries(summary)
                )
            }
            None => format!("{} ran, with every user answered within {slowest}", queries(summary)),
        }
    });
    format!("{}, and {seen}", cause(history, summary))
}

fn cause(history: &History, summary: &Summary) -> String {
    let trigger = history.mark(MarkKind::Trigger).unwrap_or(0);
    let lasting = |(at, repaired): (Micros, Option<Micros>)| {
        repaired.map_or(String::new(), |repaired| format!(" for {}", duration(millis(repaired - at))))
    };
    let since = |(at, _): (Micros, _)| format!("{:.1} s", millis(at - trigger) / 1000.0);
    let of = |kind| history.fault(kind);
    let writes = history.writes().count() as u64;
    let done = [
        of(FaultKind::KillHolder).map(|when| format!("the holder was killed at {}", since(when))),
        of(FaultKind::FreezeHolder).map(|when| format!("the holder was frozen{}", lasting(when))),
        of(FaultKind::KillRedis).map(|when| format!("Redis was away{}", lasting(when))),
        of(FaultKind::FreezeRedis).map(|when| format!("Redis hung{}", lasting(when))),
        of(FaultKind::StopPostgres).map(|when| format!("Postgres was away{}", lasting(when))),
        of(FaultKind::InvalidateAll).map(|when| format!("the cache was emptied at {}", since(when))),
        of(FaultKind::CutConnections).map(|_| "the connections to Redis and Postgres were cut".into()),
        of(FaultKind::CallerLeaves)
            .map(|when| format!("the user who started the fill left at {}", since(when))),
        of(FaultKind::Write).map(|when| {
            match history.faults.iter().filter(|it| it.kind == FaultKind::Write.name()).count() {
                _ if write_outlasted_freeze(history) => format!("a write waited for it from {}", since(when)),
                1 if refused_write(history).is_some() => format!("a write came at {}", since(when)),
                1 => format!("the data changed at {}", since(when)),
                _ => format!("{} came in turn", count(writes, "write")),
            }
        }),
        of(FaultKind::RacingWrite).map(|(at, _)| match raced_fill_outlasted_write(history, at) {
            true => "a write landed inside a fill".into(),
            false => "a write that was sent during a fill ended after it".into(),
        }),
    ];
    let done = done.into_iter().flatten().collect::<Vec<_>>();
    let header = &history.header;
    match header.lease_ms.zip(header.query_ms) {
        _ if !done.is_empty() => done.join(", "),
        Some((lease, query)) if query > lease => {
            format!("the query took {} under a lease of {}", duration(query), duration(lease))
        }
        _ => format!(
            "{} met the {}",
            count(summary.herd.scheduled + summary.steady.scheduled, "user"),
            header.trigger
        ),
    }
}

/// Says so if no write was acknowledged.
fn refused_write(history: &History) -> Option<String> {
    let write = history.writes().last().filter(|_| history.writes().all(|write| write.failure.is_some()))?;
    let how = write.status.map_or("got no answer".into(), |status| format!("got status {status}"));
    let is_committed = history.operations.iter().any(|operation| operation.act == Act::Commit);
    Some(format!(
        "it {how}, so its user was not told that it was made{}",
        if is_committed { ", though it was" } else { "" }
    ))
}

fn write_outlasted_freeze(history: &History) -> bool {
    let Some((_, Some(thawed))) = history.fault(FaultKind::FreezeHolder) else { return false };
    history.requests.iter().any(|it| it.stream == Stream::Write && (it.sent..it.done).contains(&thawed))
}

fn raced_fill_outlasted_write(history: &History, struck: Micros) -> bool {
    let write = history.requests.iter().find(|it| it.stream == Stream::Write && it.sent >= struck);
    let mut raced = history.queries.iter().filter(|query| query.start <= struck);
    write.is_some_and(|write| raced.any(|query| query.end.is_none_or(|end| end >= write.done)))
}

fn queries(summary: &Summary) -> String {
    match summary.origin.range().unwrap_or_default().as_str() {
        "0" => "no query".into(),
        one @ ("1" | "at least 1") => format!("{one} query"),
        many => format!("{many} queries"),
    }
}

/// The broken terms in words, if any are.
pub fn harm(history: &History, summary: &Summary) -> Option<String> {
    let words = |harm: Harm| match harm {
        Harm::Stale if summary.broken().any(|it| it.term.parts().1 == "stale_after_outage_ms") => {
            let late = duration(summary.freshness.stale_after_outage_ms.unwrap_or_default());
            format!("the old value was still served {late} after Redis was back")
        }
        Harm::Stale => {
            let late = duration(summary.freshness.max_stale_ms.unwrap_or_default());
            format!("the old value was still served {late} after the write")
        }
        Harm::Duplicates => {
            format!(
                "{} ran where {} would do",
                queries(summary),
                thousands(history.header.rules.origin_budget)
            )
        }
        Harm::Wrong | Harm::Failures => failures(history),
        Harm::Retries => format!("users retried {}", count(summary.requests.retries, "time")),
        Harm::Slow => format!("users waited up to {}", duration(summary.requests.max_ms.unwrap_or_default())),
    };
    let mut said: Vec<String> = harms(summary).into_iter().map(words).collect();
    if said.is_empty() {
        said.extend(summary.broken().map(|term| format!("it broke {}", term.broken())));
    }
    (!said.is_empty()).then(|| said.join("; "))
}

fn failures(history: &History) -> String {
    let fate = |request: &Request| match (request.failure?, request.status) {
        (Failure::Timeout, _) => Some("waited until they timed out".to_owned()),
        (Failure::WrongAnswer, _) if history.notes.iter().any(|note| note.contains(REPEATED)) => {
            Some("got an answer with repeated rows".into())
        }
        (Failure::WrongAnswer, _) => Some("got an answer without its data".into()),
        (_, Some(status)) => Some(format!("got status {status}")),
        _ => Some("lost their connection".into()),
    };
    let mut fates = BTreeMap::<String, u64>::new();
    for fate in history.requests.iter().filter(|request| !request.caught).filter_map(fate) {
        *fates.entry(fate).or_default() += 1;
    }
    let fates: Vec<_> =
        fates.iter().map(|(fate, users)| format!("{} {fate}", count(*users, "user"))).collect();
    fates.join(", ")
}
