//! Counting by the service's own Prometheus counter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;

use super::attack;
use super::shop::*;

const TOP: &str = r#"'queries_total{query="top"}'"#;

#[test]
fn a_counter_or_a_timer_gives_a_verdict() {
    let backend = Backend::plain();
    let of = |kind, name: &str, more: &str| {
        let shop = Shop::start(&backend, kind);
        attack(&format!(
            "{} {} --origin-metric {}/metrics {name} {more}",
            shop.top,
            backend.expire(),
            shop.web.url
        ))
    };
    for name in [TOP, "query_seconds_count"] {
        assert_eq!(of(LOCKED, name, "").is("protected").number("origin.queries"), 1);
        of(QUICK_UNPROTECTED, name, "--users 1").is("inconclusive");
    }
    of(Kind { delay: 0.3, ..QUICK_UNPROTECTED }, TOP, "--users 12 --window 0s").is("duplicated");
    of(LOCKED, "querys_total", "").is("inconclusive").says("no such series");
}

#[test]
fn every_instance_must_be_counted() {
    let backend = Backend::plain();
    let [one, two] = [(); 2].map(|()| Shop::start(&backend, LOCKED));
    let metric = |shop: &Shop| format!("--origin-metric {}/metrics {TOP}", shop.web.url);
    let flags = format!("{} {} {} {}", one.top, two.top, backend.expire(), metric(&one));
    attack(&flags).exits(2).says("repeat it for each");
    assert_eq!(attack(&format!("{flags} {}", metric(&two))).is("duplicated").number("origin.queries"), 2);
}

#[test]
fn a_counter_that_each_process_keeps_for_itself_is_doubted() {
    let backend = Backend::plain();
    let shop = Arc::new(Shop::start(&backend, LOCKED));
    let (counted, scrapes) = (shop.clone(), Arc::new(AtomicU64::new(0)));
    let workers = serve(Router::new().fallback(get(async move || {
        let worker = scrapes.fetch_add(1, SeqCst) % 4;
        format!("queries_total {}\nprocess_start_time_seconds {worker}\n", counted.queries())
    })));
    attack(&format!("{} {} --origin-metric {} queries_total", shop.top, backend.expire(), workers.url))
        .is("inconclusive")
        .says("different processes");
}

#[test]
fn workers_that_say_nothing_of_themselves_are_told_apart_by_their_other_counters() {
    let backend = Backend::plain();
    let shop = Arc::new(Shop::warm(&backend, LOCKED));
    let (counted, first_worker) = (shop.clone(), Arc::new(tokio::sync::Mutex::new(())));
    // The first worker takes every request that finds it free.
    let workers = serve(Router::new().fallback(get(async move || {
        let turn = first_worker.try_lock();
        tokio::time::sleep(Duration::from_millis(100)).await;
        let requests = if turn.is_ok() { 70 } else { 3 };
        format!(
            "queries_total {}\n# TYPE requests_total counter\nrequests_total {requests}\n",
            counted.queries()
        )
    })));
    attack(&format!("{} {} --origin-metric {} queries_total", shop.top, backend.expire(), workers.url))
        .is("inconclusive")
        .says("different processes");
}

#[test]
fn a_counter_that_rises_without_our_load_convicts_nobody() {
    let backend = Backend::plain();
    let (shop, began) = (Shop::warm(&backend, LOCKED), Instant::now());
    let page = serve(
        Router::new()
            .fallback(async move || format!("queries_total {}\n", began.elapsed().as_millis() / 100)),
    );
    attack(&format!("{} {} --origin-metric {} queries_total", shop.top, backend.expire(), page.url))
        .is("inconclusive")
        .says("with no load from us");
}

#[test]
fn a_page_has_a_header_of_its_own_and_a_limit() {
    let guarded = async |headers: HeaderMap| match headers.contains_key("x-scraper") {
        true => Ok("queries_total 0\n"),
        false => Err(StatusCode::UNAUTHORIZED),
    };
    let endless = async || {
        Body::from_stream(futures_util::stream::repeat(Ok::<_, String>(Bytes::from(vec![b'#'; 1 << 16]))))
    };
    let target = async |headers: HeaderMap| {
        if headers.contains_key("x-scraper") { StatusCode::CONFLICT } else { StatusCode::OK }
    };
    let web =
        serve(Router::new().route("/guarded", get(guarded)).route("/endless", get(endless)).fallback(target));
    let with = |page: &str, more: &str| {
        attack(&format!("{0} --origin-metric {0}/{page} queries_total {more}", web.url))
    };
    with("guarded", "").exits(3).says("401 Unauthorized").says("--metric-header");
    let ended = with("guarded", "--metric-header 'X-Scraper: s3cret'");
    assert_eq!([ended.number("origin.queries"), ended.number("herd.ok")], [0, 100]);
    assert!(!ended.file("run/history.jsonl").contains("s3cret"));
    with("endless", "").exits(3).says("over 32 MB");
}
