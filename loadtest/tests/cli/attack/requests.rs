//! What is sent, and how answers and awkward servers are counted.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};

use super::attack;
use super::shop::serve;

/// A server that takes one connection at a time, writes `answer` to its first request, and closes it.
fn one_at_a_time(answer: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            let _ = socket.write_all(answer.as_bytes());
        }
    });
    url
}

#[test]
fn method_headers_login_and_body_reach_each_instance_in_turn() {
    let instances = [(); 2].map(|()| {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let record = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let header = |name| headers[name].to_str().unwrap();
            log.lock().unwrap().push(format!(
                "{method} {uri} {} {} {body}",
                header("x-team"),
                header("authorization")
            ));
        };
        (serve(Router::new().fallback(record)), seen)
    });
    let [one, two] =
        instances.each_ref().map(|(web, _)| format!("http://a:b@127.0.0.1:{}/top?n=1", web.port));
    attack(&format!("{one} {two} --users 10 --method put --header 'X-Team: red' --body 'é {{}}'"));
    for (_, seen) in instances {
        assert_eq!(*seen.lock().unwrap(), ["PUT /top?n=1 red Basic YTpi é {}"; 5]);
    }
}

#[test]
fn an_answer_outside_2xx_fails_unless_the_user_allows_it() {
    let web = serve(Router::new().fallback(async || StatusCode::FOUND));
    assert_eq!(attack(&web.url).number("herd.failures.status"), 100);
    assert_eq!(attack(&format!("{} --ok-status 404,302", web.url)).number("herd.ok"), 100);
    attack(&format!("{} --trigger true", web.url)).exits(3).says("--ok-status 302");
}

#[test]
fn steady_and_bystander_streams_stand_without_a_herd() {
    let seen = Arc::new(AtomicU64::new(0));
    let count = seen.clone();
    let web = serve(Router::new().fallback(async move || count.fetch_add(1, SeqCst).to_string()));
    let other = serve(Router::new().fallback(async || StatusCode::SERVICE_UNAVAILABLE));
    let ended =
        attack(&format!("{} --users 0 --rate 50 --duration 2s --bystander-url {}", web.url, other.url));
    let counts = ["herd.scheduled", "steady.ok", "bystander.failed"].map(|field| ended.number(field));
    assert_eq!((counts, seen.load(SeqCst)), ([0, 100, 40], 100));
}

#[test]
fn a_server_that_closes_connections_or_chokes_on_silent_ones_fails_nobody() {
    let closing = one_at_a_time("HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    for miss in ["", "--trigger true"] {
        let ended = attack(&format!("{closing} {miss}"));
        assert_eq!((ended.number("herd.ok"), ended.number("herd.reconnections")), (100, 0));
    }
    let unannounced = one_at_a_time("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
    let ended = attack(&format!("{unannounced} --trigger true"));
    assert_eq!(ended.number("herd.ok"), 100);
    assert!(ended.number("herd.reconnections") > 0);
}

#[test]
fn broken_answers_and_timeouts_are_failures_of_their_own_kinds() {
    let cut = one_at_a_time("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf");
    assert_eq!(attack(&cut).number("herd.failures.transport"), 100);
    let hung = serve(Router::new().fallback(std::future::pending::<()>));
    assert_eq!(attack(&format!("{} --timeout 300ms", hung.url)).number("herd.failures.timeout"), 100);
}

#[test]
fn a_body_gets_a_content_type_unless_the_user_gives_one() {
    let web = serve(
        Router::new().fallback(async |headers: HeaderMap| format!("{:?}", headers.get("content-type"))),
    );
    for (flags, kind) in [
        (r#"--body '{"a":1}'"#, "application/json"),
        ("--body a=1", "application/x-www-form-urlencoded"),
        ("--body '{}' --header 'Content-Type: text/plain'", "text/plain"),
        ("--method POST", "None"),
    ] {
        assert_eq!(
            attack(&format!("{} --users 1 {flags} --expect {kind}", web.url)).number("herd.ok"),
            1,
            "{flags}"
        );
    }
}

#[test]
fn a_folded_header_is_read_and_a_broken_one_is_named() {
    let folded = one_at_a_time("HTTP/1.1 200 OK\r\nLink: a,\r\n b\r\nConnection: close\r\n\r\ntop");
    assert_eq!(attack(&format!("{folded} --trigger true")).number("herd.ok"), 100);
    let broken = one_at_a_time("HTTP/1.1 200 OK\r\nno colon\r\n\r\ntop");
    attack(&format!("{broken} --trigger true")).exits(3).says("a header is not written as `Name: value`");
}
