//! Turns a history into numbers and a judgement. Nothing here looks at a strategy's name.

mod fields;
mod foreign;
mod freshness;
mod judge;
mod origin;
mod recovery;
mod requests;
#[cfg(test)]
mod tests;
mod verdict;

pub use fields::*;
pub use foreign::passing_count;
pub use recovery::CALM;
pub use verdict::{count, duration};

use crate::history::{History, Stream, millis};
use crate::require;

/// The latency that a user accepts, where none was given.
pub fn default_slo_ms(query_ms: Option<f64>) -> f64 {
    query_ms.map_or(0.0, |query_ms| 3.0 * query_ms).max(1000.0)
}

impl Summary {
    pub fn of(history: &History) -> Self {
        let header = &history.header;
        let wait_ms =
            header.query_ms.or_else(|| foreign::wait_ms(history).filter(|_| header.strategy.is_none()));
        let slo_ms = header.rules.slo_ms.unwrap_or_else(|| default_slo_ms(wait_ms));
        let of_stream = |stream| {
            requests::figures(history.requests.iter().filter(move |request| request.stream == stream))
        };
        let recovery = recovery::find(history, slo_ms);
        let (origin, overlap) = origin::figures(history);
        let (freshness, stale) = freshness::check(history);

        let mut summary = Self {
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
            ..Self::default()
        };
        summary.notes.extend(foreign::note(history, &summary));
        summary.doubts = judge::doubts(history, &summary);
        summary.outcome = judge::outcome(history, &summary);
        summary.verdict = verdict::sentence(history, &summary);
        summary.survival = require::check(&header.rules.survive, &summary);
        summary.survived = (summary.doubts.is_empty() && !summary.survival.is_empty())
            .then(|| summary.survival.iter().all(|term| term.held));
        summary.requirements = require::check(&header.rules.require, &summary);
        summary
    }

    pub fn stream(&self, stream: Stream) -> &Requests {
        match stream {
            Stream::Herd => &self.herd,
            Stream::Steady => &self.steady,
            Stream::Bystander => &self.bystander,
            Stream::Write => &self.write,
        }
    }
}
