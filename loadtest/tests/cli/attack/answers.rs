//! A success status is not yet an answer.

use std::io::{Read, Write};
use std::net::TcpListener;

use axum::Router;
use axum::response::Redirect;

use super::attack;
use super::shop::*;

#[test]
fn those_who_get_no_data_have_failed_whether_the_service_was_warm_or_cold() {
    let backend = Backend::with_statistics();
    for (body, how) in [
        (r#"{"top":null}"#, "null or nothing in"),
        (r#"{"errors":["busy"]}"#, "null or nothing in"),
        ("", "were empty"),
    ] {
        for miss in [backend.expire(), String::new()] {
            backend.redis.ask::<()>(&["DEL", "top"]);
            let shop = Shop::start(&backend, Kind { guard: Guard::StandIn(body), delay: 1.5, pool: 1 });
            let ended = attack(&format!("{} {miss} {} --window 50ms", shop.top, backend.count()))
                .is("degraded")
                .says(how);
            assert_eq!(
                ["herd.ok", "herd.failures.wrong_answer"].map(|field| ended.number(field)),
                [1, 99],
                "{body} {miss}"
            );
        }
    }
}

#[test]
fn the_expected_text_must_be_in_warm_answers_and_in_the_herds() {
    let backend = Backend::with_statistics();
    let shops = [Shop::start(
        &backend,
        Kind { guard: Guard::StandIn(r#"{"top":["soon"],"request":"r"}"#), ..LOCKED },
    )];
    let flags = format!("{} --window 50ms", backend.flags(&shops));
    attack(&format!("{flags} --expect [8")).exits(3).says("without the text of --expect");
    assert_eq!(shops[0].requests(), 1);
    attack(&format!("{flags} --expect [7")).is("degraded").says("lacked the expected text");
    let shops = [Shop::warm(&backend, LOCKED)];
    attack(&format!("{} --expect [7", backend.flags(&shops))).is("protected");
}

#[test]
fn a_redirect_is_named_with_where_it_leads() {
    let web = serve(Router::new().fallback(async || Redirect::to("/login?next=s3cret")));
    let said = "303 See Other, a redirect to /login?***";
    attack(&format!("{} --trigger true", web.url)).exits(3).says("before any load").says(said);
    attack(&format!("{0} --origin-metric {0}/metrics queries_total", web.url))
        .exits(3)
        .says("cannot read metrics")
        .says(said);
    attack(&web.url).exits(1).says(said).says("100 with status 303");
}

#[test]
fn a_server_that_speaks_only_http2_is_named_and_not_judged() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let _ = socket.read(&mut [0; 1024]).and_then(|_| socket.write_all(b"\0\0\0\x04\0\0\0\0\0"));
        }
    });
    for miss in ["--trigger true", ""] {
        attack(&format!("{url} {miss} --users 5")).exits(3).says("speaks only HTTP/2");
    }
}
