//! What a receiver is sent. `scripts/dashboards/check.py` does the same with a real Prometheus.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use prost::Message;

use super::wire::{STALE, Sample, WriteRequest};
use super::*;
use crate::model::history::{Counting, OriginCount};
use crate::report::live::sample_run::{batches, header, summary};

/// Samples by series, which is written as `name label=value …` without the run's own labels.
#[derive(Default)]
struct Received(BTreeMap<String, Vec<Sample>>);

impl Received {
    fn add(&mut self, body: &[u8]) {
        let body = snap::raw::Decoder::new().decompress_vec(body).unwrap();
        for series in WriteRequest::decode(&body[..]).unwrap().timeseries {
            assert!(series.labels.is_sorted_by_key(|label| &label.name));
            let own = series.labels[1..].iter().filter(|label| !["run", "strategy"].contains(&&*label.name));
            let labels: String = own.map(|label| format!(" {}={}", label.name, label.value)).collect();
            self.0.entry(format!("{}{labels}", series.labels[0].value)).or_default().extend(series.samples);
        }
    }

    /// The peaks of the series that start with `name`, added up.
    fn peak(&self, name: &str) -> Option<u64> {
        let named = self.0.iter().filter(|(series, _)| series.starts_with(&format!("stampede_{name}")));
        let peaks = named.map(|(_, samples)| samples.iter().map(|sample| sample.value).fold(0.0, f64::max));
        peaks.map(|peak| peak as u64).reduce(|a, b| a + b)
    }
}

/// Plays a run to a receiver that is unavailable for its first `outages` requests.
fn receive(header: &Header, batches: &[(Micros, Vec<Record>)], outages: usize) -> Received {
    let state = Arc::new(Mutex::new((outages, Received::default())));
    let shared = state.clone();
    let write = move |headers: HeaderMap, body: bytes::Bytes| async move {
        let (outages, received) = &mut *shared.lock().unwrap();
        assert_eq!(headers["authorization"], "Basic bWU6c2VjcmV0");
        if *outages > 0 {
            *outages -= 1;
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        received.add(&body);
        StatusCode::NO_CONTENT
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let receiver = Receiver::parse(&format!("http://me:secret@{}", listener.local_addr().unwrap())).unwrap();
    let routes = axum::Router::new().route("/api/v1/write", axum::routing::post(write));
    runtime.spawn(async { axum::serve(listener, routes).await });

    let mut feed = Feed::start(&receiver, header, "test").unwrap();
    batches.iter().for_each(|(now, records)| feed.see(*now, records));
    feed.close();
    feed.sender.finish(Duration::from_secs(60));
    std::mem::take(&mut state.lock().unwrap().1)
}

#[test]
fn totals_and_peaks_are_the_summarys_even_after_an_outage() {
    let received = receive(&header(), &batches(), 2);
    let summary = summary();
    assert_eq!((summary.origin.queries, summary.origin.peak_concurrent), (Some(13), Some(12)));
    assert_eq!(received.peak("origin_queries_total"), Some(13));
    assert_eq!(received.peak("origin_queries_running"), Some(12));
    assert_eq!(received.peak("pool_waiting"), summary.pool.peak_waiting.map(u64::from));
    assert_eq!(received.peak("pool_timeouts_total"), summary.pool.timeouts);
    assert_eq!(received.peak("request_failures_total cause=pool_timeout"), Some(summary.herd.failed));
    assert_eq!(received.peak("request_duration_seconds_count"), Some(summary.herd.scheduled));
    assert_eq!(received.peak("request_duration_seconds_bucket le=0.005 "), Some(summary.herd.ok));
    assert_eq!(received.peak("cache_reads_total instance=0 source=redis"), Some(500));
}

#[test]
fn every_series_starts_at_zero_has_even_steps_and_is_ended() {
    let received = receive(&header(), &batches(), 0);
    assert!(received.0.len() > 100);
    for (name, samples) in &received.0 {
        assert!(samples.windows(2).all(|pair| pair[1].timestamp - pair[0].timestamp == 100), "{name}");
        assert_eq!(samples.last().unwrap().value.to_bits(), STALE.to_bits(), "{name}");
        if !name.contains("timestamp") && !name.contains("pool_size") {
            assert_eq!((samples[0].value, samples[0].timestamp), (0.0, 1_799_999_999_900), "{name}");
        }
    }
    // Instance 1 never reports, so its pool is not shown as empty for the whole run.
    assert!(received.0["stampede_pool_in_use instance=1"].len() < 25);
}

#[test]
fn what_was_not_measured_has_no_series_and_sampled_queries_are_not_the_count() {
    let mut header = Header { instances: 1, ..Header::default() };
    header.rules.counting = Counting::Estimated;
    let seen = |id| Record::QueryStart { id, at: 10, key: Default::default(), instance: None };
    let closing = Record::OriginCount(OriginCount { queries: Some(2), ..OriginCount::default() });
    let received = receive(&header, &[(20, vec![seen(1), seen(2), seen(3)]), (SECOND, vec![closing])], 0);
    assert_eq!(received.peak("origin_queries_total"), Some(2));
    assert_eq!(received.0["stampede_origin_queries_total"][0].value, 0.0);
    assert_eq!(["pool", "cache", "redis", "postgres"].map(|name| received.peak(name)), [None; 4]);
}

#[test]
fn a_receiver_that_never_answers_does_not_hold_a_run() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let receiver = Receiver::parse(&format!("http://{}", silent.local_addr().unwrap())).unwrap();
    let mut feed = Feed::start(&receiver, &header(), "test").unwrap();
    // More batches than the queue holds: waiting for room would never end.
    (0..300).for_each(|half_seconds| feed.see(half_seconds * SEND_EVERY, &[]));
    assert_eq!(feed.sender.finish(Duration::ZERO), 300);
}

#[test]
fn addresses_are_completed_and_print_without_secrets() {
    let whole = |text| Receiver::parse(text).map(|receiver| receiver.0.to_string());
    assert_eq!(whole("http://p.example/prom/").unwrap(), "http://p.example/prom/api/v1/write");
    assert_eq!(whole("https://p.example/api/v1/push").unwrap(), "https://p.example/api/v1/push");
    assert_eq!(["localhost:9090", "", "file:///x"].map(whole), [None, None, None]);
    let secret = Receiver::parse("https://me:secret@p.example/secret?token=secret").unwrap();
    assert_eq!(format!("{secret:?}"), "https://p.example");
}

#[test]
fn a_runs_label_is_dated_once_and_plain() {
    assert_eq!(run_label(&header(), "20270115T075958Z-expiry-naive"), "20270115T080000Z-expiry-naive");
    assert_eq!(run_label(&header(), "<script>\"=1+1é"), "20270115T080000Z--script---1-1-");
}
