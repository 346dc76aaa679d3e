//! Maps one page: what it does warm, what each process does once, and then each of its entries.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::fills::Baseline;
use super::probe::{Asked, Await, Probe};
use super::{Known, heartbeats};
use crate::host::progress;
use crate::load::Answer;
use crate::net::resp::{Key, Use};
use crate::subject::app::map::{self, Entry, Fill, Marker, Page, Sample, Sharing, Work};
use crate::subject::app::site::HostHeader;
use crate::subject::app::traffic::{Sent, Trace, aggregates, is_read};

/// Enough to reach each of an instance's workers. Later pages find most of them set up.
const WARM_REQUESTS: [usize; 2] = [24, 8];
/// Some caches distrust a value for a while after they have made its version key.
const RESTS_WITHIN: Duration = Duration::from_secs(14);
const ASKS_EVERY: Duration = Duration::from_millis(500);
/// No process takes so long over reading its settings.
const SLOW_READ: Duration = Duration::from_millis(150);

struct Warm {
    /// The later half.
    samples: Vec<Sample>,
    answers: Vec<Answer>,
    work: Work,
    polled: Vec<Key>,
}

impl Warm {
    fn usually(&self, keys: impl Fn(&Trace) -> Vec<Key>) -> Vec<Key> {
        let each: Vec<Vec<Key>> = self.samples.iter().map(|sample| keys(&sample.trace)).collect();
        let mut seen = BTreeSet::new();
        let is_usual = |key: &&Key| 2 * each.iter().filter(|keys| keys.contains(key)).count() > each.len();
        each.iter().rev().flatten().filter(is_usual).filter(|key| seen.insert(*key)).cloned().collect()
    }
}

