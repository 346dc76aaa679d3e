//! One page on the instances of a user's service, as a target of load, with its users' sessions and its writes' versions.
//!
//! All instances get `Host: 127.0.0.1`, as a fleet has one name. If the service refuses that, each gets its own port
//! too. If each session has a cache entry of its own, the whole herd uses one session.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering};
use std::time::Duration;

use http::header::{AUTHORIZATION, COOKIE, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::plan::Write;
use super::request::Request;
use super::visitor::{Session, excerpt};
use super::{Deployment, Stage};
use crate::load::{Answer, Broken, Call, Endpoint, Fleet, HttpRequest, Miscoded, Reading, Target};
use crate::model::history::{Failure, Stream};
use crate::model::secrets::{self, Known};
use crate::subject::answers::{Answers, described};

/// For a request that is no part of any load.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The version of a body that shows none of this run's writes, as the history numbers them.
const EARLIER: i64 = 1;
const AGENT: HeaderValue = HeaderValue::from_static(concat!("stampede/", env!("CARGO_PKG_VERSION")));

/// A fleet is reached by one name, and many services put that name in their keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostHeader {
    Untried,
    Common,
    /// The service insists on its own port.
    Own,
}

pub struct Site {
    pub fleet: Fleet,
    has_common_host: bool,
    headers: HeaderMap,
    read: Request,
    /// What to call the page.
    name: String,
    health: Option<Request>,
    write: Option<Write>,
    /// Each with the headers that it sends for the page.
    sessions: Vec<(Session, HeaderMap)>,
    secrets: Known,
    turn: AtomicUsize,
    pub answers: Answers,
    /// A write carries this plus its number in the history, which makes nine digits.
    base: i64,
    last_written: AtomicI64,
    has_taken_a_write: AtomicBool,
    /// How often a fresh answer shows the version.
    pub copies: usize,
}

/// Why a request outside the load got no good answer.
pub struct Refusal {
    pub status: Option<StatusCode>,
    said: String,
}

impl Refusal {
    /// Every later request would fare the same.
    pub fn is_a_rate_limit(&self) -> bool {
        self.status == Some(StatusCode::TOO_MANY_REQUESTS)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.said)
    }
}

impl Site {
    pub fn new(stage: &Stage, addresses: &[SocketAddr], page: &Request, sessions: &[Session]) -> Self {
        let plan = stage.plan;
        let secrets = stage.secrets.borrow().clone();
        Self {
            fleet: fleet(addresses.iter().copied()),
            has_common_host: stage.host.get() != HostHeader::Own,
            headers: plan.headers.clone(),
            read: page.clone(),
            name: if plan.has_one_page() {
                "--path".into()
            } else {
                secrets::path(page.path.path(), page.path.query())
            },
            health: plan.health.clone().map(Request::get),
            write: plan.write.clone(),
            sessions: sessions
                .iter()
                .map(|session| (session.clone(), session.headers(page.path.path())))
                .collect(),
            secrets,
            turn: AtomicUsize::new(0),
            answers: Answers::new(plan.expect.clone(), plan.ok_statuses.clone()),
            base: rand::random_range(100_000_000..900_000_000),
            last_written: AtomicI64::new(EARLIER),
            has_taken_a_write: false.into(),
            copies: 1,
        }
    }

    pub fn by_its_own_address(self) -> Self {
        Self { has_common_host: false, ..self }
    }

    pub fn move_to(&mut self, deployment: &Deployment) {
        self.fleet = fleet(deployment.instances.iter().map(|instance| instance.address));
    }

    /// The user's headers win over a request's, whose content type is a guess. A session's come on top.
    fn headers(&self, request: &Request, session: &HeaderMap) -> HeaderMap {
        let mut headers = request.headers.clone();
        headers.extend(self.headers.clone());
        headers.extend(session.clone());
        if let Some((given, own)) = self.headers.get(COOKIE).zip(session.get(COOKIE))
            && let Ok(both) = HeaderValue::from_bytes(&[given.as_bytes(), own.as_bytes()].join(&b"; "[..]))
        {
            headers.insert(COOKIE, both);
        }
        headers
    }

