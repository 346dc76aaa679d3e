//! A request, written out once, so that sending it again costs one system call.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method};

#[derive(Clone)]
pub struct HttpRequest {
    pub bytes: Bytes,
    /// Its method promises that it changes nothing, so it may be sent twice.
    pub is_safe: bool,
    pub(super) is_head: bool,
    pub(super) is_last: bool,
}

impl HttpRequest {
    /// The types of the parts keep line breaks out. The body's length is ours to state, whatever `headers` say.
    pub fn new(method: &Method, path: &PathAndQuery, headers: &HeaderMap, body: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(128 + body.len());
        let mut line = |parts: &[&[u8]]| {
            parts.iter().for_each(|part| bytes.extend_from_slice(part));
            bytes.extend_from_slice(b"\r\n");
        };
        line(&[method.as_str().as_bytes(), b" ", path.as_str().as_bytes(), b" HTTP/1.1"]);
        for (name, value) in headers {
            if name != CONTENT_LENGTH && name != TRANSFER_ENCODING {
                line(&[name.as_ref(), b": ", value.as_bytes()]);
            }
        }
        // Some servers refuse these methods without a length, even of nothing.
        if !body.is_empty() || matches!(*method, Method::POST | Method::PUT | Method::PATCH) {
            line(&[b"content-length: ", body.len().to_string().as_bytes()]);
        }
        line(&[]);
        bytes.extend_from_slice(body);
        let is_head = method == Method::HEAD;
        let is_last = super::connection_is(headers, "close");
        Self { bytes: bytes.into(), is_safe: method.is_safe(), is_head, is_last }
    }
}

/// The type that a body seems to have, for a request whose user gave none.
pub fn content_type(body: &[u8]) -> Option<HeaderValue> {
    let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(body).is_ok();
    let kind = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
    (!body.is_empty()).then(|| HeaderValue::from_static(kind))
}
