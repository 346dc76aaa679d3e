//! Sends one request for a page, and gathers what the servers saw of it.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use crate::load::Answer;
use crate::model::history::FIRST_WORKER;
use crate::net::resp::Key;
use crate::subject::app::map::Sample;
use crate::subject::app::request::Request;
use crate::subject::app::site::{PATIENCE, Refusal};
use crate::subject::app::traffic::{Role, Trace};
use crate::subject::app::{Deployment, Stage};

/// The instance that gets the requests of an experiment.
pub(super) const ASKED: u16 = 0;
/// For what a service does just after it has answered or stored, such as freeing its lock.
const AFTERMATH: Duration = Duration::from_millis(6);
/// From an answer to a store that is known to follow, as when a refresh runs in the background.
const STORES_WITHIN: Duration = Duration::from_millis(1500);
/// The same where none is known to follow.
pub(super) const MAY_STORE_WITHIN: Duration = Duration::from_millis(60);
/// A worker may look for jobs only now and then.
pub(super) const WORKS_WITHIN: Duration = Duration::from_secs(4);
const LONGEST_AFTERMATH: Duration = Duration::from_secs(10);

pub(super) struct Probe<'a> {
    pub stage: &'a Stage<'a>,
    pub deployment: &'a mut Deployment,
    pub request: &'a Request,
    pub patience: Duration,
}

/// What to wait for after the answer.
#[derive(Clone, Copy)]
pub(super) enum Await<'a> {
    Nothing,
    /// Whatever the request found missing may yet be stored.
    Misses,
    Stores(&'a [Key]),
}

pub(super) struct Asked {
    pub answer: Result<Answer, Refusal>,
    pub sample: Sample,
}

impl<'a> Probe<'a> {
    pub fn new(stage: &'a Stage<'a>, deployment: &'a mut Deployment, request: &'a Request) -> Self {
        Self { stage, deployment, request, patience: PATIENCE }
    }

    pub async fn ask(&self, instance: usize, awaited: Await<'_>) -> Result<Asked> {
        self.ask_as(0, instance, awaited).await
    }

    pub async fn ask_as(&self, session: usize, instance: usize, awaited: Await<'_>) -> Result<Asked> {
        self.stage.trace().await?;
        let began = Instant::now();
        let answer = self.send(session, instance).await;
        let took = began.elapsed();
        if let Some(refusal) = answer.as_ref().err().filter(|refusal| refusal.is_a_rate_limit()) {
            return Err(self.stage.refuse(self.deployment, refusal).await);
        }
        let mut trace = self.aftermath(if answer.is_ok() { awaited } else { Await::Nothing }).await?;
        trace.settle_claims();
        let mut sample = Sample { began, took, trace };
        self.stage.mark_timed(&mut sample, began.elapsed());
        Ok(Asked { answer, sample })
    }

    pub async fn send(&self, session: usize, instance: usize) -> Result<Answer, Refusal> {
        let site = self.stage.site(self.deployment, self.request, &self.stage.sessions[session..=session]);
        site.read_one(instance, self.patience).await
    }

    pub async fn aftermath(&self, awaited: Await<'_>) -> Result<Trace> {
        let began = Instant::now();
        let wait = match awaited {
            _ if !self.deployment.workers.is_empty() => WORKS_WITHIN,
            Await::Stores(keys) if keys.iter().any(|key| self.stage.tap.was_written(key)) => STORES_WITHIN,
            _ => MAY_STORE_WITHIN,
        };
        let mut trace = Trace::default();
        let mut was_done = false;
        loop {
            trace.append(self.stage.trace().await?);
            let is_running = self.stage.tap.is_running(|sent| sent.role != Role::Timed);
            let is_done = !is_running && (began.elapsed() > wait || has_come(awaited, &trace));
            if (is_done && was_done) || began.elapsed() > LONGEST_AFTERMATH {
                return Ok(trace);
            }
            was_done = is_done;
            sleep(AFTERMATH).await;
        }
    }

    /// Puts a process that has never been asked in an instance's place.
    pub async fn renew(&mut self, instance: usize) -> Result<()> {
        self.stage.renew(self.deployment, instance).await
    }
}

/// While the first instance alone is asked, the others are at rest.
pub(super) fn is_at_rest(node: u16) -> bool {
    (ASKED + 1..FIRST_WORKER).contains(&node)
}

fn has_come(awaited: Await, trace: &Trace) -> bool {
    let is_stored = |key: &Key| trace.of(key).any(|touch| touch.access.writes());
    match awaited {
        Await::Nothing => true,
        Await::Misses => {
            let mut misses = trace.touches.iter().filter(|touch| touch.missed());
            misses.all(|miss| is_stored(miss.key()))
        }
        Await::Stores(keys) => keys
            .iter()
            .all(|key| is_stored(key) || trace.of(key).all(|touch| touch.access.succeeded == Some(true))),
    }
}
