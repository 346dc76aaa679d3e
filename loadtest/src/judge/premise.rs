//! Whether the history shows what its scenario set out to test.
//!
//! Unprotected code gets away with one query if that query ends before the next request arrives, and any
//! lease holds if the query is shorter. A pass says something only where the hard case really came about.

use std::collections::HashMap;

use super::spans::{self, Span};
use super::{checker, requirements};
use crate::model::history::{Act, Doubt, History, Key, Micros, SECOND, Stream, millis};
use crate::model::premise::{Event, Premise};
use crate::model::scenario::FaultKind;
use crate::model::summary::Summary;
use crate::model::term::{Measure, Term};
use crate::model::units::{count, duration};

const CROWD: usize = 20;
/// A service may back off from a database that has failed, but for no longer.
const REFILLS_WITHIN: Micros = 7 * SECOND;
/// A read that was sent before a query began was held by it if both went on for this long.
/// Any less, and the read may only have been on its way.
const HELD: Micros = 50_000;
/// A lease starts a little before its query, and is found to have lapsed a little late.
const CLEARLY: f64 = 1.1;

pub fn doubts(history: &History, summary: &Summary) -> Vec<Doubt> {
    let rules = &history.header.rules;
    if rules.premise.is_empty() {
        // A total cannot show that a second reader met the query, so it takes a crowd.
        let implied = if rules.counting.by_totals() { crowd(history, summary) } else { lone_reader(history) };
        return implied.into_iter().collect();
    }
    let mut doubts: Vec<Doubt> =
        rules.premise.iter().filter_map(|text| doubt(text, history, summary)).collect();
    doubts.dedup();
    doubts
}

/// Why a scenario about a lease does not apply, if the subject takes none.
pub fn has_no_lease(history: &History) -> Option<String> {
    let is_about_one = history.header.rules.premise.iter().any(|it| it == Event::QueryOutlastsLease.name());
    (is_about_one && history.header.lease_ms.is_none()).then(|| "the service takes no lease".into())
}

fn doubt(text: &str, history: &History, summary: &Summary) -> Option<Doubt> {
    let header = &history.header;
    let event = match text.parse() {
        Ok(Premise::Event(event)) => event,
        Ok(Premise::Figure(term)) => {
            let checked = Some(requirements::as_measured(&term, summary)).filter(|checked| !checked.held)?;
            let problem = format!("the scenario needs {}", checked.broken());
            return Some(Doubt::new(problem, "give it the load and the settings that it was written for"));
        }
        Err(_) => return Some(Doubt::new(format!("the premise `{text}` is unknown"), "upgrade stampede")),
    };
    let longest_query = || tested(history).iter().map(|span| span.to - span.from).max();
    match event {
        Event::Miss => miss(history, summary),
        Event::Crowd => crowd(history, summary),
        Event::ReadsDuringFault => reads_during_fault(history),
        Event::MissDuringFault => miss_during_fault(history),
        Event::ReadersAfterFill => readers_after_fill(history),
        Event::ReadsAfterWrite => reads_after_write(history),
        Event::ReadsAfterOutage => reads_after_outage(history),
        Event::QueryOutlastsLease => {
            outlasts(("query", longest_query()), ("lease", header.lease_ms?), "raise --query-time")
        }
        Event::QueryOutlastsLockWait => outlasts(
            ("query", longest_query()),
            ("wait for the lock", header.lock_wait_ms?),
            "raise --query-time",
        ),
        Event::PauseOutlastsLease => outlasts(
            ("pause", pause(history).map(|(from, to)| to - from)),
            ("lease", header.lease_ms?),
            "shorten the lease",
        ),
        Event::OutageOutlastsPatience => outage_outlasts(history, header.patience_ms?),
        Event::RestAtThaw => rest_at_thaw(history),
        Event::PoolsExceedLimit => {
            let wanted = header.pool_size? * u32::from(header.instances);
            let limit = header.max_connections?;
            let problem = format!("the pools' {wanted} connections fit within Postgres's {limit}");
            (wanted <= limit).then(|| Doubt::new(problem, "raise --pool or --instances"))
        }
    }
}

/// The queries that were not over before the first fault.
fn tested(history: &History) -> Vec<Span> {
    let mut spans = spans::of_queries(history);
    spans.retain(|span| {
        history.faults.first().is_none_or(|fault| fault.kind == "stall" || span.to >= fault.at)
    });
    spans
}

fn miss(history: &History, summary: &Summary) -> Option<Doubt> {
    let (problem, remedy) = match history.header.rules.counting.by_totals() {
        true if summary.origin.queries > Some(0) => return None,
        true => (
            "no query matched while the load ran",
            "check that the miss empties every layer of the cache, and that what is counted is the cached query",
        ),
        _ if !tested(history).is_empty() => return None,
        _ => ("the entry never had to be loaded", "let it expire or be removed during the run"),
    };
    Some(Doubt::new(problem, remedy))
}

