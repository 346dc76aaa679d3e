//! The user's service as a target of load: its requests, and which answers count as a success.
//!
//! Without a `Content-Type` header, a body is sent as `application/json` if it is JSON, and otherwise as a form.
//!
//! An answer's head may have up to 256 headers and 512 kB.
//!
//! Users connect beforehand, with one request to the URL or to `--warm-url /healthz`. They connect only as they send
//! if the server refuses keep-alive, or if the service is cold and there is no `--warm-url`. If the server closes an
//! idle connection, it is opened again. That is counted in `herd.reconnections`, and is no failure. If it breaks
//! after the request was sent, only a GET, HEAD, OPTIONS or TRACE is sent again. Any other request has failed, since
//! the service may have acted on it.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::try_join_all;
use http::header::{AGE, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method};
use url::{Position, Url};

use super::AttackPlan;
use super::reach::{self, Trust};
use crate::load::{Answer, Broken, Call, Connection, Fleet, HttpRequest, Reading, Target, content_type};
use crate::model::error::bad_input;
use crate::model::history::{Failure, Micros, Stream, micros, millis};
use crate::model::secrets;
use crate::subject::answers::{Answers, WARM_ANSWERS};

pub struct Site {
    instances: Fleet,
    /// For each instance: its URL as it may be shown, the request under test, and what opens a connection.
    shown: Vec<String>,
    requests: Vec<HttpRequest>,
    warm_ups: Vec<Option<HttpRequest>>,
    bystander: Option<(Fleet, HttpRequest)>,
    /// Whether connections are opened with the request under test.
    warms_up_on_it: bool,
    pub answers: Answers,
    quickest_warm: AtomicI64,
    timeout: Duration,
}

impl Site {
    /// Checks that every instance accepts a connection, without sending it a request.
    pub async fn reach(plan: &AttackPlan, trust: &Trust) -> Result<Self> {
        let mut site = Self {
            instances: Fleet(Vec::new()),
            shown: plan.urls.iter().map(secrets::url).collect(),
            requests: Vec::new(),
            warm_ups: Vec::new(),
            bystander: None,
            warms_up_on_it: plan.warm_url.is_none(),
            answers: Answers::new(plan.exchange.expect.clone(), plan.exchange.ok_statuses.clone()),
            quickest_warm: AtomicI64::new(Micros::MAX),
            timeout: plan.timeout,
        };
        for url in &plan.urls {
            let headers = headers(plan, url, trust)?;
            let under_test = request(
                &plan.exchange.method.clone().unwrap_or_default(),
                url,
                &headers,
                &plan.exchange.body,
            )?;
            site.warm_ups.push(match &plan.warm_url {
                Some(warm_url) => Some(get(warm_url, headers)?),
                None => (!plan.is_cold()).then(|| under_test.clone()),
            });
            site.requests.push(under_test);
            site.instances.0.push(reach::endpoint(url, plan, trust).await?);
        }
        if let Some(url) = &plan.bystander_url {
            let request = get(url, headers(plan, url, trust)?)?;
            site.bystander = Some((Fleet(vec![reach::endpoint(url, plan, trust).await?]), request));
        }
        Ok(site)
    }

    /// Asks each instance in turn, so that warming is no stampede itself. Returns the longest wait.
    pub async fn warm(&self) -> Result<Duration> {
        let mut longest = Duration::ZERO;
        for instance in 0..self.requests.len() {
            let asked = Instant::now();
            self.ask(instance).await?;
            longest = longest.max(asked.elapsed());
        }
        Ok(longest)
    }

    /// Asks all instances at once, so that entries which they keep apart expire together.
    pub async fn fill(&self) -> Result<()> {
        try_join_all((0..self.requests.len()).map(|instance| self.ask(instance))).await.map(drop)
    }

    /// Asks for more warm answers, if it has too few to know a right one by. It gives up after `patience`.
    pub async fn learn_answers(&self, patience: Duration) {
        let began = Instant::now();
        for turn in self.answers.learned()..WARM_ANSWERS {
            if self.ask(turn % self.requests.len()).await.is_err() || began.elapsed() > patience {
                return;
            }
        }
    }

    pub fn warm_ms(&self) -> Option<f64> {
        Some(self.quickest_warm.load(Ordering::Relaxed))
            .filter(|quickest| *quickest < Micros::MAX)
            .map(millis)
    }

    /// Whether the first instance fails a request because it takes nothing but HTTP/2.
    pub async fn speaks_only_http2(&self) -> bool {
        let asked = tokio::time::timeout(reach::CONNECT_TIMEOUT, self.exchange(0));
        reach::answers_http2(&self.instances.0[0]).await
            && asked.await.is_ok_and(|asked| is_no_answer(&asked))
    }

