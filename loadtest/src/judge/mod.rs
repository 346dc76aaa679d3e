//! Turns a history into numbers and a judgement. Nothing here looks at a strategy's name.

mod checker;
mod foreign;
mod origin;
mod outcome;
mod recovery;
mod requests;
pub mod requirements;
mod status;
#[cfg(test)]
mod tests;
mod verdict;

pub use status::Status;

use crate::model::history::{History, Stream, default_slo_ms, millis};
use crate::model::summary::{FORMAT, Redis, Summary};

pub fn summarize(history: &History) -> Summary {
    let header = &history.header;
    let wait_ms = header.query_ms.or_else(|| foreign::wait_ms(history).filter(|_| header.strategy.is_none()));
    let slo_ms = header.rules.slo_ms.unwrap_or_else(|| default_slo_ms(wait_ms));
    let of_stream =
        |stream| requests::figures(history.requests.iter().filter(move |request| request.stream == stream));
    let recovery = recovery::find(history, slo_ms);
    let (origin, overlap) = origin::figures(history);
    let (freshness, stale) = checker::check(history);

    let mut summary = Summary {
        format: FORMAT,
        name: header.name.clone(),
        scenario: header.scenario.clone(),
        strategy: header.strategy.clone(),
        query_ms: header.query_ms,
        slo_ms,
        recovered: recovery.map(|found| found.is_some()),
        recovery_ms: recovery.flatten().map(millis),
        origin,
        pool: origin::pool(history),
        herd: of_stream(Stream::Herd),
        steady: of_stream(Stream::Steady),
        bystander: of_stream(Stream::Bystander),
        write: of_stream(Stream::Write),
        requests: requests::figures(history.requests.iter()),
        cache: requests::cache(history),
        freshness,
        warmer: requests::warmer(history),
        redis: Redis {
            commands: history.redis.iter().map(|sample| sample.commands).max(),
            evictions: history.redis.iter().map(|sample| sample.evictions).max(),
        },
        generator: requests::generator(history),
        violations: overlap.into_iter().chain(stale).collect(),
        notes: history.notes.clone(),
        ..Summary::default()
    };
    summary.notes.extend(foreign::note(history, &summary));
    summary.doubts = outcome::doubts(history, &summary);
    summary.outcome = outcome::outcome(history, &summary);
    summary.verdict = verdict::sentence(history, &summary);
    summary.survival = requirements::check(&header.rules.survive, &summary);
    summary.survived = (summary.doubts.is_empty() && !summary.survival.is_empty())
        .then(|| summary.survival.iter().all(|term| term.held));
    summary.requirements = requirements::check(&header.rules.require, &summary);
    summary
}
