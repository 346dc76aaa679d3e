//! The ways of making the miss.

use std::time::Duration;

use super::attack;
use super::shop::*;

#[test]
fn only_the_named_keys_are_deleted_and_one_that_warming_did_not_make_is_an_error() {
    let backend = Backend::plain();
    let shop = Shop::start(&backend, QUICK_LOCKED);
    backend.redis.ask::<()>(&["MSET", "second", "1", "top*", "1", "topical", "1"]);
    let flags = format!("{} --require 'herd.failed==0' {}", shop.top, backend.expire());

    attack(&format!("{flags} second tpo")).exits(3).says("the key `tpo` does not exist").says("`topical`");
    assert_eq!((shop.requests(), backend.redis.ask::<u64>(&["DBSIZE"])), (1, 4));

    attack(&format!("{flags} second top*"));
    let mut left: Vec<String> = backend.redis.ask(&["KEYS", "*"]);
    left.sort();
    assert_eq!((left, shop.queries()), (vec!["top".into(), "topical".into()], 2));
}

#[test]
fn a_trigger_makes_the_miss_and_one_that_fails_or_does_nothing_proves_nothing() {
    let backend = Backend::with_statistics();
    let shop = Shop::start(&backend, LOCKED);
    let (_page, purge) = backend.purge();
    let with = |trigger: &str| attack(&format!("{} {} --trigger '{trigger}'", shop.top, backend.count()));

    with("echo no such cache >&2; exit 7").exits(3).says("exit status: 7").says("no such cache");
    assert_eq!(shop.requests(), 1 + 100, "it warms and connects, but releases no herd");
    with("true").is("inconclusive").says("no query matched");
    with(&purge).is("protected");
}

#[test]
fn a_cold_service_is_not_touched_before_the_herd() {
    let backend = Backend::with_statistics();
    let shop = Shop::start(&backend, LOCKED);
    for more in ["", "--warm-url /healthz", "--rate 20 --duration 1s"] {
        backend.redis.ask::<()>(&["DEL", "top"]);
        let before = shop.requests();
        let ended = attack(&format!("{} {} {more}", shop.top, backend.count()));
        assert_eq!(ended.is("protected").number("requests.scheduled"), shop.requests() - before, "{more}");
    }
    attack(&format!("{} {}", shop.top, backend.count())).is("inconclusive").says("no query matched");
}

#[test]
fn fresh_for_lands_the_herd_on_the_entrys_own_expiry() {
    let backend = Backend::with_statistics();
    let shop = Shop::start(&backend, Kind { guard: Guard::Stale(Duration::from_secs(3)), ..LOCKED });
    let flags = format!("{} {} --warm-url /healthz", shop.top, backend.count());
    // The second time, the entry is of unknown age and is refilled in the background.
    for _ in 0..2 {
        let ended = attack(&format!("{flags} --fresh-for 3s")).is("protected");
        assert!(ended.file("run/history.jsonl").contains(r#""trigger":"expiry""#));
    }
    let lasting = Shop::start(&backend, LOCKED);
    let early = format!("{} {} {} --fresh-for 2s", lasting.top, backend.expire(), backend.count());
    attack(&early).is("inconclusive").says("no query matched");
}
