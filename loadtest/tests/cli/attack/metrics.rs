//! Counting by the service's own Prometheus counter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::Router;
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
