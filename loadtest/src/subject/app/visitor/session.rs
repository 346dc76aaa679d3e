//! What one user is given as they sign in, and sends from then on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use goose::goose::GooseUser;
use http::HeaderMap;
use http::header::COOKIE;

use super::browser::{self, Browser, Destination};
use super::excerpt::excerpt;
use super::jar::{self, SiteJar};
use super::sign_in::{SignIn, Step};
use crate::load::Answer;
use crate::model::secrets::Known;
use crate::subject::app::request::{self, Request};
use crate::subject::app::template;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Session {
    number: usize,
    /// The sign-in's own, which are settled after its last step.
    pub(super) headers: HeaderMap,
    pub(super) jar: Arc<SiteJar>,
    kept: BTreeMap<String, String>,
    /// Every value that it was given, even if another has replaced it.
    pub secrets: Vec<String>,
}

impl Session {
    pub(super) fn new(number: usize) -> Self {
        Self { number, ..Self::default() }
    }

    pub(super) fn with_headers(headers: HeaderMap) -> Self {
        Self { headers, ..Self::default() }
    }

    /// What it sends with a request for `path`: the sign-in's headers, and its cookies.
    pub fn headers(&self, path: &str) -> HeaderMap {
        let mut headers = self.headers.clone();
        let own = self.jar.header(path);
        jar::set_header(&mut headers, self.headers.get_all(COOKIE).iter().chain(&own));
        headers
    }

    pub fn value(&self, name: &str) -> Result<String, String> {
        if let Some(cookie) = name.strip_prefix("cookie.") {
            return self.jar.value(cookie);
        }
        let own =
            self.kept.get(name).cloned().or_else(|| (name == "session").then(|| self.number.to_string()));
        own.map(Ok).or_else(|| template::from_environment(name)).unwrap_or_else(|| {
            Err(format!("there is no {{{name}}}: `keep` it in an earlier sign-in step, or use {{env.NAME}}"))
        })
    }

    pub(super) fn request(&self, step: &Step) -> Result<Request, String> {
        step.build(&mut |name| self.value(name))
    }

    /// Goes through the steps. What it was given stays in it, even if one fails.
    pub(super) async fn sign_in(
        &mut self,
        user: &mut GooseUser,
        destination: &Destination,
        sign_in: &SignIn,
    ) -> Result<(), String> {
        let browser = Browser::open(user, destination, self.jar.clone()).await?;
        for (step, place) in sign_in.steps.iter().zip(1..) {
            let taken = self.take_step(&browser, step, sign_in).await;
            taken.map_err(|why| format!("sign-in step {place} failed: {why}"))?;
        }
        let headers = request::headers(&sign_in.header, &mut |name| self.value(name));
        self.headers = headers.map_err(|why| format!("sign_in: {why}"))?;
        Ok(())
    }

    async fn take_step(&mut self, browser: &Browser, step: &Step, sign_in: &SignIn) -> Result<(), String> {
        let request = self.request(step)?;
        let answer = async { browser::read(browser.send(request, PATIENCE).await?).await }.await;
        for value in self.jar.given() {
            self.note_secret(value);
        }
        let answer = answer.map_err(|error| browser::failure(error, PATIENCE))?;
        self.keep(step, &answer).map_err(|why| match excerpt(&answer, &self.known(sign_in)) {
            text if text.is_empty() => why,
            text => format!("{why}. The answer begins: {text}"),
        })
    }

    fn keep(&mut self, step: &Step, answer: &Answer) -> Result<(), String> {
        step.check_status(answer.status().as_u16())?;
        for kept in step.kept(answer) {
            let (name, value) = kept?;
            self.note_secret(value.clone());
            self.kept.insert(name, value);
        }
        Ok(())
    }

    fn note_secret(&mut self, value: String) {
        if !self.secrets.contains(&value) {
            self.secrets.push(value);
        }
    }

    /// What it sent and what it was given, either of which an answer may repeat.
    fn known(&self, sign_in: &SignIn) -> Known {
        let mut known = Known::default();
        // Any mistake in it was reported before anything started.
        let _ = sign_in.check(&mut known);
        self.secrets.iter().for_each(|secret| known.add(secret));
        known
    }
}
