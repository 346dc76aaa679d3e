//! Bounds, doubts and harm.

use super::*;

fn doubted(mut history: History) -> History {
    history.doubts.push(Doubt::new("the view of the origin was lost", "run it again"));
    history
}

#[test]
fn a_pass_needs_an_upper_bound_and_the_remedy_is_the_observers() {
    let mut history = locked();
    assert_eq!(judged(&history), SURVIVED);
    let gap = Doubt::new("samples alone can miss a quick query", "add --stall TABLE");
    (closing(&mut history).at_most, closing(&mut history).gap) = (None, Some(gap.clone()));
    assert_eq!((judged(&history), summarize(&history).doubts), (INCONCLUSIVE, vec![gap]));

    for (term, status) in [
        ("origin.queries<=9", 3),
        ("origin.peak_concurrent<=1", 3),
        ("herd.failed==0", 3),
        ("origin.queries>=1", 0),
    ] {
        history.header.rules.require = vec![term.into()];
        assert_eq!(judged(&history).2, status, "{term}");
    }
    assert_eq!(judged(&history), (Verdict::Survived, None, 0));
}

#[test]
fn a_failure_needs_a_lower_bound() {
    let of = |unsure| {
        let mut history = attack(5, Some(300), |at| at + 1);
        closing(&mut history).unsure = unsure;
        judged(&history)
    };
    assert_eq!([of(3), of(4), of(5)], [lost(Duplicated), INCONCLUSIVE, INCONCLUSIVE]);
}

#[test]
fn a_repeated_wait_is_one_fill_only_if_users_waited_through_it_and_none_was_answered() {
    let of = |done| {
        let mut history = attack(1, Some(300), done);
        (closing(&mut history).at_most, closing(&mut history).repeats) = (Some(2), vec![(140_000, 290_000)]);
        judged(&history)
    };
    assert_eq!(of(|at| at.max(300) + 1), SURVIVED);
    assert_eq!(of(|at| if at == 0 { 150 } else { at.max(300) + 1 }), INCONCLUSIVE);
    assert_eq!(of(|at| at + 1), INCONCLUSIVE);
}

#[test]
fn harm_stands_whatever_doubt_hangs_over_the_count_unless_the_generator_is_in_doubt() {
    let mut history = doubted(attack(0, None, |at| at + 1));
    assert_eq!(judged(&history), INCONCLUSIVE);
    history.requests[..39].iter_mut().for_each(|request| request.failure = Some(Failure::Status));
    assert_eq!(judged(&history), lost(Degraded));
    let summary = summarize(&history);
    assert_eq!((&*summary.reason, summary.doubts.len()), ("39 of 100 requests failed", 0));
    assert!(summary.notes[0].contains("the view of the origin was lost"));

    history.header.rules.require = vec!["herd.failed<=50".into()];
    assert_eq!(judged(&history), INCONCLUSIVE);
    history.header.rules.require = vec!["herd.failed==0".into()];
    history.requests.iter_mut().for_each(|request| request.sent += 60_000);
    assert_eq!(judged(&history), INCONCLUSIVE);
}

#[test]
fn a_lost_run_that_is_in_doubt_passes_no_requirement_but_those_on_its_harm() {
    let mut history = doubted(run(&[], &["requests.failed==0"]));
    history.requests[0].failure = Some(Failure::Timeout);
    for (term, status) in
        [("result==lost", 0), ("requests.failed>0", 0), ("origin.queries<=1", 3), ("result==survived", 1)]
    {
        history.header.rules.require = vec![term.into()];
        assert_eq!(judged(&history), (Verdict::Lost, Some(Degraded), status), "{term}");
    }
}

#[test]
fn slowness_convicts_only_against_an_slo_that_could_be_known() {
    let mut history = attack(0, None, |_| 1600);
    assert_eq!(judged(&history), INCONCLUSIVE);
    history.header.rules.slo_ms = Some(1000.0);
    assert_eq!(judged(&history), lost(Degraded));
}

#[test]
fn the_slo_is_three_times_the_stall_as_planned_or_the_query_by_itself() {
    assert_eq!(summarize(&attack(1, Some(1500), |_| 1600)).slo_ms, 4500.0);
    let stalled = |released, ended| {
        let mut history = attack(1, Some(ended), |_| 1600);
        (history.header.stall_ms, history.faults) =
            (Some(800.0), vec![fault("stall", 0, false), fault("stall", released, true)]);
        summarize(&history).slo_ms
    };
    assert_eq!([stalled(837, 840), stalled(930, 935), stalled(830, 2830)], [2400.0, 2400.0, 6000.0]);
}

#[test]
fn a_fault_that_touched_nothing_does_not_apply_whatever_harm_there_was() {
    let mut history = run(&["crowd"], &["requests.failed==0"]);
    history.untouched.push("stop-warmer".into());
    for failure in [None, Some(Failure::Timeout)] {
        history.requests[0].failure = failure;
        assert_eq!(judged(&history), (Verdict::NotApplicable, None, 0));
    }
    history.header.rules.require = vec!["outcome==protected".into()];
    assert_eq!(judged(&history).2, 1);
    history.faults.push(fault("kill-redis", 0, false));
    assert_eq!(judged(&history), lost(Degraded));
}

#[test]
fn a_term_that_was_not_tested_is_no_pass_and_no_loss() {
    assert_eq!(judged(&run(&[], &["requests.failed==0", "freshness.stale_reads==0"])), INCONCLUSIVE);
    let mut blind = locked();
    (blind.header.rules.counting, blind.origin_count, blind.queries) = (Counting::Unseen, None, Vec::new());
    assert_eq!(judged(&blind), (Verdict::Inconclusive, None, 1));
}

#[test]
fn a_run_that_served_replaced_data_is_lost_though_its_origin_was_spared() {
    let mut history = run(&[], &["freshness.max_stale_ms<=100"]);
    history.requests.iter_mut().for_each(|read| read.version = Some(1));
    history.requests.push(Request {
        stream: Stream::Write,
        done: 95_000,
        version: Some(2),
        ..Request::default()
    });
    assert_eq!(judged(&history), (Verdict::Lost, Some(Protected), 0));
    assert_eq!(summarize(&history).reason, "80 reads returned a replaced value, up to 400 ms late");
}

#[test]
fn lateness_is_borne_only_where_it_is_small_beside_every_limit_on_latency() {
    let of = |slo_ms, term: &str| {
        let mut history = attack(1, Some(900), |_| 1000);
        history.requests.iter_mut().for_each(|request| request.sent += 200_000);
        (history.header.rules.slo_ms, history.header.rules.require) = (slo_ms, vec![term.into()]);
        judged(&history).2
    };
    assert_eq!([None, Some(5000.0), Some(60_000.0)].map(|slo_ms| of(slo_ms, "herd.failed==0")), [3, 3, 0]);
    assert_eq!(of(Some(60_000.0), "herd.p99_ms<2000"), 3);
}

#[test]
fn a_late_query_is_blamed_on_a_timer_only_if_no_abandoned_request_can_have_caused_it() {
    let mut history = locked();
    history.queries[0].start = 2 * SECOND;
    assert!(crate::judge::audit::queries_by_itself(&history));
    history.requests[0].failure = Some(Failure::Timeout);
    assert!(!crate::judge::audit::queries_by_itself(&history));
}
