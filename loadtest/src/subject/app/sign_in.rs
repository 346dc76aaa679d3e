//! A short sequence of requests that signs a user in, and the headers that the user sends from then on.

use std::collections::BTreeMap;

use html5gum::{Token, Tokenizer};
use http::header::{CONTENT_TYPE, COOKIE};
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::Value;
use url::form_urlencoded;

use super::cookies::Cookies;
use super::request::{self, Request};
use super::template;
use crate::model::secrets::Known;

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

/// What one user has been given so far.
#[derive(Clone, Default)]
pub struct Session {
    /// What it sends with every request once signed in.
    pub headers: HeaderMap,
    number: u16,
    cookies: Cookies,
    kept: BTreeMap<String, String>,
    /// Every value that it was given, even if another has replaced it.
    pub secrets: Vec<String>,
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
        Session { headers, ..Session::default() }
    }
}

impl Step {
    fn build(&self, value: &mut dyn FnMut(&str) -> Result<String, String>) -> Result<Request, String> {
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

impl Session {
    pub fn new(number: u16) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn value(&self, name: &str) -> Result<String, String> {
        if let Some(cookie) = name.strip_prefix("cookie.") {
            return self.cookies.value(cookie);
        }
        let own =
            self.kept.get(name).cloned().or_else(|| (name == "session").then(|| self.number.to_string()));
        own.map(Ok).or_else(|| template::from_environment(name)).unwrap_or_else(|| {
            Err(format!("there is no {{{name}}}: `keep` it in an earlier sign-in step, or use {{env.NAME}}"))
        })
    }

    pub fn request(&self, step: &Step) -> Result<Request, String> {
        let mut request = step.build(&mut |name| self.value(name))?;
        let cookies = self.cookies.header(request.path.path())?;
        request.headers.extend(cookies.map(|cookies| (COOKIE, cookies)));
        Ok(request)
    }

    pub fn take_cookies(&mut self, path: &str, headers: &HeaderMap) {
        self.secrets.extend(self.cookies.take(path, headers));
    }

    /// Takes the kept values from the answer to a step.
    pub fn take(&mut self, step: &Step, status: u16, headers: &HeaderMap, body: &[u8]) -> Result<(), String> {
        if step.status.map_or(status >= 400, |wanted| status != wanted) {
            let wanted = step.status.map_or(String::new(), |wanted| format!(", not {wanted}"));
            return Err(format!("it was answered with status {status}{wanted}"));
        }
        for (name, source) in &step.keep {
            let value = source.find(headers, body)?;
            self.secrets.push(value.clone());
            self.kept.insert(name.clone(), value);
        }
        Ok(())
    }

    /// Settles the headers for the audited `path`, after the last step.
    pub fn finish(&mut self, sign_in: &SignIn, path: &str) -> Result<(), String> {
        let mut headers = request::headers(&sign_in.header, &mut |name| self.value(name))?;
        headers.extend(self.cookies.header(path)?.map(|cookies| (COOKIE, cookies)));
        self.headers = headers;
        Ok(())
    }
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

#[cfg(test)]
mod tests {
    use http::header::SET_COOKIE;

    use super::*;

    const STEPS: &str = r#"
        header = ["Authorization: Bearer {token}"]
        [[step]]
        request = "GET /login"
        keep = { csrf = { input = "csrf" } }
        [[step]]
        request = "POST /login?t={csrf}"
        form = { user = "ann{session}", csrf = "{csrf}" }
        keep = { token = { json = "data.0.token" } }
        [[step]]
        request = "PUT /second"
        header = ["X-Csrf: {cookie.a}"]
        json = { proof = ["{csrf}"], remember = true }
        status = 204
    "#;

    fn cookies(lines: &[&'static str]) -> HeaderMap {
        lines.iter().map(|line| (SET_COOKIE, HeaderValue::from_static(line))).collect()
    }

    #[test]
    fn values_pass_from_one_answer_to_later_requests_and_stay_text() {
        let sign_in: SignIn = toml::from_str(STEPS).unwrap();
        sign_in.check(&mut Known::default()).unwrap();
        let ([first, second, third], mut session) = (sign_in.steps.first_chunk().unwrap(), Session::new(2));
        let page = br#"<!-- <input name=csrf value=old> --><INPUT value='a&amp;"b' name=csrf>"#;
        session.take_cookies("/login", &cookies(&["a=1; Secure", "b=2"]));
        session.take(first, 200, &HeaderMap::new(), page).unwrap();

        let request = session.request(second).unwrap();
        assert_eq!(
            (request.path.as_str(), &request.body[..]),
            ("/login?t=a%26%22b", &b"csrf=a%26%22b&user=ann2"[..])
        );
        assert_eq!(request.headers[COOKIE], "a=1; b=2");
        session.take_cookies("/login", &cookies(&["b=x; Max-Age=0", "id=7"]));
        session.take(second, 302, &HeaderMap::new(), br#"{"data":[{"token":"t"}]}"#).unwrap();

        let request = session.request(third).unwrap();
        assert_eq!(request.body, r#"{"proof":["a&\"b"],"remember":true}"#);
        assert_eq!(request.headers["x-csrf"], "1");
        let refused = session.take(third, 200, &HeaderMap::new(), b"");
        assert_eq!(refused.unwrap_err(), "it was answered with status 200, not 204");

        session.finish(&sign_in, "/").unwrap();
        assert_eq!([&session.headers[COOKIE], &session.headers["authorization"]], ["a=1; id=7", "Bearer t"]);
    }

    #[test]
    fn a_value_that_no_earlier_step_keeps_is_refused_beforehand() {
        let sign_in: SignIn = toml::from_str(&STEPS.replace("GET /login", "GET /login?t={token}")).unwrap();
        assert!(
            sign_in
                .check(&mut Known::default())
                .unwrap_err()
                .starts_with("sign-in step 1: there is no {token}")
        );
    }
}
