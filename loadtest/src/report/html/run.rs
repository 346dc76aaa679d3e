//! The report of one run.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::model::history::{Failure, History, Stream, millis};
use crate::model::summary::Summary;
use crate::model::units::{duration, thousands};
use crate::report::chart::{distribution, timelines};
use crate::report::figures::{figures, streams};

/// One of the numbers that the page opens with.
#[derive(Serialize)]
struct Headline {
    label: &'static str,
    value: String,
    detail: String,
    bad: bool,
}

pub fn render(history: &History, summary: &Summary) -> Result<String> {
    let faults: Vec<_> = history.faults.iter().map(|fault| (millis(fault.at), &fault.label)).collect();
    let headlines = [origin, failed, latency, pool, recovery, bystanders, median];
    let context = json!({
        "summary": summary,
        "sentence": crate::report::sentence(summary),
        "terms": crate::report::own_terms(summary),
        "header": history.header,
        "name": crate::report::given_name(&history.header),
        "started": started(history.header.epoch_us),
        "headlines": headlines.iter().filter_map(|headline| headline(summary)).take(5).collect::<Vec<_>>(),
        "timelines": timelines(history, summary),
        "distribution": distribution(history, summary.slo_ms),
        "streams": streams(summary),
        "causes": causes(history),
        "figures": figures(summary),
        "faults": faults,
    });
    super::page("run.html", context)
}

fn started(epoch_us: i64) -> Option<String> {
    // humantime panics past the year 9999.
    let seconds = u64::try_from(epoch_us / 1_000_000).ok().filter(|s| (1..200_000_000_000).contains(s))?;
    let time =
        humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds));
    Some(time.to_string().replace('T', " ").replace('Z', " UTC"))
}

fn origin(summary: &Summary) -> Option<Headline> {
    let at_once = summary.origin.peak_concurrent.filter(|most| *most > 1);
    let at_rest = summary.query_ms.map(|ms| format!("{} at rest", duration(ms)));
    let how = if summary.origin.is_estimate() { "not an exact count" } else { "no more and no fewer" };
    Some(Headline {
        label: "Origin queries",
        value: summary.origin.range()?.replace("at least", "≥"),
        detail: at_once.map(|most| format!("{} at once", thousands(most))).or(at_rest).unwrap_or(how.into()),
        bad: summary.is_overrun(),
    })
}

fn failed(summary: &Summary) -> Option<Headline> {
    let all = &summary.requests;
    (all.scheduled > 0).then(|| Headline {
        label: "Failed requests",
        value: thousands(all.failed),
        detail: match all.caught {
            0 => format!("of {}", thousands(all.scheduled)),
            caught => {
                format!("of {}; {} more were caught in a fault", thousands(all.scheduled), thousands(caught))
            }
        },
        bad: all.failed > 0,
    })
}

fn latency(summary: &Summary) -> Option<Headline> {
    let labels = ["Herd p99", "Readers' p99", "Bystanders' p99", "Writers' p99"];
    let p99s = || {
        labels
            .into_iter()
            .zip(Stream::ALL)
            .filter_map(|(label, of)| Some((label, summary.stream(of).p99_ms?)))
    };
    // A herd that was spared must not hide a stream that was not.
    let (label, p99_ms) = p99s().find(|(_, p99_ms)| *p99_ms > summary.slo_ms).or_else(|| p99s().next())?;
    let detail = format!("the SLO is {}", duration(summary.slo_ms));
    Some(Headline { label, value: duration(p99_ms), detail, bad: p99_ms > summary.slo_ms })
}

fn pool(summary: &Summary) -> Option<Headline> {
    Some(Headline {
        label: "Pool at its fullest",
        value: format!("{} of {}", summary.pool.peak_in_use?, summary.pool.size?),
        detail: match summary.pool.peak_waiting? {
            0 => "none waiting".into(),
            most => format!("up to {} waiting", thousands(most.into())),
        },
        bad: summary.pool.timeouts > Some(0),
    })
}

fn recovery(summary: &Summary) -> Option<Headline> {
    let (value, detail) = match (summary.recovered?, summary.recovery_ms) {
        (true, Some(ms)) if ms > 0.0 => (duration(ms), "until good answers lasted"),
        (true, _) => ("0 s".into(), "no second had over 1% of bad answers"),
        (false, _) => ("not seen".into(), "answers were not good to the end"),
    };
    Some(Headline { label: "Recovery", value, detail: detail.into(), bad: summary.recovery_ms != Some(0.0) })
}

fn bystanders(summary: &Summary) -> Option<Headline> {
    let bystanders = &summary.bystander;
    (bystanders.scheduled > 0).then(|| Headline {
        label: "Failed bystanders",
        value: thousands(bystanders.failed),
        detail: format!("of {}", thousands(bystanders.scheduled)),
        bad: bystanders.failed > 0,
    })
}

fn median(summary: &Summary) -> Option<Headline> {
    Some(Headline {
        label: "Median latency",
        value: duration(summary.requests.p50_ms?),
        detail: format!("the slowest took {}", duration(summary.requests.max_ms?)),
        bad: false,
    })
}

/// Failures by cause, and by status where that is all we know.
fn causes(history: &History) -> Vec<(String, String)> {
    let mut causes = BTreeMap::<String, u64>::new();
    for request in history.requests.iter().filter(|request| !request.caught) {
        let cause = match (request.failure, request.status) {
            (None, _) => continue,
            (Some(Failure::Status), Some(status @ ..1000)) => format!("HTTP {status}"),
            (Some(cause), _) => cause.name().replace('_', " "),
        };
        *causes.entry(cause).or_default() += 1;
    }
    causes.into_iter().map(|(cause, failed)| (cause, thousands(failed))).collect()
}
