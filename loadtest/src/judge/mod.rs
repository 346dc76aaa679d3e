//! Turns a history into numbers and a judgement. Nothing here looks at a strategy's name.

pub mod audit;
mod checker;
mod coverage;
mod entries;
pub mod evidence;
pub mod generator;
pub mod limit;
mod origin;
mod outcome;
mod premise;
mod recovery;
mod requests;
mod requirements;
mod spans;
mod status;
mod terms;
#[cfg(test)]
mod tests;
mod wording;

pub use evidence::touched_nothing;
pub use status::Status;

use crate::model::history::{History, Stream, millis};
use crate::model::summary::{FORMAT, Redis, Summary};

pub fn summarize(history: &History) -> Summary {
    let header = &history.header;
    let slo_ms = header.slo_ms(spans::query_ms(history));
    let of_stream =
        |stream| requests::figures(history.requests.iter().filter(move |request| request.stream == stream));
    let (origin, overlap) = origin::figures(history);
    let checker::Findings { freshness, violations, stale_until } = checker::check(history);
    let recovery = recovery::find(history, slo_ms, &stale_until);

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
        violations: overlap.into_iter().chain(violations).collect(),
        notes: history.notes.clone(),
        ..Summary::default()
    };
    summary.notes.extend(origin::note(history, &summary));
    summary.notes.extend(generator::machine_was_the_limit(history, &summary));
    evidence::judge(history, &mut summary);
    summary
}
