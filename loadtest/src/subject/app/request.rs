//! A request as the user writes it: `POST /price?to={version}`. No error repeats it, since it may hold a token.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use url::{Position, Url};

use super::template;
use crate::load::content_type;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: PathAndQuery,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn get(path: PathAndQuery) -> Self {
        Self { method: Method::GET, path, headers: HeaderMap::new(), body: Bytes::new() }
    }

    /// Without a method it is a GET. What is put in for a placeholder is percent-encoded.
    pub fn parse(line: &str, value: &mut dyn FnMut(&str) -> Result<String, String>) -> Result<Self, String> {
        let line = line.trim();
        let (method, path) = line.split_once(' ').filter(|_| !line.starts_with('/')).unwrap_or(("GET", line));
        let encoded = |name: &str| value(name).map(|value| template::percent_encoded(&value));
        let path = template::fill(path.trim(), encoded)?;
        let url = Url::parse(&format!("http://instance{path}")).ok().filter(|_| path.starts_with('/'));
        let path = url.and_then(|url| url[Position::BeforePath..Position::AfterQuery].parse().ok());
        Ok(Self {
            method: method.to_uppercase().parse().map_err(|_| "that is not an HTTP method")?,
            ..Self::get(
                path.ok_or("write a path that starts with `/`, with no host: the audit chooses the address")?,
            )
        })
    }

    /// With the content type that the body seems to have. A header that the user gives wins over that.
    pub fn with_body(mut self, body: Bytes) -> Self {
        self.headers.extend(content_type(&body).map(|kind| (CONTENT_TYPE, kind)));
        Self { body, ..self }
    }
}

pub fn headers(
    lines: &[String],
    value: &mut dyn FnMut(&str) -> Result<String, String>,
) -> Result<HeaderMap, String> {
    let header = |line: &String| {
        let (name, text) = line.split_once(':').ok_or("write a header as `Name: value`")?;
        let name: HeaderName = name.trim().parse().map_err(|_| "a header's name is not valid")?;
        let text = HeaderValue::try_from(template::fill(text.trim(), &mut *value)?);
        Ok((name.clone(), text.map_err(|_| format!("the header `{name}` has a control character in it"))?))
    };
    lines.iter().map(header).collect()
}
