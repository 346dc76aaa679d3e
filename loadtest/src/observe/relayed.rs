//! Counts each entry's fills as the links see them. Those of the aimed entry are recorded one by one, as queries.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{Observer, Settle};
use crate::model::history::{Doubt, Key, OriginCount, Record, Recorder};
use crate::model::scenario::Target;
use crate::net::postgres::End;
use crate::subject::app::App;
use crate::subject::app::map::{Chronicle, Ledger};
use crate::subject::app::traffic::{Role, Sent, Trace};

pub struct Relayed<'a> {
    app: &'a App<'a>,
    ledger: Ledger<'a>,
    chronicle: Chronicle<'a>,
    counted: u64,
    /// Those that were sent to Postgres, but cut off before it answered.
    unanswered: u64,
    unreadable: Option<&'static str>,
    /// By problem, so that each is said once.
    doubts: BTreeMap<String, &'static str>,
}

impl<'a> Relayed<'a> {
    pub fn new(app: &'a App<'a>) -> Self {
        let writers = app.trial.writes().then(|| app.stage.background.borrow().writers.clone());
        Self {
            app,
            ledger: Ledger::new(app.page, writers.unwrap_or_default()),
            chronicle: Chronicle::new(app.stage, app.page),
            counted: 0,
            unanswered: 0,
            unreadable: None,
            doubts: BTreeMap::new(),
        }
    }

    /// A query is recorded when it ends, since only its answer shows that it ran.
    fn take(&mut self, mut trace: Trace, recorder: &Recorder) {
        self.unreadable = self.unreadable.or(trace.unreadable);
        trace.statements.retain(|sent| sent.end != End::Unknown || self.unreadable.is_none());
        self.ledger.enter(&trace);
        self.chronicle(&trace, recorder);
        trace.refusals.iter().for_each(|at| recorder.record(Record::Refusal { at: recorder.clock.at(*at) }));
        for sent in trace.statements.iter().filter(|sent| sent.role == Role::Aimed) {
            self.start(sent, recorder);
            self.unanswered += u64::from(sent.end == End::Unknown);
            let error = sent.error();
            recorder.record(Record::QueryEnd { id: sent.id, at: recorder.clock.at(sent.ended), error });
        }
    }

    fn chronicle(&mut self, trace: &Trace, recorder: &Recorder) {
        let operations = self.chronicle.operations(trace, &|at| recorder.clock.at(at));
        operations.into_iter().for_each(|operation| recorder.record(Record::Operation(operation)));
    }

    fn start(&mut self, sent: &Sent, recorder: &Recorder) {
        self.counted += 1;
        let at = recorder.clock.at(sent.at);
        recorder.record(Record::QueryStart { id: sent.id, at, key: Key::HOT, instance: Some(sent.node) });
        if let Some((name, _)) =
            sent.execution.timeout.filter(|(_, limit)| Some(*limit) < self.app.trial.hold)
        {
            let problem = format!("a session's {name} is shorter than the hold");
            self.doubts.insert(problem, "raise it for the audit, or lower --query-time");
        }
    }

    fn close(&mut self, settle: &Settle, recorder: &Recorder) {
        let App { stage, trial, .. } = self.app;
        let running = Trace { statements: stage.tap.running(), ..Trace::default() };
        self.ledger.enter(&running);
        let until_now = running.statements.iter().map(|sent| Sent { ended: Instant::now(), ..sent.clone() });
        self.chronicle(&Trace { statements: until_now.collect(), ..Trace::default() }, recorder);
        running
            .statements
            .iter()
            .filter(|sent| sent.role == Role::Aimed)
            .for_each(|sent| self.start(sent, recorder));
        self.doubts.iter().for_each(|(problem, remedy)| recorder.doubt(problem, *remedy));

        let remedy = "have the service use another driver or protocol setting for the audit";
        let mut closing = OriginCount {
            unsure: self.unanswered,
            at_most: self.unreadable.is_none().then_some(self.counted),
            gap: self.unreadable.map(|why| Doubt::new(why, remedy)),
            method: "a relay before Postgres".into(),
            ..OriginCount::default()
        };
        settle.qualify(&mut closing);
        closing.exact = closing.at_most.is_some() && closing.unsure == 0;

        let timed = stage.tap.timers().into_iter().flat_map(|timer| timer.written).collect();
        let counts = self.ledger.counts(trial.judging, &timed);
        self.chronicle
            .entries(&trial.holders, &counts)
            .for_each(|entry| recorder.record(Record::Mapped(entry)));
        for (_, mut entry) in counts.into_iter().enumerate().filter(|(place, _)| trial.judging.lists(*place))
        {
            entry.at_most = entry.at_most.filter(|_| closing.at_most.is_some());
            recorder.record(Record::Entry(entry));
        }
        if trial.hold.is_some() && !trial.judging.is_matched {
            let mut kinds = trial.scenario.faults.iter().map(|fault| fault.kind);
            let lost_redis = kinds.any(|kind| kind.meaning().1 == Target::Store);
            let reconnected =
                usize::from(lost_redis) * (usize::from(trial.scenario.instances) + stage.plan.workers.len());
            let (strangers, left_over) = self.ledger.left_over(
                &stage.background.borrow(),
                &stage.tap.timed(),
                reconnected,
                &stage.shown(),
            );
            self.app.strangers.replace(strangers);
            left_over.into_iter().for_each(|what| recorder.record(Record::LeftOver(what)));
        }
        recorder.record(Record::OriginCount(closing));
    }
}

#[async_trait(?Send)]
impl Observer for Relayed<'_> {
    async fn baseline(&mut self) -> Result<()> {
        self.app.stage.trace().await.map(drop)
    }

    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        let stage = self.app.stage;
        let mut ticks = super::every(20);
        let mut settle = Settle::new(None, false);
        settle.query_took(self.app.trial.hold.map(|_| stage.plan.query_time).unwrap_or_default());
        self.chronicle(&Trace { signals: stage.tap.listeners(), ..Trace::default() }, recorder);
        while !(stop.is_cancelled() && settle.is_over()) {
            ticks.tick().await;
            // Looked at first, so that a query which ends in between is still taken.
            let was_loading = !stage.tap.loading().is_empty();
            let counted = self.counted;
            self.take(stage.tap.take(), recorder);
            if !self.app.trial.could_lose_by_more_than(self.counted) && stage.plan.workers.is_empty() {
                settle.be_brief();
            }
            settle.saw(!stop.is_cancelled(), was_loading || self.counted > counted);
        }
        self.take(stage.trace().await?, recorder);
        self.close(&settle, recorder);
        Ok(())
    }
}
