//! Finds each key's fill: the work that comes back when it alone is missing, with the keys around it.
//! The search starts from the keys that a warm request reads, and goes on to those that each fill reads.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::Result;

use super::conclusion::{conclude, is_a_version, own_work, quickest};
use super::heartbeats::BEATS_WITHIN;
use super::probe::{Asked, Await, Probe};
use super::{Found, Known};
use crate::net::resp::Key;
use crate::subject::app::map::{Fill, Lock, Sample, Work, numbered_alike, skeleton, slowness};
use crate::subject::app::traffic::Trace;

const MOST_TRIES: usize = 5;
/// Longer than discovery takes over one page.
const KEPT_ALIVE: Duration = Duration::from_secs(900);
/// So many keys that differ only by a number are tried together.
const FAMILY: usize = 4;
/// Some caches trust a value that is only just made, even under a newer version.
const JUST_MADE: Duration = Duration::from_millis(150);
/// A busy machine can make a quick fill take this much longer.
const NOISE: Duration = Duration::from_millis(60);

/// What a page does whichever of its entries is missing.
pub(super) struct Baseline {
    pub warm: Work,
    pub per_process: Work,
    /// The keys that warm requests write, and all that they touch.
    pub rewritten: Vec<Key>,
    pub touched: Vec<Key>,
    /// The keys that a heartbeat looks at or claims, and warm requests do not.
    pub polled: Vec<Key>,
}

impl Baseline {
    pub fn of(&self, is_new_process: bool) -> Work {
        if is_new_process { self.warm.clone().and(&self.per_process) } else { self.warm.clone() }
    }

    pub fn note_locks(&self, trace: &Trace, known: &mut Known) {
        let is_a_beat = |key: &Key| self.polled.contains(key) && trace.writes(key).next().is_none();
        known
            .locks
            .extend(trace.claimed().into_iter().filter(|key| !self.touched.contains(key) && !is_a_beat(key)));
    }
}

/// Keys to take away, and where they were read.
#[derive(Clone)]
pub(super) struct Question {
    pub keys: Vec<Key>,
    pub around: Vec<Key>,
    /// The work of the fills around them.
    pub outer: Work,
    /// What those fills write, besides their own keys.
    pub outer_written: Vec<Key>,
    /// What those fills read.
    pub outer_read: Vec<Key>,
    pub outer_locks: Vec<Lock>,
    pub is_in_memory: bool,
}

