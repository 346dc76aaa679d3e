//! The instances of a user's command as a target of load, with its users' sessions and its writes' versions.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::time::Duration;

use http::header::{CONTENT_TYPE, COOKIE, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue};

use super::AuditPlan;
use super::plan::Write;
use super::request::Request;
use super::visitor::Session;
use crate::load::{Answer, Broken, Call, Endpoint, Fleet, HttpRequest, Miscoded, Reading, Target};
use crate::model::history::{Failure, Stream};
use crate::model::secrets::Known;
use crate::subject::answers::{Answers, described};

/// For a request that is no part of any load.
const PATIENCE: Duration = Duration::from_secs(30);
/// The version of a body that shows none of this run's writes, as the history numbers them.
const EARLIER: i64 = 1;

pub struct Site {
    pub fleet: Fleet,
    addresses: Vec<SocketAddr>,
    headers: HeaderMap,
    read: Request,
    health: Option<Request>,
    write: Option<Write>,
    sessions: Vec<Session>,
    secrets: Known,
    turn: AtomicUsize,
    pub answers: Answers,
    /// A write carries this plus its number in the history, which makes nine digits.
    base: i64,
    last_written: AtomicI64,
}

impl Site {
    pub fn new(plan: &AuditPlan, addresses: &[SocketAddr], sessions: &[Session], secrets: Known) -> Self {
        Self {
            fleet: fleet(addresses),
            addresses: addresses.into(),
            headers: plan.headers.clone(),
            read: plan.read.clone(),
            health: plan.health.clone().map(Request::get),
            write: plan.write.clone(),
            sessions: sessions.into(),
            secrets,
            turn: AtomicUsize::new(0),
            answers: Answers::new(plan.expect.clone(), plan.ok_statuses.clone()),
            base: rand::random_range(100_000_000..900_000_000),
            last_written: AtomicI64::new(EARLIER),
        }
    }

    pub fn move_to(&mut self, addresses: &[SocketAddr]) {
        (self.fleet, self.addresses) = (fleet(addresses), addresses.into());
    }

    fn build(&self, instance: usize, request: &Request, session: Option<&Session>) -> HttpRequest {
        let mut headers = self.headers.clone();
        headers.extend(request.headers.clone());
        let own = session.map(|session| session.headers(request.path.path())).unwrap_or_default();
        headers.extend(own.clone());
        // Only a sign-in step chooses its own content type. That of a read or a write is a guess.
        headers
            .extend(session.and(self.headers.get(CONTENT_TYPE)).map(|given| (CONTENT_TYPE, given.clone())));
        let cookies = [&self.headers, &own];
        if let [Some(given), Some(own)] = cookies.map(|from| from.get(COOKIE)) {
            let both = HeaderValue::from_bytes(&[given.as_bytes(), own.as_bytes()].join(&b"; "[..]));
            headers.extend(both.map(|both| (COOKIE, both)));
        }
        if let Ok(host) = self.addresses[instance].to_string().parse() {
            headers.entry(HOST).or_insert(host);
        }
        headers
            .entry(USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("stampede/", env!("CARGO_PKG_VERSION"))));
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
        let exchange = async {
            let mut connection = self.fleet.0[instance].connect().await.map_err(|error| error.to_string())?;
            let answer = connection.exchange(self.build(instance, request, session)).await;
            answer.map_err(|broken| match broken {
                Broken::Malformed(_) | Broken::UnknownCoding(_) => broken.to_string(),
                _ => format!("{broken}, as when it has crashed or speaks only HTTPS or HTTP/2"),
            })
        };
        let answer = tokio::time::timeout(patience, exchange).await;
        answer.unwrap_or_else(|_| Err(format!("no answer came within {patience:?}")))
    }

    /// A good answer from `--path`, or what was wrong with it.
    pub async fn read_one(&self, instance: usize) -> Result<Answer, String> {
        let answer = self.ask(instance, &self.read, self.sessions.first(), PATIENCE).await;
        let answer = answer.map_err(|why| format!("--path failed before any load: {why}"))?;
        if !self.answers.allows(answer.status()) {
            return Err(format!("--path {}", refusal(&answer, &self.secrets)));
        }
        if self.answers.lacks_expected(&answer) {
            return Err("--path answered without the text of --expect: check its case and spacing".into());
        }
        Ok(answer)
    }

    /// Writes outside the load, and returns the version.
    pub async fn write_one(&self, instance: usize) -> Result<i64, String> {
        let version = self.last_written.load(Ordering::SeqCst) + 1;
        let answer = self.ask(instance, &self.write_request(version)?, self.sessions.first(), PATIENCE).await;
        let answer = answer.map_err(|why| format!("--write failed: {why}"))?;
        if is_acknowledged(&answer) {
            Ok(version)
        } else {
            Err(format!("--write {}", refusal(&answer, &self.secrets)))
        }
    }

    fn write_request(&self, version: i64) -> Result<Request, String> {
        self.last_written.fetch_max(version, Ordering::SeqCst);
        self.write.as_ref().ok_or("there is no --write")?.request(self.base + version, &self.sessions[0])
    }

    /// The latest of this run's writes that a body shows.
    pub fn version_in(&self, body: &[u8]) -> i64 {
        let written = EARLIER + 1..=self.last_written.load(Ordering::SeqCst);
        let numbers = body.split(|byte| !byte.is_ascii_digit()).filter(|digits| digits.len() == 9);
        let versions =
            numbers.filter_map(|digits| Some(str::from_utf8(digits).ok()?.parse::<i64>().ok()? - self.base));
        versions.filter(|version| written.contains(version)).max().unwrap_or(EARLIER)
    }
}

