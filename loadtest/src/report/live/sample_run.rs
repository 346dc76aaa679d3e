//! A small stampede for the watchers' tests, with its records as late and shuffled as real ones.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::judge;
use crate::model::history::*;
use crate::model::summary::Summary;

const MS: Micros = 1000;
pub const END: Micros = 6 * SECOND;

pub fn header() -> Header {
    Header {
        scenario: "expiry".into(),
        strategy: Some("naive".into()),
        trigger: "expiry".into(),
        epoch_us: 1_800_000_000 * SECOND,
        instances: 2,
        pool_size: Some(20),
        rules: Rules { counting: Counting::Logged, ..Rules::default() },
        ..Header::default()
    }
}

/// Each record, and when it reaches the recorder.
fn arrivals() -> Vec<(Micros, Record)> {
    let mut random = StdRng::seed_from_u64(1);
    let mut records = vec![(0, Record::Mark(Mark { at: 2 * SECOND, kind: MarkKind::Trigger }))];
    // Twelve queries overlap for a millisecond. One more starts just as the first of them ends.
    let spans = (0..12).map(|n| (2010 * MS + n, 2011 * MS + n)).chain([(2011 * MS, 4 * SECOND)]);
    for ((at, end), id) in spans.zip(0..) {
        let delay = random.random_range(0..150 * MS);
        let start = Record::QueryStart { id, at, key: Key::HOT, instance: Some(id as u16 % 2) };
        records.push((at + delay, start));
        records.push((end + delay + 50 * MS, Record::QueryEnd { id, at: end, error: None }));
    }
    for n in 0..1500 {
        let planned = 2 * SECOND + n * 300;
        let fails = n % 3 > 0;
        let done = planned + if fails { 3 * SECOND } else { 4 * MS };
        let request = Request {
            planned,
            done,
            failure: fails.then_some(Failure::PoolTimeout),
            source: (!fails).then_some(Source::Redis),
            caught: n == 1,
            ..Request::default()
        };
        records.push((done, Record::Request(request)));
    }
    for at in (0..END).step_by(25_000) {
        let (in_use, waiting) = if at == 2025 * MS { (20, 1234) } else { (1, 0) };
        let timeouts = if at > 5 * SECOND { 999 } else { 0 };
        let sample = InstanceSample { at, in_use, waiting, timeouts, ..InstanceSample::default() };
        records.push((at + random.random_range(0..100 * MS), Record::Instance(sample)));
    }
    records.shuffle(&mut random);
    records
}

pub fn summary() -> Summary {
    judge::summarize(&History::from_records(header(), batches().into_iter().flat_map(|(_, records)| records)))
}

/// What a watcher sees, and when.
pub fn batches() -> Vec<(Micros, Vec<Record>)> {
    let mut batches: Vec<_> = (0..=END / (50 * MS)).map(|n| (n * 50 * MS, Vec::new())).collect();
    for (at, record) in arrivals() {
        let index = ((at + 50 * MS - 1) / (50 * MS)).min(END / (50 * MS));
        batches[index as usize].1.push(record);
    }
    batches
}
