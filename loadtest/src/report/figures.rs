//! One run's figures in words, the same in the terminal, in Markdown and on the page.

use super::sheet::Sheet;
use crate::model::history::{Failure, Stream};
use crate::model::summary::Summary;
use crate::model::units::{duration, thousands};

pub fn streams(summary: &Summary) -> Sheet {
    let rows = Stream::ALL.into_iter().filter(|stream| summary.stream(*stream).scheduled > 0).map(|stream| {
        let sent = summary.stream(stream);
        let counts = [sent.scheduled, sent.ok, sent.failed].map(thousands);
        let times =
            [sent.p50_ms, sent.p95_ms, sent.p99_ms, sent.max_ms].map(|ms| ms.map_or("-".into(), duration));
        [stream.name().to_owned()].into_iter().chain(counts).chain(times).collect()
    });
    let header = ["", "requests", "ok", "failed", "p50", "p95", "p99", "max"].map(Into::into).into();
    Sheet { header, rows: rows.collect(), first_figure: 1 }
}

/// What was measured, by topic.
pub fn figures(summary: &Summary) -> Vec<(&'static str, String)> {
    let Summary { origin, pool, cache, freshness, requests, warmer, .. } = summary;
    let number = |value: Option<u64>, words: &str| value.map(|value| format!("{} {words}", thousands(value)));
    let some = |value: u64, words: &str| number(Some(value).filter(|value| *value > 0), words);
    let time = |words: &str, ms: Option<f64>| ms.map(|ms| format!("{words} {}", duration(ms)));
    let statuses = requests.statuses.iter().map(|(status, failed)| (format!("with status {status}"), failed));
    let causes = requests.failures.iter().filter(|(cause, _)| **cause != Failure::Status);
    let causes = causes.map(|(cause, failed)| (cause.name().replace('_', " "), failed));
    let failures = statuses.chain(causes).filter_map(|(words, failed)| some(*failed, &words));
    let amplification = requests.amplification.filter(|times| *times > 1.0);
    let warning_ms = warmer.warning_ms.filter(|ms| *ms > 0.0);
    let recovery = match (summary.recovered, summary.recovery_ms) {
        (Some(false), _) => Some("none by the end of the run".into()),
        (_, Some(0.0)) => Some("not needed: no request failed or missed the SLO at first".into()),
        (_, ms) => time("after", ms),
    };
    let facts = [
        ("outcome", summary.outcome.map(|outcome| outcome.name().into())),
        ("outcome", time("judged with an SLO of", Some(summary.slo_ms))),
        ("origin queries", origin.range()),
        ("origin queries", number(origin.peak_concurrent, "at once")),
        ("origin queries", time("each at rest", summary.query_ms)),
        ("origin queries", some(origin.failed.unwrap_or(0), "failed")),
        ("origin queries", some(origin.refused.unwrap_or(0), "connections refused (53300)")),
        ("counted by", origin.method.clone()),
        ("pool", pool.peak_in_use.zip(pool.size).map(|(used, size)| format!("{used} of {size} in use"))),
        ("pool", number(pool.peak_waiting.map(u64::from), "waiting")),
        ("pool", number(pool.timeouts, "timed out")),
        ("failures", failures.reduce(|all, next| format!("{all}, {next}"))),
        ("client", some(requests.retries, "retries")),
        ("client", amplification.map(|times| format!("{times:.2} attempts a request"))),
        ("client", some(requests.reconnections, "reconnections")),
        ("client", some(requests.caught, "caught in a fault, counted apart")),
        ("cache", cache.hit_rate.map(|rate| format!("{:.1}% hits", (rate * 1000.0).floor() / 10.0))),
        ("cache", number(cache.peak_misses_per_second, "misses in the busiest second")),
        ("cache", some(cache.stale_hits.unwrap_or(0), "expired or unverified answers")),
        ("cache", number(summary.redis.commands, "Redis commands")),
        ("cache", some(summary.redis.evictions.unwrap_or(0), "evictions")),
        ("freshness", time("oldest answer", freshness.max_age_ms)),
        ("freshness", number(freshness.stale_reads, "stale reads")),
        ("freshness", number(freshness.lost_writes, "lost writes")),
        ("warmer", time("silent for up to", warmer.max_silence_ms)),
        ("warmer", warning_ms.map(|ms| format!("overdue {} before the miss", duration(ms)))),
        ("recovery", recovery),
        ("generator", time("p99 lateness", summary.generator.late_p99_ms)),
        ("generator", time("shard clocks apart by", summary.generator.clock_offset_ms)),
    ];
    let topics = facts.chunk_by(|a, b| a.0 == b.0).filter_map(|topic| {
        let known: Vec<&str> = topic.iter().filter_map(|(_, fact)| fact.as_deref()).collect();
        (!known.is_empty()).then(|| (topic[0].0, known.join(", ")))
    });
    let rose = origin.statements.iter().map(|it| ("rose", format!("{} × {}", thousands(it.calls), it.text)));
    topics.chain(rose).collect()
}
