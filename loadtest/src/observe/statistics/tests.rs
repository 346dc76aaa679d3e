//! Made-up services whose true count is known, seen through each observer with all that it hides and repeats, and
//! then judged. No verdict may be one that the truth does not earn.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::executions::Activity;
use super::scope::Scope;
use super::tally::Tally;
use super::view::Total;
use crate::judge::summarize;
use crate::model::history::*;
use crate::model::summary::Verdict;

const MS: Micros = 1000;
const STALL: Micros = 800 * MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Log,
    Samples,
    Statistics,
    Turnstile,
    /// Other clients raise it too.
    SharedCounter,
}

/// One transaction. A driver may spend up to two on preparing before the one that executes.
#[derive(Clone, Copy, Debug)]
struct Step {
    pid: i32,
    from: Micros,
    granted: Micros,
    to: Micros,
    executes: bool,
    is_cancelled: bool,
}

#[derive(Debug)]
struct Service {
    steps: Vec<Step>,
    serves_stale: bool,
    /// Its pool resets a session after each use, which wipes the text.
    resets: bool,
    failures: usize,
}

impl Service {
    fn random(random: &mut SmallRng, source: Source) -> Self {
        let mut pick = |choices: &[i64]| *choices.choose(random).unwrap();
        let fills = pick(&[1, 1, 1, 2, 2, 3, 6]);
        let sessions = pick(&[1, 2, 6]);
        let transactions = pick(&[1, 2, 3]);
        let in_turn = pick(&[0, 1]) == 1;
        let is_stalled = source == Source::Turnstile || pick(&[0, 1]) == 1;
        let mut steps = Vec::<Step>::new();
        let mut free = [0; 6];
        for fill in 0..fills {
            let pid = fill % sessions;
            let after = if in_turn { free.into_iter().max().unwrap() } else { free[pid as usize] };
            let mut from = after + if fill == 0 { MS } else { pick(&[1, 40, 1000]) * MS };
            let is_cancelled = fill + 1 < fills && source != Source::Turnstile && pick(&[0, 0, 0, 1]) == 1;
            for left in (0..transactions).rev() {
                let held = if source == Source::Turnstile { 170 * MS } else { 0 };
                let granted = (from + held).max(if is_stalled { STALL } else { 0 });
                let runs = if left > 0 {
                    pick(&[1, 30])
                } else if is_cancelled {
                    400
                } else {
                    pick(&[2, 2, 50, 600])
                };
                let to = granted + runs * MS;
                steps.push(Step { pid: pid as i32, from, granted, to, executes: left == 0, is_cancelled });
                (from, free[pid as usize]) = (to + pick(&[1, 60]) * MS, to);
            }
        }
        Self {
            steps,
            serves_stale: pick(&[0, 0, 1]) == 1,
            resets: pick(&[0, 1]) == 1,
            failures: pick(&[0, 0, 0, 3]) as usize,
        }
    }

