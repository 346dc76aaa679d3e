//! What is refused before any load.

use std::net::TcpListener;

use super::shop::serve;
use super::{attack, stampede};

/// A port that shows whether anything connected to it.
fn tripwire() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// 0.0.0.0 is no loopback address, yet it leads to this machine, so even a broken guard loads nobody else.
#[test]
fn any_server_beyond_loopback_needs_allow_remote() {
    let (listener, port) = tripwire();
    let (near, far) = (format!("http://127.0.0.1:{port}"), format!("0.0.0.0:{port}"));
    for flags in [
        format!("http://{far}"),
        format!("{near} http://{far}"),
        format!("{near} --bystander-url http://{far}"),
        format!("{near} --redis-url redis://{far} --expire top"),
        format!("{near} --database-url postgres://app@{far}/shop"),
        format!("{near} --database-url postgres://app@127.0.0.1:{port}/shop?host=0.0.0.0"),
        format!("{near} --origin-metric http://{far} queries_total"),
        format!("{near} --kubernetes 2"),
    ] {
        attack_plainly(&flags).exits(2).says("--allow-remote");
    }
    assert!(listener.accept().is_err());

    let web = serve(axum::Router::new().fallback(async || ()));
    for target in
        [format!("http://0.0.0.0:{} --allow-remote", web.port), format!("http://localhost:{}", web.port)]
    {
        attack(&format!("{target} --require herd.ok==100")).exits(0);
    }
}

fn attack_plainly(flags: &str) -> super::Ended {
    stampede(&format!("attack {flags}"))
}

#[test]
fn a_mistake_is_refused_with_its_remedy() {
    let (listener, port) = tripwire();
    for (flags, remedy) in [
        ("--require 'origin.querys<=1'", "nearest is `origin.queries`"),
        ("--users 0", "add --rate"),
        ("--window 500", "such as 500ms"),
        ("--header nonsense", "Accept: text/html"),
        ("--method 'G T'", "GET or POST"),
        ("--expire top", "--redis-url"),
        ("--expire top --redis-url redis://:a@localhost/b@127.0.0.1", "percent-encoded"),
        ("--database-url 'postgres://app:a@localhost#b@127.0.0.1/shop'", "percent-encoded"),
        ("--match orders", "--database-url"),
        ("--trigger ' '", "no miss"),
        ("--ca-cert stdout", "PEM"),
        ("--body-file absent", "--body-file absent"),
        ("--warm-url healthz", "such as /healthz"),
        ("--junit absent/junit.xml", "cannot write"),
        ("--fresh-for 5s --rate 1 --duration 2s", "ends before the miss"),
        ("--shard 4/4 --start-at 2100-01-01T00:00:00Z", "0/4 to 3/4"),
        ("--shard 0/4", "--start-at"),
        ("--users 4000000000", "lower --users"),
    ] {
        attack_plainly(&format!("http://127.0.0.1:{port} {flags}")).exits(2).says(remedy);
    }
    attack_plainly(&format!("127.0.0.1:{port}")).exits(2).says("http://HOST:PORT");
    assert!(listener.accept().is_err());
}

#[test]
fn a_shard_whose_start_passed_years_ago_ends_and_sends_nothing() {
    let (listener, port) = tripwire();
    attack_plainly(&format!("http://127.0.0.1:{port} --shard 0/2 --start-at 1990-01-01T00:00:00Z"))
        .exits(3)
        .says("choose a later --start-at");
    assert!(listener.accept().is_err());
}

#[test]
fn a_service_that_is_down_is_named() {
    // Bound but not listening, so the port stays ours.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    attack_plainly(&format!("http://{}", socket.local_addr().unwrap())).exits(3).says("is the service up?");
}