impl Probe<'_> {
    /// The inner error says why the page gives no good answer.
    pub async fn survey(&mut self, known: &mut Known) -> Result<Result<Page, String>> {
        let Asked { answer, sample: first } = self.first_request().await?;
        if let Err(refusal) = answer {
            return Ok(Err(refusal.to_string()));
        }
        let warm = match self.warm(known).await? {
            Ok(warm) => warm,
            Err(why) => return Ok(Err(why)),
        };
        let read = warm.usually(Trace::looked_at);
        self.keep_alive(&read).await?;
        self.ask(0, Await::Nothing).await?;
        let newcomer = self.ask(1, Await::Misses).await?.sample;
        let baseline = Baseline {
            warm: warm.work.clone(),
            per_process: Work::of(&newcomer.trace).without(&warm.work),
            rewritten: warm.usually(|trace| trace.written().into_iter().collect()),
            touched: warm.usually(|trace| trace.touches.iter().map(|touch| touch.key().clone()).collect()),
            polled: warm.polled,
        };
        baseline.note_locks(&first.trace, known);
        let read_once: Vec<Key> =
            newcomer.trace.looked_at().into_iter().filter(|key| !read.contains(key)).collect();
        self.patience = (Duration::from_secs(3) + 10 * first.took).min(self.patience);
        let (mut fills, mut versions) = self.find_fills(&read, &read_once, &baseline, known).await?;

        // A timer or an expiry may have made the newcomer fill one.
        let mut set_up =
            fills.iter().fold(baseline.per_process.clone(), |work, fill| work.without(&fill.work));
        if let Some(memory) = self.memory_fill(&set_up, &first, fills.is_empty()).await? {
            set_up = set_up.without(&memory.work);
            fills.push(memory);
        }
        let (mut entries, tags) = map::entries(fills, &mut known.entries, &self.stage.shown());
        versions.extend(tags);
        let cold = self.cold(&mut entries, &baseline, known).await?.unwrap_or(first.clone());

        // What is known of a fill may come from another page, whose code takes a lock that this one's does not.
        for fill in entries.iter_mut().flat_map(|entry| &mut entry.fills) {
            if fill.is_unlocked_in(&cold.trace) {
                fill.sharing = Sharing::default();
            }
        }

        let is_known = |sent: &Sent| {
            let works = entries.iter().flat_map(|entry| &entry.fills).map(|fill| &fill.work);
            works.chain([&warm.work, &baseline.per_process]).any(|work| work.has(sent.form))
        };
        let cold_work = Work::of(&cold.trace);
        let once_ever = Work::of(&first.trace).only(|sent| !is_known(sent));
        let out_of_reach = once_ever.clone().only(|sent| {
            is_read(sent.statement())
                && (is_costly(sent) || (entries.is_empty() && self.stage.plan.has_one_page()))
                && (entries.is_empty() || !cold_work.has(sent.form))
        });
        let passing = warm.samples.iter().fold(once_ever, |work, sample| work.and(&Work::of(&sample.trace)));
        let passing = passing.only(|sent| !is_costly(sent) && !cold_work.has(sent.form));
        let forms = [&passing, &warm.work, &set_up].into_iter().flat_map(Work::forms);
        let written =
            warm.samples.iter().chain([&first, &newcomer]).flat_map(|sample| sample.trace.written());
        self.stage.background.borrow_mut().add(forms, written.chain(versions.clone()));

        let warm_sample =
            warm.samples.iter().min_by_key(|it| (it.trace.statements.len(), it.took)).unwrap_or(&first);
        Ok(Ok(Page {
            request: self.request.clone(),
            markers: Marker::all(&entries, &warm.work.clone().and(&set_up), &cold_work),
            per_session: self.per_session(&entries, &baseline).await?,
            needs_postgres: !warm_sample.trace.statements.is_empty(),
            warm: warm_sample.clone(),
            newcomer,
            entries,
            uncached: warm.work,
            set_up,
            out_of_reach,
            versions,
            cold,
            warm_answers: warm.answers,
        }))
    }

    async fn first_request(&self) -> Result<Asked> {
        let first = self.ask(0, Await::Misses).await?;
        let host = &self.stage.host;
        if host.get() != HostHeader::Untried {
            return Ok(first);
        }
        if first.answer.as_ref().is_err_and(|refusal| refusal.status.is_some()) {
            host.set(HostHeader::Own);
            let again = self.ask(0, Await::Misses).await?;
            host.set(if again.answer.is_ok() { HostHeader::Own } else { HostHeader::Untried });
            return Ok(again);
        }
        host.set(HostHeader::Common);
        Ok(first)
    }

    async fn warm(&self, known: &mut Known) -> Result<Result<Warm, String>> {
        let requests = WARM_REQUESTS[usize::from(!known.keys.is_empty())];
        let began = Instant::now();
        let mut samples = Vec::new();
        let mut answers = Vec::new();
        let mut has_waited = false;
        while samples.len() < requests {
            let Asked { answer, sample } = self.ask(0, Await::Nothing).await?;
            match answer {
                Ok(answer) => answers.push(answer),
                Err(refusal) => return Ok(Err(refusal.to_string())),
            }
            samples.push(sample);
            let is_restless = samples.len() == 3 && samples.iter().all(|sample| self.refills(&sample.trace));
            if is_restless && !known.has_waited_for_rest && began.elapsed() < RESTS_WITHIN {
                if !std::mem::replace(&mut has_waited, true) {
                    progress::step("  warm requests still fill an entry: waiting for that to end");
                }
                samples.remove(0);
                answers.remove(0);
                tokio::time::sleep(ASKS_EVERY).await;
            }
        }
        known.has_waited_for_rest |= began.elapsed() >= RESTS_WITHIN;
        self.stage.learn_timers(&samples);
        let polled = heartbeats::polled(&samples);
        let mut samples = samples.split_off(requests / 2);
        for sample in &mut samples {
            self.stage.mark_timed(sample, sample.took);
        }
        let work = Work::usual(&samples.iter().map(|sample| Work::of(&sample.trace)).collect::<Vec<_>>());
        Ok(Ok(Warm { samples, answers, work, polled }))
    }

    /// Whether it read data between its look at one of the cache's keys and its store.
    fn refills(&self, trace: &Trace) -> bool {
        let is_refilled = |key: &Key| {
            let span = trace
                .span(std::slice::from_ref(key))
                .filter(|_| trace.of(key).any(|it| it.access.how == Use::Store));
            span.is_some_and(|(from, to)| {
                trace.statements.iter().any(|it| (from..to).contains(&it.at) && is_read(it.statement()))
            })
        };
        let was_there =
            |key: &Key| trace.of(key).next().is_some_and(|touch| touch.access.succeeded == Some(true));
        trace.looked_at().iter().any(|key| was_there(key) && !self.stage.must_keep(key) && is_refilled(key))
    }

    /// Each process runs its set-up once, and so it does the fill of an entry in its memory. Only a costly read is
    /// taken for a fill, unless there is no other cache for the audit to be about.
    async fn memory_fill(
        &mut self,
        per_process: &Work,
        first: &Sample,
        is_the_only_hope: bool,
    ) -> Result<Option<Fill>> {
        let plan = self.stage.plan;
        let reads = per_process.clone().only(|sent| is_read(sent.statement()));
        let mut work =
            reads.clone().only(|sent| is_costly(sent) || plan.matches(sent.statement()) == Some(true));
        if work.is_empty() && (plan.in_memory || (is_the_only_hope && plan.has_one_page())) {
            work.0.extend(reads.0.last().cloned());
        }
        if work.is_empty() {
            return Ok(None);
        }
        let mut again = Work::of(&first.trace);
        if work.executions().any(|sent| !again.has(sent.form)) {
            self.renew(0).await?;
            again = Work::of(&self.ask(0, Await::Nothing).await?.sample.trace);
        }
        let work = work.common(&again);
        let takes = work.executions().map(Sent::took).sum();
        Ok((!work.is_empty()).then(|| Fill { work, takes, is_in_memory: true, ..Fill::default() }))
    }

    /// Asks with every entry missing. What only then comes back is put down to the fill in which it lies.
    async fn cold(
        &mut self,
        entries: &mut [Entry],
        baseline: &Baseline,
        known: &Known,
    ) -> Result<Option<Sample>> {
        let fills = || entries.iter().flat_map(|entry| &entry.fills);
        let keys: Vec<Key> = entries.iter().flat_map(Entry::keys).cloned().collect();
        if keys.is_empty() {
            return Ok(None);
        }
        let is_in_memory = entries.iter().any(Entry::is_in_memory);
        let doomed: Vec<Key> = fills().flat_map(|fill| self.with_companions(fill, baseline, known)).collect();
        let explained = fills().fold(baseline.of(is_in_memory), |work, fill| work.and(&fill.work));
        let unexplained = |sample: &Sample| Work::of(&sample.trace).only(|sent| !explained.has(sent.form));
        // Counts of fills are divided by how often this request runs a statement, so a repeat must be seen twice.
        let repeats = |sample: &Sample| {
            let surplus = Work::of(&sample.trace).without(&explained);
            surplus.only(|sent| fills().any(|fill| fill.work.has(sent.form))).0.len()
        };
        let cold = self.ask_without(&doomed, Await::Stores(&keys), is_in_memory, known).await?.sample;
        if unexplained(&cold).is_empty() && repeats(&cold) == 0 {
            return Ok(Some(cold));
        }
        let again = self.ask_without(&doomed, Await::Stores(&keys), is_in_memory, known).await?.sample;
        let is_first_cleaner = repeats(&cold) < repeats(&again);
        for step in unexplained(&again).common(&unexplained(&cold)).0 {
            let around = entries.iter_mut().flat_map(|entry| &mut entry.fills).filter_map(|fill| {
                let (from, to) = again.trace.span(&fill.keys)?;
                (from..to).contains(&step.sent.at).then_some((from, fill))
            });
            around
                .max_by_key(|(from, _)| *from)
                .into_iter()
                .for_each(|(_, fill)| fill.work.0.insert(0, step.clone()));
        }
        Ok(Some(if is_first_cleaner { cold } else { again }))
    }

    async fn per_session(&self, entries: &[Entry], baseline: &Baseline) -> Result<Vec<usize>> {
        if self.stage.sessions.len() < 2 {
            return Ok(Vec::new());
        }
        self.ask(0, Await::Misses).await?;
        let other = Work::of(&self.ask_as(1, 0, Await::Misses).await?.sample.trace).without(&baseline.warm);
        let is_refilled =
            |place: &usize| entries[*place].statements().iter().any(|sent| other.has(sent.form));
        Ok((0..entries.len()).filter(is_refilled).collect())
    }
}

pub(super) fn is_costly(sent: &Sent) -> bool {
    aggregates(sent.statement()) || sent.took() >= SLOW_READ
}
