//! How the load speaks to our own service.

use std::sync::LazyLock;

use http::header::{CONTENT_TYPE, HOST};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::json;
use stampede_service::ERROR_HEADER;

use crate::load::{Answer, Call, Fleet, HttpRequest, Reading, Target};
use crate::model::history::{Failure, Key, Source, Stream};

pub struct Routes(pub Fleet);

impl Target for Routes {
    fn fleet(&self, _: Stream) -> &Fleet {
        &self.0
    }

    fn request(&self, call: &Call, _: usize) -> HttpRequest {
        let product =
            || PathAndQuery::try_from(format!("/products/{}", call.key.0)).expect("digits are a path");
        match (call.stream, call.key) {
            (Stream::Bystander, _) => get(&PathAndQuery::from_static("/orders/1")),
            (Stream::Write, Key::HOT) => {
                put(&PathAndQuery::from_static("/control/trending"), &json!(call.version))
            }
            (Stream::Write, Key(id)) => put(
                &product(),
                &json!({"name": format!("Product {id}"), "price_cents": 999, "version": call.version}),
            ),
            (_, Key::HOT) => get(&PathAndQuery::from_static("/trending")),
            _ => get(&product()),
        }
    }

    fn warm_up(&self, _: usize) -> Option<HttpRequest> {
        Some(get(&PathAndQuery::from_static("/healthz")))
    }

    /// The head says which data it is, so it is enough to see that there is a body.
    fn body_limit(&self) -> usize {
        1
    }

    fn read(&self, call: &Call, answer: &Answer) -> Reading {
        let header =
            |name| answer.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let mut reading = Reading::default();
        if !answer.status().is_success() {
            let cause = header(ERROR_HEADER);
            reading.failure =
                Failure::ALL.into_iter().find(|known| known.name() == cause).or(Some(Failure::Status));
            return reading;
        }
        reading.failure =
            (call.stream.reads_cache() && answer.body().is_empty()).then_some(Failure::WrongAnswer);
        let status = header(http::header::CACHE_STATUS);
        for (name, value) in status.split("; ").filter_map(|parameter| parameter.split_once('=')) {
            match name {
                "detail" => reading.source = Source::ALL.into_iter().find(|source| source.name() == value),
                "age-ms" => reading.age_ms = value.parse().ok(),
                "version" => reading.version = value.parse().ok(),
                _ => {}
            }
        }
        reading
    }
}

fn host() -> (HeaderName, HeaderValue) {
    (HOST, HeaderValue::from_static("localhost"))
}

fn get(path: &PathAndQuery) -> HttpRequest {
    static HEADERS: LazyLock<HeaderMap> = LazyLock::new(|| [host()].into_iter().collect());
    HttpRequest::new(&Method::GET, path, &HEADERS, b"")
}

fn put(path: &PathAndQuery, body: &serde_json::Value) -> HttpRequest {
    let headers = [host(), (CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    HttpRequest::new(&Method::PUT, path, &headers.into_iter().collect(), body.to_string().as_bytes())
}
