//! One line of a log in JSON. Each server names the fields in its own way, and some nest them.

use std::collections::BTreeMap;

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
const METHOD: [&str; 5] = ["method", "request_method", "requestMethod", "http_method", "verb"];
const STATUS: [&str; 6] =
    ["status", "status_code", "statusCode", "DownstreamStatus", "response_code", "response_status"];
/// Where Docker and log shippers put a whole line of a common log.
const WRAPPED: [&str; 2] = ["log", "message"];
const NESTS: [&str; 7] = ["request", "req", "response", "res", "http", "httpRequest", "url"];
const DEEPEST: usize = 2;

/// The values stay unparsed, since few of them are wanted.
struct Fields<'a>(Vec<(&'a str, &'a str)>);

pub fn logged(line: &str) -> Page {
    let mut fields = Fields(Vec::new());
    fields.add(line, 0);
    match fields.request().zip(fields.status()) {
        Some(((method, target), status)) => line::answered(&method, &target, status),
        None => line::logged(&fields.text(&WRAPPED).ok_or(Skipped::NotUnderstood)?),
    }
}

impl<'a> Fields<'a> {
    fn add(&mut self, object: &'a str, depth: usize) {
        let fields: BTreeMap<&str, &RawValue> = serde_json::from_str(object).unwrap_or_default();
        for (name, value) in fields {
            let value = value.get();
            if !value.starts_with('{') {
                self.0.push((name.rsplit_once('.').map_or(name, |(_, last)| last), value));
            } else if depth < DEEPEST && NESTS.contains(&name) {
                self.add(value, depth + 1);
            }
        }
    }

    fn values(&self, names: &[&str]) -> impl Iterator<Item = &'a str> {
        let named = |wanted: &&str| {
            let wanted = *wanted;
            self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| *value)
        };
        names.iter().filter_map(named)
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
