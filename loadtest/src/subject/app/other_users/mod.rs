//! One kind of user fills the cache, and another reads it. Each must get what they would get from an empty cache.
//! An answer is called wrong only once the same has happened several times, since pages also differ by chance.
//!
//! `other-users` compares the usual user with each of these, in both directions. It sends single requests, and no
//! herd.
//!
//! - Up to four other sessions, and nobody, differing by the sign-in. For nobody, `--header`'s `Cookie` and
//!   `Authorization` are left out too.
//! - Another language (two users rank 14 common ones in opposite orders), gzip, another format, a phone, differing by
//!   `Accept-Language`, `Accept-Encoding`, `Accept` or `User-Agent`.
//! - A conditional request, a range, `HEAD`, differing by asking for less than the page. These only fill the cache.
//!
//! An answer is wrong if it has something that the filler always gets and the reader never does, or lacks something
//! in the same way. Times and tokens therefore make no difference. It is also wrong if its encoding is, or if it has
//! the filler's new cookie or CSRF token. The audit repeats a wrong answer several times before it counts. Where two
//! users' pages differ, one also comes during the other's fill.
//!
//! Pages that share their entries may still build their keys differently. So this scenario runs on every `--path`,
//! and on one page of each kind of path that a file or a crawl gave.

mod blame;
mod likeness;
mod users;
mod visits;

use std::time::Duration;

use anyhow::Result;

use super::map::Page;
use super::{Deployment, Stage};
use crate::model::history::{Failure, Fault, Record, Recorder};
use crate::model::scenario::FaultKind;
use crate::model::units::listed;
use likeness::{Marks, Seen};
use users::{Difference, User};
use visits::{Visit, Visits};

/// A page that shows one of two things at random gets through all of them once in some thousands of audits.
const CONFIRMATIONS: usize = 4;
/// A cookie that is made from the time is another one after this long.
const A_NEW_SECOND: Duration = Duration::from_millis(1100);
const MOST_CONFIRMED: usize = 2;
const TOO_MANY_REQUESTS: u16 = 429;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wrong {
    Content,
    Coding,
    Cookie,
}

/// A read of what another user filled. One of the two is the usual user, who is number 0.
struct Crossing {
    filler: usize,
    reader: usize,
    /// The reader came during the fill.
    is_a_meeting: bool,
    filled: Seen,
    read: Visit,
}

struct Comparison<'a> {
    visits: Visits<'a>,
    users: Vec<User>,
    /// What each user got from an empty cache, and then from their own fill.
    own: Vec<Vec<Seen>>,
}

impl Stage<'_> {
    pub async fn compare_users(
        &self,
        page: &Page,
        deployment: &mut Deployment,
        recorder: &Recorder,
    ) -> Result<()> {
        let usual = User::usual(self, &page.request);
        let answered = page.warm_answers.last().map(|answer| answer.headers().clone()).unwrap_or_default();
        let others = usual.others(self, &answered);
        let names: Vec<&str> = others.iter().map(|user| user.name.as_str()).collect();
        let label = format!("{} changed places with {}", usual.name, listed(&names, usize::MAX));
        recorder.record(Record::Fault(Fault {
            at: 0,
            kind: FaultKind::OtherUsers.name().into(),
            label,
            repair: false,
        }));

        let users = [vec![usual], others].concat();
        let visits = Visits { stage: self, page, deployment, recorder, instance: None };
        let mut comparison = Comparison { visits, own: vec![Vec::new(); users.len()], users };
        let crossings = comparison.cross_all().await?;
        let mut confirmed = Vec::new();
        for crossing in crossings {
            let wrong = comparison.wrong(&crossing);
            let difference = comparison.users[crossing.filler.max(crossing.reader)].difference;
            let kind = (wrong, (wrong == Some(Wrong::Content)).then_some(difference));
            let is_new = confirmed.len() < MOST_CONFIRMED && !confirmed.contains(&kind);
            let mut request = crossing.read.request;
            match wrong {
                // It is not tried again, so it is neither right nor proved wrong.
                Some(_) if !is_new => continue,
                Some(wrong) => {
                    if let Some(last) = comparison.confirm(crossing, wrong).await? {
                        confirmed.push(kind);
                        request.failure = Some(Failure::WrongAnswer);
                        comparison.blame(&last, wrong).await?;
                    }
                }
                None => {}
            }
            recorder.record(Record::Request(request));
        }
        let usual = &comparison.own[0];
        if comparison.own.iter().flatten().any(|seen| seen.status == Some(TOO_MANY_REQUESTS)) {
            recorder.doubt("the service limited its rate", "lift that limit for the audit");
        } else if usual
            .iter()
            .any(|seen| seen.status != page.warm_answers.last().map(|it| it.status().as_u16()))
        {
            recorder.doubt("the usual user did not always get the page", "read the service's own log");
        }
        Ok(())
    }
}

