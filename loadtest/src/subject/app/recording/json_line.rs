//! One line of a log in JSON. Each server names the fields in its own way, and some nest them.

use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::line::{self, Page, Skipped};

// Of several that a line has, the first counts: nginx's `uri` is the path after its rewrites.
const TARGET: [&str; 9] = [
    "request_uri",
    "originalUrl",
    "uri",
    "url",
    "requestUrl",
    "original",
    "RequestPath",
    "request_path",
    "path",
];
const QUERY: [&str; 3] = ["args", "query_string", "query"];
const METHOD: [&str; 6] =
    ["method", "request_method", "requestMethod", "RequestMethod", "http_method", "verb"];
const STATUS: [&str; 6] =
    ["status", "status_code", "statusCode", "DownstreamStatus", "response_code", "response_status"];
/// Where Docker and log shippers put a whole line of a common log.
const WRAPPED: [&str; 2] = ["log", "message"];
const NESTS: [&str; 7] = ["request", "req", "response", "res", "http", "httpRequest", "url"];
const DEEPEST: usize = 2;

/// The values stay unparsed, since few of them are wanted.
#[derive(Default)]
struct Fields<'a> {
    found: Vec<(&'a str, &'a str)>,
    depth: usize,
}

pub fn logged(line: &str) -> Page {
    let mut fields = Fields::default();
    serde_json::Deserializer::from_str(line)
        .deserialize_map(&mut fields)
        .map_err(|_| Skipped::NotUnderstood)?;
    match fields.request().zip(fields.status()) {
        Some(((method, target), status)) => line::answered(&method, &target, status),
        None => line::logged(&fields.text(&WRAPPED).ok_or(Skipped::NotUnderstood)?),
    }
}

impl<'a> Visitor<'a> for &mut Fields<'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some((name, value)) = object.next_entry::<&str, &RawValue>()? {
            if value.get().as_bytes().first() != Some(&b'{') {
                let last_part = memchr::memrchr(b'.', name.as_bytes()).map_or(name, |dot| &name[dot + 1..]);
                self.found.push((last_part, value.get()));
            } else if self.depth < DEEPEST && NESTS.contains(&name) {
                self.depth += 1;
                value.deserialize_map(&mut *self).map_err(A::Error::custom)?;
                self.depth -= 1;
            }
        }
        Ok(())
    }
}

impl<'a> Fields<'a> {
    fn values(&self, names: &[&str]) -> impl Iterator<Item = &'a str> {
        names.iter().filter_map(|wanted| Some(self.found.iter().find(|(name, _)| name == wanted)?.1))
    }

    /// nginx writes `-` or nothing for a value that it lacks.
    fn text(&self, names: &[&str]) -> Option<String> {
        let mut texts = self.values(names).filter_map(|value| serde_json::from_str::<String>(value).ok());
        texts.find(|text| !text.is_empty() && text != "-")
    }

    fn status(&self) -> Option<u16> {
        self.values(&STATUS).find_map(|value| line::status(value.trim_matches('"')))
    }

    fn request(&self) -> Option<(String, String)> {
        let request = self.text(&["request"]);
        if let Some((method, target)) = request.as_deref().and_then(line::request_line) {
            return Some((method.into(), target.into()));
        }
        let mut target = self.text(&TARGET).or(request)?;
        if let Some(query) = self.text(&QUERY).filter(|_| !target.contains('?')) {
            target = format!("{target}?{}", query.trim_start_matches('?'));
        }
        Some((self.text(&METHOD)?, target))
    }
}
