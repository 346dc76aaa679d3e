//! The figures, the outcome and the checker.

use super::*;

fn request(stream: Stream, from: i64, to: i64) -> Request {
    Request { stream, planned: from * 1000, sent: from * 1000, done: to * 1000, ..Request::default() }
}

fn ok(from: i64, to: i64) -> Record {
    Record::Request(request(Stream::Steady, from, to))
}

fn failed(from: i64, to: i64) -> Record {
    Record::Request(Request { failure: Some(Failure::Timeout), ..request(Stream::Steady, from, to) })
}

fn read(at: i64, version: i64) -> Record {
    Record::Request(Request {
        version: Some(version),
        source: Some(Source::Redis),
        ..request(Stream::Steady, at, at + 1)
    })
}

fn write(from: i64, to: i64, version: i64) -> Record {
    Record::Request(Request { version: Some(version), ..request(Stream::Write, from, to) })
}

/// A query is its key, start and end.
fn judge(queries: &[(u32, i64, i64)], records: impl IntoIterator<Item = Record>) -> Summary {
    let rules = Rules { counting: Counting::Logged, origin_budget: 1, ..Rules::default() };
    let header = Header { rules, pool_size: Some(4), ..Header::default() };
    let marks = [(MarkKind::Trigger, 1000), (MarkKind::LoadEnd, 10_000), (MarkKind::Finished, 10_000)];
    let marks = marks.map(|(kind, at)| Record::Mark(Mark { kind, at: at * 1000 }));
    let queries = queries.iter().zip(0..).flat_map(|(&(key, start, end), id)| {
        [
            Record::QueryStart { id, at: start * 1000, key: Key(key), instance: Some(0) },
            Record::QueryEnd { id, at: end * 1000, error: None },
        ]
    });
    let closing = Record::OriginCount(OriginCount { exact: true, ..OriginCount::default() });
    summarize(&History::from_records(
        header,
        marks.into_iter().chain(queries).chain(records).chain([closing]),
    ))
}

#[test]
fn the_outcome_follows_the_origin_and_the_users() {
    let apart = [(0, 0, 5), (0, 5, 9)];
    let together = [(0, 0, 5), (0, 4, 9)];
    assert_eq!(judge(&apart, [ok(0, 1000)]).outcome, Some(Outcome::Protected));
    assert_eq!(judge(&apart, [ok(0, 1001)]).outcome, Some(Outcome::Degraded));
    assert_eq!(judge(&apart, [failed(0, 1)]).outcome, Some(Outcome::Degraded));
    assert_eq!(judge(&together, [ok(0, 1)]).outcome, Some(Outcome::Duplicated));
    let stampede = judge(&together, [failed(0, 1)]);
    assert_eq!(stampede.outcome, Some(Outcome::Stampede));
    assert_eq!(stampede.violations[0].evidence.len(), 2);
    assert_eq!(stampede.reason, "the origin ran 2 queries, 2 at once, and 1 of 1 request failed");
}

#[test]
fn a_pool_filled_by_many_keys_is_an_overrun_and_a_dead_database_is_not() {
    let timeouts =
        || [failed(0, 1), Record::Instance(InstanceSample { timeouts: 3, ..InstanceSample::default() })];
    let filled = judge(&[(1, 0, 9), (2, 0, 9), (3, 0, 9), (4, 0, 9)], timeouts());
    assert_eq!((filled.origin.peak_concurrent, filled.origin.peak_per_key), (Some(4), Some(1)));
    assert_eq!(filled.outcome, Some(Outcome::Stampede));
    assert_eq!(judge(&[(1, 0, 9)], timeouts()).outcome, Some(Outcome::Degraded));
}

#[test]
fn a_late_herd_is_not_hidden_by_many_punctual_readers() {
    let late = Record::Request(Request { sent: 51_000, ..request(Stream::Herd, 0, 60) });
    let summary = judge(&[], (0..500).map(|at| ok(at, at + 1)).chain([late]));
    assert_eq!((summary.result, summary.generator.late_p99_ms), (Verdict::Inconclusive, Some(51.0)));
}

#[test]
fn an_empty_history_measures_nothing_and_proves_nothing() {
    let summary = summarize(&History::default());
    assert_eq!(summary.result, Verdict::Inconclusive);
    assert_eq!((summary.origin.queries, summary.pool.timeouts, summary.redis.commands), (None, None, None));
    assert_eq!((summary.freshness.stale_reads, summary.herd.p99_ms, summary.recovered), (None, None, None));
}

#[test]
fn percentiles_are_by_nearest_rank_and_leave_out_only_the_caught() {
    let caught = Record::Request(Request { caught: true, ..request(Stream::Steady, 0, 9000) });
    let steady = judge(&[], (1..=199).map(|ms| ok(0, ms)).chain([failed(0, 200), caught])).steady;
    assert_eq!((steady.scheduled, steady.ok, steady.failed, steady.caught), (200, 199, 1, 1));
    assert_eq!(
        [steady.p50_ms, steady.p95_ms, steady.p99_ms, steady.max_ms],
        [100.0, 190.0, 198.0, 200.0].map(Some)
    );
}

