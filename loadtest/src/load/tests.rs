//! The generator against a small server that misbehaves on cue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::*;
use crate::judge;
use crate::model::history::{Clock, Header, History, Recorder, SECOND};
use crate::model::pace::{self, Keys};
use crate::model::summary::Summary;

struct Plain(Fleet, http::Method);

fn get_request(path: &str) -> HttpRequest {
    HttpRequest::new(&http::Method::GET, &path.parse().unwrap(), &http::HeaderMap::new(), b"")
}

impl Target for Plain {
    fn fleet(&self, _: Stream) -> &Fleet {
        &self.0
    }

    fn request(&self, _: &Call, _: usize) -> HttpRequest {
        HttpRequest::new(&self.1, &"/".parse().unwrap(), &http::HeaderMap::new(), b"")
    }

    fn warm_up(&self, _: usize) -> Option<HttpRequest> {
        Some(get_request("/warm"))
    }

    fn read(&self, _: &Call, answer: &Answer) -> Reading {
        Reading { failure: (!answer.status().is_success()).then_some(Failure::Status), ..Reading::default() }
    }
}

async fn listen(method: http::Method) -> (TcpListener, Arc<Plain>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = Plain(Fleet(vec![Endpoint::new(listener.local_addr().unwrap(), None)]), method);
    (listener, Arc::new(target))
}

async fn serve(router: Router) -> Arc<Plain> {
    let (listener, target) = listen(http::Method::GET).await;
    tokio::spawn(axum::serve(listener, router).into_future());
    target
}

fn client(target: Arc<Plain>, clock: Clock, timeout: Duration, retries: u8) -> Arc<Client> {
    let policy = crate::model::scenario::ClientSettings { timeout, retries, backoff: Duration::ZERO };
    Client::new(Recorder::new(clock), target, policy, SECOND, 10 * SECOND, 0)
}

async fn send_herd(target: Arc<Plain>, users: u32, timeout: Duration, retries: u8) -> Summary {
    let arrivals = pace::herd(users, Duration::from_millis(100), Keys::default(), 1).collect();
    let (herd, _) = Herd::assemble(target.clone(), arrivals).await.unwrap();
    let client = client(target, Clock::starting_at(SystemTime::now()), timeout, retries);
    herd.release(&client, 0);
    herd.answered().await;
    summary(&client)
}

fn summary(client: &Client) -> Summary {
    judge::summarize(&History::from_records(Header::default(), client.recorder.take()))
}

const LONG: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_frozen_server_does_not_slow_the_stream_or_hide_its_pause() {
    let clock = Clock::starting_at(SystemTime::now());
    let freeze = move || async move {
        if (4 * SECOND..6 * SECOND).contains(&clock.now()) {
            clock.sleep_until(6 * SECOND).await;
        }
    };
    let client = client(serve(Router::new().route("/", get(freeze))).await, clock, LONG, 0);
    stream(client.clone(), Stream::Steady, 0, pace::stream(Stream::Steady, 100.0, Keys::default(), 1)).await;
    client.drained().await;
    let steady = summary(&client).steady;
    assert_eq!((steady.scheduled, steady.ok), (1000, 1000));
    // The eleventh slowest request was planned about 100 ms into the pause.
    assert!(steady.p99_ms.unwrap() >= 1880.0, "{steady:?}");
}

#[tokio::test]
async fn three_loops_send_each_request_once_and_record_those_that_outlast_the_stream() {
    const REQUESTS: u32 = 900;
    let seen = Arc::new(watch::Sender::new(0));
    // A third get no answer until all have come, so a stream that waited for their connections would never end.
    let hold_one_in_three = move || async move {
        let mut place = 0;
        seen.send_modify(|seen| (place, *seen) = (*seen, *seen + 1));
        if place % 3 == 0 {
            drop(seen.subscribe().wait_for(|seen| *seen == REQUESTS).await);
        }
    };
    let target = serve(Router::new().route("/", get(hold_one_in_three))).await;
    let lanes = lane::Lane::start(3, &target.0);
    let client = client(target, Clock::starting_at(SystemTime::now()), LONG, 0);
    let arrivals = pace::stream(Stream::Steady, 20_000.0, Keys::default(), 1).take(REQUESTS as usize);
    steady::deal(client.clone(), lanes, Stream::Steady, 0, arrivals.clone()).await;
    client.drained().await;
    let history = History::from_records(Header::default(), client.recorder.take());
    let mut answered: Vec<_> = history.requests.iter().map(|it| (it.planned, it.failure)).collect();
    answered.sort_by_key(|(planned, _)| *planned);
    assert_eq!(answered, Vec::from_iter(arrivals.map(|arrival| (arrival.offset, None))));
}

