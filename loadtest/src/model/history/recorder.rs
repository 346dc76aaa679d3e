//! Streams records to disk from a thread of its own, so that recording never delays a request.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};

use super::{Doubt, FILE, Header, Mark, MarkKind, Micros, Record, micros};
use crate::model::lock;

const DRAIN_EVERY: Duration = Duration::from_millis(50);

/// Run time: monotonic, and tied to the wall clock once.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    anchor: Instant,
    at_anchor: Micros,
    pub epoch_us: i64,
}

impl Clock {
    /// A clock that reads zero at `zero`, which may lie ahead.
    pub fn starting_at(zero: SystemTime) -> Self {
        let anchor = Instant::now();
        let now = unix_micros(SystemTime::now());
        let epoch_us = unix_micros(zero);
        Self { anchor, at_anchor: now - epoch_us, epoch_us }
    }

    pub fn now(&self) -> Micros {
        self.at_anchor + micros(self.anchor.elapsed())
    }

    pub fn at(&self, time: Instant) -> Micros {
        let [after, before] = [time - self.anchor, self.anchor - time].map(micros);
        self.at_anchor + after - before
    }

    /// When the clock was made, if `at` was before that.
    pub fn instant(&self, at: Micros) -> Instant {
        self.anchor + Duration::from_micros((at - self.at_anchor).max(0).unsigned_abs())
    }

    pub fn sleep_until(&self, at: Micros) -> tokio::time::Sleep {
        tokio::time::sleep_until(self.instant(at).into())
    }
}

pub fn unix_micros(time: SystemTime) -> i64 {
    micros(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// Follows a run as it happens. It is called on the recorder's thread, so it must not block for long.
pub trait Watcher: Send {
    /// Called about every 50 ms with the records since the last call, which may be none.
    fn see(&mut self, now: Micros, records: &[Record]);

    /// Called once, after the last records, also when the run was interrupted.
    fn finish(&mut self) {}
}

/// A handle for adding records, cheap to clone.
#[derive(Clone)]
pub struct Recorder {
    pub clock: Clock,
    pending: Arc<Mutex<Vec<Record>>>,
    /// The instance of each origin query that has not ended, by its id, which rises with time.
    running: Arc<Mutex<BTreeMap<u64, Option<u16>>>>,
}

impl Recorder {
    /// A recorder whose records wait in memory until a [`Recording`] writes them.
    pub fn new(clock: Clock) -> Self {
        Self { clock, pending: Arc::default(), running: Arc::default() }
    }

    /// The instances whose origin queries are running, the oldest query first, whichever observer saw them.
    pub fn loading(&self) -> Vec<Option<u16>> {
        lock(&self.running).values().copied().collect()
    }

    pub fn record(&self, record: Record) {
        let running = || lock(&self.running);
        match record {
            Record::QueryStart { id, instance, .. } => drop(running().insert(id, instance)),
            Record::QueryEnd { id, .. } => drop(running().remove(&id)),
            _ => {}
        }
        lock(&self.pending).push(record);
    }

    pub fn mark(&self, kind: MarkKind, at: Micros) {
        self.record(Record::Mark(Mark { at, kind }));
    }

    pub fn doubt(&self, problem: impl Into<String>, remedy: impl Into<String>) {
        self.record(Record::Doubt(Doubt::new(problem, remedy)));
    }

    pub fn note(&self, note: impl Into<String>) {
        self.record(Record::Note(note.into()));
    }

    pub fn take(&self) -> Vec<Record> {
        std::mem::take(&mut lock(&self.pending))
    }
}

/// The open history file. Dropping it also writes what is pending, so a panic keeps the records.
pub struct Recording {
    stop: mpsc::Sender<()>,
    writer: Option<JoinHandle<io::Result<()>>>,
}

impl Recording {
    pub fn start(
        folder: &Path,
        header: &Header,
        recorder: &Recorder,
        watchers: Vec<Box<dyn Watcher>>,
    ) -> Result<Self> {
        let path = folder.join(FILE);
        let file = File::create_new(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let mut file = BufWriter::with_capacity(1 << 16, file);
        write_line(&mut file, header)?;
        let (stop, stopped) = mpsc::channel();
        let recorder = recorder.clone();
        let writer = thread::Builder::new().name("history".into()).spawn(move || {
            let mut watchers = watchers;
            let written = drain(file, &recorder, &mut watchers, &stopped);
            watchers.iter_mut().for_each(|watcher| watcher.finish());
            written
        })?;
        Ok(Self { stop, writer: Some(writer) })
    }

    /// Writes what is pending and closes the file. Later records are not kept.
    pub fn finish(&mut self) -> Result<()> {
        let Some(writer) = self.writer.take() else { return Ok(()) };
        let _ = self.stop.send(());
        writer
            .join()
            .map_err(|_| anyhow!("the history's writer panicked"))?
            .context("cannot write the history")
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

fn drain(
    mut file: BufWriter<File>,
    recorder: &Recorder,
    watchers: &mut [Box<dyn Watcher>],
    stopped: &mpsc::Receiver<()>,
) -> io::Result<()> {
    loop {
        let last = stopped.recv_timeout(DRAIN_EVERY) != Err(RecvTimeoutError::Timeout);
        let records = recorder.take();
        records.iter().try_for_each(|record| write_line(&mut file, record))?;
        file.flush()?;
        watchers.iter_mut().for_each(|watcher| watcher.see(recorder.clock.now(), &records));
        if last {
            return Ok(());
        }
    }
}

pub(super) fn write_line(file: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *file, value)?;
    file.write_all(b"\n")
}
