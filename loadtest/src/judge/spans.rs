//! When origin queries are known to have run, whichever observer saw them.

use crate::model::history::{History, Key, MarkKind, Micros, millis};

/// How long after the first answer a sampled counter may show the query behind it.
const COUNTER_LAG: Micros = 250_000;

#[derive(Clone, Copy)]
pub struct Span {
    pub key: Key,
    pub from: Micros,
    pub to: Micros,
}

pub fn of_queries(history: &History) -> Vec<Span> {
    let end = history.end();
    let recorded =
        history.queries.iter().map(|it| Span { key: it.key, from: it.start, to: it.end.unwrap_or(end) });
    let timed = history.origin_count.iter().flat_map(|count| count.timed.iter().copied());
    recorded.chain(timed.chain(silence(history)).map(|(from, to)| Span { key: Key::HOT, from, to })).collect()
}

/// What the first query took by itself, if it had the origin to itself. Time under a stall is not its own.
pub fn query_ms(history: &History) -> Option<f64> {
    let spans = of_queries(history);
    let first = spans.first()?;
    let is_alone = spans.iter().filter(|other| other.from < first.to && other.to > first.from).count() == 1;
    let stall = history.faults.iter().find(|fault| fault.kind == "stall" && fault.repair);
    let from = stall.map_or(first.from, |released| released.at.max(first.from));
    is_alone.then(|| millis((first.to - from).max(0)))
}

/// A bare counter does not say when its query ran. But if it rose while nobody was answered, the
/// query took that silence, less what the quickest answer shows to be the cost of any request.
fn silence(history: &History) -> Option<(Micros, Micros)> {
    let rose = history.origin_count.as_ref()?.first_rise?;
    let trigger = history.mark(MarkKind::Trigger)?;
    let after_miss = || history.reads().filter(|read| read.sent >= trigger);
    let from = after_miss().map(|read| read.sent).min()?;
    let first_answer = after_miss().map(|read| read.done).min()?;
    let warm = history.header.warm_ms.map(|ms| (ms * 1000.0) as Micros);
    let quickest = history.reads().map(|read| read.done - read.sent).chain(warm).min()?;
    let rose_meanwhile = (trigger..=first_answer + COUNTER_LAG).contains(&rose);
    Some((from, first_answer - quickest)).filter(|(from, to)| rose_meanwhile && from < to)
}