#[tokio::test]
async fn requests_that_hang_are_failures_and_count_in_the_percentiles() {
    let seen = Arc::new(AtomicU32::new(0));
    let hang_one_in_ten = move || async move {
        if seen.fetch_add(1, Ordering::SeqCst).is_multiple_of(10) {
            std::future::pending::<()>().await;
        }
    };
    let target = serve(Router::new().route("/", get(hang_one_in_ten))).await;
    let herd = send_herd(target, 100, Duration::from_secs(1), 0).await.herd;
    assert_eq!((herd.scheduled, herd.ok, herd.failed), (100, 90, 10));
    assert_eq!(herd.failures[&Failure::Timeout], 10);
    assert!(herd.p95_ms.unwrap() >= 1000.0);
}

#[tokio::test]
async fn retries_are_counted_as_load_but_not_as_requests() {
    let seen = Arc::new(AtomicU32::new(0));
    let counter = seen.clone();
    let refuse = move || async move {
        counter.fetch_add(1, Ordering::SeqCst);
        StatusCode::SERVICE_UNAVAILABLE
    };
    let herd = send_herd(serve(Router::new().route("/", get(refuse))).await, 20, LONG, 2).await.herd;
    assert_eq!((herd.scheduled, herd.failed, herd.retries, herd.amplification), (20, 20, 40, Some(3.0)));
    assert_eq!(seen.load(Ordering::SeqCst), 60);
}

#[tokio::test]
async fn a_connection_closed_while_idle_is_a_reconnection_and_no_failure() {
    let (listener, target) = listen(http::Method::POST).await;
    let (close, closing) = watch::channel(());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut closing = closing.clone();
            tokio::spawn(async move {
                assert!(socket.read(&mut [0; 1024]).await.unwrap() > 0);
                socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.unwrap();
                if closing.has_changed().is_ok() {
                    let _ = closing.changed().await;
                    // As some servers do. It must not be taken for the answer to the next request.
                    let _ = socket.write_all(b"HTTP/1.1 408 Timeout\r\ncontent-length: 0\r\n\r\n").await;
                }
            });
        }
    });
    let arrivals = pace::herd(30, Duration::ZERO, Keys::default(), 1).collect();
    let (herd, _) = Herd::assemble(target.clone(), arrivals).await.unwrap();
    drop(close);
    let client = client(target, Clock::starting_at(SystemTime::now()), LONG, 0);
    herd.release(&client, SECOND / 10);
    herd.answered().await;
    let herd = summary(&client).herd;
    assert_eq!((herd.ok, herd.failed, herd.reconnections), (30, 0, 30));
}

#[tokio::test]
async fn only_a_safe_request_is_sent_again_when_its_kept_connection_breaks() {
    for method in [http::Method::GET, http::Method::POST, http::Method::PATCH] {
        let (listener, target) = listen(method.clone()).await;
        let received = Arc::new(AtomicU32::new(0));
        let counter = received.clone();
        // It answers the first request of each connection, and hangs up on reading the second.
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let counter = counter.clone();
                tokio::spawn(async move {
                    for answer in [&b"HTTP/1.1 204 No Content\r\n\r\n"[..], b""] {
                        let mut request = [0; 1024];
                        let length = socket.read(&mut request).await.unwrap_or(0);
                        let is_under_test = length > 0 && !request.starts_with(b"GET /warm");
                        counter.fetch_add(is_under_test.into(), Ordering::SeqCst);
                        let _ = socket.write_all(answer).await;
                    }
                });
            }
        });
        let arrivals = pace::herd(10, Duration::ZERO, Keys::default(), 1).collect();
        let (herd, _) = Herd::assemble(target.clone(), arrivals).await.unwrap();
        let client = client(target, Clock::starting_at(SystemTime::now()), LONG, 9);
        herd.release(&client, 0);
        herd.answered().await;
        let counts = (summary(&client).herd.ok, received.load(Ordering::SeqCst));
        if method.is_safe() {
            assert!(counts.0 == 10 && counts.1 >= 20, "{counts:?}");
        } else {
            assert_eq!(counts, (0, 10), "{method}");
        }
    }
}
