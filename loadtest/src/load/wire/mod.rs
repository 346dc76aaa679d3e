//! HTTP/1 as bytes, with no socket. A general client keeps 16 kB of buffers for each connection and passes each
//! request through a channel, which a herd of ten thousand pays for in memory and in lateness.

mod answer;
mod request;
#[cfg(test)]
mod tests;

pub use answer::{Decoder, Malformed};
pub use request::{HttpRequest, content_type};

use http::HeaderMap;
use http::header::HeaderName;

/// The members of a header that holds a list, over all its lines.
pub fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn connection_is(headers: &HeaderMap, option: &str) -> bool {
    members(headers, http::header::CONNECTION).any(|member| member.eq_ignore_ascii_case(option.as_bytes()))
}
