//! A run as one lane for each instance: its queries, the faults that hit it, and what its users got.
//! Places are percentages of the width, so that a page needs no script to draw them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::history::node_name;
use crate::model::history::{History, MarkKind, Micros, Request, SECOND, Stream, millis};
use crate::model::units::{count, duration, thousands};

/// Queries that overlap are stacked this high, and the rest are drawn over them.
const MOST_ROWS: usize = 8;
const MOST_QUERIES: usize = 200;
const SLOTS: i64 = 120;

#[derive(Serialize)]
pub struct Lanes {
    lanes: Vec<Lane>,
    /// Outages, which cross every lane.
    outages: Vec<Span>,
    ticks: Vec<Span>,
}

#[derive(Default, Serialize)]
struct Lane {
    name: String,
    total: String,
    rows: usize,
    queries: Vec<Span>,
    faults: Vec<Span>,
    answers: Vec<Span>,
}

#[derive(Default, Serialize)]
struct Span {
    left: f64,
    width: f64,
    row: usize,
    /// A class of the page's style sheet.
    kind: &'static str,
    label: String,
}

struct Axis {
    start: Micros,
    end: Micros,
    trigger: Micros,
}

impl Axis {
    fn span(&self, from: Micros, to: Micros, kind: &'static str, label: String) -> Span {
        let place = |at: Micros| {
            (at.clamp(self.start, self.end) - self.start) as f64 / (self.end - self.start) as f64
        };
        let [left, right] = [from, to].map(|at| (place(at) * 10_000.0).round() / 100.0);
        Span { left, width: ((right - left) * 100.0).round() / 100.0, row: 0, kind, label }
    }

    fn time(&self, at: Micros) -> String {
        format!("{:.2} s", millis(at - self.trigger) / 1000.0)
    }
}

pub fn lanes(history: &History) -> Lanes {
    let trigger = history.mark(MarkKind::Trigger).unwrap_or(0);
    let ends =
        history.requests.iter().map(|request| request.done).chain(history.faults.iter().map(|it| it.at));
    let end =
        ends.chain(history.queries.iter().map(|query| query.end.unwrap_or(query.start))).max().unwrap_or(0);
    let starts =
        history.requests.iter().map(|request| request.planned).chain(history.faults.iter().map(|it| it.at));
    let start = starts.fold(trigger, Micros::min);
    let end = end.max(trigger + SECOND);
    let axis = Axis { start: start - (end - start) / 50, end: end + (end - start) / 25, trigger };

    // Workers have lanes too, if they ran a query.
    let nodes: BTreeSet<u16> =
        (0..history.header.instances).chain(history.queries.iter().filter_map(|it| it.instance)).collect();
    let mut lanes: Vec<Lane> = nodes.into_iter().take(100).map(|it| lane(history, it, &axis)).collect();
    let mut outages = Vec::new();
    for fault in history.faults.iter().filter(|fault| !fault.repair && !fault.kind.ends_with("write")) {
        let is_its =
            |it: &&crate::model::history::Fault| it.repair && it.kind == fault.kind && it.at >= fault.at;
        let until = history.faults.iter().find(is_its).map(|repair| repair.at);
        let until = until.unwrap_or(if fault.kind == "invalidate-all" { fault.at } else { axis.end });
        let span = axis.span(fault.at, until, "fault", fault.label.clone());
        match lanes.iter_mut().find(|lane| fault.label.starts_with(&format!("{} ", lane.name))) {
            Some(lane) => lane.faults.push(span),
            None => outages.push(span),
        }
    }
    let step = [SECOND / 4, SECOND / 2, SECOND, 2 * SECOND, 5 * SECOND]
        .into_iter()
        .find(|step| (end - start) / step <= 7);
    let step = step.unwrap_or((end - start) / (7 * SECOND) * SECOND);
    let ticks = ((axis.start - trigger) / step..=(end - trigger) / step).map(|tick| {
        let at = trigger + tick * step;
        axis.span(at, at, "", format!("{} s", millis(tick * step) / 1000.0))
    });
    Lanes { lanes, outages, ticks: ticks.collect() }
}

fn lane(history: &History, instance: u16, axis: &Axis) -> Lane {
    let own: Vec<_> = history.queries.iter().filter(|query| query.instance == Some(instance)).collect();
    let total =
        if own.len() == 1 { "1 query".into() } else { format!("{} queries", thousands(own.len() as u64)) };
    let mut lane = Lane { name: node_name(instance), total, ..Lane::default() };
    let mut free_at = Vec::new();
    for (index, query) in own.iter().enumerate().take(MOST_QUERIES) {
        let end = query.end.unwrap_or(axis.end);
        let row = free_at.iter().position(|free| *free <= query.start).unwrap_or(free_at.len());
        let row = if row < MOST_ROWS { row } else { index % MOST_ROWS };
        free_at.resize(free_at.len().max(row + 1), 0);
        free_at[row] = end.max(free_at[row]);
        let fate = query.error.as_ref().map_or(String::new(), |error| format!(": {error}"));
        let label = format!(
            "a query at {}, for {}{fate}",
            axis.time(query.start),
            duration(millis(end - query.start))
        );
        lane.queries.push(Span {
            row,
            ..axis.span(query.start, end, if fate.is_empty() { "ran" } else { "cut" }, label)
        });
    }
    lane.rows = free_at.len().max(1);

    let writes = || history.requests.iter().filter(|request| request.stream == Stream::Write);
    for write in writes().filter(|write| write.instance == instance).take(MOST_QUERIES) {
        lane.faults.push(axis.span(write.sent, write.done, "write", "write".into()));
    }
    let written = writes().filter(|write| write.failure.is_none()).min_by_key(|write| write.done);
    // From the best to the worst, since a slot shows the worst answer in it.
    let kinds = [
        ("good", "answered"),
        ("slow", "answered late"),
        ("stale", "given the old value"),
        ("failed", "failed"),
    ];
    let fate = |read: &Request| match () {
        () if read.failure.is_some() => 3,
        () if written.is_some_and(|write| read.sent > write.done && read.version < write.version) => 2,
        () => usize::from(history.header.rules.slo_ms.is_some_and(|slo| millis(read.latency()) > slo)),
    };
    let (width, mut slots) = (((axis.end - axis.start) / SLOTS).max(1), BTreeMap::<i64, [u64; 4]>::new());
    for read in
        history.requests.iter().filter(|it| it.instance == instance && it.stream.reads_cache() && !it.caught)
    {
        slots.entry((read.done - axis.start) / width).or_default()[fate(read)] += 1;
    }
    lane.answers.extend(slots.into_iter().map(|(slot, counts)| {
        let worst = counts.iter().rposition(|users| *users > 0).unwrap_or(0);
        let from = axis.start + slot * width;
        let label = format!("{} {} at {}", count(counts[worst], "user"), kinds[worst].1, axis.time(from));
        axis.span(from, from + width, kinds[worst].0, label)
    }));
    lane
}
