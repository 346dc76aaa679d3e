//! A browser's HAR file, read one entry at a time. Its bodies are never held, so it may be of any size.

use std::fmt;
use std::io::BufRead;

use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::error::Category;

use super::line::{self, Page, Skipped};
use super::tally::Tally;
use crate::subject::app::looks;

#[derive(Deserialize)]
struct Har {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    #[serde(deserialize_with = "count")]
    entries: Tally,
}

/// A request that was blocked or is still under way lacks some of these.
#[derive(Deserialize)]
struct Entry {
    request: Option<Request>,
    response: Option<Response>,
}

#[derive(Deserialize)]
struct Request {
    method: Option<String>,
    url: Option<String>,
}

#[derive(Default, Deserialize)]
struct Response {
    status: Option<Value>,
    content: Option<Content>,
}

#[derive(Deserialize)]
struct Content {
    #[serde(rename = "mimeType")]
    mime_type: Option<String>,
}

/// `head` is the start of a file, without its white space.
pub fn begins(head: &str) -> bool {
    // A log in JSON lines may have a `log` field too, but not these.
    let has_parts = head.contains(r#""entries":"#) || head.contains(r#""creator":"#);
    head.starts_with('{') && head.contains(r#""log":{"#) && has_parts
}

pub fn read(text: impl BufRead) -> Result<Tally, String> {
    // serde's own message may quote a value.
    let har: Har = serde_json::from_reader(text).map_err(|error| match error.classify() {
        Category::Eof | Category::Io => "is a HAR file that is cut short: export it again".to_owned(),
        Category::Syntax | Category::Data => {
            format!("is not valid HAR at line {}, column {}: export it again", error.line(), error.column())
        }
    })?;
    Ok(har.log.entries)
}

impl Entry {
    fn page(self) -> Page {
        let Some(Request { method: Some(method), url: Some(url) }) = self.request else {
            return Err(Skipped::NotUnderstood);
        };
        let response = self.response.unwrap_or_default();
        let status = response.status.and_then(|status| line::status(status.to_string().trim_matches('"')));
        let page = line::answered(&method, &url, status.unwrap_or_default())?;
        let mime_type = response.content.and_then(|content| content.mime_type).unwrap_or_default();
        if looks::like_a_static_type(&mime_type) { Err(Skipped::Static) } else { Ok(page) }
    }
}

fn count<'de, D: Deserializer<'de>>(entries: D) -> Result<Tally, D::Error> {
    entries.deserialize_seq(Tally::default())
}

impl<'de> Visitor<'de> for Tally {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_element::<Option<Entry>>()? {
            self.add(entry.map_or(Err(Skipped::NotUnderstood), Entry::page));
        }
        Ok(self)
    }
}
