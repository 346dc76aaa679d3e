//! Charts must agree with the summary, however long the run.

use super::*;
use crate::judge;
use crate::model::history::{Counting, Failure, History, Stream};
use crate::report::example::{history, query, request};

fn find(history: &History, id: &str) -> Option<Chart> {
    timelines(history, &judge::summarize(history)).into_iter().find(|chart| chart.id == id)
}

fn peak(history: &History, id: &str) -> Option<f64> {
    find(history, id)?.series.iter().flat_map(|series| &series.values).flatten().copied().reduce(f64::max)
}

#[test]
fn peaks_are_the_same_in_ten_seconds_and_in_a_day() {
    let short = history("naive", 20, 80);
    let mut long = short.clone();
    long.requests.push(request(Stream::Steady, 86_400_000, 86_400_001, None));
    for history in [&short, &long] {
        let peaks = ["load", "pool", "origin", "latency", "failures"].map(|id| peak(history, id));
        assert_eq!(peaks, [1000.0, 20.0, 20.0, 3000.0, 800.0].map(Some));
        assert!(find(history, "pool").unwrap().series[0].values.len() <= 600);
    }
}

#[test]
fn queries_that_follow_one_another_in_a_bucket_do_not_add_up() {
    let mut history = history("mutex", 0, 0);
    history.queries = vec![query(0, 10), query(10, 20), query(20, 300), query(500, 501)];
    history.queries[3].end = None;
    let running = find(&history, "origin").unwrap().series.remove(0).values;
    assert_eq!(running[..6], [1.0, 1.0, 1.0, 0.0, 0.0, 1.0].map(Some));
    assert_eq!(running.last(), Some(&Some(1.0)));
}

#[test]
fn too_many_bars_are_cut_to_the_busiest_moment_and_the_chart_says_so() {
    let mut history = history("naive", 0, 0);
    history.queries =
        (0..5000).map(|at| query(at, at + 1)).chain((0..9).map(|_| query(4000, 4100))).collect();
    history.sort();
    let chart = find(&history, "bars").unwrap();
    assert_eq!(chart.bars.len(), bars::MOST_BARS);
    assert_eq!(chart.bars.iter().filter(|bar| bar.start == 4.0).count(), 10);
    assert!(chart.about.contains("Only 300 of 5,009"), "{}", chart.about);
}

#[test]
fn the_distribution_has_the_percentiles_of_the_summary() {
    let mut history = history("naive", 20, 3);
    history.requests.push(request(Stream::Herd, 0, 9000, Some(Failure::Transport)));
    history.requests.last_mut().unwrap().caught = true;
    let herd = judge::summarize(&history).herd;
    let drawn = distribution(&history, 1000.0).series.remove(0).values;
    assert_eq!(
        [drawn[3], drawn[6], drawn[7], drawn[9]],
        [herd.p50_ms, herd.p95_ms, herd.p99_ms, herd.max_ms]
    );
}

#[test]
fn what_was_not_measured_is_not_drawn_as_zero() {
    let mut history = history("naive", 0, 0);
    history.header.rules.counting = Counting::Unseen;
    history.instances.clear();
    history.requests.retain(|request| request.stream == Stream::Herd);
    let drawn: Vec<_> =
        timelines(&history, &judge::summarize(&history)).iter().map(|chart| chart.id).collect();
    assert_eq!(drawn, ["load", "latency", "failures"]);
}

#[test]
fn compared_charts_share_their_axes() {
    let mut long = history("xfetch", 1, 0);
    long.requests.push(request(Stream::Steady, 19_000, 19_950, None));
    let [mut a, mut b] = [history("naive", 20, 80), long].map(|history| find(&history, "origin").unwrap());
    share_axes(&mut [&mut a, &mut b]);
    assert_eq!((a.high, b.high), (20.0, 20.0));
    assert!(matches!(a.x, X::Time { end: 20.0, .. }), "{:?}", a.x);
}
