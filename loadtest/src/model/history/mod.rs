//! What happened in a run. Every number and report is a pure function of it.
//!
//! On disk it is `history.jsonl`: a header, then one record a line, in no promised order.
//!
//! The header has `format` (1), what was run, its settings and versions, and the `rules` by which it is judged. Times
//! are microseconds since its `epoch_us`, the planned start of load. Key 0 is the hot key. A request leaves out
//! fields that are zero or absent.
//!
//! ```text
//! {"request":{"stream":"herd","planned":12000,"sent":12400,"done":3015000,"status":503,"failure":"pool_timeout"}}
//! {"query_start":{"id":7,"at":3000,"key":0,"instance":0}}
//! ```
//!
//! - `request`: `stream`, `key`, `instance`, `shard`, `planned`, `sent`, `done`, `status`, `failure`, `source`,
//!   `age_ms`, the data's `version`, `retries`, `reconnected`, `caught`, `shape`.
//! - `wrong_shape`: the `shape` of answers that were found to be wrong after the load.
//! - `query_start`, `query_end`: one execution at the origin, joined by `id`, with its `error` if it failed.
//! - `mark`: the `trigger`, the `load_end`, and `finished`; a history without the last was cut short.
//! - `fault`, `untouched`: a fault or repair that took effect, and the kind of one that had nothing to break.
//! - `refusal`: a connection that Postgres turned away.
//! - `instance`, `database`, `redis`, `sent`: samples. An instance's levels are peaks since its last sample, so no
//!   spike falls between two.
//! - `stored`: the version that Postgres held for a written key at the end.
//! - `origin_count`, `generator`: how the origin was counted, and the generator's account of itself.
//! - `doubt`, `note`: as in the summary.
//!
//! `record.rs` has their fields, and the further records of audits and trials. To check a figure yourself:
//!
//! ```text
//! jq -s 'map(.request | select(.failure and (.caught | not))) | length' history.jsonl   # requests.failed
//! grep -c '^{"query_start"' history.jsonl                                               # origin.queries
//! ```

mod header;
mod migrate;
mod operation;
mod record;
mod recorder;
mod sample;
mod write;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::cause::Finding;
use super::scenario::FaultKind;

pub use header::{Counting, DEFAULT_TERM, FORMAT, Header, Rules, Shard, passing_count};
pub use operation::*;
pub use record::*;
pub use recorder::{Clock, Recorder, Recording, Watcher, unix_micros};
pub use sample::*;

pub const FILE: &str = "history.jsonl";

/// One execution at the origin. It has no end if it was still running when the history stopped.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub start: Micros,
    pub end: Option<Micros>,
    pub key: Key,
    pub instance: Option<u16>,
    pub error: Option<String>,
}

/// A history in memory, with each kind of record in order of time.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub header: Header,
    pub marks: Vec<Mark>,
    /// In order of planned time.
    pub requests: Vec<Request>,
    pub queries: Vec<Query>,
    pub refusals: Vec<Micros>,
    pub faults: Vec<Fault>,
    pub untouched: Vec<String>,
    pub instances: Vec<InstanceSample>,
    pub database: Vec<DatabaseSample>,
    pub redis: Vec<RedisSample>,
    pub sent: Vec<SentSample>,
    pub machine: Vec<MachineSample>,
    pub rates: Vec<Rate>,
    pub stored: Vec<Stored>,
    pub origin_count: Option<OriginCount>,
    pub entries: Vec<EntryCount>,
    pub left_over: Vec<String>,
    pub old_after_plain_write_ms: Option<f64>,
    pub operations: Vec<Operation>,
    pub mapped: Vec<MappedEntry>,
    pub findings: Vec<Finding>,
    pub generator: Vec<Generator>,
    pub doubts: Vec<Doubt>,
    pub notes: Vec<String>,
}

impl History {
    /// Reads the history in a run's folder, or in the file itself.
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Self::parse(BufReader::new(file)).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn parse(reader: impl BufRead) -> Result<Self> {
        let mut lines = reader
            .lines()
            .zip(1..)
            .filter(|(line, _)| !line.as_ref().is_ok_and(|l| l.trim().is_empty()))
            .peekable();
        let Some((first, _)) = lines.next() else { bail!("the file is empty") };
        let header = Header::parse(first?.trim_start_matches('\u{feff}'))?;
        let mut failure = None;
        let mut history = Self::from_records(
            header,
            std::iter::from_fn(|| {
                let (line, number) = lines.next()?;
                match line.map_err(serde_json::Error::io).and_then(|line| serde_json::from_str(&line)) {
                    Ok(record) => Some(record),
                    // A run that was killed leaves half a line. It lacks its closing mark, so it is doubted.
                    Err(error) if error.is_eof() && lines.peek().is_none() => None,
                    Err(error) => {
                        failure =
                            Some(anyhow::Error::new(error).context(format!("line {number} is not a record")));
                        None
                    }
                }
            }),
        );
        history.migrate();
        failure.map_or(Ok(history), Err)
    }

