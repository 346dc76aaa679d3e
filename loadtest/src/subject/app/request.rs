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
        let (verb, path) = line.split_once(' ').filter(|_| !line.starts_with('/')).unwrap_or(("GET", line));
        let encoded = |name: &str| value(name).map(|value| template::percent_encoded(&value));
        let path = template::fill(path.trim(), encoded)?;
        let url = Url::parse(&format!("http://instance{path}")).ok().filter(|_| path.starts_with('/'));
        let path = url.and_then(|url| url[Position::BeforePath..Position::AfterQuery].parse().ok());
        Ok(Self {
            method: method(verb)?,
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

pub fn method(text: &str) -> Result<Method, String> {
    let method = text.to_uppercase().parse().ok().filter(|method| method != Method::CONNECT);
    method.ok_or("write a method such as GET or POST".into())
}

pub fn headers(
    lines: &[String],
    value: &mut dyn FnMut(&str) -> Result<String, String>,
) -> Result<HeaderMap, String> {
    let header = |line: String| {
        let (name, text) = line.split_once(':')?;
        name.trim().parse::<HeaderName>().ok().zip(HeaderValue::try_from(text.trim()).ok())
    };
    let mut headers = HeaderMap::new();
    for (line, number) in lines.iter().zip(1..) {
        let (name, text) = header(template::fill(line, &mut *value)?)
            .ok_or_else(|| format!("header number {number} must be one line such as 'Accept: text/html'"))?;
        headers.try_append(name, text).map_err(|error| error.to_string())?;
    }
    Ok(headers)
}
