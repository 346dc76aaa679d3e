//! Made-up histories for the tests of reports. Times are in milliseconds.

use crate::model::history::*;

pub fn request(stream: Stream, from: i64, to: i64, failure: Option<Failure>) -> Request {
    Request {
        stream,
        planned: from * 1000,
        sent: from * 1000,
        done: to * 1000,
        failure,
        ..Request::default()
    }
}

pub fn query(from: i64, to: i64) -> Query {
    Query { start: from * 1000, end: Some(to * 1000), key: Key::HOT, instance: Some(0), error: None }
}

/// Ten seconds with an expiry at 2 s, which `queries` refill at once while `failed` of a herd of 100 fail.
pub fn history(strategy: &str, queries: u32, failed: i64) -> History {
    let survive = vec!["requests.failed==0".into()];
    let header = Header {
        format: FORMAT,
        scenario: "expiry".into(),
        strategy: Some(strategy.into()),
        trigger: "expiry".into(),
        command: format!("stampede run --strategy {strategy}"),
        settings: vec![("pool".into(), "20".into())],
        instances: 1,
        query_ms: Some(800.0),
        pool_size: Some(20),
        rules: Rules { counting: Counting::Logged, origin_budget: 1, survive, ..Rules::default() },
        ..Header::default()
    };
    let marks = [(MarkKind::Trigger, 2), (MarkKind::LoadEnd, 10), (MarkKind::Finished, 10)];
    let herd = (0..100).map(|user| match user < failed {
        true => request(Stream::Herd, 2000 + user, 5000 + user, Some(Failure::PoolTimeout)),
        false => request(Stream::Herd, 2000 + user, 2800, None),
    });
    let others = (0..100).flat_map(|step| {
        [Stream::Steady, Stream::Bystander].map(|stream| request(stream, step * 100, step * 100 + 2, None))
    });
    let sample = |step: i64| InstanceSample {
        at: step * 100_000,
        in_use: if step == 25 { queries } else { 0 },
        ..InstanceSample::default()
    };
    let mut history = History {
        header,
        marks: marks.map(|(kind, at)| Mark { kind, at: at * SECOND }).into(),
        requests: herd.chain(others).collect(),
        queries: (0..queries).map(|index| query(2000 + i64::from(index), 2800)).collect(),
        instances: (0..100).map(sample).collect(),
        origin_count: Some(OriginCount { exact: true, ..OriginCount::default() }),
        ..History::default()
    };
    history.sort();
    history
}