    fn executions(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.executes)
    }

    fn requests(&self) -> impl Iterator<Item = Record> {
        let filled = self.executions().filter(|it| !it.is_cancelled).map(|it| it.to).min().unwrap();
        (0..100).map(move |user| {
            let sent = user as Micros * 5 * MS;
            let done = 2 * MS + if self.serves_stale { sent } else { sent.max(filled) };
            let failure = (user < self.failures).then_some(Failure::Status);
            Record::Request(Request { planned: sent, sent, done, failure, ..Request::default() })
        })
    }

    fn sessions_at(&self, now: Micros) -> Vec<Activity> {
        let latest: BTreeMap<i32, &Step> =
            self.steps.iter().filter(|it| it.from <= now).map(|it| (it.pid, it)).collect();
        let row = |step: &Step| {
            let active = now < step.to;
            let was_reset = self.resets && step.executes && now >= step.to;
            let start = if was_reset { step.to } else { step.from };
            let transaction_us = active.then_some(start);
            let blocked = now < step.granted;
            Activity {
                pid: step.pid,
                started_us: start,
                transaction_us,
                start,
                text: "q".into(),
                matches: !was_reset,
                active,
                blocked,
            }
        };
        latest.into_values().map(row).collect()
    }

    fn sampled(&self, random: &mut SmallRng, source: Source) -> Vec<Record> {
        let mut tally =
            Tally { turnstile: (source == Source::Turnstile).then_some(Ok(())), ..Tally::default() };
        let mut records = Vec::new();
        let mut now = 0;
        let end = self.steps.iter().map(|it| it.to).max().unwrap();
        while now < end {
            // A busy server keeps the sampler waiting. The turnstile would wait with it.
            now += if source != Source::Turnstile && random.random_bool(0.02) { 35 * MS } else { 10 * MS };
            records.extend(tally.executions.sample((now, now), now < STALL, &self.sessions_at(now)));
        }
        let completed = || self.executions().filter(|it| !it.is_cancelled);
        let took_ms = completed().map(|it| millis(it.to - it.granted)).sum();
        let has_statistics = source == Source::Statistics;
        tally.rises = has_statistics
            .then(|| vec![Total { text: "q".into(), calls: completed().count() as u64, took_ms }]);
        let scope = Scope {
            wanted: Some("q".into()),
            role: String::new(),
            statements: has_statistics.then(String::new),
        };
        records.push(Record::OriginCount(tally.count(&scope)));
        records
    }

    fn observed(&self, random: &mut SmallRng, source: Source) -> Vec<Record> {
        let truth = self.executions().count() as u64;
        match source {
            Source::Log => {
                let logged = self.executions().zip(0..).flat_map(|(it, id)| {
                    let start = Record::QueryStart { id, at: it.from, key: Key::HOT, instance: None };
                    [start, Record::QueryEnd { id, at: it.to, error: None }]
                });
                logged
                    .chain([Record::OriginCount(OriginCount { exact: true, ..OriginCount::default() })])
                    .collect()
            }
            Source::SharedCounter => {
                let unsure = random.random_range(0..3);
                let queries = Some(truth + random.random_range(0..=unsure));
                let timed = self.executions().map(|it| (it.from, it.to)).collect();
                vec![Record::OriginCount(OriginCount {
                    queries,
                    at_most: queries,
                    unsure,
                    timed,
                    ..OriginCount::default()
                })]
            }
            _ => self.sampled(random, source),
        }
    }
}

#[test]
fn no_observer_leads_to_an_unearned_pass_or_an_unearned_failure() {
    let mut verdicts = BTreeMap::<(Source, Verdict), u32>::new();
    for seed in 0..2500 {
        let mut random = SmallRng::seed_from_u64(seed);
        let sources =
            [Source::Log, Source::Samples, Source::Statistics, Source::Turnstile, Source::SharedCounter];
        let source = sources[seed as usize % 5];
        let origin_budget = random.random_range(1..=2);
        let service = Service::random(&mut random, source);
        let rules = Rules {
            counting: Counting::Estimated,
            origin_budget,
            slo_ms: Some(60_000.0),
            ..Rules::default()
        };
        let marks = [MarkKind::Trigger, MarkKind::Finished].map(|kind| Record::Mark(Mark { kind, at: 0 }));
        let records =
            service.observed(&mut random, source).into_iter().chain(service.requests()).chain(marks);
        let summary = summarize(&History::from_records(Header { rules, ..Header::default() }, records));

        let truth = service.executions().count() as u64;
        let origin = &summary.origin;
        let case = format!("seed {seed}, {source:?}: {origin:?} of {service:?}");
        assert!(
            (origin.at_least.unwrap_or(0)..=origin.at_most.unwrap_or(u64::MAX)).contains(&truth),
            "{case}"
        );
        let deserves_to_lose = truth > origin_budget || service.failures > 0;
        match summary.result {
            Verdict::Survived => assert!(!deserves_to_lose, "{case}"),
            Verdict::Lost => assert!(deserves_to_lose, "{case}"),
            _ => assert!(service.failures == 0 && !summary.doubts[0].remedy.is_empty(), "{case}"),
        }
        *verdicts.entry((source, summary.result)).or_default() += u32::from(service.failures == 0);
    }
    // Calling everything inconclusive would satisfy all of the above.
    let often = |source, verdict| verdicts.get(&(source, verdict)).is_some_and(|runs| *runs >= 30);
    for source in [Source::Log, Source::Statistics, Source::Turnstile, Source::SharedCounter] {
        assert!(often(source, Verdict::Survived) && often(source, Verdict::Lost), "{verdicts:?}");
    }
    assert!(
        often(Source::Samples, Verdict::Lost)
            && !verdicts.contains_key(&(Source::Samples, Verdict::Survived))
    );
}
