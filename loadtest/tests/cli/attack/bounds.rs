//! Each way in which a count can be too low or too high, against the count that the service keeps itself.

use std::time::Duration;

use super::shop::*;
use super::{Ended, attack, attack_patiently};
use crate::servers::wait_until;

fn quick(guard: Guard) -> Kind {
    Kind { guard, ..QUICK_LOCKED }
}

impl Ended {
    #[track_caller]
    fn bounds(self, shops: &[Shop]) -> Self {
        let (truth, most) =
            (shops.iter().map(Shop::queries).sum(), self.summary["origin"]["at_most"].as_u64());
        assert!(
            (self.number("origin.at_least")..=most.unwrap_or(u64::MAX)).contains(&truth),
            "{truth}: {}",
            self.account()
        );
        self
    }
}

#[test]
fn quick_queries_in_turn_are_all_counted_on_stock_postgres() {
    let backend = Backend::plain();
    let shops = [(); 4].map(|()| Shop::warm(&backend, quick(Guard::InstancesInTurn)));
    let ended = attack(&format!("{} --stall orders", backend.flags(&shops))).is("duplicated").bounds(&shops);
    assert_eq!(ended.number("origin.queries"), 4);
}

#[test]
fn a_lock_with_no_second_look_fails_on_stock_postgres() {
    let backend = Backend::plain();
    for pool in [1, 4] {
        let shops = [Shop::warm(&backend, Kind { pool, ..quick(Guard::NoSecondLook) })];
        attack(&format!("{} --stall orders", backend.flags(&shops))).is("duplicated").bounds(&shops);
    }
}

#[test]
fn samples_alone_can_fail_a_service_but_never_pass_one() {
    let backend = Backend::plain();
    let shops = [Shop::warm(&backend, LOCKED)];
    attack(&backend.flags(&shops)).is("inconclusive").says("add --stall TABLE").bounds(&shops);
    let remedy = attack(&format!("{} --stall other", backend.flags(&shops))).is("inconclusive").summary["doubts"][0]["remedy"].clone();
    assert_eq!(remedy, "name a table that it reads");
    let shops = [(); 2].map(|()| Shop::warm(&backend, LOCKED));
    attack(&backend.flags(&shops)).is("duplicated").bounds(&shops);
}

#[test]
fn refreshes_that_were_queued_are_waited_for() {
    let (plain, counting) = (Backend::plain(), Backend::with_statistics());
    let apart = Guard::Queue(Duration::from_secs(1));
    for (backend, kind, how) in [
        (&counting, quick(apart), "--stall orders"),
        (&plain, quick(apart), "--stall orders"),
        (&plain, Kind { guard: Guard::Queue(Duration::ZERO), ..LOCKED }, "--origin-metric"),
    ] {
        let shops = [Shop::warm(backend, kind)];
        let flags = match how {
            "--origin-metric" => format!(
                "{} {} {how} {}/metrics query_seconds_count",
                shops[0].top,
                backend.expire(),
                shops[0].web.url
            ),
            _ => format!("{} {how}", backend.flags(&shops)),
        };
        let ended = attack_patiently(&format!("{flags} --users 100")).is("duplicated");
        assert_eq!((ended.number("origin.queries"), shops[0].queries()), (6, 6), "{how}");
    }
}

#[test]
fn a_driver_that_prepares_in_a_step_of_its_own_makes_one_query() {
    for backend in [Backend::plain(), Backend::with_statistics()] {
        let shops = [Shop::warm(&backend, Kind { delay: 0.05, ..quick(Guard::Preparing) })];
        let ended = attack(&format!("{} --stall orders", backend.flags(&shops))).is("protected");
        assert_eq!((ended.number("origin.queries"), shops[0].queries()), (1, 1));
    }
}

#[test]
fn another_clients_queries_convict_nobody_and_let_nobody_pass() {
    let backend = Backend::with_statistics();
    let _client = backend.other_client("SELECT max(id) FROM orders");
    let with = |kind| {
        let shops = [Shop::warm(&backend, kind)];
        (attack(&format!("{} --settle 1s", backend.flags(&shops))), shops)
    };
    let (ended, shops) = with(LOCKED);
    ended.is("inconclusive").says("with no load from us").bounds(&shops);
    let (ended, shops) = with(Kind { guard: Guard::None, delay: 0.05, pool: 20 });
    assert_ne!(ended.bounds(&shops).status, 0);
}

#[test]
fn other_statements_on_the_stalled_table_pass_through_and_are_not_counted() {
    let backend = Backend::plain();
    let _client = backend.other_client("SELECT max(id) FROM other RIGHT JOIN orders ON true");
    let shops = [Shop::warm(&backend, QUICK_LOCKED)];
    attack(&format!("{} --stall orders", backend.flags(&shops))).is("protected").bounds(&shops);
}

#[test]
fn two_statements_of_one_fill_are_not_taken_for_two_fills() {
    let backend = Backend::with_statistics();
    let shops = [Shop::warm(&backend, Kind { guard: Guard::After("SELECT min(id) FROM orders"), ..LOCKED })];
    attack(&backend.flags(&shops))
        .is("inconclusive")
        .says("2 different statements matched")
        .says("min(id)")
        .bounds(&shops);
}

#[test]
fn a_cancelled_query_does_not_pass_because_statistics_left_it_out() {
    let backend = Backend::with_statistics();
    let shops = [Shop::warm(&backend, quick(Guard::Impatient))];
    assert_ne!(attack(&backend.flags(&shops)).bounds(&shops).status, 0);
    assert_eq!(shops[0].queries(), 2);
}

#[test]
fn statistics_that_were_reset_bound_nothing() {
    let backend = Backend::with_statistics();
    let shops =
        [Shop::warm(&backend, Kind { guard: Guard::After("SELECT pg_stat_statements_reset()"), ..LOCKED })];
    backend.postgres.execute("SELECT min(id) FROM orders");
    attack(&backend.flags(&shops)).is("inconclusive").says("was reset");
}

#[test]
fn failures_while_redis_is_down_lose_the_run_though_no_query_was_counted() {
    let backend = Backend::with_statistics();
    let shops = [Shop::warm(&backend, LOCKED)];
    let flags =
        format!("{} {} --trigger true --users 0 --rate 100 --duration 4s", shops[0].top, backend.count());
    std::thread::scope(|scope| {
        let running = scope.spawn(|| attack(&flags));
        wait_until("the load has begun", || shops[0].requests() > 60);
        backend.redis.kill();
        let ended = running.join().unwrap().is("degraded").says("LOST, because").says("with status 503");
        assert_eq!(
            (ended.number("origin.queries"), ended.number("requests.statuses.503")),
            (0, ended.number("requests.failed"))
        );
    });
}