    pub fn from_records(header: Header, records: impl IntoIterator<Item = Record>) -> Self {
        let mut history = Self { header, ..Self::default() };
        let mut running = HashMap::new();
        let mut wrong = HashSet::new();
        for record in records {
            match record {
                Record::Mark(mark) => history.marks.push(mark),
                Record::Request(request) => history.requests.push(request),
                Record::QueryStart { id, at, key, instance } => {
                    running.insert(id, history.queries.len());
                    history.queries.push(Query { start: at, end: None, key, instance, error: None });
                }
                Record::QueryEnd { id, at, error } => {
                    // A query that was taken to be over may go on, so the last word stands.
                    if let Some(&index) = running.get(&id) {
                        history.queries[index].end = Some(at);
                        history.queries[index].error = error;
                    }
                }
                Record::Refusal { at } => history.refusals.push(at),
                Record::Fault(fault) => history.faults.push(fault),
                Record::Untouched(kind) => history.untouched.push(kind),
                Record::WrongShape(shape) => drop(wrong.insert(shape)),
                Record::Instance(sample) => history.instances.push(sample),
                Record::Database(sample) => history.database.push(sample),
                Record::Redis(sample) => history.redis.push(sample),
                Record::Sent(sample) => history.sent.push(sample),
                Record::Machine(sample) => history.machine.push(sample),
                Record::Rate(rate) => history.rates.push(rate),
                Record::Stored(stored) => history.stored.push(stored),
                Record::OriginCount(count) => history.origin_count = Some(count),
                Record::Entry(entry) => history.entries.push(entry),
                Record::LeftOver(what) => history.left_over.push(what),
                Record::OldAfterPlainWrite { for_ms } => history.old_after_plain_write_ms = Some(for_ms),
                Record::Operation(operation) => history.operations.push(operation),
                Record::Mapped(entry) => history.mapped.push(entry),
                Record::Finding(finding) => history.findings.push(finding),
                Record::Generator(generator) => history.generator.push(generator),
                Record::Doubt(doubt) => history.doubts.push(doubt),
                Record::Note(note) => history.notes.push(note),
            }
        }
        for request in history.requests.iter_mut().filter(|it| it.shape.is_some_and(|it| wrong.contains(&it)))
        {
            request.failure = Some(Failure::WrongAnswer);
        }
        history.sort();
        history
    }

    pub fn sort(&mut self) {
        self.marks.sort_by_key(|mark| mark.at);
        self.requests.sort_unstable_by_key(|request| (request.planned, request.done));
        self.queries.sort_by_key(|query| query.start);
        self.operations.sort_by_key(|operation| operation.at);
        self.refusals.sort_unstable();
        self.rates.sort_by_key(|rate| rate.at);
        self.faults.sort_by_key(|fault| fault.at);
        self.instances.sort_by_key(|sample| sample.at);
    }

    /// The requests of the streams that read the cache.
    pub fn reads(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.stream.reads_cache())
    }

    pub fn writes(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.stream == Stream::Write)
    }

    /// When that was sent, or else never.
    pub fn next_write_after(&self, write: &Request) -> Micros {
        self.writes().map(|it| it.sent).find(|sent| *sent > write.sent).unwrap_or(Micros::MAX)
    }

    /// When the first fault of this kind struck, and when it was repaired.
    pub fn fault(&self, kind: FaultKind) -> Option<(Micros, Option<Micros>)> {
        let find = |repair| self.faults.iter().find(|it| it.repair == repair && it.kind == kind.name());
        Some((find(false)?.at, find(true).map(|repair| repair.at)))
    }

    /// When Redis went away or fell silent, and when it was back.
    pub fn redis_outage(&self) -> Option<Range<Micros>> {
        let (from, to) = self.fault(FaultKind::KillRedis).or(self.fault(FaultKind::FreezeRedis))?;
        Some(from..to.unwrap_or(Micros::MAX))
    }

    /// Whether each execution at the origin has its record.
    pub fn is_counted_exactly(&self) -> bool {
        self.origin_count.as_ref().is_some_and(|count| count.exact)
    }

    pub fn mark(&self, kind: MarkKind) -> Option<Micros> {
        self.marks.iter().rfind(|mark| mark.kind == kind).map(|mark| mark.at)
    }

    /// The last moment that the history knows of.
    pub fn end(&self) -> Micros {
        let requests = self.requests.iter().map(|request| request.done);
        let queries = self.queries.iter().map(|query| query.end.unwrap_or(query.start));
        let samples = self.sent.iter().map(|sample| sample.at);
        requests.chain(queries).chain(samples).chain(self.mark(MarkKind::LoadEnd)).max().unwrap_or(0)
    }
}
