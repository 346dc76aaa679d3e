//! A requirement replaces only the default about its own figure.

use super::*;

fn requiring(mut history: History, terms: &[&str]) -> (Verdict, u8) {
    history.header.rules.require = terms.iter().map(ToString::to_string).collect();
    let (result, _, status) = judged(&history);
    (result, status)
}

const PASSES: (Verdict, u8) = (Verdict::Survived, 0);
const FAILS: (Verdict, u8) = (Verdict::Lost, 1);

#[test]
fn duplicated_queries_fail_unless_a_requirement_is_about_them() {
    let four = || attack(4, Some(300), |at| at.max(300) + 1);
    for term in ["herd.p99_ms<1500", "herd.failed==0", "origin.peak_concurrent>=1"] {
        assert_eq!([requiring(four(), &[term]), requiring(locked(), &[term])], [FAILS, PASSES], "{term}");
    }
    for term in ["origin.queries<=4", "outcome==duplicated"] {
        assert_eq!(requiring(four(), &[term]), PASSES, "{term}");
    }
    assert_eq!(requiring(four(), &["result==lost", "herd.failed==0"]), (Verdict::Lost, 0));
}

#[test]
fn a_limit_on_some_failures_allows_no_others() {
    let mut history = locked();
    history.requests[0].failure = Some(Failure::Timeout);
    history.requests.push(Request { stream: Stream::Bystander, ..Request::default() });
    for term in
        ["herd.failed<=1", "requests.failed<=1", "herd.failures.timeout<=1", "requests.failures.timeout<=1"]
    {
        assert_eq!(requiring(history.clone(), &[term]), PASSES, "{term}");
    }
    for term in ["origin.queries<=4", "bystander.failed<=1", "herd.failures.status<=1", "herd.p99_ms<1500"] {
        assert_eq!(requiring(history.clone(), &[term]), FAILS, "{term}");
    }
}

#[test]
fn a_limit_on_a_p99_replaces_the_slo_of_that_stream_alone() {
    let mut slow = attack(1, Some(300), |at| at + 1200);
    assert_eq!(requiring(slow.clone(), &["herd.p99_ms<1500"]), PASSES);
    assert_eq!(requiring(slow.clone(), &["origin.queries<=4"]), FAILS);
    slow.requests.push(Request { stream: Stream::Bystander, done: 2 * SECOND, ..Request::default() });
    assert_eq!(requiring(slow.clone(), &["herd.p99_ms<1500"]), FAILS);
    (slow.header.rules.counting, slow.origin_count, slow.queries) = (Counting::Unseen, None, Vec::new());
    assert_eq!(requiring(slow, &["herd.failed==0"]), (Verdict::Inconclusive, 3));
}

#[test]
fn a_scenario_with_no_terms_is_lost_to_duplicates_though_its_requirement_holds() {
    let mut history = run(&[], &[]);
    history.queries.push(history.queries[0].clone());
    assert_eq!(requiring(history.clone(), &["herd.p99_ms<1500"]), (Verdict::Lost, 0));
    assert_eq!(requiring(history, &["origin.queries<=2"]), PASSES);
}

#[test]
fn a_saved_history_with_terms_on_removed_fields_is_judged_as_it_was() {
    let mut history = attack(4, Some(300), |at| at.max(300) + 1);
    history.header.format = FORMAT;
    history.header.rules.requires_default = false;
    for (terms, judgement) in [
        (&["survived==false"][..], (Verdict::Lost, 0)),
        (&["survived==true"], FAILS),
        (&["origin.exact==false", "origin.queries<=4"], PASSES),
        (&["herd.failed==0"], FAILS),
    ] {
        let folder = tempfile::tempdir().unwrap();
        history.header.rules.require = terms.iter().map(ToString::to_string).collect();
        history.write(folder.path()).unwrap();
        let (result, _, status) = judged(&History::read(folder.path()).unwrap());
        assert_eq!((result, status), judgement, "{terms:?}");
    }
}

#[test]
fn a_term_that_is_also_required_is_listed_once() {
    let summary = summarize(&locked());
    let roles: Vec<_> = summary.terms.iter().map(|it| (it.decides_result, it.required, it.held)).collect();
    assert_eq!(roles, [(true, true, true)]);
}
