//! The one life cycle of a run: connect the herd, prime, then load with faults and observers, into a history.
//!
//! `run`, `attack`, `audit` and `limit` only start a subject and choose the parts of an [`Experiment`]. Nothing here judges.

pub mod attack;
pub mod audit;
pub mod limit;
mod run;
mod shedding;
mod workload;

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio_util::sync::CancellationToken;

pub use run::Runner;
pub use workload::{Turns, Workload};

use crate::host::{interrupt, limits, progress};
use crate::load::{Client, Herd};
use crate::model::history::{
    Clock, Doubt, Generator, Header, History, MarkKind, Micros, RECOVERY_WINDOW, Record, Recorder, Recording,
    Stream, Watcher, micros, millis,
};
use crate::model::units::{count, duration, shown};
use crate::model::{pace, secrets};
use crate::observe::Observer;
use crate::subject::{Start, Subject};

pub struct Experiment<'a> {
    pub subject: &'a dyn Subject,
    pub workload: Workload<'a>,
    /// Counts the origin's queries.
    pub origin: Option<Box<dyn Observer + 'a>>,
    /// These sample levels, for as long as the origin is watched.
    pub gauges: Vec<Box<dyn Observer + 'a>>,
    /// What is known of the generator beforehand.
    pub generator: Generator,
    /// Kept out of what an observer's server says.
    pub secrets: &'a secrets::Known,
}

/// Where a history goes as it is made.
pub struct Output<'a> {
    pub folder: &'a Path,
    pub watchers: &'a dyn Fn(&Header, &Path) -> Result<Watchers>,
}

type Watchers = Vec<Box<dyn Watcher>>;

impl Experiment<'_> {
    pub async fn conduct(mut self, output: &Output<'_>) -> Result<History> {
        let (herd, zero) = interrupt::unless(self.prepare()).await?;
        let mut header = self.workload.describe(self.subject.header());
        header.rules.recovery_window_ms = Some(millis(RECOVERY_WINDOW));
        announce(&header);
        output.record(header.clone(), zero, async |recorder| self.load(&header, &herd, recorder).await).await
    }

    /// Returns the herd at its gate, and when the load starts.
    async fn prepare(&mut self) -> Result<(Herd, SystemTime)> {
        let (Workload { scenario, shard, seed, .. }, target) = (&mut self.workload, self.subject.target());
        let arrivals =
            pace::herd(scenario.herd.users, scenario.herd.window, scenario.keys(Stream::Herd), *seed);
        let arrivals: Vec<_> = pace::share(*shard, arrivals).collect();
        let users = arrivals.len() as u64;
        if users > 0 && target.warm_up(0).is_some() {
            progress::step(format_args!("connecting {}", count(users, "user")));
        }
        let (herd, took) = Herd::assemble(target, arrivals).await?;
        self.generator.connect_ms = (users > 0).then(|| millis(micros(took)));
        let start = self.subject.prime().await?;
        for observer in self.origin.iter_mut().chain(&mut self.gauges) {
            observer.baseline().await?;
        }
        let now = SystemTime::now();
        let countdown = scenario.countdown();
        if let Start::TriggerAt(expiry) = start {
            let left = expiry.duration_since(now).ok().with_context(|| {
                let took = shown(took);
                format!("the entry expired while the herd connected, which took {took}: lower --users, or give the entry a longer life")
            })?;
            scenario.trigger_at = left.saturating_sub(countdown);
        }
        Ok((herd, if let Start::At(zero) = start { zero } else { now + countdown }))
    }

    /// Returns when the count ended.
    async fn load(self, header: &Header, herd: &Herd, recorder: &Recorder) -> Result<Micros> {
        let Self { subject, workload, origin, mut gauges, generator, secrets } = self;
        if workload.shard.is_some() && recorder.clock.now() > 0 {
            doubt_late_shard(recorder, generator.shard);
            return Ok(recorder.clock.now());
        }
        let scenario = &workload.scenario;
        let slo_ms = header.slo_ms(None);
        let policy = scenario.client.clone();
        let slo = (slo_ms * 1000.0) as i64;
        let client =
            Client::new(recorder.clone(), subject.target(), policy, slo, workload.horizon(), generator.shard);
        let load_over = CancellationToken::new();
        let origin_quiet = CancellationToken::new();
        let load = async {
            tokio::join!(workload.send(subject, &client, herd), subject.start_background_work(recorder)).0?;
            client.drained().await;
            load_over.cancel();
            anyhow::Ok(())
        };
        let count = async {
            if let Some(mut origin) = origin
                && let Err(error) = origin.watch(recorder, &load_over).await
            {
                let problem = secrets.scrub(&format!("the view of the origin was lost ({error:#})"));
                recorder.doubt(problem, "check that the origin stays up, and run it again");
            }
            load_over.cancelled().await;
            origin_quiet.cancel();
            Ok(())
        };
        let levels = try_join_all(gauges.iter_mut().map(|gauge| gauge.watch(recorder, &origin_quiet)));
        tokio::select! {
            done = async { tokio::try_join!(load, count, levels) } => done?,
            never = client.sample_offered_load() => match never {},
        };
        client.record_offered_load();
        recorder.record(Record::Generator(Generator { peak_rss_mb: limits::peak_rss_mb(), ..generator }));
        subject.inspect(recorder).await?;
        let ended = recorder.clock.now();
        subject.follow_up(recorder).await?;
        Ok(ended)
    }
}

impl Output<'_> {
    /// Streams the records to disk while `work` runs. An interrupt ends it early, and keeps what there is.
    async fn record(
        &self,
        header: Header,
        zero: SystemTime,
        work: impl AsyncFnOnce(&Recorder) -> Result<Micros>,
    ) -> Result<History> {
        let recorder = Recorder::new(Clock::starting_at(zero));
        let header = Header { epoch_us: recorder.clock.epoch_us, ..header };
        let mut recording =
            Recording::start(self.folder, &header, &recorder, (self.watchers)(&header, self.folder)?)?;
        match interrupt::unless(work(&recorder)).await {
            Ok(ended) => recorder.mark(MarkKind::Finished, ended),
            Err(_) if interrupt::requested() => {}
            Err(error) => return Err(error),
        }
        recording.finish()?;
        History::read(self.folder)
    }
}

/// The terms are fixed before the load, so they cannot be fitted to what it shows.
fn announce(header: &Header) {
    let slo = duration(header.slo_ms(None));
    let is_fixed = header.rules.slo_ms.or(header.query_ms).is_some();
    let rule = if is_fixed { "" } else { ", or three times the query's own time if that is more" };
    let terms = header.rules.terms().join(", ");
    let rest = if header.rules.keeps_rest_of_default() { ", and the defaults on other figures" } else { "" };
    progress::step(format_args!("to survive: {terms}{rest}; the SLO is {slo}{rule}"));
}

/// A late shard sends nothing, because that would disturb the others' run.
fn doubt_late_shard(recorder: &Recorder, index: u16) {
    let late = duration(millis(recorder.clock.now()));
    let problem = format!("shard {index} was ready {late} late");
    recorder.record(Record::Doubt(Doubt::of_generator(problem, "choose a later --start-at")));
}
