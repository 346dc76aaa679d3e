//! A file's bytes as lines of UTF-8, however it was packed and saved.

use std::io::{self, BufRead, Cursor, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";
const LONGEST_LINE: usize = 1 << 20;
/// In place of a line that is not whole, so that it is counted and no part of it is read as a path.
const DAMAGED: &str = "\u{fffd}";

pub fn decoded<'a>(bytes: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let (head, bytes) = peek(bytes, GZIP.len() as u64)?;
    let unpacked: Box<dyn Read> =
        if head == GZIP { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked))
}

/// The first bytes, and a reader that still has them.
pub fn peek<R: Read>(mut reader: R, length: u64) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut head = Vec::new();
    match reader.by_ref().take(length).read_to_end(&mut head) {
        Err(error) if !is_cut(&error) => Err(error),
        _ => Ok((head.clone(), Cursor::new(head).chain(reader))),
    }
}

/// A line ends at a line feed or a carriage return, so each CRLF also gives an empty one.
pub fn each_line(mut text: impl BufRead, mut take: impl FnMut(&str)) -> io::Result<()> {
    let mut line = Vec::new();
    loop {
        let buffer = match text.fill_buf() {
            Err(error) if is_cut(&error) => {
                take(if line.is_empty() { "" } else { DAMAGED });
                return Ok(());
            }
            buffer => buffer?,
        };
        let is_last = buffer.is_empty();
        let end = memchr::memchr2(b'\n', b'\r', buffer);
        if line.len() <= LONGEST_LINE {
            line.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
        }
        let used = end.map_or(buffer.len(), |end| end + 1);
        text.consume(used);
        if end.is_some() || is_last {
            take(&if line.len() > LONGEST_LINE { DAMAGED.into() } else { String::from_utf8_lossy(&line) });
            line.clear();
        }
        if is_last {
            return Ok(());
        }
    }
}

/// A gzip file that was copied while it was being written is good as far as it goes.
fn is_cut(error: &io::Error) -> bool {
    error.kind() == ErrorKind::UnexpectedEof
}