    fn build(&self, instance: usize, request: &Request, mut headers: HeaderMap) -> HttpRequest {
        let address = self.fleet.0[instance].address();
        if let Ok(host) = if self.has_common_host { "127.0.0.1".into() } else { address.to_string() }.parse()
        {
            headers.entry(HOST).or_insert(host);
        }
        headers.entry(USER_AGENT).or_insert(AGENT);
        HttpRequest::new(&request.method, &request.path, &headers, &request.body)
    }

    /// One request outside the load, on a connection of its own.
    pub async fn ask(
        &self,
        instance: usize,
        request: &Request,
        session: Option<&Session>,
        patience: Duration,
    ) -> Result<Answer, String> {
        let session = session.map(|session| session.headers(request.path.path())).unwrap_or_default();
        self.exchange(instance, self.build(instance, request, self.headers(request, &session)), patience)
            .await
    }

    /// Another page, for the user whose turn it is.
    pub fn visit(&self, instance: usize, page: &Request) -> HttpRequest {
        let (session, _) = &self.sessions[self.turn.fetch_add(1, Ordering::Relaxed) % self.sessions.len()];
        self.build(instance, page, self.headers(page, &session.headers(page.path.path())))
    }

    /// The page, for a user whose headers `change` makes different.
    pub async fn ask_as(
        &self,
        instance: usize,
        method: Method,
        session: &Session,
        change: impl FnOnce(&mut HeaderMap),
    ) -> Result<Answer, String> {
        let request = Request { method, ..self.read.clone() };
        let mut headers = self.headers(&request, &session.headers(request.path.path()));
        change(&mut headers);
        self.exchange(instance, self.build(instance, &request, headers), PATIENCE).await
    }

    pub async fn exchange(
        &self,
        instance: usize,
        request: HttpRequest,
        patience: Duration,
    ) -> Result<Answer, String> {
        let exchange = async {
            let mut connection = self.fleet.0[instance].connect().await.map_err(|error| error.to_string())?;
            connection.exchange(request).await.map_err(|broken| match broken {
                Broken::Malformed(_) | Broken::UnknownCoding(_) => broken.to_string(),
                _ => format!("{broken}, as when it has crashed or speaks only HTTPS or HTTP/2"),
            })
        };
        let answer = tokio::time::timeout(patience, exchange).await;
        answer.unwrap_or_else(|_| Err(format!("no answer came within {patience:?}")))
    }

    /// A good answer from the page, or what was wrong with it.
    pub async fn read_one(&self, instance: usize, patience: Duration) -> Result<Answer, Refusal> {
        let name = &self.name;
        let answer = self.ask(instance, &self.read, Some(&self.sessions[0].0), patience).await;
        let answer = answer
            .map_err(|why| Refusal { status: None, said: format!("{name} failed before any load: {why}") })?;
        if !self.answers.allows(answer.status()) {
            return Err(Refusal {
                status: Some(answer.status()),
                said: format!("{name} {}", self.refusal(&answer)),
            });
        }
        if self.answers.lacks_expected(&answer) {
            let said = format!("{name} answered without the text of --expect: check its case and spacing");
            return Err(Refusal { status: None, said });
        }
        Ok(answer)
    }

    /// Writes outside the load, and returns the version.
    pub async fn write_one(&self, instance: usize) -> Result<i64, String> {
        let version = self.last_written.load(Ordering::SeqCst) + 1;
        let answer = self.exchange(instance, self.write_request(instance, version)?, PATIENCE).await;
        let answer = answer.map_err(|why| format!("--write failed: {why}"))?;
        if is_acknowledged(&answer) { Ok(version) } else { Err(format!("--write {}", self.refusal(&answer))) }
    }

    fn write_request(&self, instance: usize, version: i64) -> Result<HttpRequest, String> {
        self.last_written.fetch_max(version, Ordering::SeqCst);
        let write = self.write.as_ref().ok_or("there is no --write")?;
        let (session, _) = &self.sessions[0];
        let request = write.request(self.number_of(version), session)?;
        let mut headers = self.headers(&request, &session.headers(request.path.path()));
        // A writer who says who they are is not the reader as well.
        if [COOKIE, AUTHORIZATION].iter().any(|name| write.headers.contains_key(name)) {
            headers.remove(COOKIE);
            headers.remove(AUTHORIZATION);
        }
        headers.extend(write.headers.clone());
        Ok(self.build(instance, &request, headers))
    }

