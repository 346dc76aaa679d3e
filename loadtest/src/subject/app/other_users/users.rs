//! The kinds of user that are compared. Each differs from the usual one in one way.

use http::header::{
    ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, AUTHORIZATION, CONTENT_TYPE, COOKIE, ETAG, IF_MODIFIED_SINCE,
    IF_NONE_MATCH, LAST_MODIFIED, RANGE, USER_AGENT,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use crate::subject::app::Stage;
use crate::subject::app::request::Request;
use crate::subject::app::visitor::Session;

const MOST_SESSIONS: usize = 5;
const LANGUAGES: [&str; 14] =
    ["de", "fr", "es", "pt", "it", "nl", "pl", "ru", "tr", "ar", "ja", "ko", "zh", "en"];
const PHONE: &str = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_0 like Mac OS X) Mobile/15E148 Safari/604.1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Difference {
    None,
    Identity,
    Header,
    /// It may rightly get less than the page, so it only fills the cache.
    Partial,
}

#[derive(Clone)]
pub(super) struct User {
    pub name: String,
    pub difference: Difference,
    pub session: Session,
    pub method: Method,
    /// With no value, a header is left out.
    headers: Vec<(HeaderName, Option<HeaderValue>)>,
}

impl User {
    pub fn usual(stage: &Stage, page: &Request) -> Self {
        Self {
            name: if stage.plan.sign_in.is_some() { "session 1" } else { "the usual user" }.into(),
            difference: Difference::None,
            session: stage.sessions[0].clone(),
            method: page.method.clone(),
            headers: Vec::new(),
        }
    }

    /// `answered` are the headers of the usual user's answer.
    pub fn others(&self, stage: &Stage, answered: &HeaderMap) -> Vec<Self> {
        let given = &stage.plan.headers;
        let other =
            |name: &str, difference, headers| Self { name: name.into(), difference, headers, ..self.clone() };
        let sending = |name, header: HeaderName, value| {
            other(name, Difference::Header, vec![(header, Some(HeaderValue::from_static(value)))])
        };
        let sessions = stage.sessions.iter().zip(1..).take(MOST_SESSIONS).skip(1);
        let mut users: Vec<Self> = sessions
            .map(|(session, number)| Self {
                session: session.clone(),
                ..other(&format!("session {number}"), Difference::Identity, Vec::new())
            })
            .collect();
        if stage.plan.sign_in.is_some() || given.contains_key(COOKIE) || given.contains_key(AUTHORIZATION) {
            let nobody = other(
                "a user with no sign-in",
                Difference::Identity,
                vec![(COOKIE, None), (AUTHORIZATION, None)],
            );
            users.push(Self { session: Session::default(), ..nobody });
        }
        let preferring =
            |name, languages| other(name, Difference::Header, vec![(ACCEPT_LANGUAGE, languages)]);
        users.extend([
            // A service with any two of the languages gives these users different ones, so one is not the usual.
            preferring("a user who prefers German", ranked(LANGUAGES.into_iter())),
            preferring("a user who prefers English", ranked(LANGUAGES.into_iter().rev())),
            match given.contains_key(ACCEPT_ENCODING) {
                true => other(
                    "a user who takes no compression",
                    Difference::Header,
                    vec![(ACCEPT_ENCODING, None)],
                ),
                false => sending("a user who takes gzip", ACCEPT_ENCODING, "gzip"),
            },
            match answered.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html")) {
                true => sending("a user who asks for JSON", ACCEPT, "application/json"),
                false => sending("a user who asks for HTML", ACCEPT, "text/html"),
            },
            sending("a user on a phone", USER_AGENT, PHONE),
        ]);
        if self.method == Method::GET {
            let conditions = [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)];
            let condition =
                conditions.into_iter().find_map(|(has, asks)| Some((asks, Some(answered.get(has)?.clone()))));
            users.extend(
                condition.map(|header| other("a conditional request", Difference::Partial, vec![header])),
            );
            users.push(Self {
                difference: Difference::Partial,
                ..sending("a request for a range", RANGE, "bytes=0-3")
            });
            users.push(Self {
                method: Method::HEAD,
                ..other("a HEAD request", Difference::Partial, Vec::new())
            });
        }
        users
    }

    pub fn change(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.headers {
            headers.remove(name);
            headers.extend(value.clone().map(|value| (name.clone(), value)));
        }
    }

    pub fn header(&self) -> Option<&HeaderName> {
        self.headers.first().map(|(name, _)| name)
    }
}

/// Each has its own weight, since a service may break a tie by an order of its own.
fn ranked<'a>(languages: impl Iterator<Item = &'a str>) -> Option<HeaderValue> {
    let weighted = languages.zip(0..).map(|(language, place)| match place {
        0 => language.to_string(),
        _ => format!("{language};q=0.{}", 100 - 5 * place),
    });
    weighted.collect::<Vec<_>>().join(",").parse().ok()
}
