//! The request flags of `attack` and `audit`. Each secret is noted as it is read, and no error repeats one.

use std::path::PathBuf;

use anyhow::Result;
use bytes::Bytes;
use http::HeaderMap;

use super::value::HttpStatus;
use crate::model::error::bad_input;
use crate::model::secrets::Known;
use crate::subject::app::{request, template};
use crate::subject::remote::Exchange;

pub const REQUEST: &str = "The request";

#[derive(clap::Args, serde::Deserialize)]
pub struct RequestArgs {
    /// The method of a request to the cached endpoint [default: GET, or POST with a body]
    #[arg(long, help_heading = REQUEST)]
    method: Option<String>,
    /// A header for every request, in which {env.NAME} is that variable; may be repeated
    #[arg(long, value_name = "NAME: VALUE", help_heading = REQUEST)]
    header: Vec<String>,
    /// The body of a request to the cached endpoint
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = REQUEST)]
    body: Option<String>,
    /// That body, from a file
    #[arg(long, value_name = "FILE", help_heading = REQUEST)]
    body_file: Option<PathBuf>,
    /// Statuses that are a success besides 2xx, such as 304,404
    #[arg(long, value_name = "CODES", value_delimiter = ',', help_heading = REQUEST)]
    ok_status: Vec<HttpStatus>,
    /// Text that every good answer has
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = REQUEST)]
    expect: Option<String>,
}

impl RequestArgs {
    pub fn read(&self, secrets: &mut Known) -> Result<Exchange> {
        if self.expect.as_ref().is_some_and(|text| text.trim().is_empty()) {
            return Err(bad_input("--expect is empty, so every answer would have it"));
        }
        let body = self.body()?;
        secrets.add(str::from_utf8(body.as_deref().unwrap_or_default()).unwrap_or_default());
        let method = self.method.as_deref().or(body.as_ref().map(|_| "POST"));
        Ok(Exchange {
            method: method.map(request::method).transpose().map_err(in_flag("--method"))?,
            headers: headers("--header", &self.header, secrets)?,
            body: body.unwrap_or_default(),
            ok_statuses: self.ok_status.iter().map(|status| status.0).collect(),
            expect: self.expect.clone(),
        })
    }

    fn body(&self) -> Result<Option<Bytes>> {
        match (&self.body, &self.body_file) {
            (text, None) => Ok(text.clone().map(Bytes::from)),
            (Some(_), Some(_)) => Err(bad_input("give --body or --body-file, not both")),
            (None, Some(path)) => std::fs::read(path)
                .map(|body| Some(body.into()))
                .map_err(|error| bad_input(format!("--body-file {}: {error}", path.display()))),
        }
    }
}

/// Names the flag in which a mistake was made.
pub fn in_flag(flag: &str) -> impl Fn(String) -> anyhow::Error {
    move |why| bad_input(format!("{flag}: {why}"))
}

/// The value of `{env.NAME}`, which is a secret. Other braces are the text's own, as in a query that holds JSON.
pub fn variable(name: &str, secrets: &mut Known) -> Result<String, String> {
    match template::from_environment(name) {
        Some(value) => value.inspect(|value| secrets.add(value)),
        None => Ok(format!("{{{name}}}")),
    }
}

pub fn headers(flag: &str, lines: &[String], secrets: &mut Known) -> Result<HeaderMap> {
    let headers = request::headers(lines, &mut |name| variable(name, secrets)).map_err(in_flag(flag))?;
    // A service may repeat a whole value, or only a part that was written beside a variable.
    for (name, value) in &headers {
        secrets.add_header(&format!("{name}: {}", String::from_utf8_lossy(value.as_bytes())));
    }
    lines.iter().for_each(|line| secrets.add_header(&template::own_text(line)));
    Ok(headers)
}
