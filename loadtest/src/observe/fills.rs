//! Records the fills of many pages as the relay sees them, and how busy they keep the cores that it models.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::Observer;
use crate::model::history::{DatabaseSample, Key, Micros, OriginCount, Record, Recorder, SECOND, seconds};
use crate::net::postgres::STATEMENT_TIMEOUT;
use crate::subject::app::many_pages::ManyPages;
use crate::subject::app::traffic::{Role, Sent};

const SAMPLES_EVERY: Micros = SECOND / 5;

pub struct Fills<'a> {
    subject: &'a ManyPages<'a>,
    /// A fill is known by its statement and that one's values, which are not kept.
    keys: HashMap<(u64, u64), Key>,
    counted: u64,
    /// By problem, so that each is said once.
    doubts: BTreeMap<String, &'static str>,
    /// When the cores were last sampled, and their work until then.
    sampled: Option<(Micros, f64)>,
}

impl<'a> Fills<'a> {
    pub fn new(subject: &'a ManyPages<'a>) -> Self {
        Self { subject, keys: HashMap::new(), counted: 0, doubts: BTreeMap::new(), sampled: None }
    }

    fn take(&mut self, recorder: &Recorder) {
        let trace = self.subject.stage.tap.take();
        self.doubts.extend(trace.unreadable.map(|why| (why.into(), "try a lower rate, or another driver")));
        trace.refusals.iter().for_each(|at| recorder.record(Record::Refusal { at: recorder.clock.at(*at) }));
        for sent in trace.statements.iter().filter(|sent| sent.role == Role::Aimed) {
            self.start(sent, recorder);
            let at = recorder.clock.at(sent.ended);
            recorder.record(Record::QueryEnd { id: sent.id, at, error: sent.error() });
        }
    }

    fn start(&mut self, sent: &Sent, recorder: &Recorder) {
        self.counted += 1;
        let unused = Key(self.keys.len() as u32 + 1);
        let key = *self.keys.entry((sent.form, sent.execution.values)).or_insert(unused);
        let at = recorder.clock.at(sent.at);
        recorder.record(Record::QueryStart { id: sent.id, at, key, instance: Some(sent.node) });
        // The relay plays out a statement_timeout. Postgres takes a held session for an idle one.
        let query_time = self.subject.stage.plan.query_time;
        let is_too_short = |(name, limit): &(&str, _)| {
            query_time > *limit || (*name != STATEMENT_TIMEOUT && sent.took() > *limit)
        };
        if let Some((name, _)) = sent.execution.timeout.filter(is_too_short) {
            let problem = format!("a session's {name} is shorter than a fill was made to take");
            self.doubts.insert(problem, "raise it for the search, or lower --query-time");
        }
    }

    fn sample(&mut self, recorder: &Recorder) {
        let at = recorder.clock.now();
        let is_due = self.sampled.is_none_or(|(then, _)| at - then >= SAMPLES_EVERY);
        let Some(cores) = self.subject.stage.tap.cores.as_ref().filter(|_| is_due) else { return };
        let worked = cores.worked();
        let cpu =
            self.sampled.replace((at, worked)).map(|(then, before)| (worked - before) / seconds(at - then));
        let cpu = cpu.map(|cores| (cores * 100.0).round() / 100.0);
        recorder.record(Record::Database(DatabaseSample {
            at,
            cpu,
            connections: self.subject.connections(),
        }));
    }
}

#[async_trait(?Send)]
impl Observer for Fills<'_> {
    async fn baseline(&mut self) -> Result<()> {
        self.subject.stage.trace().await.map(drop)
    }

    /// It does not wait for a backlog, which says nothing more about the trial.
    async fn watch(&mut self, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        let mut ticks = super::every(20);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            self.take(recorder);
            self.sample(recorder);
        }
        self.take(recorder);
        self.subject.stage.tap.loading().iter().for_each(|sent| self.start(sent, recorder));
        self.doubts.iter().for_each(|(problem, remedy)| recorder.doubt(problem, *remedy));
        recorder.record(Record::OriginCount(OriginCount {
            exact: true,
            at_most: Some(self.counted),
            method: "a relay before Postgres, until the load ended".into(),
            ..OriginCount::default()
        }));
        Ok(())
    }
}