    /// Within the load.
    pub fn has_taken_a_write(&self) -> bool {
        self.has_taken_a_write.load(Ordering::SeqCst)
    }

    pub fn number_of(&self, version: i64) -> i64 {
        self.base + version
    }

    /// The latest of this run's writes that has reached every place where the page shows it.
    /// A page may rightly list earlier ones too.
    pub fn version_in(&self, body: &[u8]) -> i64 {
        let mut versions = self.versions_in(body);
        versions.sort_unstable();
        versions.into_iter().nth_back(self.copies - 1).unwrap_or(EARLIER)
    }

    pub fn copies_in(&self, body: &[u8], version: i64) -> usize {
        self.versions_in(body).into_iter().filter(|shown| *shown == version).count()
    }

    fn versions_in(&self, body: &[u8]) -> Vec<i64> {
        let written = EARLIER + 1..=self.last_written.load(Ordering::SeqCst);
        let numbers = body.split(|byte| !byte.is_ascii_digit()).filter(|digits| digits.len() == 9);
        let versions =
            numbers.filter_map(|digits| Some(str::from_utf8(digits).ok()?.parse::<i64>().ok()? - self.base));
        versions.filter(|version| written.contains(version)).collect()
    }

    fn refusal(&self, answer: &Answer) -> String {
        let remedy = match answer.status().as_u16() {
            300..=399 => {
                ". If that is a sign-in page, add or check the sign-in in the settings file. If not, give that path."
            }
            401 | 403 => ". Add or check the sign-in in the settings file, --header or --write-header.",
            429 => {
                ". The service limits its rate, and all of the audit's users come from one address: lift that limit for the audit."
            }
            _ => " before any load.",
        };
        let body = excerpt(answer, &self.secrets);
        let body = if body.is_empty() { body } else { format!(" The answer begins: {body}") };
        format!(
            "answered {}{remedy}{body}",
            self.secrets.scrub(&described(answer.status(), answer.headers()))
        )
    }
}

fn fleet(addresses: impl Iterator<Item = SocketAddr>) -> Fleet {
    Fleet(addresses.map(|address| Endpoint::new(address, None)).collect())
}

/// A form that has been taken redirects. Whether it was is shown by the version in later reads.
fn is_acknowledged(answer: &Answer) -> bool {
    answer.status().is_success() || matches!(answer.status().as_u16(), 302 | 303)
}

impl Target for Site {
    fn fleet(&self, _: Stream) -> &Fleet {
        &self.fleet
    }

    fn request(&self, call: &Call, instance: usize) -> HttpRequest {
        // The plain write has shown that this request can be built.
        if let Some(write) = call.version.and_then(|version| self.write_request(instance, version).ok()) {
            return write;
        }
        let (_, session) = &self.sessions[self.turn.fetch_add(1, Ordering::Relaxed) % self.sessions.len()];
        let request = self.health.as_ref().filter(|_| call.stream == Stream::Bystander).unwrap_or(&self.read);
        self.build(instance, request, self.headers(request, session))
    }

    fn warm_up(&self, instance: usize) -> Option<HttpRequest> {
        Some(self.build(instance, self.health.as_ref()?, self.headers.clone()))
    }

    fn read(&self, call: &Call, answer: &Answer) -> Reading {
        let failed = |has| Reading { failure: has, ..Reading::default() };
        match call.stream {
            Stream::Write => {
                self.has_taken_a_write.fetch_or(is_acknowledged(answer), Ordering::SeqCst);
                failed((!is_acknowledged(answer)).then_some(Failure::Status))
            }
            Stream::Bystander => failed((!answer.status().is_success()).then_some(Failure::Status)),
            Stream::Herd | Stream::Steady => Reading {
                version: (self.write.is_some() && Miscoded::of(answer).is_none())
                    .then(|| self.version_in(answer.body())),
                ..self.answers.check(answer)
            },
        }
    }
}
