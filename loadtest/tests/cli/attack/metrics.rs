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

/// Workers behind one port, each with a lock and counters of its own. The first answers every scrape, and counts it.
fn workers(count: u64, page: fn(u64, u64) -> String) -> Web {
    let turn = Arc::new(AtomicU64::new(0));
    let filled = Arc::new(tokio::sync::OnceCell::new());
    let first_saw = Arc::new(AtomicU64::new(0));
    let metrics = {
        let filled = filled.clone();
        let first_saw = first_saw.clone();
        async move || page(filled.initialized().into(), first_saw.fetch_add(1, SeqCst))
    };
    let top = async move || {
        first_saw.fetch_add(turn.fetch_add(1, SeqCst).is_multiple_of(count).into(), SeqCst);
        filled.get_or_init(|| tokio::time::sleep(Duration::from_millis(800))).await;
    };
    serve(Router::new().route("/metrics", get(metrics)).fallback(top))
}

fn attack_counting(web: &Web, more: &str) -> super::Ended {
    attack(&format!("{0} --origin-metric {0}/metrics queries_total {more}", web.url))
}

#[test]
fn a_counter_passes_a_service_only_if_its_page_saw_the_whole_herd() {
    let with_requests = |queries, requests| {
        let bytes = requests * 512;
        format!(
            "queries_total {queries}\nhttp_requests_total {requests}\nhttp_response_bytes_total {bytes}\n"
        )
    };
    attack_counting(&workers(1, with_requests), "").is("protected");
    // So few users that the scrapes alone outnumber them.
    attack_counting(&workers(4, with_requests), "--users 24 --window 50ms --settle 2s")
        .is("inconclusive")
        .says("counted 6 requests where 24 were sent");
    let bare = |queries, _| format!("queries_total {queries}\nprocess_start_time_seconds 1\n");
    attack_counting(&workers(4, bare), "").is("inconclusive").says("no counter of requests");
}

#[test]
fn a_gauge_is_not_taken_for_the_counter_of_a_like_name() {
    let as_in_go = |queries, requests| {
        let falling = 1_000_000 - requests;
        format!(
            "# TYPE alloc_bytes gauge\nalloc_bytes {falling}\n# TYPE alloc_bytes_total counter\nalloc_bytes_total 7\n\
             queries_total {queries}\nhttp_requests_total {requests}\n"
        )
    };
    attack_counting(&workers(1, as_in_go), "").is("protected");
}
