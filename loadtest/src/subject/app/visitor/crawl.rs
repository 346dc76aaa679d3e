//! Follows a site's own links by GET, one at a time, and keeps no page whose visit ends the session.
//!
//! A **witness** is a page that the session gets and a stranger is refused. Once one is known, it is asked for
//! after every link. Until then, there are only deleted cookies and refusals to go by.
//!
//! It follows links in HTML and JSON, and stops at 100 pages, 500 requests or 60 s.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use goose::goose::GooseUser;
use http::header::CONTENT_DISPOSITION;
use http::uri::PathAndQuery;
use http::{HeaderMap, StatusCode};

use super::browser::{self, Browser, Destination};
use super::frontier::Frontier;
use super::{Session, SignIn, links};
use crate::load::{Answer, LONGEST_BODY, users};
use crate::subject::app::looks;
use crate::subject::app::request::Request;

/// For one request, so that a page that hangs does not take all the time.
const PATIENCE: Duration = Duration::from_secs(15);
/// Signing in is slow, and services limit it, so only this many refusals are tried again with a new session.
const MOST_DOUBTS: usize = 3;
/// In the names of cookies that carry "You have signed in" to the next page, which deletes them.
const NOTICES: [&str; 5] = ["flash", "message", "notice", "alert", "toast"];

/// Why a crawl ended with links left. It reads on from "stopped by".
type Stop = &'static str;

#[derive(Clone, Debug, Default)]
pub struct Crawled {
    /// In the order of their visits.
    pub pages: Vec<PathAndQuery>,
    /// What ended it, if links were left.
    pub stopped_by: Option<&'static str>,
    /// What its sessions were given.
    pub secrets: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub pages: usize,
    /// All count: those for links, for the witness, as a stranger, and to sign in.
    pub requests: usize,
    pub time: Duration,
}

impl Bounds {
    pub const STATED: Self = Self { pages: 100, requests: 500, time: Duration::from_secs(60) };
}

const BY_PAGES: Stop = "its limit of 100 pages";
const BY_REQUESTS: Stop = "its limit of 500 requests";
const BY_TIME: Stop = "its limit of 60 s";
const BY_SILENCE: Stop = "a service that no longer takes connections";
const BY_SIGN_IN: Stop = "a failure to sign in again";

pub struct Crawl {
    pub destination: Destination,
    pub sign_in: Option<SignIn>,
    pub from: Vec<PathAndQuery>,
    pub bounds: Bounds,
}

impl Crawl {
    pub async fn run(self) -> Result<Crawled, String> {
        let crawl = Arc::new(self);
        let crawled = users::collect(1, move |user| {
            let crawl = crawl.clone();
            Box::pin(async move { crawl.run_as(user).await })
        });
        crawled.await.map_err(|error| format!("{error:#}"))?.pop().ok_or("goose launched no user")?
    }

    async fn run_as(&self, user: &mut GooseUser) -> Result<Crawled, String> {
        let deadline = tokio::time::Instant::now() + self.bounds.time;
        let mut crawler = Crawler::start(self, user).await?;
        let ended = tokio::time::timeout_at(deadline, crawler.follow_links()).await;
        crawler.note_secrets();
        Ok(Crawled {
            pages: crawler.pages,
            stopped_by: ended.unwrap_or(Err(BY_TIME)).err(),
            secrets: crawler.secrets.into_iter().collect(),
        })
    }
}

#[derive(Clone, Copy)]
enum As {
    Member,
    Stranger,
}

struct Crawler<'a> {
    crawl: &'a Crawl,
    user: &'a mut GooseUser,
    session: Session,
    member: Browser,
    stranger: Browser,
    /// The names of the cookies that signing in gave.
    session_cookies: BTreeSet<String>,
    witness: Option<PathAndQuery>,
    /// Visited with no witness to say that the session outlived them.
    unwitnessed: Vec<PathAndQuery>,
    /// Refused, perhaps because one of those had ended the session.
    doubted: Vec<PathAndQuery>,
    frontier: Frontier,
    requests: usize,
    pages: Vec<PathAndQuery>,
    secrets: BTreeSet<String>,
}

impl<'a> Crawler<'a> {
    async fn start(crawl: &'a Crawl, user: &'a mut GooseUser) -> Result<Self, String> {
        let session = Session::default();
        let mut crawler = Self {
            member: Browser::open(user, &crawl.destination, session.jar.clone()).await?,
            stranger: Browser::open(user, &crawl.destination, Arc::default()).await?,
            crawl,
            user,
            session,
            session_cookies: BTreeSet::new(),
            witness: None,
            unwitnessed: Vec::new(),
            doubted: Vec::new(),
            frontier: Frontier::default(),
            requests: crawl.sign_in.as_ref().map_or(0, |sign_in| sign_in.steps.len()),
            pages: Vec::new(),
            secrets: BTreeSet::new(),
        };
        crawler.frontier.put_first(&crawl.from);
        crawler.sign_in().await?;
        Ok(crawler)
    }

    async fn follow_links(&mut self) -> Result<(), Stop> {
        while let Some(link) = self.frontier.take() {
            if self.pages.len() >= self.crawl.bounds.pages {
                return Err(BY_PAGES);
            }
            self.visit(link).await?;
        }
        Ok(())
    }

    async fn visit(&mut self, link: PathAndQuery) -> Result<(), Stop> {
        let cookies_before = self.session.jar.names();
        let answer = self.get(As::Member, &link).await?;
        if self.crawl.sign_in.is_some() && !self.watch_session(&link, &answer, &cookies_before).await? {
            return Ok(());
        }
        for found in links::of(&answer, &link, &self.crawl.destination) {
            self.frontier.add(found);
        }
        if is_page(&answer) {
            self.pages.push(link);
        }
        Ok(())
    }

