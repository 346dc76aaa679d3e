//! Latency by percentile for each stream, by nearest rank, as in the summary.

use super::{Chart, Series, Shape, Unit, X};
use crate::model::history::{History, Micros, Stream, millis};

/// Each with its share in thousandths.
const PERCENTILES: [(&str, usize); 10] = [
    ("min", 0),
    ("p10", 100),
    ("p25", 250),
    ("p50", 500),
    ("p75", 750),
    ("p90", 900),
    ("p95", 950),
    ("p99", 990),
    ("p99.9", 999),
    ("max", 1000),
];

pub fn distribution(history: &History, slo_ms: f64) -> Chart {
    let series = Stream::ALL.into_iter().enumerate().map(|(colour, stream)| {
        let requests = history.requests.iter().filter(|request| request.stream == stream && !request.caught);
        let mut sorted: Vec<Micros> = requests.map(|request| request.latency()).collect();
        sorted.sort_unstable();
        let at = |share: usize| sorted.get((sorted.len() * share).div_ceil(1000).saturating_sub(1)).copied();
        let shape = if stream.reads_cache() { Shape::Line } else { Shape::Dashes };
        Series::new(stream.name(), colour, shape, PERCENTILES.map(|(_, share)| at(share).map(millis)).into())
    });
    let about = "From each request's planned time to its last byte, failures and timeouts included.";
    let chart = Chart::new("distribution", "Latency distribution", about, Unit::Ms, series.collect());
    let labels = PERCENTILES.map(|(label, _)| label.to_owned()).into();
    Chart { x: X::Labels { labels }, ..chart.logarithmic().with_limit("SLO", Some(slo_ms)) }
}