    async fn exchange(&self, instance: usize) -> Result<Answer> {
        let mut connection = self.instances.0[instance].connect().await?;
        Ok(connection.exchange(self.requests[instance].clone()).await?)
    }

    async fn ask(&self, instance: usize) -> Result<()> {
        let url = &self.shown[instance];
        let asked = Instant::now();
        let answer = tokio::time::timeout(self.timeout, self.exchange(instance)).await;
        let answer = answer.unwrap_or_else(|_| Err(anyhow!("no answer within --timeout")));
        if is_no_answer(&answer) && reach::answers_http2(&self.instances.0[instance]).await {
            bail!("{url} {}: {}", reach::ONLY_HTTP2.0, reach::ONLY_HTTP2.1);
        }
        let answer = answer.with_context(|| format!("cannot warm {url}"))?;
        self.learn(&answer, asked.elapsed()).map_err(|why| anyhow!("before any load, {url} {why}"))
    }

    fn learn(&self, answer: &Answer, took: Duration) -> Result<(), String> {
        self.answers.learn(answer)?;
        self.quickest_warm.fetch_min(micros(took), Ordering::Relaxed);
        Ok(())
    }

    /// Sends the first instance what opens a connection, reusing `kept`.
    pub async fn greet(&self, kept: &mut Option<Connection>) -> Option<Answer> {
        let request = self.warm_up(0)?;
        let connection = match kept.take().filter(Connection::is_open) {
            Some(open) => open,
            None => self.instances.0[0].connect().await.ok()?,
        };
        kept.insert(connection).exchange(request).await.ok()
    }

    fn bystander(&self, stream: Stream) -> Option<&(Fleet, HttpRequest)> {
        self.bystander.as_ref().filter(|_| stream == Stream::Bystander)
    }
}

impl Target for Site {
    fn fleet(&self, stream: Stream) -> &Fleet {
        self.bystander(stream).map_or(&self.instances, |(fleet, _)| fleet)
    }

    fn request(&self, call: &Call, instance: usize) -> HttpRequest {
        self.bystander(call.stream).map_or(&self.requests[instance], |(_, request)| request).clone()
    }

    fn warm_up(&self, instance: usize) -> Option<HttpRequest> {
        self.warm_ups[instance].clone()
    }

    fn warmed(&self, answer: &Answer, took: Duration) {
        if self.warms_up_on_it {
            // One that is no example will show in the load.
            let _ = self.learn(answer, took);
        }
    }

    fn read(&self, call: &Call, answer: &Answer) -> Reading {
        if call.stream == Stream::Bystander {
            let failure = (!self.answers.allows(answer.status())).then_some(Failure::Status);
            return Reading { failure, ..Reading::default() };
        }
        let age = answer.headers().get(AGE).and_then(|age| age.to_str().ok()?.parse::<u32>().ok());
        Reading { age_ms: age.map(|seconds| seconds.saturating_mul(1000)), ..self.answers.check(answer) }
    }
}

fn is_no_answer(asked: &Result<Answer>) -> bool {
    let broken = asked.as_ref().err().and_then(|error| error.downcast_ref::<Broken>());
    broken.is_some_and(|broken| !matches!(broken, Broken::UnknownCoding(_)))
}

/// The user's headers, and those that they left out.
fn headers(plan: &AttackPlan, url: &Url, trust: &Trust) -> Result<HeaderMap> {
    let mut headers = plan.exchange.headers.clone();
    headers.entry(HOST).or_insert(url[Position::BeforeHost..Position::AfterPort].parse()?);
    headers
        .entry(USER_AGENT)
        .or_insert(HeaderValue::from_static(concat!("stampede/", env!("CARGO_PKG_VERSION"))));
    if let Some(kind) = content_type(&plan.exchange.body) {
        headers.entry(CONTENT_TYPE).or_insert(kind);
    }
    if !url.username().is_empty() || url.password().is_some() {
        // reqwest turns a login in the URL into this header.
        let with_login = trust.client(url)?.get(url.clone()).build().map_err(reqwest::Error::without_url)?;
        if let Some(login) = with_login.headers().get(AUTHORIZATION) {
            headers.entry(AUTHORIZATION).or_insert(login.clone());
        }
    }
    Ok(headers)
}

fn get(url: &Url, mut headers: HeaderMap) -> Result<HttpRequest> {
    headers.remove(CONTENT_TYPE);
    request(&Method::GET, url, &headers, b"")
}

fn request(method: &Method, url: &Url, headers: &HeaderMap, body: &[u8]) -> Result<HttpRequest> {
    let path = url[Position::BeforePath..Position::AfterQuery]
        .parse()
        .map_err(|error| bad_input(format!("cannot request {}: {error}", secrets::url(url))))?;
    Ok(HttpRequest::new(method, &path, headers, body))
}
