//! One line of a list or of a common log, as a page or as the reason why it is none.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::subject::app::looks;

const LONGEST_TARGET: usize = 8 * 1024;
/// What a request line cannot carry.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
/// Some formats quote a host or a time before the request.
const QUOTES_BEFORE_REQUEST: usize = 8;

/// A path with its query, as it can be sent.
pub type Page = Result<String, Skipped>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skipped {
    NotUnderstood,
    Method,
    Status,
    Static,
    SignOut,
}

/// `/path`, `https://host/path` or `GET /path`. The user chose it, so it is taken whatever it looks like.
pub fn listed(line: &str) -> Page {
    // A spreadsheet quotes its cells.
    let words = line.trim_matches('"').split_whitespace();
    let mut words = words.take_while(|word| !word.starts_with('#') && !word.starts_with("HTTP/"));
    let (method, target) = match [words.next(), words.next(), words.next()] {
        [Some(target), None, _] => ("GET", target),
        [Some(method), Some(target), None] if is_method(method) => (method, target),
        _ => return Err(Skipped::NotUnderstood),
    };
    requested(method, target)
}

/// `… "GET /path HTTP/1.1" 200 …`, whatever stands before and after.
pub fn logged(line: &str) -> Page {
    let after_quotes = line.match_indices('"').map(|(at, _)| &line[at + 1..]);
    let request = after_quotes.take(QUOTES_BEFORE_REQUEST + 1).find_map(|rest| {
        let (request, rest) = rest.split_once("\" ")?;
        let (method, target) = request_line(request)?;
        Some((method, target, status(rest.split_whitespace().next()?)?))
    });
    let (method, target, status) = request.ok_or(Skipped::NotUnderstood)?;
    // nginx and Apache write a byte that is not ASCII as `\xE9`.
    answered(method, &target.replace("\\x", "%").replace("\\\"", "\""), status)
}

/// The method and the target of `GET /path HTTP/1.1`.
pub fn request_line(request: &str) -> Option<(&str, &str)> {
    let (method, rest) = request.split_once(' ')?;
    let target = rest.rsplit_once(' ').map_or(rest, |(target, _)| target);
    is_method(method).then_some((method, target))
}

pub fn status(text: &str) -> Option<u16> {
    // A tool that rewrites JSON may turn every number into a fraction.
    let text = text.strip_suffix(".0").unwrap_or(text);
    text.parse().ok().filter(|_| text.len() == 3)
}

/// A request of a recording, which nobody chose.
pub fn answered(method: &str, target: &str, status: u16) -> Page {
    let page = requested(method, target)?;
    if !matches!(status, 200..=299 | 304) {
        Err(Skipped::Status)
    } else if looks::like_a_static_file(&page) {
        Err(Skipped::Static)
    } else if looks::like_signing_out(&page) {
        Err(Skipped::SignOut)
    } else {
        Ok(page)
    }
}

fn requested(method: &str, target: &str) -> Page {
    let page = path_of(target).ok_or(Skipped::NotUnderstood)?;
    let reads = ["GET", "HEAD"].iter().any(|read| read.eq_ignore_ascii_case(method));
    if reads { Ok(page) } else { Err(Skipped::Method) }
}

fn is_method(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|letter| letter.is_ascii_alphabetic())
}

/// Without its host and its fragment, and otherwise as it was sent.
fn path_of(target: &str) -> Option<String> {
    if target.len() > LONGEST_TARGET || target.contains(char::REPLACEMENT_CHARACTER) {
        return None;
    }
    let target = target.split_once('#').map_or(target, |(target, _)| target);
    let path = if target.starts_with('/') { target } else { after_host(target)? };
    let mut page = String::from(if path.starts_with('/') { "" } else { "/" });
    page.extend(utf8_percent_encode(path, ESCAPED));
    Some(page)
}

fn after_host(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    let is_http = ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme));
    is_http.then(|| rest.find(['/', '?']).map_or("", |at| &rest[at..]))
}
