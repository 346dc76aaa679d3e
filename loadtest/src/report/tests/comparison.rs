//! Ranking, repeats, and what each output makes of them.

use crate::judge::Status;
use crate::model::history::{Doubt, Failure, History, Stream};
use crate::model::summary::{Outcome, Verdict};
use crate::report::comparison::{csv, markdown, terminal};
use crate::report::example::{history, request};
use crate::report::html;
use crate::study::compare::*;

fn entry(label: &str, histories: &[History]) -> Entry {
    let run = |history: &History| Run {
        folder: label.into(),
        summary: crate::judge::summarize(history),
        header: history.header.clone(),
    };
    Entry::new(label.into(), None, histories.iter().map(run).collect())
}

fn compare(entries: Vec<Entry>) -> Comparison {
    Comparison::new(String::new(), "stampede compare".into(), None, entries)
}

fn ranks(comparison: &Comparison) -> Vec<(&str, Option<usize>)> {
    comparison.entries.iter().map(|entry| (entry.label.as_str(), entry.rank)).collect()
}

fn doubted(mut history: History) -> History {
    history.doubts.push(Doubt::of_generator("the generator fell behind", "run it again"));
    history
}

#[test]
fn entries_are_ranked_by_what_happened_and_equals_share_a_rank() {
    let comparison = compare(vec![
        entry("late", &[doubted(history("x", 1, 0))]),
        entry("shield", &[history("shield", 20, 80)]),
        entry("slow", &[history("x", 1, 5)]),
        entry("twice", &[history("x", 2, 0)]),
        entry("naive", &[history("naive", 1, 0)]),
        entry("same", &[history("x", 1, 0)]),
    ]);
    let order = [("naive", 1), ("same", 1), ("twice", 3), ("slow", 4), ("shield", 5)];
    let order: Vec<_> =
        order.into_iter().map(|(label, rank)| (label, Some(rank))).chain([("late", None)]).collect();
    assert_eq!(ranks(&comparison), order);
    assert_eq!(
        comparison.verdict,
        "naive and same did best, with 1 origin query and no failed request; \
         shield did worst, with 20 origin queries and 80 failed requests."
    );
    assert_eq!(comparison.status(), Status::Unproven);
}

#[test]
fn repeats_give_a_median_and_range_the_worst_outcome_and_leave_out_the_inconclusive() {
    let repeats = [history("x", 9, 7), history("x", 1, 0), doubted(history("x", 99, 99)), history("x", 2, 0)];
    let comparison = compare(vec![entry("x", &repeats)]);
    let entry = &comparison.entries[0];
    assert_eq!(entry.figures[&Figure::OriginQueries], Some(Spread { median: 2.0, min: 1.0, max: 9.0 }));
    assert_eq!((entry.outcome, entry.result), (Some(Outcome::Stampede), Verdict::Lost));
    assert!(terminal(&comparison).contains("2 (1 to 9)"));
    assert!(terminal(&comparison).starts_with("Comparison on expiry: 1 LOST\n"));
    assert!(terminal(&comparison).contains("x: LOST, because 7 of 300 requests failed."));
    assert!(comparison.notes[0].starts_with("x (repeat 3) is inconclusive and left out"));
    assert_eq!(Spread::of([4.0, 1.0].into_iter()).unwrap().median, 2.5);
}

#[test]
fn never_recovering_is_told_apart_from_not_being_measured() {
    let mut stuck = history("naive", 20, 80);
    stuck.requests.push(request(Stream::Steady, 3000, 9900, Some(Failure::Timeout)));
    stuck.sort();
    let comparison = compare(vec![entry("stuck", &[stuck])]);
    let figures = &serde_json::to_value(&comparison).unwrap()["entries"][0]["figures"];
    assert_eq!(figures["recovery_ms"]["median"], "never");
    assert!(figures["redis_commands"].is_null());
    assert!(csv(&comparison).unwrap().ends_with(",,,,never,never,never\n"));
}

