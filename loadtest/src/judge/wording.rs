//! Says what happened, and why that is the result, in plain words.

use super::{audit, outcome};
use crate::model::history::{Failure, History, Stream};
use crate::model::scenario::FaultKind;
use crate::model::summary::{Checked, Outcome, Summary};
use crate::model::term::Measure;
use crate::model::units::{count, duration, thousands};

/// The reason of a run that applies.
pub fn reason(history: &History, summary: &Summary) -> String {
    if let Some(doubt) = summary.doubts.first() {
        return doubt.problem.clone();
    }
    // With a record of each query and a budget for them all, the queries can be set against what was done.
    let counting = history.header.rules.counting;
    if (counting.by_records() && counting.limits_total()) || history.fault(FaultKind::OtherUsers).is_some() {
        return audit::account(history, summary);
    }
    let mut harms = Vec::new();
    for harm in summary.broken().flat_map(|term| harm(history, summary, term)) {
        if !harms.contains(&harm) {
            harms.push(harm);
        }
    }
    if harms.is_empty() { account(history, summary) } else { harms.join(", and ") }
}

/// How a term was broken.
fn harm(history: &History, summary: &Summary, term: &Checked) -> Vec<String> {
    let is_excess = term.term.ceiling().is_some();
    let harms = match (term.term.measure(), term.term.parts()) {
        (Measure::Outcome, _) => vec![
            summary.is_overrun().then(|| origin(history, summary)),
            failures(summary).or_else(|| slowness(summary)),
        ],
        (Measure::Recovered | Measure::RecoveryTime, _) if summary.recovered == Some(false) => {
            vec![Some("the service had not recovered by the end".into())]
        }
        (Measure::Queries, _) => vec![Some(origin(history, summary))],
        (_, ("requests", "failed")) if is_excess => vec![failures(summary)],
        (_, ("freshness", "stale_reads" | "max_stale_ms" | "stale_after_outage_ms")) if is_excess => {
            vec![staleness(summary)]
        }
        _ => Vec::new(),
    };
    let harms: Vec<String> = harms.into_iter().flatten().collect();
    if harms.is_empty() { vec![format!("it broke {}", term.broken())] } else { harms }
}

fn account(history: &History, summary: &Summary) -> String {
    let header = &history.header;
    let joint =
        if matches!(summary.outcome, Some(Outcome::Degraded | Outcome::Duplicated)) { "but" } else { "and" };
    let stale = staleness(summary).map(|stale| format!("; {stale}")).unwrap_or_default();
    let is_one_process = header.rules.counting.by_totals() && header.instances <= 1;
    let caveat = match summary.outcome {
        Some(Outcome::Protected) if is_one_process => {
            "; if this was one process, it cannot show the weakness of a per-process lock"
        }
        _ => "",
    };
    format!("{}, {joint} {}{stale}{caveat}", origin(history, summary), users(summary))
}

fn origin(history: &History, summary: &Summary) -> String {
    let Summary { origin, pool, .. } = summary;
    let queries = origin.at_most.or(origin.at_least).unwrap_or(0);
    let range = origin.range().unwrap_or_default();
    let mut said = match queries {
        _ if !history.header.rules.counting.sees_origin() => "the origin was not watched".into(),
        0 if origin.at_most.is_some() => "the origin ran no query".into(),
        0 => "no query is known to have run".into(),
        1 => format!("the origin ran {range} query"),
        _ => format!("the origin ran {range} queries"),
    };
    match origin.peak_concurrent {
        Some(most @ 2..) => said += &format!(", {} at once", thousands(most)),
        Some(1) if queries > 1 && history.is_counted_exactly() => said += ", one at a time",
        _ => {}
    }
    if let Some(waiting) = pool.peak_waiting.filter(|most| pool.timeouts > Some(0) && *most > 0) {
        let pool = if history.header.instances > 1 { "a" } else { "the" };
        said += &format!(", with {} waiting for {pool} pool", count(waiting.into(), "request"));
    }
    if let Some(refused @ 1..) = origin.refused {
        said += &format!(", refusing {}", count(refused, "connection"));
    }
    said
}

fn staleness(summary: &Summary) -> Option<String> {
    let reads = summary.freshness.stale_reads?;
    let most = duration(summary.freshness.max_stale_ms?);
    (reads > 0).then(|| format!("{} returned a replaced value, up to {most} late", count(reads, "read")))
}

fn failures(summary: &Summary) -> Option<String> {
    let all = &summary.requests;
    let among = match (all.failures[&Failure::WrongAnswer], summary.bystander.failed) {
        (0, 0) => String::new(),
        (0, failed) => format!(" ({} among them)", count(failed, "bystander")),
        (wrong, _) => format!(" ({} with a success status but without the data)", thousands(wrong)),
    };
    (all.failed > 0)
        .then(|| format!("{} of {} failed{among}", thousands(all.failed), count(all.scheduled, "request")))
}

fn slowness(summary: &Summary) -> Option<String> {
    let (stream, p99_ms) = outcome::slowest_stream(summary).filter(|(_, p99_ms)| *p99_ms > summary.slo_ms)?;
    Some(format!(
        "{} p99 of {} passed the {} limit",
        owner(stream),
        duration(p99_ms),
        duration(summary.slo_ms)
    ))
}

fn users(summary: &Summary) -> String {
    let all = count(summary.requests.scheduled, "request");
    match (failures(summary), slowness(summary), summary.herd.p99_ms) {
        (Some(failures), ..) if summary.recovered == Some(false) => {
            failures + ", with no recovery by the end"
        }
        (Some(failures), ..) => failures,
        (_, Some(slowness), _) => format!("{slowness}, though none of {all} failed"),
        (.., Some(p99_ms)) => {
            format!("none of {all} failed, with 99% of the herd answered within {}", duration(p99_ms))
        }
        _ => format!("none of {all} failed"),
    }
}

fn owner(stream: Stream) -> &'static str {
    match stream {
        Stream::Herd => "the herd's",
        Stream::Steady => "the steady readers'",
        Stream::Bystander => "the bystanders'",
        Stream::Write => "the writers'",
    }
}
