//! What the pages hold.

use super::*;
use crate::judge;
use crate::model::history::{Fault, History, Stream};
use crate::report::example::{history, query, request};

fn report(history: &History) -> String {
    render(history, &judge::summarize(history)).unwrap()
}

#[test]
fn a_report_opens_with_its_verdict_and_five_numbers() {
    let page = report(&history("naive", 20, 80));
    assert!(page.contains("<h1>Lost, because 80 of 300 requests failed.</h1>"));
    let values = page.split("class=\"value\">").skip(1).map(|rest| rest.split('<').next().unwrap());
    assert_eq!(values.collect::<Vec<_>>(), ["20", "80", "3.0 s", "20 of 20", "3.1 s"]);
    for said in
        ["Found: 20 queries for the hot key ran at once", "requests.failed==0", "run --strategy naive"]
    {
        assert!(page.contains(said), "{said}");
    }
}

#[test]
fn a_history_of_nothing_still_has_a_page_that_says_why() {
    let page = report(&History::default());
    assert!(page.contains("Do not rely on these numbers") && page.contains("let it run to its end"));
}

#[test]
fn a_long_and_troubled_history_stays_under_two_megabytes() {
    let mut history = history("naive", 20, 80);
    for at in (0..3_600_000).step_by(100) {
        let cause = crate::model::history::Failure::ALL.get(at as usize / 100 % 9).copied();
        history.requests.push(request(Stream::ALL[at as usize / 100 % 4], at, at + at % 977, cause));
        history.queries.push(query(at, at + 250));
        history.queries.last_mut().unwrap().error = Some("<".repeat(500));
        history.notes.push(format!("note {at}, which is about as long as notes usually are"));
        history.faults.push(Fault {
            at: at * 1000,
            kind: "kill".into(),
            label: "killed".into(),
            repair: false,
        });
    }
    history.sort();
    let page = report(&history);
    assert!(page.len() < 2_000_000, "{} bytes", page.len());
    assert!(page.contains("35,960 more are in the history"));
}
