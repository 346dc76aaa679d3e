//! Undoes the compression of an answer, so that all which reads a body sees what a user would.
//!
//! The work is done on another thread, one body at a time, so it makes no request late. A body that is the same as
//! the last one, as most of a herd's are, is not decoded again.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, TRANSFER_ENCODING};
use ruzstd::decoding::StreamingDecoder;
use tokio::sync::Mutex;

use super::wire::members;
use super::{Answer, LONGEST_BODY};
use crate::model::named;

const MOST_CODINGS: usize = 4;
/// Compressed data does not look like text for this long.
const TEXT_SAMPLE: usize = 256;
/// Parts of the media types whose content may rightly be compressed data.
const ARCHIVES: [&str; 7] = ["zip", "zstd", "zlib", "brotli", "compress", "tar", "octet-stream"];

static LAST: Mutex<Option<(Encoded, Decoded)>> = Mutex::const_new(None);

named! {
    pub enum Coding {
        Gzip = "gzip",
        Deflate = "deflate",
        Brotli = "br",
        Zstd = "zstd",
    }
}

/// Among the extensions of an answer whose body is not what its head says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Miscoded {
    /// It does not decode as this, which it claims to be. The body is left as it came.
    NotAsClaimed(&'static str),
    /// It is compressed in this way, and does not say so. The body is decoded all the same.
    Unlabelled(&'static str),
    /// It may be right, but we cannot read this encoding.
    Unknown(String),
}

#[derive(Clone, PartialEq)]
struct Encoded {
    body: Bytes,
    /// In the order in which they were applied.
    codings: Vec<Coding>,
    is_archive: bool,
}

#[derive(Clone)]
struct Decoded {
    body: Bytes,
    miscoded: Option<Miscoded>,
}

impl Miscoded {
    pub fn of(answer: &Answer) -> Option<&Self> {
        answer.extensions().get()
    }
}

/// Leaves the first `LONGEST_BODY` bytes of what the body stands for.
pub async fn decode(answer: &mut Answer) {
    if answer.body().is_empty() {
        return;
    }
    let decoded = match Encoded::of(answer) {
        Ok(encoded) if encoded.codings.is_empty() && !encoded.may_hide_a_coding(&encoded.body) => return,
        // Boxed, so that a request in flight keeps no room for this.
        Ok(encoded) => Box::pin(decode_in_turn(encoded)).await,
        Err(name) => Decoded { body: answer.body().clone(), miscoded: Some(Miscoded::Unknown(name)) },
    };
    *answer.body_mut() = decoded.body;
    if let Some(miscoded) = decoded.miscoded {
        answer.extensions_mut().insert(miscoded);
    }
}

async fn decode_in_turn(encoded: Encoded) -> Decoded {
    let mut last = LAST.lock().await;
    if let Some((_, decoded)) = last.as_ref().filter(|(before, _)| *before == encoded) {
        return decoded.clone();
    }
    let input = encoded.clone();
    let decoded = tokio::task::spawn_blocking(move || input.decode()).await.unwrap_or_else(|_| Decoded {
        body: encoded.body.clone(),
        miscoded: Some(Miscoded::Unknown("one that broke its decoder".into())),
    });
    *last = Some((encoded, decoded.clone()));
    decoded
}

impl Encoded {
    /// Fails with the name of an encoding that we cannot read.
    fn of(answer: &Answer) -> Result<Self, String> {
        let headers = answer.headers();
        let mut codings = Vec::new();
        for name in members(headers, CONTENT_ENCODING).chain(members(headers, TRANSFER_ENCODING)) {
            codings.push(match &name.to_ascii_lowercase()[..] {
                b"" | b"identity" | b"chunked" => continue,
                _ if codings.len() == MOST_CODINGS => return Err(format!("over {MOST_CODINGS} at once")),
                b"gzip" | b"x-gzip" => Coding::Gzip,
                b"deflate" => Coding::Deflate,
                b"br" => Coding::Brotli,
                b"zstd" => Coding::Zstd,
                other => return Err(format!("`{:.40}`", other.escape_ascii().to_string())),
            });
        }
        let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_archive = ARCHIVES.iter().any(|part| media_type.contains(part));
        Ok(Self { body: answer.body().clone(), codings, is_archive })
    }

    fn may_hide_a_coding(&self, body: &[u8]) -> bool {
        let sample = &body[..body.len().min(TEXT_SAMPLE)];
        let is_unicode = str::from_utf8(sample).err().is_none_or(|error| error.error_len().is_none());
        let has_control = sample.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
        !self.is_archive && (has_control || !is_unicode)
    }

    fn decode(&self) -> Decoded {
        let mut body = self.body.clone();
        for coding in self.codings.iter().rev() {
            match coding.undo(&body) {
                Some(inner) => body = inner,
                None => return Decoded { body, miscoded: Some(Miscoded::NotAsClaimed(coding.name())) },
            }
        }
        // A cache that stores the compressed body often forgets its header, or compresses it a second time.
        if self.may_hide_a_coding(&body) && body.len() < LONGEST_BODY {
            for coding in [Coding::Gzip, Coding::Zstd, Coding::Deflate, Coding::Brotli] {
                // Brotli has no signature, and a few arbitrary bytes can be a stream that holds little or nothing.
                let is_likely = |inner: &Bytes| {
                    coding != Coding::Brotli || !inner.is_empty() && !self.may_hide_a_coding(inner)
                };
                if let Some(body) = coding.undo(&body).filter(is_likely) {
                    return Decoded { body, miscoded: Some(Miscoded::Unlabelled(coding.name())) };
                }
            }
        }
        Decoded { body, miscoded: None }
    }
}

impl Coding {
    fn undo(self, body: &[u8]) -> Option<Bytes> {
        let mut plain = Vec::new();
        let read = match self {
            Self::Gzip => read_within_limit(MultiGzDecoder::new(body), &mut plain),
            Self::Deflate => read_within_limit(ZlibDecoder::new(body), &mut plain),
            Self::Brotli => read_within_limit(brotli_decompressor::Decompressor::new(body, 4096), &mut plain),
            Self::Zstd => read_zstd_frames(body, &mut plain),
        };
        let was_cut_by_us = body.len() == LONGEST_BODY && !plain.is_empty();
        (read.is_ok() || was_cut_by_us).then(|| plain.into())
    }
}

fn read_within_limit(decoder: impl Read, plain: &mut Vec<u8>) -> io::Result<()> {
    decoder.take((LONGEST_BODY - plain.len()) as u64).read_to_end(plain).map(drop)
}

fn read_zstd_frames(mut body: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
    while !body.is_empty() && plain.len() < LONGEST_BODY {
        read_within_limit(StreamingDecoder::new(&mut body).map_err(io::Error::other)?, plain)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
