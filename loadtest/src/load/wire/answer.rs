//! Finds where an answer ends, by RFC 9112. An answer is whole only when its framing says so.

use std::mem::{MaybeUninit, take};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HeaderName, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, StatusCode};
use httparse::Status;

use super::{HttpRequest, connection_is, members};
use crate::load::Answer;

const MOST_HEADERS: usize = 256;
/// For the head, the line before a chunk, and the trailers.
const LONGEST_HEAD: usize = 512 << 10;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(&'static str);

impl Malformed {
    pub const CLOSED: Self = Self("it was closed");
}

/// What is to be read next.
#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Head,
    Body(u64),
    BodyUntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
    Nothing,
}

#[derive(Default)]
pub struct Decoder {
    next: Part,
    /// The start of a part that has not come whole.
    unread: Vec<u8>,
    status: Option<StatusCode>,
    headers: HeaderMap,
    body: Vec<u8>,
    body_limit: usize,
    is_head: bool,
    is_last: bool,
}

impl Decoder {
    /// For the answer to `request`. It keeps up to `body_limit` bytes of the body.
    pub fn new(request: &HttpRequest, body_limit: usize) -> Self {
        Self { body_limit, is_head: request.is_head, is_last: request.is_last, ..Self::default() }
    }

    /// Takes what was read from the socket, which is nothing once it has closed. Returns whether the answer is whole.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<bool, Malformed> {
        if bytes.is_empty() {
            return if self.next == Part::BodyUntilClose { Ok(true) } else { Err(Malformed::CLOSED) };
        }
        let mut joined = take(&mut self.unread);
        let mut rest = bytes;
        if !joined.is_empty() {
            joined.extend_from_slice(bytes);
            rest = &joined;
        }
        while !rest.is_empty()
            && let Some(used) = self.read(rest)?
        {
            rest = &rest[used..];
        }
        if rest.len() > LONGEST_HEAD {
            return Err(Malformed("its head is over 512 kB"));
        }
        self.unread = rest.to_vec();
        Ok(self.next == Part::Nothing)
    }

    pub fn has_head(&self) -> bool {
        self.status.is_some()
    }

    /// Bytes after the answer would be taken for the next one.
    pub fn allows_another(&self) -> bool {
        self.next == Part::Nothing && !self.is_last && self.unread.is_empty()
    }

    pub fn into_answer(self) -> Answer {
        let mut answer = Answer::new(Bytes::from(self.body));
        (*answer.status_mut(), *answer.headers_mut()) = (self.status.unwrap_or_default(), self.headers);
        answer
    }

    /// Returns how many bytes the next part used, or `None` if it needs more.
    fn read(&mut self, bytes: &[u8]) -> Result<Option<usize>, Malformed> {
        let (used, next) = match self.next {
            Part::Head => return self.read_head(bytes),
            Part::Body(left) => self.keep(bytes, left, Part::Body, Part::Nothing),
            Part::BodyUntilClose => self.keep(bytes, u64::MAX, |_| Part::BodyUntilClose, Part::Nothing),
            Part::Chunk(left) => self.keep(bytes, left, Part::Chunk, Part::ChunkEnd),
            Part::ChunkSize => match httparse::parse_chunk_size(bytes) {
                Ok(Status::Partial) => return Ok(None),
                // httparse reads a line with no digit as the last chunk.
                Ok(Status::Complete((used, size))) if bytes[0].is_ascii_hexdigit() => {
                    (used, if size == 0 { Part::Trailer } else { Part::Chunk(size) })
                }
                _ => return Err(Malformed("a chunk has no size")),
            },
            Part::ChunkEnd => match bytes {
                [b'\r'] => return Ok(None),
                [b'\r', b'\n', ..] => (2, Part::ChunkSize),
                _ => return Err(Malformed("a chunk is longer than its size")),
            },
            Part::Trailer => match memchr::memmem::find(bytes, b"\r\n") {
                None => return Ok(None),
                Some(0) => (2, Part::Nothing),
                Some(end) => (end + 2, Part::Trailer),
            },
            Part::Nothing => return Ok(None),
        };
        self.next = next;
        Ok(Some(used))
    }

    fn keep(&mut self, bytes: &[u8], left: u64, more: fn(u64) -> Part, after: Part) -> (usize, Part) {
        let used = left.min(bytes.len() as u64);
        self.body.extend_from_slice(&bytes[..(used as usize).min(self.body_limit - self.body.len())]);
        (used as usize, if used < left { more(left - used) } else { after })
    }

    fn read_head(&mut self, bytes: &[u8]) -> Result<Option<usize>, Malformed> {
        const NOT_HTTP: Malformed =
            Malformed("it is not HTTP/1, as when a server speaks only HTTPS or HTTP/2");
        let mut room = [MaybeUninit::uninit(); MOST_HEADERS];
        let mut head = httparse::Response::new(&mut []);
        let mut parser = httparse::ParserConfig::default();
        parser.allow_obsolete_multiline_headers_in_responses(true);
        let used = match parser.parse_response_with_uninit_headers(&mut head, bytes, &mut room) {
            Ok(Status::Complete(used)) => used,
            Ok(Status::Partial) => return Ok(None),
            Err(httparse::Error::TooManyHeaders) => return Err(Malformed("it has over 256 headers")),
            Err(httparse::Error::HeaderName | httparse::Error::HeaderValue) => {
                return Err(Malformed("a header is not written as `Name: value`"));
            }
            Err(_) => return Err(NOT_HTTP),
        };
        let status = head.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(NOT_HTTP)?;
        let switches = status == StatusCode::SWITCHING_PROTOCOLS;
        if status.is_informational() && !switches {
            return Ok(Some(used));
        }
        // One copy, which all the values share. The line breaks within a folded one stand for spaces.
        let mut copy = bytes[..used].to_vec();
        memchr::memchr2_iter(b'\r', b'\n', &bytes[..used]).for_each(|at| copy[at] = b' ');
        let copy = Bytes::from(copy);
        self.headers.reserve(head.headers.len());
        for header in head.headers.iter() {
            let name = HeaderName::from_bytes(header.name.as_bytes()).map_err(|_| NOT_HTTP)?;
            let start = header.value.as_ptr().addr() - bytes.as_ptr().addr();
            let value = HeaderValue::from_maybe_shared(copy.slice(start..start + header.value.len()));
            self.headers.append(name, value.map_err(|_| NOT_HTTP)?);
        }
        let is_old = head.version == Some(0) && !connection_is(&self.headers, "keep-alive");
        self.is_last |= switches || is_old || connection_is(&self.headers, "close");
        let has_no_body = self.is_head || matches!(status.as_u16(), 101 | 204 | 304);
        self.next = if has_no_body { Part::Nothing } else { framing(&self.headers)? };
        self.status = Some(status);
        Ok(Some(used))
    }
}

fn framing(headers: &HeaderMap) -> Result<Part, Malformed> {
    if let Some(coding) = members(headers, TRANSFER_ENCODING).last() {
        return Ok(if coding.eq_ignore_ascii_case(b"chunked") {
            Part::ChunkSize
        } else {
            Part::BodyUntilClose
        });
    }
    let mut lengths =
        members(headers, CONTENT_LENGTH).map(|text| str::from_utf8(text).ok()?.parse::<u64>().ok());
    match lengths.next() {
        None => Ok(Part::BodyUntilClose),
        Some(Some(length)) if lengths.all(|other| other == Some(length)) => {
            Ok(if length == 0 { Part::Nothing } else { Part::Body(length) })
        }
        Some(_) => Err(Malformed("its Content-Length is not one number")),
    }
}
