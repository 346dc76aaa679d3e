//! Trials of 100 reads a second, whose fault is at 2 s and whose deadline is at 22 s.

use std::time::Duration;

use super::*;
use crate::judge::{Status, summarize};
use crate::model::history::*;
use crate::model::limit::{Bracket, CauseKind, Collapse, Found, Limits};
use crate::model::scenario::ScenarioFile;

/// `bad` gives the failed reads of each second.
fn history(seconds: i64, bad: impl Fn(i64) -> i64) -> History {
    let request = |number: i64| {
        let planned = number * SECOND / 100;
        let failure = (number % 100 < bad(number / 100)).then_some(Failure::Timeout);
        Request {
            stream: Stream::Steady,
            planned,
            sent: planned,
            done: planned + 1000,
            failure,
            ..Request::default()
        }
    };
    let marks = [(MarkKind::Trigger, 2), (MarkKind::LoadEnd, seconds), (MarkKind::Finished, seconds)];
    History {
        marks: marks.map(|(kind, at)| Mark { kind, at: at * SECOND }).into(),
        requests: (0..seconds * 100).map(request).collect(),
        rates: vec![Rate { at: 0, rate: 100.0 }],
        queries: fills(|number| number)[..1].into(),
        ..History::default()
    }
}

/// As many as the origin can make.
fn fills(key: fn(u32) -> u32) -> Vec<Query> {
    let query = |number: u32| {
        let start = 2 * SECOND + i64::from(number) * SECOND / 100;
        Query { start, end: Some(start + 10_000), key: Key(key(number)), instance: None, error: None }
    };
    (0..2000).map(query).collect()
}

fn judged(history: &History, faulted: bool) -> Trial {
    let mut scenario = ScenarioFile::find("cache-loss").unwrap().parse().unwrap();
    scenario.duration = Duration::from_secs(22);
    trial(history, &summarize(history), &scenario, 100.0, faulted)
}

fn down_from_the_fault(second: i64) -> i64 {
    if second < 2 { 0 } else { 90 }
}

#[test]
fn each_of_the_last_five_seconds_decides_with_the_fault_and_their_sum_without() {
    let only = |when, bad| history(22, move |second| if second == when { bad } else { 0 });
    let held = [(16, 100), (17, 1), (17, 2), (21, 2)].map(|(when, bad)| judged(&only(when, bad), true).held);
    assert_eq!(held, [true, true, false, false]);
    assert_eq!([22, 23].map(|bad| judged(&only(21, bad), false).held), [true, false]);
}

#[test]
fn a_slow_refill_is_told_from_a_collapse_and_from_a_relapse() {
    let found = |history: History| {
        let trial = judged(&history, true);
        (trial.collapse.unwrap(), trial.causes.iter().map(|cause| cause.kind).collect::<Vec<_>>())
    };
    let down = |queries| History { queries, ..history(22, down_from_the_fault) };
    assert_eq!(found(down(fills(|number| number))), (Collapse::SlowToRefill, vec![]));
    assert_eq!(found(history(22, |second| 88 - 4 * second)), (Collapse::SlowToRefill, vec![]));
    let mut late_but_stored = down(fills(|number| number));
    late_but_stored.queries.iter_mut().for_each(|query| query.end = Some(query.start + 2 * SECOND));
    assert_eq!(found(late_but_stored), (Collapse::SlowToRefill, vec![]));
    let in_vain = down(fills(|number| number % 500));
    assert_eq!(found(in_vain), (Collapse::Stuck, vec![CauseKind::AbandonedFills, CauseKind::Queue]));

    let mut retried = history(22, down_from_the_fault);
    retried.requests.iter_mut().for_each(|request| request.retries = 1);
    assert_eq!(found(retried), (Collapse::Stuck, vec![CauseKind::Retries, CauseKind::Queue]));
    let mut refused = history(22, |second| if (5..19).contains(&second) { 0 } else { 50 });
    refused
        .requests
        .iter_mut()
        .for_each(|request| request.failure = request.failure.and(Some(Failure::Status)));
    assert_eq!(found(refused), (Collapse::Relapsed, vec![CauseKind::Errors]));
}

#[test]
fn fills_of_entries_that_have_expired_again_are_not_abandoned_ones() {
    let mut scenario = ScenarioFile::find("cache-loss").unwrap().parse().unwrap();
    scenario.duration = Duration::from_secs(22);
    scenario.cache.ttl = Some(Duration::from_secs(4));
    let history = History { queries: fills(|number| number % 500), ..history(22, down_from_the_fault) };
    let trial = trial(&history, &summarize(&history), &scenario, 100.0, true);
    assert_eq!(trial.collapse, Some(Collapse::Stuck));
    assert_eq!(
        trial.causes.iter().map(|it| it.kind).collect::<Vec<_>>(),
        [CauseKind::Expiry, CauseKind::Queue]
    );
}