impl Probe<'_> {
    /// Returns the fills and the version keys. Only a new process reads those of `read_once`.
    pub async fn find_fills(
        &mut self,
        read: &[Key],
        read_once: &[Key],
        baseline: &Baseline,
        known: &mut Known,
    ) -> Result<(Vec<Fill>, Vec<Key>)> {
        let page = Question {
            keys: Vec::new(),
            around: Vec::new(),
            outer: Work::default(),
            outer_written: Vec::new(),
            outer_read: Vec::new(),
            outer_locks: Vec::new(),
            is_in_memory: false,
        };
        let mut asked = BTreeSet::new();
        let mut questions = self.questions(read, &page, &mut asked).await?;
        // These come last, since an entry that had just expired has a newcomer read the keys within it too.
        let mut last = Some(Question { is_in_memory: true, ..page });
        let mut fills = Vec::new();
        let mut versions = Vec::new();
        loop {
            if let Some(newcomer) = last.take_if(|_| questions.is_empty()) {
                questions = self.questions(read_once, &newcomer, &mut asked).await?;
            }
            let Some(question) = questions.pop_front() else { return Ok((fills, versions)) };
            let Some(found) = self.answer(&question, baseline, known).await? else {
                let each = question
                    .keys
                    .iter()
                    .rev()
                    .map(|key| Question { keys: vec![key.clone()], ..question.clone() });
                each.for_each(|single| questions.push_front(single));
                continue;
            };
            match found {
                Found::Fill(fill) => {
                    let around = [&question.around[..], &fill.keys].concat();
                    let outer_written = question.outer_written.iter().chain(&fill.written).cloned().collect();
                    let within = Question {
                        around,
                        outer_written,
                        outer_read: [&question.outer_read[..], &fill.inner].concat(),
                        outer_locks: question.outer_locks.iter().chain(&fill.sharing.lock).cloned().collect(),
                        outer: question.outer.clone().and(&fill.work),
                        ..question.clone()
                    };
                    questions.extend(self.questions(&fill.inner, &within, &mut asked).await?);
                    self.stage.note_cached(self.with_companions(&fill, baseline, known));
                    fills.push(Fill { around: question.around, ..*fill });
                }
                Found::Version => {
                    self.stage.note_cached(question.keys.clone());
                    versions.extend(question.keys);
                }
                Found::Other => {}
            }
        }
    }

    /// One for each key that is there and has not been asked about, or for each family of them.
    async fn questions(
        &self,
        keys: &[Key],
        place: &Question,
        asked: &mut BTreeSet<Key>,
    ) -> Result<VecDeque<Question>> {
        let lives = self.stage.keyspace.lives(keys).await?;
        let is_new = |key: &&Key| {
            lives.contains_key(key) && !self.stage.is_a_session(key) && asked.insert((*key).clone())
        };
        let mut families: Vec<(String, Vec<Key>)> = Vec::new();
        for key in keys.iter().filter(is_new) {
            let name = numbered_alike(key);
            match families.iter_mut().find(|(other, _)| *other == name) {
                Some((_, family)) => family.push(key.clone()),
                None => families.push((name, vec![key.clone()])),
            }
        }
        let groups = families.into_iter().flat_map(|(_, family)| {
            let size = if family.len() >= FAMILY { family.len() } else { 1 };
            family.chunks(size).map(<[Key]>::to_vec).collect::<Vec<_>>()
        });
        Ok(groups.map(|keys| Question { keys, ..place.clone() }).collect())
    }

    /// `None` if the keys are no family after all.
    async fn answer(
        &mut self,
        question: &Question,
        baseline: &Baseline,
        known: &mut Known,
    ) -> Result<Option<Found>> {
        let key = &question.keys[0];
        let earlier = known
            .keys
            .get(key)
            .filter(|found| !matches!(found, Found::Fill(fill) if fill.keys != question.keys));
        if let Some(found) = earlier {
            return Ok(Some(found.clone()));
        }
        let first = Question { keys: vec![key.clone()], ..question.clone() };
        let mut found = self.experiment(&first, baseline, known).await?;
        if let Found::Fill(fill) = &mut found {
            fill.sharing = self.second_reader(fill, &first, baseline, known).await?;
        }
        if question.keys.len() > 1 {
            let kinds = |fill: &Fill| fill.work.forms().into_iter().collect::<BTreeSet<_>>();
            known.keys.insert(key.clone(), found.clone());
            found = match (found, self.experiment(question, baseline, known).await?) {
                (Found::Fill(one), Found::Fill(all)) if kinds(&one) == kinds(&all) => {
                    Found::Fill(Box::new(Fill { sharing: one.sharing, takes: one.takes, ..*all }))
                }
                _ => return Ok(None),
            };
        }
        known.keys.insert(key.clone(), found.clone());
        Ok(Some(found))
    }

    async fn experiment(
        &mut self,
        question: &Question,
        baseline: &Baseline,
        known: &mut Known,
    ) -> Result<Found> {
        let Question { keys, around, .. } = question;
        let is_rewritten = baseline.rewritten.contains(&keys[0]);
        if is_rewritten && self.stage.must_keep(&keys[0]) {
            return Ok(Found::Other);
        }
        let saved = self.stage.keyspace.save(keys).await?;
        let samples = self.repeat(question, baseline, known).await?;
        let mut found = if samples.is_empty() {
            Found::Other
        } else {
            conclude(question, &samples, baseline, is_rewritten)
        };
        let is_a_heartbeats = self.is_a_heartbeats(&found, question, &samples, baseline, known).await?;
        if is_a_heartbeats {
            found = Found::Other;
        }
        if matches!(found, Found::Version) {
            // Emptying the cache takes this key too, so every cold scenario will have these written.
            let written = samples.iter().flat_map(|sample| sample.trace.written());
            self.stage.background.borrow_mut().add([], written);
        }
        known.kinds.insert(skeleton(&keys[0]), found.clone());
        let Found::Fill(mut fill) = found else {
            self.stage.keyspace.restore(&saved).await?;
            self.keep_alive(keys).await?;
            if is_a_heartbeats {
                // An instance may drop its entries on seeing the old value again. That must not fall in the next experiment.
                tokio::time::sleep(BEATS_WITHIN).await;
            }
            // A spoilt experiment leaves the keys around it missing.
            self.ask(0, Await::Stores(around)).await?;
            return Ok(found);
        };
        let lives = self.stage.keyspace.lives(keys).await?;
        fill.life = fill.life.or(lives.into_values().flatten().min());
        // It may yet turn out to be a tag, whose new value would disturb later experiments.
        if !fill.work.has_a_read() && fill.written.is_empty() {
            self.stage.keyspace.restore(&saved).await?;
        }
        self.keep_alive(&[&keys[..], around].concat()).await?;
        Ok(Found::Fill(fill))
    }

    /// Until two in a row agree, and the time is plain. Empty if the keys do not come back.
    async fn repeat(
        &mut self,
        question: &Question,
        baseline: &Baseline,
        known: &mut Known,
    ) -> Result<Vec<Sample>> {
        let Question { keys, around, is_in_memory, .. } = question;
        let doomed = [&keys[..], around].concat();
        let mut samples: Vec<Sample> = Vec::new();
        let mut misses = 0;
        let expected = known.kinds.get(&skeleton(&keys[0])).cloned();
        for _ in 0..MOST_TRIES {
            let awaited =
                if matches!(expected, Some(Found::Other)) { Await::Misses } else { Await::Stores(keys) };
            let Asked { answer, sample } = self.ask_without(&doomed, awaited, *is_in_memory, known).await?;
            baseline.note_locks(&sample.trace, known);
            if answer.is_err() || sample.trace.span(keys).is_none() {
                misses += 1;
                if misses > 1 || !self.stage.tap.was_written(&keys[0]) {
                    return Ok(Vec::new());
                }
                self.free_lapsing_locks(&sample.trace, baseline, known, answer.is_err()).await?;
                continue;
            }
            let agrees = samples
                .last()
                .is_some_and(|last| Work::of(&last.trace).forms() == Work::of(&sample.trace).forms());
            let seems_a_version =
                is_a_version(question, &sample, &own_work(question, &sample, baseline), baseline);
            samples.push(sample);
            if seems_a_version && (agrees || matches!(expected, Some(Found::Version))) {
                break;
            } else if seems_a_version {
                tokio::time::sleep(JUST_MADE).await;
            }
            let quickest = quickest(&samples, keys);
            let is_near_a_step =
                slowness(quickest) > slowness(quickest.saturating_sub(NOISE.max(quickest / 3)));
            if agrees && !is_near_a_step {
                break;
            }
        }
        Ok(samples)
    }

    /// A request that failed may have waited for a lock that is looked at before it is taken, and is never freed.
    async fn free_lapsing_locks(
        &mut self,
        trace: &Trace,
        baseline: &Baseline,
        known: &mut Known,
        has_failed: bool,
    ) -> Result<()> {
        let is_polled = |key: &Key| {
            trace.of(key).count() > 1 || trace.touches.last().is_some_and(|last| last.key() == key)
        };
        let is_suspect =
            |key: &Key| is_polled(key) && self.stage.tap.was_written(key) && !baseline.touched.contains(key);
        if has_failed {
            known.locks.extend(trace.looked_at().into_iter().filter(is_suspect));
            self.renew(0).await?;
        }
        Ok(())
    }

    pub async fn ask_without(
        &mut self,
        doomed: &[Key],
        awaited: Await<'_>,
        is_in_memory: bool,
        known: &Known,
    ) -> Result<Asked> {
        if is_in_memory {
            self.renew(0).await?;
        }
        self.stage.keyspace.delete(doomed.iter().chain(&known.locks)).await?;
        self.ask(0, awaited).await
    }

    /// Its keys, and the spare copies and marks that it leaves.
    pub fn with_companions(&self, fill: &Fill, baseline: &Baseline, known: &Known) -> Vec<Key> {
        let is_companion = |key: &&Key| {
            !baseline.rewritten.contains(key)
                && !self.stage.must_keep(key)
                && !matches!(known.keys.get(key), Some(Found::Version))
        };
        fill.keys.iter().chain(fill.written.iter().filter(is_companion)).cloned().collect()
    }

    /// A key that expired by itself would come back in another's experiment.
    pub async fn keep_alive(&self, keys: &[Key]) -> Result<()> {
        let lives = self.stage.keyspace.lives(keys).await?;
        let short = lives
            .iter()
            .filter(|(key, life)| life.is_some_and(|life| life < KEPT_ALIVE) && !self.stage.must_keep(key));
        self.stage.keyspace.expire(short.map(|(key, _)| key), KEPT_ALIVE).await
    }
}
