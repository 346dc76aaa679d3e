//! Each origin query as a bar from its start to its end.

use super::axis::{concurrency, seconds};
use super::{Bar, Chart, clip};
use crate::model::history::{History, Query, millis};
use crate::model::units::{count, duration};

pub const MOST_BARS: usize = 300;

pub fn chart(history: &History) -> Chart {
    let queries = &history.queries;
    let busiest = concurrency(queries).into_iter().rev().max_by_key(|(_, running)| *running);
    let busiest = queries.partition_point(|query| Some(query.start) < busiest.map(|(at, _)| at));
    let first = busiest.saturating_sub(MOST_BARS / 2).min(queries.len().saturating_sub(MOST_BARS));
    let mut about =
        "One bar for each query, from its start to its end. Bars above one another ran at once.".to_owned();
    if queries.len() > MOST_BARS {
        let all = count(queries.len() as u64, "");
        about += &format!(" Only {MOST_BARS} of {all} are drawn: those around the busiest moment.");
    }
    let end = history.end();
    let bar = |query: &Query| Bar {
        start: seconds(query.start),
        end: seconds(query.end.unwrap_or(end)),
        failed: query.error.is_some(),
        label: describe(query, &history.header.rules.counting.name_of(query.key)),
    };
    let bars: Vec<Bar> = queries.iter().skip(first).take(MOST_BARS).map(bar).collect();
    Chart {
        id: "bars",
        title: "Each origin query".into(),
        about,
        high: bars.len() as f64,
        bars,
        ..Chart::default()
    }
}

fn describe(query: &Query, key: &str) -> String {
    let took = query.end.map_or("still running at the end".into(), |end| duration(millis(end - query.start)));
    let instance = query.instance.map(|instance| format!(", instance {instance}")).unwrap_or_default();
    let error =
        query.error.as_ref().map(|error| format!(", failed: {}", clip(error, 120))).unwrap_or_default();
    format!("{took}, {key}{instance}{error}")
}