#[test]
fn good_answers_from_a_service_whose_fills_are_all_cut_off_earn_no_pass() {
    let mut history = History { queries: fills(|number| number), ..history(22, |_| 0) };
    history.header.rules.counting = Counting::RelayedByKey;
    assert!(judged(&history, true).held);
    history.queries.iter_mut().for_each(|query| query.error = Some("57014".into()));
    assert!(judged(&history, true).void.unwrap().contains("may be stand-ins"));
}

#[test]
fn a_full_pool_from_which_no_fill_reaches_postgres_is_stuck() {
    let mut scenario = ScenarioFile::find("metastable").unwrap().parse().unwrap();
    scenario.duration = Duration::from_secs(22);
    let mut history = history(22, down_from_the_fault);
    history.instances = vec![InstanceSample { at: 20 * SECOND, waiting: 800, ..InstanceSample::default() }];
    let judged = |history: &History| trial(history, &summarize(history), &scenario, 100.0, true);
    let cut_off = judged(&history);
    assert_eq!(cut_off.collapse, Some(Collapse::Stuck));
    assert!(cut_off.causes[0].evidence.starts_with("100% of fills were cut off"));
    history.queries = fills(|number| number);
    assert_eq!(judged(&history).collapse, Some(Collapse::SlowToRefill));
}

#[test]
fn a_trial_is_void_if_the_machine_or_the_generator_gave_out_or_nothing_was_lost() {
    let void = |history: &History| judged(history, true).void.unwrap_or_default();
    let mut busy = history(22, down_from_the_fault);
    busy.machine = vec![MachineSample { at: 20 * SECOND, busy: 0.95 }];
    assert_eq!(void(&busy), "this machine gave out first (its CPUs were 95% busy)");
    busy.queries = fills(|number| number);
    assert_eq!(void(&busy), "", "the origin was full, so the failure is the service's");

    let mut late = history(22, |_| 0);
    late.requests.iter_mut().for_each(|request| request.sent += SECOND / 2);
    assert!(void(&late).starts_with("the generator fell behind") && !judged(&late, true).held);
    let untouched = History { queries: Vec::new(), ..history(22, |_| 0) };
    assert!(void(&untouched).starts_with("the fault caused no fill") && !judged(&untouched, true).held);
}

#[test]
fn a_collapse_heals_at_the_rate_that_completes_five_good_seconds() {
    let healed_at = |good_from| {
        let mut history =
            history(37, move |second| if second < good_from { down_from_the_fault(second) } else { 0 });
        history
            .rates
            .extend([(22, 90.0), (27, 81.0), (32, 73.0)].map(|(at, rate)| Rate { at: at * SECOND, rate }));
        judged(&history, true).healed_at
    };
    assert_eq!([10, 22, 23, 32, 33].map(healed_at), [None, Some(90), Some(81), Some(73), None]);
}

#[test]
fn a_limit_that_is_only_a_bound_decides_only_what_follows_from_it() {
    let gate = |held, failed, text| {
        let warm = Bracket { held: Some(1000), failed: Some(1100), bound: None };
        let mut found = Found { warm, recovery: Bracket { held, failed, bound: None }, ..Found::default() };
        found.requirements.push(check(&requirement(text).unwrap(), &found));
        status(&Limits { finished: true, results: vec![found], ..Limits::default() })
    };
    for (held, failed, text, expected) in [
        (Some(400), Some(440), "recovery_limit>=400", Status::Held),
        (Some(390), Some(420), "recovery_limit>=400", Status::RequirementFailed),
        (Some(400), None, "recovery_limit>=400", Status::Held),
        (Some(300), None, "recovery_limit>=400", Status::Unproven),
        (Some(300), None, "recovery_limit<=400", Status::Unproven),
        (None, Some(400), "recovery_limit>=400", Status::RequirementFailed),
        (None, Some(400), "recovery_limit>=200", Status::Unproven),
        (None, None, "warm_limit>=1", Status::Unproven),
        (Some(900), Some(990), "ratio>=0.9", Status::Held),
        (Some(890), Some(970), "ratio>=0.9", Status::RequirementFailed),
        (Some(400), Some(440), "heals_below>=100", Status::Unproven),
        (Some(400), Some(440), "heals_below>=500", Status::RequirementFailed),
        (Some(400), None, "heals_below>=100", Status::Unproven),
        (Some(1000), Some(1100), "heals_below>=1000", Status::Held),
    ] {
        assert_eq!(gate(held, failed, text), expected, "{text} of {held:?} to {failed:?}");
    }
    assert!(requirement("origin.queries<=1").unwrap_err().contains("recovery_limit"));
    assert!(requirement("recovery_limit>=4k").unwrap_err().contains("plain number"));
}