impl Comparison<'_> {
    /// Leaves the cache as this user filled it.
    async fn fill(&mut self, user: usize) -> Result<Seen> {
        self.visits.empty().await?;
        let cold = self.visits.visit(&self.users[user]).await?.seen;
        self.own[user].push(cold.clone());
        if self.users[user].difference != Difference::Partial {
            let warm = self.visits.visit(&self.users[user]).await?.seen;
            self.own[user].push(warm);
        }
        Ok(cold)
    }

    async fn read(&self, filler: usize, filled: Seen, reader: usize) -> Result<Crossing> {
        let read = self.visits.visit(&self.users[reader]).await?;
        Ok(Crossing { filler, reader, is_a_meeting: false, filled, read })
    }

    async fn meet(&mut self, filler: usize, reader: usize) -> Result<Crossing> {
        self.visits.empty().await?;
        let (filled, read) = self.visits.meet(&self.users[filler], &self.users[reader]).await?;
        Ok(Crossing { filler, reader, is_a_meeting: true, filled, read })
    }

    /// The usual user fills first and last, so that what changes with the time shows.
    async fn cross_all(&mut self) -> Result<Vec<Crossing>> {
        let mut crossings = Vec::new();
        let others = 1..self.users.len();
        let readers: Vec<_> =
            others.clone().filter(|it| self.users[*it].difference != Difference::Partial).collect();
        let filled = self.fill(0).await?;
        for &reader in &readers {
            crossings.push(self.read(0, filled.clone(), reader).await?);
        }
        for filler in others {
            let filled = self.fill(filler).await?;
            crossings.push(self.read(filler, filled, 0).await?);
        }
        // One reader's fill may have replaced the usual user's before the next came.
        let filled = self.fill(0).await?;
        for &reader in readers.iter().rev() {
            crossings.push(self.read(0, filled.clone(), reader).await?);
        }
        let mut differing: Vec<usize> =
            readers.into_iter().filter(|it| !self.marks(*it).is_empty()).collect();
        differing.dedup_by_key(|reader| self.users[*reader].header().cloned());
        for reader in differing {
            crossings.push(self.meet(0, reader).await?);
        }
        Ok(crossings)
    }

    fn marks(&self, other: usize) -> Marks {
        Marks::between(&self.own[0], &self.own[other])
    }

    fn bears_the_fillers_marks(&self, crossing: &Crossing, answers: &[Seen]) -> bool {
        self.marks(crossing.filler.max(crossing.reader)).are_on(answers, crossing.filler == 0)
    }

    fn wrong(&self, crossing: &Crossing) -> Option<Wrong> {
        let Crossing { filler, reader, filled, read: Visit { seen, .. }, .. } = crossing;
        let cold = self.own[*reader].first()?;
        let is_unasked = seen.is_compressed && !cold.is_compressed && !self.takes_compression(*reader);
        // One user's own cookie may be renewed with every answer.
        let are_strangers = self.visits.stage.plan.sign_in.is_none()
            || self.users[*filler.max(reader)].difference == Difference::Identity;
        if is_unasked || (seen.is_miscoded && !cold.is_miscoded) {
            Some(Wrong::Coding)
        } else if self.bears_the_fillers_marks(crossing, std::slice::from_ref(seen)) {
            Some(Wrong::Content)
        } else {
            (are_strangers && seen.has_a_secret_of(filled, cold)).then_some(Wrong::Cookie)
        }
    }

    fn takes_compression(&self, user: usize) -> bool {
        let mut headers = self.visits.stage.plan.headers.clone();
        self.users[user].change(&mut headers);
        headers.contains_key(http::header::ACCEPT_ENCODING)
    }

    /// Returns the last crossing if it went wrong in the same way every time. The cache is then as that left it.
    async fn confirm(&mut self, first: Crossing, wrong: Wrong) -> Result<Option<Crossing>> {
        let mut answers = vec![first.read.seen.clone()];
        let mut last = first;
        for _ in 0..if wrong == Wrong::Content { CONFIRMATIONS } else { CONFIRMATIONS / 2 } {
            let Crossing { filler, reader, is_a_meeting, .. } = last;
            if wrong == Wrong::Content {
                self.fill(reader).await?;
            }
            let again = if is_a_meeting {
                self.meet(filler, reader).await?
            } else {
                let filled = self.fill(filler).await?;
                tokio::time::sleep(if wrong == Wrong::Cookie { A_NEW_SECOND } else { Duration::ZERO }).await;
                self.read(filler, filled, reader).await?
            };
            answers.push(again.read.seen.clone());
            let is_the_same = match wrong {
                Wrong::Content => self.bears_the_fillers_marks(&again, &answers),
                Wrong::Coding => true,
                Wrong::Cookie => again.filled.cookies != last.filled.cookies,
            };
            if !is_the_same || self.wrong(&again) != Some(wrong) {
                return Ok(None);
            }
            last = again;
        }
        Ok(Some(last))
    }
}
