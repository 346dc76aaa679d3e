//! The pages in a file: a list, an access log or a HAR file.
//! No error quotes the file, since a log holds personal data.

mod har;
mod json_line;
mod line;
mod tally;
#[cfg(test)]
mod tests;
mod text;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use http::uri::PathAndQuery;

use tally::Tally;

/// How much of a file is looked at to tell what it is.
const HEAD: u64 = 64 * 1024;
const FORMATS: &str = "give a list of paths that start with `/`, an access log (common, combined or JSON \
    lines) or a HAR file";

#[derive(Clone, Debug, PartialEq)]
pub struct Recorded {
    /// Each with its requests. The most requested come first, and equals are in the file's order.
    pub pages: Vec<(PathAndQuery, u64)>,
    /// The lines, or a HAR file's entries, that `pages` does not count. Blank lines and comments are neither.
    pub left_out: u64,
}

/// The `most` that were asked for most.
pub fn pages(file: &Path, most: usize) -> Result<Recorded, String> {
    let recorded = File::open(file).map_err(unreadable).and_then(|file| read(file, most));
    recorded.map_err(|why| format!("{} {why}", file.display()))
}

/// In one pass, so that the file may be a pipe.
fn read(bytes: impl Read, most: usize) -> Result<Recorded, String> {
    let text = text::decoded(bytes).map_err(unreadable)?;
    let (head, text) = text::peek(text, HEAD).map_err(unreadable)?;
    let text = BufReader::new(text);
    let head: String = String::from_utf8_lossy(&head).split_whitespace().collect();
    if har::begins(&head) {
        return har::read(text)?.finish(most);
    }
    if head.starts_with("[{") {
        return Err("is a JSON array: put each request on a line of its own, as `jq -c '.[]'` does".into());
    }
    match read_lines(text).map_err(unreadable)? {
        tally if tally.understood() == 0 && head.contains('\0') => {
            Err("is not text: unpack it, unless it is gzip, and save it as UTF-8".into())
        }
        tally => tally.finish(most),
    }
}

/// Most lines decide between a list and a log, so that a scrap of a log is not taken for a listed path.
fn read_lines(text: impl BufRead) -> io::Result<Tally> {
    let mut list = Tally::default();
    let mut log = Tally::default();
    text::each_line(text, |line| {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with('#') {
            return;
        }
        list.add(line::listed(line));
        log.add(if line.starts_with('{') { json_line::logged(line) } else { line::logged(line) });
    })?;
    Ok(if list.understood() > log.understood() { list } else { log })
}

fn unreadable(error: io::Error) -> String {
    format!("cannot be read: {error}")
}
