//! One run's figures in words, the same in the terminal, in Markdown and on the page.

use super::sheet::Sheet;
use crate::model::history::{Failure, Stream};
use crate::model::summary::Summary;
use crate::model::units::{count, duration};

pub fn streams(summary: &Summary) -> Sheet {
    let rows = Stream::ALL.into_iter().filter(|stream| summary.stream(*stream).scheduled > 0).map(|stream| {
        let sent = summary.stream(stream);
        let counts = [sent.scheduled, sent.ok, sent.failed].map(|number| count(number, ""));
        let times =
            [sent.p50_ms, sent.p95_ms, sent.p99_ms, sent.max_ms].map(|ms| ms.map_or("-".into(), duration));
        [stream.name().to_owned()].into_iter().chain(counts).chain(times).collect()
    });
    let header = ["", "requests", "ok", "failed", "p50", "p95", "p99", "max"].map(Into::into).into();
    Sheet { header, rows: rows.collect(), first_figure: 1 }
}

/// What was measured, by topic.
pub fn figures(summary: &Summary) -> Vec<(&'static str, String)> {
    let Summary { origin, pool, cache, freshness, requests, .. } = summary;
    let number = |value: Option<u64>, words: &str| value.map(|value| format!("{} {words}", count(value, "")));
    let some = |value: u64, words: &str| number(Some(value).filter(|value| *value > 0), words);
    let time = |words: &str, ms: Option<f64>| ms.map(|ms| format!("{words} {}", duration(ms)));
    let causes = requests.failures.iter().filter(|(cause, _)| **cause != Failure::Status);
    let causes = causes.map(|(cause, failed)| some(*failed, &cause.name().replace('_', " ")));
    let statuses =
        requests.statuses.iter().map(|(status, failed)| some(*failed, &format!("with status {status}")));
    let mut rows = vec![
        (
            "outcome",
            vec![
                summary.outcome.map(|outcome| outcome.name().into()),
                time("judged with an SLO of", Some(summary.slo_ms)),
            ],
        ),
        (
            "origin queries",
            vec![
                origin.range(),
                number(origin.peak_concurrent, "at once"),
                time("each at rest", summary.query_ms),
                some(origin.failed.unwrap_or(0), "failed"),
                some(origin.refused.unwrap_or(0), "connections refused (53300)"),
            ],
        ),
        ("counted by", vec![origin.method.clone()]),
        (
            "pool",
            vec![
                pool.peak_in_use.zip(pool.size).map(|(used, size)| format!("{used} of {size} in use")),
                number(pool.peak_waiting.map(u64::from), "waiting"),
                number(pool.timeouts, "timed out"),
            ],
        ),
        ("failures", statuses.chain(causes).collect()),
        (
            "client",
            vec![
                some(requests.retries, "retries"),
                requests
                    .amplification
                    .filter(|times| *times > 1.0)
                    .map(|times| format!("{times:.2} attempts a request")),
                some(requests.reconnections, "reconnections"),
                some(requests.caught, "caught in a fault, counted apart"),
            ],
        ),
        (
            "cache",
            vec![
                cache.hit_rate.map(|rate| format!("{:.1}% hits", (rate * 1000.0).floor() / 10.0)),
                number(cache.peak_misses_per_second, "misses in the busiest second"),
                some(cache.stale_hits.unwrap_or(0), "expired or unverified answers"),
                number(summary.redis.commands, "Redis commands"),
                some(summary.redis.evictions.unwrap_or(0), "evictions"),
            ],
        ),
        (
            "freshness",
            vec![
                time("oldest answer", freshness.max_age_ms),
                number(freshness.stale_reads, "stale reads"),
                number(freshness.lost_writes, "lost writes"),
            ],
        ),
        (
            "warmer",
            vec![
                time("silent for up to", summary.warmer.max_silence_ms),
                summary
                    .warmer
                    .warning_ms
                    .filter(|ms| *ms > 0.0)
                    .map(|ms| format!("overdue {} before the miss", duration(ms))),
            ],
        ),
        (
            "recovery",
            vec![match (summary.recovered, summary.recovery_ms) {
                (Some(false), _) => Some("none by the end of the run".into()),
                (_, Some(0.0)) => Some("not needed: no request failed or missed the SLO at first".into()),
                (_, ms) => time("after", ms),
            }],
        ),
        (
            "generator",
            vec![
                time("p99 lateness", summary.generator.late_p99_ms),
                time("shard clocks apart by", summary.generator.clock_offset_ms),
            ],
        ),
    ];
    rows.extend(
        origin
            .statements
            .iter()
            .map(|rose| ("rose", vec![number(Some(rose.calls), &format!("× {}", rose.text))])),
    );
    let lines = rows.into_iter().filter_map(|(label, facts)| {
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        (!facts.is_empty()).then(|| (label, facts.join(", ")))
    });
    lines.collect()
}
