//! How the load speaks to our own service.

use std::net::SocketAddr;

use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Uri};
use serde_json::json;
use stampede_service::ERROR_HEADER;

use crate::load::{Answer, Call, Endpoint, Fleet, HttpRequest, Reading, Target};
use crate::model::history::{Failure, Key, Source, Stream};

pub struct Routes(pub Fleet);

impl Routes {
    pub fn new(addresses: impl Iterator<Item = SocketAddr>) -> Self {
        Self(Fleet(addresses.map(|address| Endpoint::new(address, None)).collect()))
    }
}

impl Target for Routes {
    fn fleet(&self, _: Stream) -> &Fleet {
        &self.0
    }

    fn request(&self, call: &Call, _: usize) -> HttpRequest {
        let product = || Uri::try_from(format!("/products/{}", call.key.0)).unwrap_or_default();
        match (call.stream, call.key) {
            (Stream::Bystander, _) => get(Uri::from_static("/orders/1")),
            (Stream::Write, Key::HOT) => put(Uri::from_static("/control/trending"), &json!(call.version)),
            (Stream::Write, Key(id)) => put(
                product(),
                &json!({"name": format!("Product {id}"), "price_cents": 999, "version": call.version}),
            ),
            (_, Key::HOT) => get(Uri::from_static("/trending")),
            _ => get(product()),
        }
    }

    fn warm_up(&self, _: usize) -> Option<HttpRequest> {
        Some(get(Uri::from_static("/healthz")))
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

fn get(uri: Uri) -> HttpRequest {
    let mut request = HttpRequest::default();
    *request.uri_mut() = uri;
    request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
    request
}

fn put(uri: Uri, body: &serde_json::Value) -> HttpRequest {
    let mut request = get(uri).map(|_| body.to_string().into());
    *request.method_mut() = Method::PUT;
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request
}
