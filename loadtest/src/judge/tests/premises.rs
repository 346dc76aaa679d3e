//! What a run must show before it can pass.

use super::*;

#[test]
fn a_low_count_stands_only_with_twenty_requests_during_a_query() {
    let of = |queries, span| judged(&attack(queries, span, |at| at + 1));
    assert_eq!([of(1, Some(96)), of(1, Some(95)), of(1, None)], [SURVIVED, INCONCLUSIVE, INCONCLUSIVE]);
    assert_eq!([of(0, None), of(2, None)], [INCONCLUSIVE, lost(Duplicated)]);
}

#[test]
fn waiters_that_came_before_the_query_are_a_crowd_if_it_held_them() {
    let of = |start: i64, end: i64| {
        let mut history = attack(1, Some(end), |_| 900);
        history.queries[0].start = start * 1000;
        judged(&history)
    };
    assert_eq!([of(600, 890), of(888, 890)], [SURVIVED, INCONCLUSIVE]);
}

#[test]
fn a_looser_requirement_needs_the_same_crowd() {
    for (term, status) in [("origin.queries<=5", 3), ("origin.queries==3", 3), ("origin.queries<3", 1)] {
        let mut three = attack(3, None, |at| at + 1);
        three.header.rules.require = vec![term.into()];
        assert_eq!(judged(&three).2, status, "{term}");
    }
}

#[test]
fn a_bare_counter_passes_on_a_shared_wait_but_not_on_a_slow_network() {
    let of = |rose: i64, warm_ms, done| {
        let mut history = attack(1, None, done);
        (closing(&mut history).first_rise, history.header.warm_ms) = (Some(rose * 1000), warm_ms);
        judged(&history)
    };
    assert_eq!([of(20, None, |at| at.max(300) + 1), of(20, Some(1.0), |at| at + 500)], [SURVIVED; 2]);
    assert_eq!([of(20, Some(300.0), |at| at + 300), of(900, None, |at| at.max(300) + 1)], [INCONCLUSIVE; 2]);
}

#[test]
fn refreshes_in_turn_fail_with_a_hint_and_overlapping_ones_without() {
    let of = |start| {
        let mut history = attack(2, Some(200), |at| at + 1);
        history.requests[0].stream = Stream::Steady;
        history.queries.push(Query { start, end: Some(500_000), ..history.queries[0].clone() });
        (judged(&history), summarize(&history).notes.len())
    };
    assert_eq!([of(300_000), of(100_000)], [(lost(Duplicated), 1), (lost(Duplicated), 0)]);
}

#[test]
fn a_lease_is_tested_only_by_a_query_that_outlasts_it() {
    let of = |lease_ms| {
        let mut history = run(&["query-outlasts-lease"], &["origin.queries==1"]);
        history.header.lease_ms = lease_ms;
        judged(&history)
    };
    assert_eq!(
        [of(Some(200.0)), of(Some(290.0)), of(None)],
        [SURVIVED, INCONCLUSIVE, (Verdict::NotApplicable, None, 0)]
    );
}

#[test]
fn a_write_may_wait_for_a_frozen_holder_unless_it_came_behind_other_readers() {
    let of = |sent| {
        let mut history = run(&["rest-at-thaw"], &["requests.failed==0"]);
        history.faults = vec![fault("freeze-holder", 100, false), fault("freeze-holder", 400, true)];
        let waiting =
            |stream, sent| Request { stream, planned: sent, sent, done: 410_000, ..Request::default() };
        history.requests = vec![
            waiting(Stream::Herd, 90_000),
            waiting(Stream::Steady, 120_000),
            waiting(Stream::Write, sent),
        ];
        judged(&history)
    };
    assert_eq!([of(110_000), of(130_000)], [SURVIVED, INCONCLUSIVE]);
}

#[test]
fn each_premise_fails_where_the_history_does_not_show_it() {
    let shows = |premise: &str, change: fn(&mut History)| {
        let mut history = run(&[premise], &["requests.failed==0"]);
        (history.header.lease_ms, history.header.lock_wait_ms) = (Some(100.0), Some(100.0));
        (history.header.instances, history.header.pool_size, history.header.max_connections) =
            (2, Some(6), Some(10));
        history.faults = vec![fault("freeze-holder", 100, false), fault("freeze-holder", 400, true)];
        history.requests.push(Request { stream: Stream::Write, ..Request::default() });
        history.requests.push(Request {
            planned: 2 * SECOND,
            sent: 2 * SECOND,
            done: 2 * SECOND,
            ..Request::default()
        });
        assert_eq!(judged(&history), SURVIVED, "{premise}");
        change(&mut history);
        assert_eq!(judged(&history), INCONCLUSIVE, "{premise}");
    };
    shows("miss", |history| history.queries[0].end = Some(90_000));
    shows("crowd", |history| history.queries[0].key = Key(7));
    shows("reads-during-fault", |history| history.faults[1].at = 150_000);
    shows("reads-after-write", |history| history.requests.truncate(101));
    shows("query-outlasts-lock-wait", |history| history.header.lock_wait_ms = Some(400.0));
    shows("pause-outlasts-lease", |history| history.header.lease_ms = Some(400.0));
    shows("rest-at-thaw", |history| {
        (history.requests[100].sent, history.requests[100].done) = (110_000, 410_000);
    });
    shows("rest-at-thaw", |history| {
        history.queries[0] = Query { start: 350_000, end: Some(450_000), ..history.queries[0].clone() };
    });
    shows("pools-exceed-limit", |history| history.header.pool_size = Some(5));
    shows("origin.queries>0", |history| history.queries.clear());
}

#[test]
fn every_built_in_scenario_states_a_premise() {
    for scenario in crate::model::scenario::built_in() {
        assert!(!scenario.judge.premise.is_empty(), "{}", scenario.name);
    }
}
