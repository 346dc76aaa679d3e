//! Counts the cached statement's executions as the relay sees them: each one, with its instance and its times.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Observer, Settle};
use crate::model::history::{Doubt, Key, Micros, OriginCount, Record, Recorder, micros};
use crate::net::postgres::{Cut, End};
use crate::subject::app::{App, Seen, Sent, is_read};

/// Another statement is taken for a crowd's work once it has run this often, beyond what the fills explain.
const CROWD: u64 = 10;

pub struct Relayed<'a> {
    service: &'a App<'a>,
    seen: Option<mpsc::UnboundedReceiver<Seen>>,
    counted: u64,
    /// Those that were sent to Postgres, but cut off before it answered.
    unanswered: u64,
    unreadable: Option<&'static str>,
    /// By problem, so that each is said once.
    doubts: BTreeMap<String, &'static str>,
    strangers: BTreeMap<String, u64>,
}

impl<'a> Relayed<'a> {
    pub fn new(service: &'a App<'a>) -> Self {
        let (doubts, strangers) = Default::default();
        Self { service, seen: None, counted: 0, unanswered: 0, unreadable: None, doubts, strangers }
    }

    /// A query is recorded when it ends, since only its answer shows that it ran.
    fn take(&mut self, seen: Seen, recorder: &Recorder) {
        match seen {
            Seen::Refused(at) => recorder.record(Record::Refusal { at: time(recorder, at) }),
            Seen::Unreadable(why) => self.unreadable = Some(why),
            Seen::Ended { end: End::Unknown, .. } if self.unreadable.is_some() => {}
            Seen::Ended { sent, .. } if !sent.is_cached => {
                let statement = &sent.execution.statement;
                if !self.service.found.warm_shapes.contains(&statement.shape) && is_read(statement) {
                    *self.strangers.entry(statement.shape.clone()).or_default() += 1;
                }
            }
            Seen::Ended { sent, at, end, cut } => {
                self.start(&sent, recorder);
                self.unanswered += u64::from(end == End::Unknown);
                if cut == Some(Cut::Cancelled) {
                    let problem = "the service cancelled a held query, and got the answer that a slow one would not have given";
                    self.doubts.insert(problem.into(), "set --query-time below the service's own timeout");
                }
                let error = match (end, cut) {
                    (End::Failed(code), _) => Some(format!("SQLSTATE {code}")),
                    (_, Some(Cut::Cancelled)) => Some("the service cancelled it".into()),
                    (End::Unknown, _) | (_, Some(Cut::Closed)) => Some("its connection was closed".into()),
                    _ => None,
                };
                recorder.record(Record::QueryEnd { id: sent.id, at: time(recorder, at), error });
            }
        }
    }

    fn start(&mut self, sent: &Sent, recorder: &Recorder) {
        self.counted += 1;
        let at = time(recorder, sent.at);
        recorder.record(Record::QueryStart { id: sent.id, at, key: Key::HOT, instance: Some(sent.instance) });
        if let Some((name, _)) =
            sent.execution.timeout.filter(|(_, limit)| Some(*limit) < self.service.trial.hold)
        {
            let problem = format!("a session's {name} is shorter than the hold");
            self.doubts.insert(problem, "raise it for the audit, or lower --query-time");
        }
    }

    /// Another statement that a crowd ran may be the real work, of which the counted one is only a part.
    fn doubt_strangers(&mut self) {
        let fill = &self.service.found.fill_shapes;
        for (shape, runs) in &self.strangers {
            if *runs >= CROWD + self.counted * fill.iter().filter(|it| *it == shape).count() as u64 {
                let problem = format!(
                    "`{}` ran {runs} times, and is not the statement that was counted",
                    self.service.stage.shown(shape)
                );
                self.doubts.insert(
                    problem,
                    "name the costly statement with --match, and audit each in turn if there are several",
                );
            }
        }
    }

    fn closing(&self, settle: &Settle) -> OriginCount {
        let remedy = "have the service use another driver or protocol setting for the audit";
        let mut closing = OriginCount {
            unsure: self.unanswered,
            at_most: self.unreadable.is_none().then_some(self.counted),
            gap: self.unreadable.map(|why| Doubt::new(why, remedy)),
            method: "a relay before Postgres".into(),
            ..OriginCount::default()
        };
        settle.qualify(&mut closing);
        OriginCount { exact: closing.at_most.is_some() && closing.unsure == 0, ..closing }
    }
}

fn time(recorder: &Recorder, at: Instant) -> Micros {
    recorder.clock.now() - micros(at.elapsed())
}

#[async_trait(?Send)]
impl Observer for Relayed<'_> {
    async fn baseline(&mut self) -> Result<()> {
        self.seen = Some(self.service.stage.tap.follow());
        Ok(())
    }

    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        let (mut seen, mut ticks) = (self.seen.take().context("it has no baseline")?, super::every(20));
        let (tap, mut settle) = (&self.service.stage.tap, Settle::new(None, false));
        settle.query_took(
            self.service.trial.hold.map_or_else(Default::default, |_| self.service.stage.plan.query_time),
        );
        while !(stop.is_cancelled() && settle.is_over()) {
            ticks.tick().await;
            // Looked at first, so that a query which ends in between is still taken.
            let (was_loading, counted) = (!tap.loading().is_empty(), self.counted);
            while let Ok(seen) = seen.try_recv() {
                self.take(seen, recorder);
            }
            settle.saw(!stop.is_cancelled(), was_loading || self.counted > counted);
        }
        for sent in tap.loading() {
            self.start(&sent, recorder);
        }
        if self.service.stage.plan.matching.is_none() {
            self.doubt_strangers();
        }
        self.doubts.iter().for_each(|(problem, remedy)| recorder.doubt(problem, *remedy));
        recorder.record(Record::OriginCount(self.closing(&settle)));
        Ok(())
    }
}