fn crowd(history: &History, summary: &Summary) -> Option<Doubt> {
    if let Some(doubt) = miss(history, summary) {
        return Some(doubt);
    }
    let largest = largest_crowd(history);
    let problem = match largest {
        Some(CROWD..) => return None,
        Some(0) => format!("no request met the origin query ({CROWD} are needed)"),
        Some(few) => {
            format!("only {} met the origin query ({CROWD} are needed)", count(few as u64, "request"))
        }
        None => format!("the origin query ended too soon to see {CROWD} requests meet it"),
    };
    let remedy = match (history.header.rules.counting.by_totals(), history.header.stall_ms, largest) {
        (true, None, _) => "slow the query with --stall TABLE, or raise --users or --rate",
        (true, Some(_), None) => {
            "the lock did not hold it: name a table that it reads, match within its first 1,000 bytes, \
             and let nothing refill the entry before the herd lands"
        }
        (true, ..) => "raise --users or --rate, or shorten --window",
        _ => "raise --users, --rate or --query-time",
    };
    Some(Doubt::new(problem, remedy))
}

/// The most reads of one key that arrived during a query for it, or were already waiting and went on waiting.
fn largest_crowd(history: &History) -> Option<usize> {
    let mut times = HashMap::<Key, (Vec<Micros>, Vec<Micros>)>::new();
    for read in history.reads() {
        let (sends, ends) = times.entry(read.key).or_default();
        sends.push(read.sent);
        // From here on, too little of the read is left for a query to hold it.
        ends.push((read.done - HELD).max(read.sent));
    }
    times.values_mut().flat_map(|(sends, ends)| [sends, ends]).for_each(|times| times.sort_unstable());
    let before = |times: &[Micros], time| times.partition_point(|earlier| *earlier < time);
    let crowd = |span: &Span| {
        let Some((sends, ends)) = times.get(&span.key) else { return 0 };
        let gone = if span.to - span.from >= HELD { ends } else { sends };
        before(sends, span.to).saturating_sub(before(gone, span.from))
    };
    tested(history).iter().map(crowd).max()
}

/// Any code gets away with a miss that only one reader meets. Faults and writes test something else.
fn lone_reader(history: &History) -> Option<Doubt> {
    let [query] = &history.queries[..] else { return None };
    let only_reads =
        history.faults.is_empty() && history.requests.iter().all(|it| it.stream != Stream::Write);
    let met = history
        .reads()
        .filter(|read| read.done >= query.start && query.end.is_none_or(|end| read.sent <= end));
    (history.header.rules.counting.reads_log() && only_reads && met.count() < 2).then(|| {
        Doubt::new(
            "no second read arrived while the origin query ran, so nothing was put to the test",
            "raise --users, --rate or --query-time, or shorten --window",
        )
    })
}

/// Each fault's kind, when it struck, and when it was repaired or the run ended.
fn outages(history: &History) -> impl Iterator<Item = (&str, Micros, Micros)> {
    history.faults.iter().filter(|fault| !fault.repair).map(|fault| {
        let repair = history.faults.iter().find(|it| it.repair && it.kind == fault.kind && it.at >= fault.at);
        (&*fault.kind, fault.at, repair.map_or_else(|| history.end(), |repair| repair.at))
    })
}

fn pause(history: &History) -> Option<(Micros, Micros)> {
    outages(history)
        .find(|(kind, ..)| *kind == FaultKind::FreezeHolder.name())
        .map(|(_, from, to)| (from, to))
}

/// A service that only waits for its server to return must be caught out, by a read that came early enough.
fn outage_outlasts(history: &History, patience_ms: f64) -> Option<Doubt> {
    let is_outage = |kind: &str| FaultKind::ALL.iter().any(|known| known.is_outage() && known.name() == kind);
    let is_repaired = |kind: &str| history.faults.iter().any(|fault| fault.repair && fault.kind == kind);
    let longest_wait = |(_, from, to)| {
        let sends = history.reads().map(|read| read.sent).filter(|sent| (from..to).contains(sent));
        sends.min().map_or(0, |first| to - first)
    };
    let ended = outages(history).filter(|(kind, ..)| is_outage(kind) && is_repaired(kind));
    let wait_ms = millis(ended.map(longest_wait).min()?);
    let problem = format!(
        "a user could have waited out the outage in {}, and the terms allow {}",
        duration(wait_ms),
        duration(patience_ms)
    );
    (wait_ms <= patience_ms)
        .then(|| Doubt::new(problem, "lengthen the outage, or lower the terms' limit or --timeout"))
}

/// A write or a fill that ends after the thaw replaces whatever the frozen holder then stores, and so hides it.
fn rest_at_thaw(history: &History) -> Option<Doubt> {
    let (frozen, thawed) = pause(history)?;
    let spans_thaw = |from: Micros, to: Micros| (frozen..thawed).contains(&from) && to > thawed;
    // A write may block on the frozen holder's lock. That is no fault if the readers are blocked too, and came after it.
    let may_have_queued = |sent| history.reads().filter(|it| it.sent < sent && it.done > thawed).count() > 1;
    let goes_on = history.reads().any(|it| it.failure.is_none() && it.sent >= frozen && it.done < thawed);
    let mut waiting =
        history.requests.iter().filter(|it| it.stream == Stream::Write && spans_thaw(it.sent, it.done));
    let writes = waiting.any(|write| goes_on || may_have_queued(write.sent));
    let fills = history.queries.iter().any(|it| spans_thaw(it.start, it.end.unwrap_or(Micros::MAX)));
    let problem =
        "a write or another fill was still under way at the thaw, and would have hidden a stale value";
    (fills || writes)
        .then(|| Doubt::new(problem, "give the service more workers, or the entry a longer life"))
}