#[test]
fn recovery_is_five_good_seconds_at_the_end_so_a_relapse_shows() {
    let recovery = |bad: &[Record]| {
        let summary = judge(&[], (0..100).map(|step| ok(step * 100, step * 100 + 1)).chain(bad.to_vec()));
        (summary.recovered, summary.recovery_ms)
    };
    assert_eq!(recovery(&[]), (Some(true), Some(0.0)));
    assert_eq!(recovery(&[failed(1000, 4000), ok(3000, 4500)]), (Some(true), Some(3500.0)));
    assert_eq!(recovery(&[failed(1000, 2000), failed(6000, 6001)]), (Some(false), None));
    assert_eq!(recovery(&[failed(1000, 2000), failed(4900, 4901)]), (Some(true), Some(3901.0)));
    let until_6_s: Vec<_> = (1..=6).map(|second| failed(second * 1000, second * 1000 + 1)).collect();
    assert_eq!(recovery(&until_6_s), (None, None), "the load ended too early to tell");
    let one_in_a_hundred = (0..89).map(|_| ok(9000, 9001)).chain([failed(9000, 9001)]);
    assert_eq!(recovery(&Vec::from_iter(one_in_a_hundred)), (Some(true), Some(0.0)));
    assert_eq!(recovery(&[failed(8000, 8001)]), (Some(false), None));
    let late_fault = Fault { at: 6_000_000, kind: String::new(), label: String::new(), repair: false };
    assert_eq!(recovery(&[Record::Fault(late_fault), failed(6000, 9000)]), (Some(false), None));
}

#[test]
fn a_read_is_stale_only_if_it_began_after_a_newer_write_was_acknowledged() {
    let summary = judge(&[], [write(100, 200, 2), read(150, 1), read(200, 1), read(300, 2), read(450, 1)]);
    assert_eq!((summary.freshness.stale_reads, summary.freshness.max_stale_ms), (Some(1), Some(250.0)));
    let kinds: Vec<_> = summary.violations.iter().map(|violation| violation.kind.as_str()).collect();
    assert_eq!(kinds, ["stale_read", "old_over_new"]);
}

#[test]
fn freshness_is_not_measured_without_a_write_and_a_read_after_it() {
    let stored = || Record::Stored(Stored { key: Key::HOT, version: 1 });
    let unwritten = judge(&[], [read(300, 1), stored()]).freshness;
    assert_eq!((unwritten.stale_reads, unwritten.max_stale_ms, unwritten.lost_writes), (None, None, None));
    assert_eq!(judge(&[], [read(50, 1), write(100, 200, 2)]).freshness.stale_reads, None);
}

#[test]
fn a_service_that_serves_a_replaced_value_is_not_calm() {
    let reads = (0..100).map(|step| read(step * 100, if step < 50 { 1 } else { 2 }));
    assert_eq!(judge(&[], reads.chain([write(900, 950, 2)])).recovery_ms, Some(3901.0));
}

#[test]
fn the_report_says_when_the_service_waited_for_a_cpu() {
    let notes = |waited: f64| {
        let sample = |at, wait| {
            Record::Instance(InstanceSample { at, cpu_wait_ms: Some(wait), ..InstanceSample::default() })
        };
        let herd = (1000..1100).map(|at| Record::Request(request(Stream::Herd, at, at + 200)));
        judge(&[], herd.chain([sample(0, 0.0), sample(900_000, 700.0), sample(1_200_000, 700.0 + waited)]))
            .notes
            .concat()
    };
    assert_eq!(notes(20.0), "");
    assert!(notes(150.0).starts_with("This machine was the limit: the service waited 150 ms"));
}

#[test]
fn overlapping_or_failed_writes_may_land_in_either_order() {
    let unknown = Record::Request(Request {
        failure: Some(Failure::Timeout),
        version: Some(4),
        ..request(Stream::Write, 0, 10)
    });
    let records = [write(100, 300, 2), write(200, 400, 3), unknown, read(500, 2), read(600, 3), read(700, 4)];
    assert_eq!(judge(&[], records).freshness.stale_reads, Some(0));
}

#[test]
fn a_write_is_lost_if_postgres_ends_on_a_version_that_it_replaced() {
    let lost = |version| {
        let stored = Record::Stored(Stored { key: Key::HOT, version });
        judge(&[], [write(100, 200, 2), write(300, 400, 3), stored]).freshness.lost_writes
    };
    assert_eq!([lost(1), lost(2), lost(3)], [Some(1), Some(1), Some(0)]);
}

#[test]
fn the_busiest_second_may_straddle_two_on_the_clock() {
    let summary = judge(&[(1, 600, 601), (2, 900, 901), (3, 1500, 1501), (4, 1600, 1601)], [ok(0, 1)]);
    assert_eq!(summary.origin.peak_per_second, Some(3));
}
