//! What the terminal knows of a run so far. The pool is the worst instance's, as in the summary.

use crate::model::history::{Header, MarkKind, Micros, Record, SECOND};
use crate::model::plain;
use crate::model::units::thousands;
use crate::report::live::ticks::{Tick, Ticks};

pub const STEP: Micros = SECOND / 4;

/// Peaks of one step, and the requests that failed in it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    pub in_use: u64,
    pub waiting: u64,
    pub running: u64,
    pub failed: u64,
}

#[derive(Default)]
pub struct Scene {
    pub header: Header,
    /// From the start of load.
    pub steps: Vec<Step>,
    pub trigger: Option<Micros>,
    pub faults: Vec<(Micros, String)>,
    pub queries: u64,
    pub ok: u64,
    pub failed: u64,
    ticks: Ticks,
    /// The observer's closing count, where the queries seen are not the count.
    counted: Option<u64>,
    load_end: Option<Micros>,
    finished: bool,
    over: bool,
}

impl Scene {
    pub fn new(header: &Header) -> Self {
        Self { header: header.clone(), ticks: Ticks::new(STEP, STEP), ..Self::default() }
    }

    pub fn add(&mut self, now: Micros, records: &[Record]) {
        for record in records {
            match record {
                Record::Mark(mark) => match mark.kind {
                    MarkKind::Trigger => self.trigger = self.trigger.max(Some(mark.at)),
                    MarkKind::LoadEnd => self.load_end = Some(mark.at),
                    MarkKind::Finished => self.finished = true,
                },
                Record::Fault(fault) => self.faults.push((fault.at, fault.label.clone())),
                Record::OriginCount(closing) => self.counted = closing.queries,
                _ => {}
            }
        }
        self.ticks.add(now, records);
    }

    /// Whether there is a new step.
    pub fn advance(&mut self, until: Micros) -> bool {
        let before = self.steps.len();
        while let Some(tick) = self.ticks.close(until) {
            self.push(&tick);
        }
        self.steps.len() > before
    }

    pub fn finish(&mut self, now: Micros) {
        self.advance(now + STEP - 1);
        self.over = true;
    }

    fn push(&mut self, tick: &Tick) {
        let mut pool = None;
        let mut failed = 0;
        for record in &tick.records {
            match record {
                Record::Instance(sample) => {
                    let (in_use, waiting) = pool.unwrap_or((0, 0));
                    pool = Some((in_use.max(sample.in_use.into()), waiting.max(sample.waiting.into())));
                }
                Record::QueryStart { .. } => self.queries += 1,
                Record::Request(request) if request.caught => {}
                Record::Request(request) if request.failure.is_some() => failed += 1,
                Record::Request(_) => self.ok += 1,
                _ => {}
            }
        }
        let last = self.steps.last().copied().unwrap_or_default();
        let (in_use, waiting) = pool.unwrap_or((last.in_use, last.waiting));
        self.failed += failed;
        self.steps.push(Step { in_use, waiting, running: tick.running, failed });
    }

    pub fn sees_origin(&self) -> bool {
        self.header.rules.counting.by_records() || self.queries > 0
    }

    pub fn origin_total(&self) -> String {
        let is_whole = self.counted.is_some() || self.header.rules.counting.by_records();
        let total = thousands(self.counted.unwrap_or(self.queries));
        format!("{total} {}", if is_whole { "in all" } else { "seen" })
    }

    pub fn phase(&self, now: Micros) -> String {
        let seconds = |span: Micros| format!("{:.1} s", span as f64 / SECOND as f64);
        let name = &self.header.trigger;
        match self.trigger {
            _ if self.over => if self.finished { "finished" } else { "stopped" }.into(),
            _ if self.load_end.is_some_and(|end| end <= now) => {
                "load over, waiting for the last answers".into()
            }
            Some(at) if now < at => format!("{name} in {}", seconds(at - now)),
            Some(at) => format!("{} after {name}", seconds(now - at)),
            None => "under load".into(),
        }
    }

    /// The phase, the peaks since step `from`, and the totals.
    pub fn line(&self, now: Micros, from: usize) -> String {
        let steps = self.steps.get(from..).unwrap_or_default();
        let peak = |of: fn(&Step) -> u64| thousands(steps.iter().map(of).max().unwrap_or(0));
        let mut parts = Vec::new();
        if let Some(size) = self.header.pool_size {
            parts.push(format!("pool {}/{size}, {} waiting", peak(|s| s.in_use), peak(|s| s.waiting)));
        }
        if self.sees_origin() {
            parts.push(format!("origin queries {} running, {}", peak(|s| s.running), self.origin_total()));
        }
        parts.push(format!("{} ok, {} failed", thousands(self.ok), thousands(self.failed)));
        plain::line(&format!("{}: {}", self.phase(now), parts.join("; ")))
    }
}