fn reads_during_fault(history: &History) -> Option<Doubt> {
    let during = |(_, from, to)| history.reads().filter(|read| (from..to).contains(&read.sent)).count();
    let fewest = outages(history).map(during).min().unwrap_or(0);
    let problem = format!("only {} came during the fault ({CROWD} are needed)", count(fewest as u64, "read"));
    (fewest < CROWD).then(|| Doubt::new(problem, "raise --users or --rate"))
}

/// The service tried the origin, whether or not that let it in.
fn miss_during_fault(history: &History) -> Option<Doubt> {
    let tries = || history.refusals.iter().chain(history.queries.iter().map(|query| &query.start));
    let problem = "the service never tried Postgres during the fault, so its entry had not expired";
    (is_only_read(history)
        || !outages(history).any(|(_, from, to)| tries().any(|at| (from..to).contains(at))))
    .then(|| Doubt::new(problem, "check that --fresh-for is the whole time for which an entry is fresh"))
}

/// Whether Redis had the aimed entry all along, and nothing was done about it. A refusal was then a pool's or a listener's.
fn is_only_read(history: &History) -> bool {
    let aimed = history.entries.iter().find(|entry| entry.is_aimed).map(|entry| &entry.id);
    let mapped = history.mapped.iter().find(|entry| Some(&entry.id) == aimed && !entry.is_in_memory);
    let mut own = history.operations.iter().filter(|it| it.entry.as_ref() == aimed);
    mapped.is_some() && own.all(|it| it.act == Act::Hit)
}

/// Says so if the entry had expired during an outage, and readers went on asking long after it with no fill.
pub fn never_filled_again(history: &History) -> Option<String> {
    let expects_one = history.header.rules.premise.iter().any(|it| it == Event::MissDuringFault.name());
    let repaired = history.faults.iter().rfind(|fault| fault.repair)?.at;
    let asked_for = history.reads().map(|read| read.sent - repaired).max()?;
    let has_none = tested(history).is_empty() && miss_during_fault(history).is_none();
    (expects_one && has_none && asked_for >= REFILLS_WITHIN).then(|| {
        format!("the entry had not been filled again {} after the outage", duration(millis(asked_for)))
    })
}

/// A reader's own fill could store the new value over what the first one left, before anyone saw that.
fn readers_after_fill(history: &History) -> Option<Doubt> {
    let readers = history.reads().filter(|read| read.stream == Stream::Steady).map(|read| read.sent).min()?;
    let problem = "the first fill was still running when the steady readers came";
    (history.queries.first()?.end.is_none_or(|end| end > readers)).then(|| {
        Doubt::new(problem, "stop other work on this machine, or give --health a path that warms the service")
    })
}

fn reads_after_write(history: &History) -> Option<Doubt> {
    let mut written = HashMap::new();
    for write in history.requests.iter().filter(|it| it.stream == Stream::Write && it.failure.is_none()) {
        written.entry(write.key).or_insert(write.done);
    }
    let mut answered = history.reads().filter(|read| read.failure.is_none());
    let problem = "no read was answered a second or more after a write, so no stale value could show";
    (!answered.any(|read| written.get(&read.key).is_some_and(|at| read.sent > at + SECOND)))
        .then(|| Doubt::new(problem, "raise --rate"))
}

/// A write that was refused promises nothing. After one that was taken, readers must have stayed for as long as the terms allow.
fn reads_after_outage(history: &History) -> Option<Doubt> {
    let Some((write, over)) = checker::write_in_outage(history) else {
        return Some(Doubt::new("no write was sent while Redis was out", "give the scenario one"));
    };
    let terms = Term::all(&history.header.rules.survive).filter(|term| term.measure() == Measure::Freshness);
    let allowed = terms.filter_map(|term| term.ceiling()).fold(0.0, f64::max);
    let is_seen = history.reads().any(|read| read.failure.is_none() && millis(read.sent - over) > allowed);
    let problem =
        format!("no read was answered {} after the outage, so no stale value could show", duration(allowed));
    (write.failure.is_none() && !is_seen).then(|| Doubt::new(problem, "raise --rate"))
}

fn outlasts(
    (what, took): (&str, Option<Micros>),
    (limit, limit_ms): (&str, f64),
    remedy: &str,
) -> Option<Doubt> {
    let took_ms = millis(took.unwrap_or(0));
    let took = duration(took_ms);
    let lasts = duration(limit_ms);
    let problem = format!("the {what} took {took}, so it did not clearly outlast the {limit} of {lasts}");
    (took_ms < CLEARLY * limit_ms).then(|| Doubt::new(problem, remedy))
}