    /// Returns whether the visit counts. One that does not is left out, or has been put back to be made again.
    async fn watch_session(
        &mut self,
        link: &PathAndQuery,
        answer: &Answer,
        cookies_before: &BTreeSet<String>,
    ) -> Result<bool, Stop> {
        if let Some(witness) = self.witness.clone() {
            if !self.is_refused(As::Member, &witness).await? {
                return Ok(true);
            }
            self.sign_in_again().await?;
            if self.is_refused(As::Member, &witness).await? {
                self.witness = None;
            }
        } else if is_page(answer) && self.is_refused(As::Stranger, link).await? {
            // A sign-out is for members only, too.
            if !self.is_refused(As::Member, link).await? {
                return Ok(self.take_as_witness(link));
            }
            self.sign_in_again().await?;
        } else if self.has_deleted_a_cookie(link, cookies_before) {
            self.sign_in_again().await?;
        } else if asks_to_sign_in(answer) && self.may_doubt(link) {
            self.doubted.push(link.clone());
            self.frontier.put_first(std::slice::from_ref(link));
            self.sign_in_again().await?;
        } else {
            self.unwitnessed.push(link.clone());
            return Ok(true);
        }
        Ok(false)
    }

    /// If this is not the session that visited the earlier links, they are visited again, to find the one that
    /// ended theirs. Returns whether this visit counts.
    fn take_as_witness(&mut self, link: &PathAndQuery) -> bool {
        self.witness = Some(link.clone());
        let mut earlier = std::mem::take(&mut self.unwitnessed);
        if std::mem::take(&mut self.doubted).is_empty() {
            return true;
        }
        self.pages.retain(|page| !earlier.contains(page));
        earlier.push(link.clone());
        self.frontier.put_first(&earlier);
        false
    }

    fn has_deleted_a_cookie(&self, link: &PathAndQuery, before: &BTreeSet<String>) -> bool {
        let is_notice = |name: &str| NOTICES.iter().any(|notice| name.to_ascii_lowercase().contains(notice));
        let after = self.session.jar.names();
        let mut deleted = before.difference(&after);
        // The user chose where to begin, so what is deleted there is not the session.
        !self.crawl.from.contains(link)
            && deleted.any(|name| self.session_cookies.contains(name) && !is_notice(name))
    }

    fn may_doubt(&self, link: &PathAndQuery) -> bool {
        !self.unwitnessed.is_empty() && self.doubted.len() < MOST_DOUBTS && !self.doubted.contains(link)
    }

    async fn sign_in_again(&mut self) -> Result<(), Stop> {
        self.spend(self.crawl.sign_in.as_ref().map_or(0, |sign_in| sign_in.steps.len()))?;
        self.sign_in().await.map_err(|_| BY_SIGN_IN)
    }

    async fn sign_in(&mut self) -> Result<(), String> {
        let Some(sign_in) = &self.crawl.sign_in else { return Ok(()) };
        self.note_secrets();
        self.session = Session::new(1);
        self.session.sign_in(self.user, &self.crawl.destination, sign_in).await?;
        self.session_cookies = self.session.jar.names();
        self.member = Browser::open(self.user, &self.crawl.destination, self.session.jar.clone()).await?;
        Ok(())
    }

    fn note_secrets(&mut self) {
        self.secrets.extend(self.session.secrets.iter().cloned());
        self.secrets.extend(self.session.jar.given());
    }

    /// A service that is busy or broken has not refused the user.
    async fn is_refused(&mut self, who: As, link: &PathAndQuery) -> Result<bool, Stop> {
        let status = self.get(who, link).await?.status();
        Ok(status.is_redirection() || (status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS))
    }

    /// Only a page's body is read. An answer that breaks off, or is too slow or too long, is given as a 502.
    async fn get(&mut self, who: As, link: &PathAndQuery) -> Result<Answer, Stop> {
        self.spend(1)?;
        let (browser, headers) = match who {
            As::Member => (&self.member, self.session.headers.clone()),
            As::Stranger => (&self.stranger, HeaderMap::new()),
        };
        let answer = async {
            let response = browser.send(Request { headers, ..Request::get(link.clone()) }, PATIENCE).await?;
            let head = browser::head(&response);
            if is_page(&head) { browser::read(response).await } else { Ok(head) }
        };
        match answer.await {
            Ok(answer) if answer.body().len() <= LONGEST_BODY => Ok(answer),
            Err(error) if error.is_connect() => Err(BY_SILENCE),
            _ => {
                let mut unusable = Answer::default();
                *unusable.status_mut() = StatusCode::BAD_GATEWAY;
                Ok(unusable)
            }
        }
    }

    fn spend(&mut self, requests: usize) -> Result<(), Stop> {
        self.requests += requests;
        if self.requests > self.crawl.bounds.requests { Err(BY_REQUESTS) } else { Ok(()) }
    }
}

fn is_page(answer: &Answer) -> bool {
    let kind = links::content_type(answer);
    let is_text = kind.starts_with("text/") || kind.ends_with("json") || kind.ends_with("xml");
    let disposition = answer.headers().get(CONTENT_DISPOSITION);
    let is_download = disposition.is_some_and(|it| it.as_bytes().starts_with(b"attachment"));
    let is_endless = kind == "text/event-stream";
    answer.status().is_success()
        && is_text
        && !looks::like_a_static_type(&kind)
        && !is_download
        && !is_endless
}

fn asks_to_sign_in(answer: &Answer) -> bool {
    matches!(answer.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
        || links::redirect(answer).is_some_and(|target| looks::like_signing_in(&target))
}
