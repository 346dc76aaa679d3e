//! Open-loop load. Every request has a planned time and becomes exactly one record, whatever its fate.

mod client;
mod coding;
mod connection;
mod fleet;
mod herd;
mod lane;
mod pending;
mod pool;
mod steady;
#[cfg(test)]
mod tests;
pub mod users;
mod wire;

use std::time::Duration;

use bytes::Bytes;

pub use client::Client;
pub use coding::Miscoded;
pub use connection::{Broken, Connection, Tls};
pub use fleet::{Endpoint, Fleet};
pub use herd::Herd;
pub use steady::stream;
pub use wire::{HttpRequest, content_type};

use crate::model::history::{Failure, Key, Source, Stream};

pub type Answer = http::Response<Bytes>;

/// A longer body is read to its end, but only this much of it is checked, before and after it is decoded.
pub const LONGEST_BODY: usize = 8 << 20;

/// The service under load: where it is, how to ask it, and how to read its answers.
pub trait Target: Send + Sync + 'static {
    fn fleet(&self, stream: Stream) -> &Fleet;

    fn request(&self, call: &Call, instance: usize) -> HttpRequest;

    /// What a herd user sends to open its connection. With nothing to send, it connects only when
    /// its time comes, because a silent connection blocks some servers.
    fn warm_up(&self, instance: usize) -> Option<HttpRequest>;

    /// Hears the answer to a warm-up, and how long it took.
    fn warmed(&self, _: &Answer, _: Duration) {}

    /// How much of each body it needs to see.
    fn body_limit(&self) -> usize {
        LONGEST_BODY
    }

    fn read(&self, call: &Call, answer: &Answer) -> Reading;
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub stream: Stream,
    pub key: Key,
    /// The version that a write sets, which no other write has.
    pub version: Option<i64>,
}

/// What an answer says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub failure: Option<Failure>,
    pub source: Option<Source>,
    pub age_ms: Option<u32>,
    pub shape: Option<u16>,
    pub version: Option<i64>,
}
