//! The report of one run.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::history::{History, Stream, millis};
use crate::report::chart::{distribution, timelines};
use crate::summary::{Outcome, Summary, count, duration};

/// One of the numbers that the page opens with.
#[derive(Serialize)]
struct Headline {
    label: &'static str,
    value: String,
    detail: String,
    bad: bool,
}

pub fn render(history: &History, summary: &Summary) -> Result<String> {
    let streams = Stream::ALL.map(|stream| (stream.name(), summary.stream(stream)));
    let faults: Vec<_> = history.faults.iter().map(|fault| (millis(fault.at), &fault.label)).collect();
    let headlines = [origin, failed, latency, pool, recovery, bystanders, median];
    let context = json!({
        "summary": summary,
        "header": history.header,
        "started": started(history.header.epoch_us),
        "headlines": headlines.iter().filter_map(|headline| headline(summary)).take(5).collect::<Vec<_>>(),
        "timelines": timelines(history, summary),
        "distribution": distribution(history, summary.slo_ms),
        "streams": streams,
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
    let floor = if summary.origin.exact == Some(true) { "" } else { "≥ " };
    let at_once = summary.origin.peak_concurrent.filter(|most| *most > 1);
    let at_rest = summary.query_ms.map(|ms| format!("{} at rest", duration(ms)));
    Some(Headline {
        label: "Origin queries",
        value: format!("{floor}{}", count(summary.origin.queries?, "")),
        detail: at_once.map(|most| format!("{} at once", count(most, ""))).or(at_rest).unwrap_or_default(),
        bad: matches!(summary.outcome, Some(Outcome::Stampede | Outcome::Duplicated)),
    })
}

fn failed(summary: &Summary) -> Option<Headline> {
    let all = &summary.requests;
    (all.scheduled > 0).then(|| Headline {
        label: "Failed requests",
        value: count(all.failed, ""),
        detail: format!("of {}", count(all.scheduled, "")),
        bad: all.failed > 0,
    })
}

fn latency(summary: &Summary) -> Option<Headline> {
    let herd = summary.herd.p99_ms.map(|p99_ms| ("Herd p99", p99_ms));
    let (label, p99_ms) = herd.or(summary.steady.p99_ms.map(|p99_ms| ("Readers' p99", p99_ms)))?;
    let detail = format!("the SLO is {}", duration(summary.slo_ms));
    Some(Headline { label, value: duration(p99_ms), detail, bad: p99_ms > summary.slo_ms })
}

fn pool(summary: &Summary) -> Option<Headline> {
    Some(Headline {
        label: "Pool at its fullest",
        value: format!("{} of {}", summary.pool.peak_in_use?, summary.pool.size?),
        detail: format!("up to {} waiting", count(summary.pool.peak_waiting?.into(), "")),
        bad: summary.pool.timeouts > Some(0),
    })
}

fn recovery(summary: &Summary) -> Option<Headline> {
    let (value, detail) = match (summary.recovered?, summary.recovery_ms) {
        (true, Some(ms)) if ms > 0.0 => (duration(ms), "until 2 s of calm began"),
        (true, _) => ("0 s".into(), "none was needed"),
        (false, _) => ("never".into(), "not by the end of the run"),
    };
    Some(Headline { label: "Recovery", value, detail: detail.into(), bad: summary.recovery_ms != Some(0.0) })
}

fn bystanders(summary: &Summary) -> Option<Headline> {
    let bystanders = &summary.bystander;
    (bystanders.scheduled > 0).then(|| Headline {
        label: "Failed bystanders",
        value: count(bystanders.failed, ""),
        detail: format!("of {}", count(bystanders.scheduled, "")),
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

/// The rest of what was measured.
fn figures(summary: &Summary) -> Vec<(String, String)> {
    let Summary { origin, cache, freshness, requests, generator, .. } = summary;
    let number = |value: Option<u64>| value.map(|value| count(value, ""));
    let any = |value: Option<u64>| number(value.filter(|value| *value > 0));
    let time = |ms: Option<f64>| ms.map(duration);
    let rows = [
        ("Origin query at rest", time(summary.query_ms)),
        ("Origin queries counted by", origin.method.clone()),
        ("Failed origin queries", any(origin.failed)),
        ("Connections refused (53300)", any(origin.refused)),
        ("Pool timeouts", number(summary.pool.timeouts)),
        ("Hit rate", cache.hit_rate.map(|rate| format!("{:.1}%", (rate * 1000.0).floor() / 10.0))),
        ("Misses in the busiest second", number(cache.peak_misses_per_second)),
        ("Expired or unverified answers", number(cache.stale_hits)),
        ("Oldest answer", time(freshness.max_age_ms)),
        ("Reads of a replaced value", number(freshness.stale_reads.filter(|_| summary.write.scheduled > 0))),
        ("Lost writes", number(freshness.lost_writes)),
        ("Longest silence of the warmer", time(summary.warmer.max_silence_ms)),
        ("Warmer overdue before the miss", time(summary.warmer.warning_ms.filter(|ms| *ms > 0.0))),
        ("Redis commands", number(summary.redis.commands)),
        ("Redis evictions", any(summary.redis.evictions)),
        ("Retries", any(Some(requests.retries))),
        ("Reconnections", any(Some(requests.reconnections))),
        ("Caught in a fault, counted apart", any(Some(requests.caught))),
        ("Generator's p99 lateness", time(generator.late_p99_ms)),
        ("Gap between shards' clocks", time(generator.clock_offset_ms)),
    ];
    let causes = (requests.failures.iter())
        .map(|(cause, failed)| (format!("Failed: {}", cause.name().replace('_', " ")), any(Some(*failed))));
    let rows = causes.chain(rows.map(|(label, value)| (label.to_owned(), value)));
    rows.filter_map(|(label, value)| Some((label, value?))).collect()
}
