//! The closing table of one run.

use comfy_table::{CellAlignment, Table, presets};

use crate::history::Stream;
use crate::summary::{Checked, Summary, count, duration};

pub fn render(summary: &Summary) -> String {
    let title = [Some(&summary.scenario), summary.strategy.as_ref()].into_iter().flatten();
    let title = title.map(String::as_str).collect::<Vec<_>>().join(", ");
    let outcome = summary.outcome.map_or("no verdict".into(), |outcome| outcome.name().to_uppercase());
    let mut parts = vec![format!("{title}: {outcome}"), streams(summary), figures(summary)];
    for violation in &summary.violations {
        let events =
            violation.evidence.iter().map(|e| format!("\n  {:>9.3} s  {}", e.at_ms / 1000.0, e.event));
        parts.push(format!("Found: {}{}", violation.claim, events.collect::<String>()));
    }
    let doubted = !summary.doubts.is_empty();
    parts.push(terms("To survive", &summary.survival, doubted));
    parts.push(terms("Required", &summary.requirements, doubted));
    parts.extend(summary.notes.iter().map(|note| format!("Note: {note}")));
    parts.extend(
        summary.doubts.iter().map(|doubt| format!("Doubt: {}.\n  Remedy: {}.", doubt.problem, doubt.remedy)),
    );
    parts.push(summary.verdict.clone());
    parts.retain(|part| !part.is_empty());
    // A name or a statement from elsewhere must not steer the terminal.
    parts.join("\n\n").replace(|c: char| c.is_control() && c != '\n', " ")
}

fn streams(summary: &Summary) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(["", "requests", "ok", "failed", "p50", "p95", "p99", "max"]);
    for stream in Stream::ALL {
        let sent = summary.stream(stream);
        let counts = [sent.scheduled, sent.ok, sent.failed].map(|number| count(number, ""));
        let times =
            [sent.p50_ms, sent.p95_ms, sent.p99_ms, sent.max_ms].map(|ms| ms.map_or("-".into(), duration));
        if sent.scheduled > 0 {
            table.add_row([stream.name().to_owned()].into_iter().chain(counts).chain(times));
        }
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

fn figures(summary: &Summary) -> String {
    let Summary { origin, pool, cache, freshness, requests, .. } = summary;
    let number = |value: Option<u64>, words: &str| value.map(|value| format!("{} {words}", count(value, "")));
    let some = |value: u64, words: &str| number(Some(value).filter(|value| *value > 0), words);
    let time = |words: &str, ms: Option<f64>| ms.map(|ms| format!("{words} {}", duration(ms)));
    let floor = if origin.exact == Some(true) { "" } else { "at least " };
    let causes =
        requests.failures.iter().map(|(cause, failed)| some(*failed, &cause.name().replace('_', " ")));
    let mut rows = vec![
        (
            "origin queries",
            vec![
                origin.queries.map(|queries| format!("{floor}{}", count(queries, ""))),
                number(origin.peak_concurrent, "at once"),
                time("each at rest", summary.query_ms),
                some(origin.failed.unwrap_or(0), "failed"),
                some(origin.refused.unwrap_or(0), "connections refused (53300)"),
            ],
        ),
        ("counted by", vec![origin.method.clone().filter(|_| origin.exact != Some(true))]),
        (
            "pool",
            vec![
                pool.peak_in_use.zip(pool.size).map(|(used, size)| format!("{used} of {size} in use")),
                number(pool.peak_waiting.map(u64::from), "waiting"),
                number(pool.timeouts, "timed out"),
            ],
        ),
        ("failures", causes.collect()),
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
                number(summary.redis.commands, "Redis commands"),
                some(summary.redis.evictions.unwrap_or(0), "evictions"),
            ],
        ),
        (
            "freshness",
            vec![
                time("oldest answer", freshness.max_age_ms),
                number(freshness.stale_reads.filter(|_| summary.write.scheduled > 0), "stale reads"),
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
                (_, Some(0.0)) => Some("the first 2 s were calm".into()),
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
        (!facts.is_empty()).then(|| format!(" {label:<15} {}", facts.join(", ")))
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn terms(title: &str, terms: &[Checked], doubted: bool) -> String {
    let line = |term: &Checked| {
        let actual = if term.actual.is_null() { "not measured".into() } else { term.actual.to_string() };
        let result = match (doubted, term.held) {
            (true, _) => "unproven",
            (false, true) => "held  ",
            (false, false) => "FAILED",
        };
        format!("\n  {result}  {} ({actual})", term.requirement)
    };
    if terms.is_empty() {
        String::new()
    } else {
        format!("{title}:{}", terms.iter().map(line).collect::<String>())
    }
}
