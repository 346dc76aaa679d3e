//! Says what happened, and why that is the result, in plain words.

use super::{audit, outcome};
use crate::model::history::{Counting, Failure, History, Stream};
use crate::model::summary::{Checked, Outcome, Summary, Verdict};
use crate::model::units::{count, duration, thousands};

/// The reason of a run that applies.
pub fn reason(history: &History, summary: &Summary) -> String {
    if let Some(doubt) = summary.doubts.first() {
        return doubt.problem.clone();
    }
    if history.header.rules.counting == Counting::Relayed {
        return audit::account(history, summary);
    }
    let mut harms = Vec::new();
    let broken = summary.survival.iter().filter(|term| term.failed());
    for harm in broken.flat_map(|term| harm(history, summary, term)) {
        if !harms.contains(&harm) {
            harms.push(harm);
        }
    }
    if harms.is_empty() { account(history, summary) } else { harms.join(", and ") }
}

pub fn sentence(history: &History, summary: &Summary) -> String {
    let is_blind = history.header.rules.counting == Counting::Unseen && summary.outcome.is_none();
    match summary.result {
        Verdict::NotApplicable => format!("This scenario does not apply, because {}.", summary.reason),
        Verdict::Inconclusive if !is_blind => format!("This run proves nothing, because {}.", summary.reason),
        _ => {
            let mut said = account(history, summary) + ".";
            said[..1].make_ascii_uppercase();
            said
        }
    }
}

/// How a term was broken.
fn harm(history: &History, summary: &Summary, term: &Checked) -> Vec<String> {
    let field = term.requirement.split(['<', '>', '=', '!']).next().unwrap_or_default();
    let is_excess =
        term.requirement.contains('<') || term.requirement.ends_with("==0") || field == "origin.queries";
    let is_overrun = matches!(summary.outcome, Some(Outcome::Duplicated | Outcome::Stampede));
    let harms: Vec<Option<String>> = match field {
        "outcome" => vec![
            is_overrun.then(|| origin(history, summary)),
            failures(summary).or_else(|| slowness(summary)),
        ],
        "recovered" | "recovery_ms" if summary.recovered == Some(false) => {
            vec![Some("the service had not recovered by the end".into())]
        }
        "origin.queries" if is_excess => vec![Some(origin(history, summary))],
        "requests.failed" if is_excess => vec![failures(summary)],
        "freshness.stale_reads" | "freshness.max_stale_ms" if is_excess => vec![staleness(summary)],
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
    let is_one_process = header.rules.counting == Counting::Estimated && header.instances <= 1;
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
    let (queries, range) =
        (origin.at_most.or(origin.at_least).unwrap_or(0), origin.range().unwrap_or_default());
    let mut said = match queries {
        _ if history.header.rules.counting == Counting::Unseen => "the origin was not watched".into(),
        0 if origin.at_most.is_some() => "the origin ran no query".into(),
        0 => "no query is known to have run".into(),
        1 => format!("the origin ran {range} query"),
        _ => format!("the origin ran {range} queries"),
    };
    match origin.peak_concurrent {
        Some(most @ 2..) => said += &format!(", {} at once", thousands(most)),
        Some(1) if queries > 1 && origin.exact == Some(true) => said += ", one at a time",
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
    let (reads, most) = (summary.freshness.stale_reads?, duration(summary.freshness.max_stale_ms?));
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
