//! Figures about requests. Percentiles are exact, by nearest rank.

use crate::model::history::{Failure, History, Micros, Request, SECOND, Source, Stream, millis};
use crate::model::summary::{Cache, Generator, Requests, Warmer};

/// The warmer is overdue once it has been silent for this many of its intervals, as in the alert rule.
const OVERDUE: f64 = 1.15;

pub fn figures<'a>(requests: impl Iterator<Item = &'a Request>) -> Requests {
    let mut figures = Requests::default();
    let mut latencies = Vec::new();
    for request in requests {
        if request.caught {
            figures.caught += 1;
            continue;
        }
        latencies.push(request.latency());
        figures.retries += u64::from(request.retries);
        figures.reconnections += u64::from(request.reconnected);
        if let Some(cause) = request.failure {
            figures.failed += 1;
            *figures.failures.0.entry(cause).or_default() += 1;
        }
        if let Some(status) = request.status.filter(|_| request.failure == Some(Failure::Status)) {
            *figures.statuses.entry(status).or_default() += 1;
        }
    }
    latencies.sort_unstable();
    let scheduled = latencies.len() as u64;
    let each = |total: f64| (scheduled > 0).then(|| total / scheduled as f64);
    Requests {
        scheduled,
        ok: scheduled - figures.failed,
        mean_ms: each(latencies.iter().map(|latency| *latency as f64).sum())
            .map(|mean| millis(mean.round() as Micros)),
        p50_ms: percentile(&latencies, 50),
        p95_ms: percentile(&latencies, 95),
        p99_ms: percentile(&latencies, 99),
        max_ms: percentile(&latencies, 100),
        amplification: each((scheduled + figures.retries) as f64),
        ..figures
    }
}

fn percentile(sorted: &[Micros], percent: usize) -> Option<f64> {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.checked_sub(1)?).copied().map(millis)
}

/// The most of these ordered times that fall within any one second.
pub fn busiest_second(sorted: &[Micros]) -> u64 {
    let within =
        |(last, at): (usize, &Micros)| last + 1 - sorted.partition_point(|earlier| *earlier <= at - SECOND);
    sorted.iter().enumerate().map(within).max().unwrap_or(0) as u64
}

fn reads(history: &History) -> impl Iterator<Item = &Request> {
    history.requests.iter().filter(|request| request.stream.reads_cache() && !request.caught)
}

fn is_miss(read: &Request) -> bool {
    !read.source.is_some_and(Source::is_hit)
}

pub fn cache(history: &History) -> Cache {
    if reads(history).all(|read| read.source.is_none()) {
        return Cache::default();
    }
    let misses: Vec<Micros> = reads(history).filter(|read| is_miss(read)).map(|read| read.planned).collect();
    let stale = reads(history).filter(|read| matches!(read.source, Some(Source::Stale | Source::Unverified)));
    Cache {
        hit_rate: Some(1.0 - misses.len() as f64 / reads(history).count() as f64),
        peak_misses_per_second: Some(busiest_second(&misses)),
        stale_hits: Some(stale.count() as u64),
    }
}

/// Only one instance warms at a time, so the warmer's silence is the least that any instance reports.
pub fn warmer(history: &History) -> Warmer {
    let mut last_success = None;
    let mut max_silence_ms = None::<f64>;
    let mut overdue_at = None;
    for sample in &history.instances {
        let (Some(silence_ms), Some(interval_ms)) = (sample.warmer_silence_ms, sample.warmer_interval_ms)
        else {
            continue;
        };
        let success = (millis(sample.at) - silence_ms).max(last_success.unwrap_or(f64::MIN));
        last_success = Some(success);
        let silence_ms = (millis(sample.at) - success).round();
        max_silence_ms = Some(max_silence_ms.map_or(silence_ms, |most| most.max(silence_ms)));
        if silence_ms > OVERDUE * interval_ms {
            overdue_at.get_or_insert(sample.at);
        }
    }
    let warning_ms = overdue_at.zip(history.faults.first()).and_then(|(overdue_at, fault)| {
        let miss = reads(history).find(|read| read.planned >= fault.at && is_miss(read))?;
        Some(millis(miss.planned - overdue_at))
    });
    Warmer { max_silence_ms, warning_ms }
}

pub fn generator(history: &History) -> Generator {
    let herd = || history.requests.iter().filter(|request| request.stream == Stream::Herd);
    let late_p99 = |requests: &mut dyn Iterator<Item = &Request>| {
        let mut lateness: Vec<Micros> =
            requests.map(|request| (request.sent - request.planned).max(0)).collect();
        lateness.sort_unstable();
        percentile(&lateness, 99)
    };
    let sends = || herd().map(|request| request.sent);
    let offsets = || history.generator.iter().filter_map(|shard| shard.clock_offset_ms);
    Generator {
        late_p99_ms: largest(
            [late_p99(&mut history.requests.iter()), late_p99(&mut herd())].into_iter().flatten(),
        ),
        peak_rss_mb: largest(history.generator.iter().filter_map(|shard| shard.peak_rss_mb)),
        connect_ms: largest(history.generator.iter().filter_map(|shard| shard.connect_ms)),
        send_span_ms: sends().max().zip(sends().min()).map(|(last, first)| millis(last - first)),
        clock_offset_ms: largest(offsets())
            .zip(offsets().reduce(f64::min))
            .filter(|_| offsets().count() > 1)
            .map(|(ahead, behind)| ((ahead - behind) * 10.0).round() / 10.0),
    }
}

pub fn largest(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.reduce(f64::max)
}
