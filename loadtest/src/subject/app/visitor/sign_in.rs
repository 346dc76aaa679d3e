//! A short sequence of requests that signs a user in, as the settings file gives it.

use std::collections::BTreeMap;

use html5gum::{Token, Tokenizer};
use http::header::{CONTENT_TYPE, COOKIE};
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::Value;
use url::form_urlencoded;

use super::Session;
use crate::load::Answer;
use crate::model::secrets::Known;
use crate::subject::app::request::{self, Request};
use crate::subject::app::template;

/// Where well-known frameworks keep the id of a session.
const SESSION_COOKIES: [&str; 6] =
    ["sessionid", "session", "SESSION", "PHPSESSID", "JSESSIONID", "_session_id"];
/// In place of a token or a session's id.
const MADE_UP: &str = "00000000000000000000000000000000";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    /// How many times to sign in. The users share these sessions.
    #[serde(default = "default_sessions")]
    pub sessions: u16,
    /// Sent with every later request, beside the cookies.
    #[serde(default)]
    pub header: Vec<String>,
    #[serde(rename = "step")]
    pub steps: Vec<Step>,
}

fn default_sessions() -> u16 {
    3
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    request: String,
    #[serde(default)]
    header: Vec<String>,
    form: Option<BTreeMap<String, String>>,
    json: Option<Value>,
    /// The status that means success. Without it, any below 400 does.
    status: Option<u16>,
    #[serde(default)]
    keep: BTreeMap<String, Source>,
}

/// Where in an answer a value is found.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    /// The `<input>` or `<meta>` element of this name.
    Input(String),
    /// The field at this path, with dots between its parts.
    Json(String),
    Header(String),
}

impl SignIn {
    /// Finds what can be found before anything is started, and notes the values that the steps send.
    pub fn check(&self, secrets: &mut Known) -> Result<(), String> {
        if self.steps.is_empty() || !(1..=100).contains(&self.sessions) {
            return Err("sign_in needs 1 to 100 `sessions`, and at least one [[sign_in.step]]".into());
        }
        let mut kept = Vec::new();
        let mut value = |name: &str, kept: &[&String]| {
            if name.starts_with("cookie.") || kept.iter().any(|kept| *kept == name) {
                return Ok("x".into());
            }
            let value = Session::default().value(name)?;
            secrets.add(&value);
            Ok(value)
        };
        for (index, step) in self.steps.iter().enumerate() {
            step.build(&mut |name| value(name, &kept))
                .map_err(|why| format!("sign-in step {}: {why}", index + 1))?;
            kept.extend(step.keep.keys());
        }
        request::headers(&self.header, &mut |name| value(name, &kept))
            .map_err(|why| format!("sign_in: {why}"))?;
        self.header.iter().for_each(|line| secrets.add_header(&template::own_text(line)));
        for step in &self.steps {
            let query = step.request.split_once('?').map_or("", |(_, query)| query);
            secrets.add_query(&template::own_text(query));
            step.header.iter().for_each(|line| secrets.add_header(&template::own_text(line)));
            step.form.iter().flatten().for_each(|(_, text)| secrets.add(&template::own_text(text)));
            // Within JSON, the line break between two pieces has to be escaped.
            step.json
                .iter()
                .for_each(|json| secrets.add(&template::own_text(&json.to_string()).replace('\n', "\\n")));
        }
        Ok(())
    }

    /// Whether a step has a method that may change something.
    pub fn writes(&self) -> bool {
        let made_up = |step: &Step| step.build(&mut |_| Ok(MADE_UP.into()));
        self.steps.iter().any(|step| !made_up(step).is_ok_and(|request| request.method.is_safe()))
    }

    /// The first step, if it only reads.
    pub fn first_page(&self) -> Option<Request> {
        Session::new(1).request(self.steps.first()?).ok().filter(|request| request.method.is_safe())
    }

    /// Someone with a session that does not exist. To refuse them, a service looks where it keeps its sessions.
    pub fn stranger(&self) -> Session {
        let mut value = |name: &str| template::from_environment(name).unwrap_or(Ok(MADE_UP.into()));
        let mut headers = request::headers(&self.header, &mut value).unwrap_or_default();
        let cookies = SESSION_COOKIES.map(|name| format!("{name}={MADE_UP}")).join("; ");
        headers.extend(HeaderValue::try_from(cookies).map(|cookies| (COOKIE, cookies)));
        Session::with_headers(headers)
    }
}

impl Step {
    pub(super) fn build(
        &self,
        value: &mut dyn FnMut(&str) -> Result<String, String>,
    ) -> Result<Request, String> {
        let mut request = Request::parse(&self.request, value)?;
        let content_type = match (&self.form, &self.json) {
            (Some(_), Some(_)) => return Err("give `form` or `json`, not both".into()),
            (Some(fields), None) => {
                let mut form = form_urlencoded::Serializer::new(String::new());
                for (name, text) in fields {
                    form.append_pair(name, &template::fill(text, &mut *value)?);
                }
                request.body = form.finish().into();
                Some("application/x-www-form-urlencoded")
            }
            (None, Some(json)) => {
                let mut json = json.clone();
                fill_strings(&mut json, value)?;
                request.body = json.to_string().into();
                Some("application/json")
            }
            (None, None) => None,
        };
        request.headers.extend(content_type.map(|name| (CONTENT_TYPE, HeaderValue::from_static(name))));
        request.headers.extend(request::headers(&self.header, value)?);
        Ok(request)
    }

    pub(super) fn check_status(&self, status: u16) -> Result<(), String> {
        match self.status {
            Some(wanted) if status != wanted => {
                Err(format!("it was answered with status {status}, not {wanted}"))
            }
            None if status >= 400 => Err(format!("it was answered with status {status}")),
            _ => Ok(()),
        }
    }

    /// Each value to keep from the answer, with its name.
    pub(super) fn kept(&self, answer: &Answer) -> impl Iterator<Item = Result<(String, String), String>> {
        self.keep
            .iter()
            .map(|(name, source)| Ok((name.clone(), source.find(answer.headers(), answer.body())?)))
    }
}

fn fill_strings(
    json: &mut Value,
    value: &mut dyn FnMut(&str) -> Result<String, String>,
) -> Result<(), String> {
    match json {
        Value::String(text) => *text = template::fill(text, value)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill_strings(item, value))?,
        Value::Object(fields) => fields.values_mut().try_for_each(|field| fill_strings(field, value))?,
        _ => {}
    }
    Ok(())
}

impl Source {
    fn find(&self, headers: &HeaderMap, body: &[u8]) -> Result<String, String> {
        let (found, kind, name) = match self {
            Self::Input(name) => (input(body, name), "<input> or <meta> named", name),
            Self::Json(path) => (field(body, path), "JSON field", path),
            Self::Header(name) => {
                (headers.get(name).and_then(|value| Some(value.to_str().ok()?.into())), "header", name)
            }
        };
        found.ok_or_else(|| format!("its answer has no {kind} `{name}`"))
    }
}

fn input(page: &[u8], name: &str) -> Option<String> {
    Tokenizer::new(page).flatten().find_map(|token| {
        let Token::StartTag(tag) = token else { return None };
        let attribute =
            |name: &str| Some(String::from_utf8_lossy(tag.attributes.get(name.as_bytes())?).into_owned());
        attribute("name")
            .filter(|found| found == name)
            .and_then(|_| attribute("value").or(attribute("content")))
    })
}

fn field(body: &[u8], path: &str) -> Option<String> {
    match serde_json::from_slice::<Value>(body).ok()?.pointer(&format!("/{}", path.replace('.', "/")))? {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
