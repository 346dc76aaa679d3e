//! Everything that decides an audit, checked and in plain values.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::uri::PathAndQuery;

use super::request::Request;
use super::template;
use super::visitor::{Session, SignIn};
use crate::model::secrets;
use crate::model::units::count;
use crate::net::postgres::Statement;
use crate::net::sql::text;
use crate::rig::Backend;

const INSTANCES: u16 = 3;
/// For a service to notice that Redis is back, and to send what it could not.
const CATCHES_UP_WITHIN: Duration = Duration::from_secs(3);

pub struct AuditPlan {
    /// Without one, the image runs its own command.
    pub start: Option<String>,
    pub image: Option<String>,
    pub workers: Vec<String>,
    pub setup: Option<String>,
    pub schema: Option<PathBuf>,
    /// `NAME=VALUE`, with placeholders.
    pub env: Vec<String>,
    pub instances: Option<u16>,
    pub start_timeout: Option<Duration>,
    pub backend: Backend,
    /// The user has said that the cache is not in Redis.
    pub in_memory: bool,
    /// The user has said that their commands use no servers but ours.
    pub trusts_settings: bool,

    /// The user has said that a lock which the audit cannot see holds across machines.
    pub has_external_lock: bool,

    /// The pages that were named, and those of a recording.
    pub reads: Vec<Request>,
    pub recorded: Vec<PathAndQuery>,
    pub crawls: bool,
    /// Sent with every request.
    pub headers: HeaderMap,
    pub health: Option<PathAndQuery>,
    pub write: Option<Write>,
    pub sign_in: Option<SignIn>,
    pub ok_statuses: Vec<u16>,
    pub expect: Option<String>,

    pub users: Option<u32>,
    pub rate: Option<f64>,
    pub timeout: Option<Duration>,
    pub query_time: Duration,
    pub origin_cores: Option<u16>,
    pub fresh_for: Option<FreshFor>,
    pub matching: Option<String>,
    pub origin_budget: Option<u64>,
    pub slo: Option<Duration>,
    pub stale_ok: Duration,

    pub name: String,
    /// The command that repeats the audit, without secrets.
    pub command: String,
    pub secrets: secrets::Known,
}

impl AuditPlan {
    pub fn instances(&self) -> u16 {
        self.instances.unwrap_or(INSTANCES)
    }

    /// What a reader should know of how a query was made slow.
    pub fn origin_model(&self) -> String {
        match self.origin_cores {
            Some(cores) => format!(
                "The relay gave the origin {}. Slow queries shared them, and one whose client had left kept its share.",
                count(cores.into(), "core")
            ),
            None => "The query was made slow by holding its answer, so queries did not slow each other. \
                With --origin-cores they do."
                .into(),
        }
    }

    /// How many fills one miss may set off.
    pub fn fills_allowed(&self) -> u64 {
        self.origin_budget.unwrap_or(1)
    }

    pub fn stale_ok_after_outage(&self) -> Duration {
        self.stale_ok.max(CATCHES_UP_WITHIN)
    }

    pub fn has_one_page(&self) -> bool {
        self.reads.len() == 1 && self.recorded.is_empty() && !self.crawls
    }

    pub fn first_page(&self) -> Request {
        let found = self.recorded.first().cloned().unwrap_or(PathAndQuery::from_static("/"));
        self.reads.first().cloned().unwrap_or(Request::get(found))
    }

    /// Whether it has the text of `--match`, if that was given.
    pub fn matches(&self, statement: &Statement) -> Option<bool> {
        self.matching.as_ref().map(|wanted| text::matches(&statement.text, wanted))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FreshFor {
    Time(Duration),
    /// For exactly as long as its key lives, so the audit may shorten that.
    Ttl,
}

/// The request that changes the data. Its line or its body has `{version}` in it.
#[derive(Clone)]
pub struct Write {
    pub line: String,
    pub body: String,
    pub headers: HeaderMap,
}

impl Write {
    pub fn request(&self, version: i64, session: &Session) -> Result<Request, String> {
        self.build(&mut |name| if name == "version" { Ok(version.to_string()) } else { session.value(name) })
    }

    pub fn build(&self, value: &mut dyn FnMut(&str) -> Result<String, String>) -> Result<Request, String> {
        let line = self.line.trim();
        let line = if line.starts_with('/') { format!("POST {line}") } else { line.into() };
        let request = Request::parse(&line, value)?;
        // Other braces in a body are its own, as in GraphQL.
        let body = template::fill(&self.body, |name| match name {
            "version" => value(name),
            _ => Ok(format!("{{{name}}}")),
        })?;
        Ok(request.with_body(Bytes::from(body)))
    }
}
