//! Shares, merges and clock estimates, on histories written by hand.

use std::time::{Duration, SystemTime};

use super::*;
use crate::judge;
use crate::model::history::{Header, Record, Request, Shard};
use crate::model::pace::{self, Keys, share};
use crate::model::summary::Verdict;
use crate::observe::estimate_offset;

/// A finished shard of two, whose requests took these milliseconds.
fn shard(index: u16, latencies: impl Iterator<Item = i64>) -> History {
    let header = Header { shard: Some(Shard { index, count: 2 }), ..Header::default() };
    let requests = latencies.map(|ms| Record::Request(Request { done: ms * 1000, ..Request::default() }));
    let sent = Record::Sent(SentSample { at: index.into(), attempts: [10 + u64::from(index), 0, 0, 0] });
    let finished = Record::Mark(Mark { kind: MarkKind::Finished, at: 0 });
    History::from_records(header, requests.chain([sent, finished]))
}

fn first_doubt(shards: Vec<History>) -> Option<String> {
    judge::summarize(&merge(shards).unwrap())
        .doubts
        .iter()
        .find(|doubt| doubt.of_generator)
        .map(|doubt| doubt.problem.clone())
}

#[test]
fn the_shares_make_up_the_schedule() {
    let whole = || pace::herd(103, Duration::from_millis(500), Keys::default(), 1);
    let mut shares: Vec<_> =
        (0..4).flat_map(|index| share(Some(Shard { index, count: 4 }), whole())).collect();
    shares.sort_by_key(|arrival| arrival.index);
    assert_eq!(shares, whole().collect::<Vec<_>>());
}

#[test]
fn percentiles_are_of_all_requests_not_of_the_shards_percentiles() {
    let whole = merge(vec![shard(1, 191..=200), shard(0, 1..=190)]).unwrap();
    let summary = judge::summarize(&whole);
    assert_eq!(
        (summary.herd.scheduled, summary.herd.p50_ms, summary.herd.p99_ms),
        (200, Some(100.0), Some(198.0))
    );
    assert_eq!(whole.doubts, []);
    assert_eq!(whole.sent.last().unwrap().attempts[0], 21);
}

#[test]
fn a_missing_or_unfinished_shard_proves_nothing() {
    assert_eq!(judge::summarize(&shard(0, 1..9)).result, Verdict::Inconclusive);
    assert_eq!(first_doubt(vec![shard(0, 1..9)]).unwrap(), "shard 1 of 2 is missing");
    let cut = History { marks: Vec::new(), ..shard(1, 1..9) };
    assert_eq!(first_doubt(vec![shard(0, 1..9), cut]).unwrap(), "the history of shard 1 is cut short");
}

#[test]
fn histories_of_different_runs_are_refused() {
    let refusal = |change: fn(&mut Header)| {
        let mut other = shard(1, 1..9);
        change(&mut other.header);
        merge(vec![shard(0, 1..9), other]).unwrap_err().to_string()
    };
    assert!(refusal(|header| header.epoch_us = 5).contains("--start-at"));
    assert!(refusal(|header| header.settings.push(("users".into(), "9".into()))).contains("`users`"));
    assert!(refusal(|header| header.shard = Some(Shard { index: 0, count: 2 })).contains("twice"));
    assert!(refusal(|header| header.shard = None).contains("--shard"));
}

#[test]
fn clocks_are_doubted_only_beyond_their_errors_and_the_lag_of_a_date_header() {
    let apart = |offset: f64, error: f64| {
        let mut shards = vec![shard(0, 1..9), shard(1, 1..9)];
        for (shard, offset) in shards.iter_mut().zip([0.0, offset]) {
            let clock = Generator {
                clock_offset_ms: Some(offset),
                clock_error_ms: Some(error),
                ..Default::default()
            };
            shard.generator.push(clock);
        }
        first_doubt(shards)
    };
    assert_eq!([apart(-1120.0, 40.0), apart(877.0 - 102.0, 3.0)], [None, None]);
    assert_eq!(apart(-1120.0, 5.0).unwrap(), "the shards' clocks are at least 110 ms apart");
}

#[tokio::test]
async fn the_date_header_gives_the_offset_within_its_stated_error() {
    let behind = async || {
        let date = httpdate::fmt_http_date(SystemTime::now() - Duration::from_millis(7300));
        Some(http::Response::builder().header("date", date).body(bytes::Bytes::new()).unwrap())
    };
    let (offset, error) = estimate_offset(behind).await.unwrap();
    assert!((offset - 7300.0).abs() <= error + 0.01, "{offset} ± {error}");
    assert_eq!(estimate_offset(async || Some(http::Response::default())).await, None);
}