#[test]
fn runs_of_different_scenarios_are_not_ranked() {
    let mut other = history("x", 20, 80);
    other.header.scenario = "fleet".into();
    let comparison = compare(vec![entry("b", &[other]), entry("a", &[history("x", 1, 0)])]);
    assert_eq!((ranks(&comparison), &comparison.rule), (vec![("b", None), ("a", None)], &None));
}

#[test]
fn all_who_share_the_last_place_are_named_and_unequal_herds_are_pointed_out() {
    let mut fewer = history("x", 1, 0);
    fewer.requests.remove(fewer.requests.iter().position(|one| one.stream == Stream::Herd).unwrap());
    let bad = || [history("x", 20, 80)];
    let comparison = compare(vec![entry("a", &bad()), entry("b", &bad()), entry("c", &[fewer])]);
    assert!(comparison.verdict.contains("; a and b did worst"), "{}", comparison.verdict);
    assert_eq!(comparison.notes, ["The herds were of different sizes, so this is no fair race."]);
}

#[test]
fn runs_that_met_a_query_of_different_speeds_say_so() {
    let notes = |query_ms| {
        let mut other = history("x", 1, 0);
        other.header.query_ms = Some(query_ms);
        compare(vec![entry("a", &[history("x", 1, 0)]), entry("b", &[other])]).notes.concat()
    };
    assert_eq!(notes(900.0), "");
    assert!(notes(2100.0).starts_with("The query took from 800 ms to 2.1 s at rest"));
}

#[test]
fn a_sweep_keeps_its_order_and_says_where_the_strategy_held() {
    let at = |(value, queries): (&str, u32)| Entry {
        value: Some(value.into()),
        ..entry("xfetch", &[history("x", queries, 0)])
    };
    let entries = [("0.5", 3), ("1", 1), ("2", 1)].map(at).into();
    let sweep = Comparison::new(String::new(), String::new(), Some("beta".into()), entries);
    assert_eq!(sweep.verdict, "As beta varied, xfetch was protected at 1 and 2.");
    assert!(
        html::comparison(&sweep, |_| Ok(history("x", 1, 0)))
            .unwrap()
            .contains(r#""values": [3.0, 1.0, 1.0]"#)
    );

    let late = Entry { value: Some("4".into()), ..entry("xfetch", &[doubted(history("x", 1, 0))]) };
    let sweep = Comparison::new(String::new(), String::new(), Some("beta".into()), vec![at(("2", 1)), late]);
    assert_eq!(sweep.verdict, "As beta varied, xfetch was protected at 2 (no verdict at 4).");
}

#[test]
fn names_stay_text_in_every_output() {
    let names = ["<script>alert(1)</script>", "=1+1"];
    let mut comparison = compare(names.map(|name| entry(name, &[history(name, 1, 0)])).into());
    (comparison.name, comparison.command) = (names[0].into(), format!("```\n{}", names[0]));
    assert!(
        !html::comparison(&comparison, |run| Ok(history(&run.folder, 1, 0)))
            .unwrap()
            .contains("<script>alert")
    );
    assert!(markdown(&comparison).lines().all(|line| !line.contains("<script>") || line.starts_with("    ")));
    assert!(csv(&comparison).unwrap().contains(",'=1+1,"));
}

#[test]
fn a_page_of_many_long_runs_stays_under_two_megabytes() {
    let mut long = history("x", 400, 80);
    long.queries.iter_mut().for_each(|query| query.error = Some("e".repeat(200)));
    let busy = |at: i64| {
        request(Stream::ALL[at as usize % 3], at, at + at % 977, Failure::ALL.get(at as usize % 11).copied())
    };
    long.requests.extend((0..59_000).step_by(7).map(busy));
    long.sort();
    let page =
        html::comparison(&compare(vec![entry("x", std::slice::from_ref(&long)); 100]), |_| Ok(long.clone()))
            .unwrap();
    assert!(page.len() < 2_000_000, "{} bytes", page.len());
}
