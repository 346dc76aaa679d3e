//! Says what happened in one plain sentence.

use super::{foreign, outcome};
use crate::model::history::{History, Stream};
use crate::model::summary::{Outcome, Summary};
use crate::model::units::{count, duration, thousands};

pub fn sentence(history: &History, summary: &Summary) -> String {
    if let Some(doubt) = summary.doubts.first() {
        return format!("This run proves nothing, because {}.", doubt.problem);
    }
    let stale = match (summary.freshness.stale_reads, summary.freshness.max_stale_ms) {
        (Some(reads @ 1..), Some(most)) => {
            format!("; {} returned a replaced value, up to {} late", count(reads, "read"), duration(most))
        }
        _ => String::new(),
    };
    let joint = match summary.outcome {
        Some(Outcome::Degraded | Outcome::Duplicated) => "but",
        _ => "and",
    };
    match summary.outcome {
        None => format!("The origin was not watched, so there is no verdict; {}{stale}.", users(summary)),
        Some(Outcome::Protected) if foreign::applies(history) && history.header.instances <= 1 => format!(
            "{}, and {}; if this was one process, it cannot show the weakness of a per-process lock.",
            origin(history, summary),
            users(summary)
        ),
        Some(_) => format!("{}, {joint} {}{stale}.", origin(history, summary), users(summary)),
    }
}

fn origin(history: &History, summary: &Summary) -> String {
    let queries = summary.origin.queries.unwrap_or(0);
    let floor = if summary.origin.exact == Some(true) { "" } else { "at least " };
    let mut said = match queries {
        0 => "The origin ran no query".to_owned(),
        1 => format!("The origin ran {floor}1 query"),
        _ => format!("The origin ran {floor}{} queries", thousands(queries)),
    };
    match summary.origin.peak_concurrent {
        Some(most @ 2..) => said += &format!(", {} at once", thousands(most)),
        Some(1) if queries > 1 && floor.is_empty() => said += ", one at a time",
        _ => {}
    }
    if let Some(waiting) =
        summary.pool.peak_waiting.filter(|_| summary.pool.timeouts > Some(0)).filter(|most| *most > 0)
    {
        let pool = if history.header.instances > 1 { "a" } else { "the" };
        said += &format!(", with {} waiting for {pool} pool", count(waiting.into(), "request"));
    }
    if let Some(refused @ 1..) = summary.origin.refused {
        said += &format!(", refusing {}", count(refused, "connection"));
    }
    said
}

fn users(summary: &Summary) -> String {
    let all = count(summary.requests.scheduled, "request");
    if summary.requests.failed > 0 {
        let bystanders = match summary.bystander.failed {
            0 => String::new(),
            failed => format!(" ({} among them)", count(failed, "bystander")),
        };
        let lasting = if summary.recovered == Some(false) { ", with no recovery by the end" } else { "" };
        return format!("{} of {all} failed{bystanders}{lasting}", thousands(summary.requests.failed));
    }
    match (outcome::slowest_stream(summary), summary.herd.p99_ms) {
        (Some((stream, p99_ms)), _) if p99_ms > summary.slo_ms => {
            format!(
                "{} p99 of {} passed the {} limit, though none of {all} failed",
                owner(stream),
                duration(p99_ms),
                duration(summary.slo_ms)
            )
        }
        (_, Some(p99_ms)) => {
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