fn fleet(addresses: &[SocketAddr]) -> Fleet {
    Fleet(addresses.iter().map(|address| Endpoint::new(*address, None)).collect())
}

/// A form that has been taken redirects. Whether it was is shown by the version in later reads.
fn is_acknowledged(answer: &Answer) -> bool {
    answer.status().is_success() || matches!(answer.status().as_u16(), 302 | 303)
}

fn refusal(answer: &Answer, secrets: &Known) -> String {
    let remedy = match answer.status().as_u16() {
        300..=399 => {
            ". If that is a sign-in page, add or check the sign-in in the settings file. If not, give that path."
        }
        401 | 403 => ". Add or check the sign-in in the settings file, or --header.",
        _ => " before any load.",
    };
    format!("answered {}{remedy}", secrets.scrub(&described(answer.status(), answer.headers())))
}

impl Target for Site {
    fn fleet(&self, _: Stream) -> &Fleet {
        &self.fleet
    }

    fn request(&self, call: &Call, instance: usize) -> HttpRequest {
        // The plain write has shown that this request can be built.
        if let Some(write) = call.version.and_then(|version| self.write_request(version).ok()) {
            return self.build(instance, &write, self.sessions.first());
        }
        let session = &self.sessions[self.turn.fetch_add(1, Ordering::Relaxed) % self.sessions.len()];
        let health = self.health.as_ref().filter(|_| call.stream == Stream::Bystander);
        self.build(instance, health.unwrap_or(&self.read), Some(session))
    }

    fn warm_up(&self, instance: usize) -> Option<HttpRequest> {
        Some(self.build(instance, self.health.as_ref()?, None))
    }

    fn read(&self, call: &Call, answer: &Answer) -> Reading {
        let failed = |has| Reading { failure: has, ..Reading::default() };
        match call.stream {
            Stream::Write => failed((!is_acknowledged(answer)).then_some(Failure::Status)),
            Stream::Bystander => failed((!answer.status().is_success()).then_some(Failure::Status)),
            Stream::Herd | Stream::Steady => Reading {
                version: (self.write.is_some() && Miscoded::of(answer).is_none())
                    .then(|| self.version_in(answer.body())),
                ..self.answers.check(answer)
            },
        }
    }
}
