//! Counting at the user's Postgres, and when a low count is not believed.

use super::attack;
use super::shop::*;

#[test]
fn a_lock_passes_in_one_process_with_a_warning_and_fails_in_two() {
    for (backend, stall) in [(Backend::plain(), "--stall orders"), (Backend::with_statistics(), "")] {
        let [one, two] = [(); 2].map(|()| Shop::start(&backend, LOCKED));
        let flags = format!("{} {} {stall}", backend.expire(), backend.count());

        let alone = attack(&format!("{} {flags}", one.top)).is("protected").says("per-process lock");
        assert_eq!((alone.number("origin.queries"), alone.number("herd.ok")), (1, 100));
        assert_eq!(alone.number("origin.at_most"), 1);
        assert!(alone.file("run/history.jsonl").contains(r#""trigger":"cold miss""#));

        let both = attack(&format!("{} {} {flags}", one.top, two.top)).is("duplicated");
        assert_eq!((both.number("origin.queries"), both.number("origin.peak_concurrent")), (2, 2));
        attack(&format!("{} {} {flags} --origin-budget 2", one.top, two.top)).is("protected");
    }
}

#[test]
fn the_count_is_the_number_of_queries_that_the_service_ran() {
    let backend = Backend::with_statistics();
    let shop = Shop::warm(&backend, QUICK_UNPROTECTED);
    let ended = attack(&format!("{} {} {} --stall orders", shop.top, backend.expire(), backend.count()));
    let counted = ended.is("duplicated").says("pg_stat_statements").number("origin.queries");
    assert_eq!(counted, shop.queries());
}

#[test]
fn an_unprotected_quick_query_never_passes() {
    for backend in [Backend::plain(), Backend::with_statistics()] {
        let shop = Shop::start(&backend, QUICK_UNPROTECTED);
        let flags = format!("{} {} {}", shop.top, backend.expire(), backend.count());
        // One user is sure to cause one query.
        attack(&format!("{flags} --users 1")).is("inconclusive").says("--stall TABLE");
        attack(&format!("{flags} --users 1 --require 'origin.queries<=5'")).is("inconclusive");
        for load in ["--users 30 --window 1s", "--users 300", "--window 0s"] {
            assert_ne!(attack(&format!("{flags} {load}")).status, 0, "{load}");
        }
        attack(&format!("{flags} --stall orders")).is("duplicated");
    }
}

#[test]
fn quick_queries_that_queue_for_one_connection_do_not_pass_as_one() {
    let backend = Backend::plain();
    let shop = Shop::start(&backend, Kind { pool: 1, ..QUICK_UNPROTECTED });
    let flags = format!("{} {} {} --stall orders", shop.top, backend.expire(), backend.count());
    attack(&flags).is("duplicated");
}

#[test]
fn a_match_that_finds_nothing_is_inconclusive_and_without_one_statements_are_listed() {
    for backend in [Backend::plain(), Backend::with_statistics()] {
        let shop = Shop::start(&backend, LOCKED);
        let flags = format!("{} {} --database-url {}", shop.top, backend.expire(), backend.postgres.url);
        attack(&format!("{flags} --match 'from odrers'"))
            .is("inconclusive")
            .says("no query matched")
            .says(r#"FROM "public"."orders""#);

        let listed = attack(&flags).exits(1);
        assert!(listed.summary["outcome"].is_null() && listed.summary["origin"]["queries"].is_null());
        let mut statements = listed.summary["origin"]["statements"].as_array().unwrap().iter();
        let statement = statements.find(|it| it["text"].as_str().unwrap().contains("orders")).unwrap();
        assert_eq!(statement["calls"], 1);
    }
}

#[test]
fn a_role_that_cannot_see_the_queries_is_told_its_grant_and_the_grant_works() {
    let grant = "GRANT pg_read_all_stats TO watcher";
    for backend in [Backend::plain(), Backend::with_statistics()] {
        let shop = Shop::start(&backend, LOCKED);
        let role = backend.role("watcher");
        let flags = format!("{} {} --database-url {role} --match orders", shop.top, backend.expire());
        attack(&flags).is("inconclusive").says(grant);
        attack(&format!("{flags} --fresh-for 2s --timeout 3s")).exits(3).says(grant);
        backend.postgres.execute(grant);
        backend.postgres.execute("GRANT UPDATE ON orders TO watcher");
        attack(&format!("{flags} --stall orders")).is("protected");
    }
}

#[test]
fn a_statement_that_postgres_cut_off_is_named_as_such() {
    let backend = Backend::plain();
    let long = format!(
        "SELECT pg_sleep(1) /* {} */ FROM other RIGHT JOIN (SELECT) AS one ON true",
        "x".repeat(1100)
    );
    let shop = Shop::warm(&backend, Kind { guard: Guard::After(long.leak()), ..QUICK_LOCKED });
    let flags = format!(
        "{} {} --database-url {} --match 'from other'",
        shop.top,
        backend.expire(),
        backend.postgres.url
    );
    attack(&flags).is("inconclusive").says("cut the text of one off at 1,023 bytes");
}

#[test]
fn with_no_view_of_the_origin_only_latency_and_errors_can_pass() {
    let backend = Backend::plain();
    let shop = Shop::start(&backend, QUICK_LOCKED);
    let flags = format!("{} {}", shop.top, backend.expire());
    let blind = attack(&flags).exits(1).says("the origin was not watched");
    assert!(blind.summary["outcome"].is_null() && blind.summary["origin"]["queries"].is_null());
    assert_eq!(blind.number("herd.ok"), 100);
    attack(&format!("{flags} --require 'origin.queries<=1'")).exits(1);
    attack(&format!("{flags} --require 'herd.failed==0'")).exits(0);
}

#[test]
fn a_requirement_on_latency_does_not_excuse_duplicated_queries() {
    let backend = Backend::with_statistics();
    let shops = [Shop::start(&backend, QUICK_UNPROTECTED)];
    let flags = format!("{} --stall orders --require 'herd.p99_ms<60000'", backend.flags(&shops));
    attack(&flags).is("duplicated").says("origin.queries<=1");
    attack(&format!("{flags} --require 'origin.queries<=100'")).exits(0);
}

#[test]
fn a_listed_statement_shows_no_literal() {
    let backend = Backend::plain();
    let sql = r#"SELECT /* the shop's */ pg_sleep(0.05) AS "a--b", 's3cret' -- or 's3cret-too'"#;
    let _other = backend.other_client(sql);
    let web = serve(axum::Router::new().fallback(async || ()));
    let ended = attack(&format!("{} --database-url {}", web.url, backend.postgres.url));
    super::results::assert_no_secret(&ended, 5);
    ended.says(r#"SELECT pg_sleep(?) AS "a--b", ?"#);
}

#[test]
fn another_endpoints_statement_with_another_comment_convicts_no_lock() {
    const TOP: &str = "SELECT pg_sleep(0.3) /* page:top */ FROM other RIGHT JOIN (SELECT) AS one ON true";
    const NEWS: &str = "SELECT pg_sleep(0.01) /* page:news */ FROM other RIGHT JOIN (SELECT) AS one ON true";
    let backend = Backend::with_statistics();
    // pg_stat_statements keeps the text that it sees first.
    backend.postgres.execute(TOP);
    let pool = crate::servers::block_on(sqlx::PgPool::connect(&backend.postgres.url)).unwrap();
    let news = async move || sqlx::query(NEWS).execute(&pool).await.map(drop).unwrap();
    let news = serve(axum::Router::new().fallback(news));
    let shop = Shop::warm(&backend, Kind { guard: Guard::After(TOP), ..QUICK_LOCKED });
    let flags = format!(
        "{} {} --database-url {} --bystander-url {} --duration 2s",
        shop.top,
        backend.expire(),
        backend.postgres.url,
        news.url
    );
    for wanted in ["page:top", "from other"] {
        attack(&format!("{flags} --match '{wanted}'")).exits(3).says("differ only by a comment");
    }
}
