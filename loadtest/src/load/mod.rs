//! Open-loop load. Every request has a planned time and becomes exactly one record, whatever its fate.

mod client;
mod connection;
mod fleet;
mod herd;
mod pending;
mod steady;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use http::response::Parts;
use http_body_util::Full;

pub use client::Client;
pub use connection::{Connection, Tls};
pub use fleet::{Endpoint, Fleet};
pub use herd::Herd;
pub use steady::stream;

use crate::model::history::{Failure, Key, Source, Stream};

pub type HttpRequest = http::Request<Full<Bytes>>;

/// The service under load: where it is, how to ask it, and how to read its answers.
pub trait Target: Send + Sync + 'static {
    fn fleet(&self, stream: Stream) -> &Fleet;

    fn request(&self, call: &Call, instance: usize) -> HttpRequest;

    /// What a herd user sends to open its connection. With nothing to send, it connects only when
    /// its time comes, because a silent connection blocks some servers.
    fn warm_up(&self, instance: usize) -> Option<HttpRequest>;

    fn read(&self, answer: &Parts) -> Reading;
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub stream: Stream,
    pub key: Key,
    /// The version that a write sets, which no other write has.
    pub version: Option<i64>,
}

/// What an answer's head says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub failure: Option<Failure>,
    pub source: Option<Source>,
    pub age_ms: Option<u32>,
    pub version: Option<i64>,
}
