//! One run as JUnit XML: a test for each requirement. It fails exactly when the exit status does.

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::model::summary::{Checked, Summary, Verdict};

const CONCLUSIVE: &str = "the run is conclusive";

pub fn render(summary: &Summary) -> Result<String> {
    let doubts: Vec<String> =
        summary.doubts.iter().map(|doubt| format!("{}: {}", doubt.problem, doubt.remedy)).collect();
    let heading = super::heading(summary);
    let sentence = super::sentence(summary);
    let mut cases = vec![match summary.result {
        Verdict::Inconclusive => {
            unsuccessful(CONCLUSIVE, NonSuccessKind::Error, &heading, &doubts.join("\n"))
        }
        Verdict::NotApplicable => skipped(CONCLUSIVE, &heading),
        // A loss that no requirement forbids fails no build, but it must not look like a pass.
        Verdict::Lost if !summary.required().any(Checked::failed) => skipped(CONCLUSIVE, &heading),
        _ => TestCase::new(CONCLUSIVE, TestCaseStatus::success()),
    }];
    cases.extend(summary.required().map(|term| {
        let name = &term.term.to_string();
        let found = format!("{heading}; found: {}", term.found());
        match (term.proven, summary.result) {
            _ if term.failed() => unsuccessful(name, NonSuccessKind::Failure, &found, &sentence),
            // A requirement that held in a run that proves nothing is no pass.
            (_, Verdict::Inconclusive) => skipped(name, "the run is inconclusive"),
            (false, _) => unsuccessful(
                name,
                NonSuccessKind::Error,
                "the run did not decide it",
                &summary.notes.join("\n"),
            ),
            (true, _) => TestCase::new(name, TestCaseStatus::success()),
        }
    }));
    let name = if summary.name.is_empty() { &summary.scenario } else { &summary.name };
    document(name, cases, &format!("{heading}\n{sentence}"))
}

/// What stands in the file until the run ends, so that an earlier pass cannot be taken for this run's.
pub fn unfinished() -> Result<String> {
    let case =
        unsuccessful(CONCLUSIVE, NonSuccessKind::Error, "the run did not finish", "see its error output");
    document("attack", vec![case], "")
}

pub(super) fn skipped(name: &str, message: &str) -> TestCase {
    let mut status = TestCaseStatus::skipped();
    status.set_message(message);
    TestCase::new(name, status)
}

pub(super) fn unsuccessful(name: &str, kind: NonSuccessKind, message: &str, description: &str) -> TestCase {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(message).set_description(description);
    TestCase::new(name, status)
}

pub(super) fn document(name: &str, mut cases: Vec<TestCase>, output: &str) -> Result<String> {
    for case in &mut cases {
        case.set_classname(name);
    }
    let mut suite = TestSuite::new(name);
    suite.add_properties(output.lines().next().map(|heading| ("result", heading)));
    suite.add_test_cases(cases).set_system_out(output);
    let mut report = Report::new("stampede");
    report.add_test_suite(suite);
    Ok(report.to_string()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::history::Doubt;

    #[test]
    fn requirements_are_tests_and_an_inconclusive_run_passes_none() {
        let term = |text: &str, held| Checked {
            term: text.parse().unwrap(),
            actual: 4.into(),
            held,
            proven: true,
            decides_result: true,
            required: true,
        };
        let mut summary = Summary {
            name: "<a> & b".into(),
            result: Verdict::Lost,
            terms: vec![term("origin.queries<=1", false), term("origin.queries<=9", true)],
            ..Summary::default()
        };
        let xml = render(&summary).unwrap();
        for part in [
            r#"tests="3""#,
            r#"failures="1""#,
            r#"errors="0""#,
            "found: 4",
            "LOST, because",
            "&lt;a&gt; &amp; b",
        ] {
            assert!(xml.contains(part), "{part} in {xml}");
        }
        (summary.result, summary.terms[0].proven) = (Verdict::Inconclusive, false);
        summary.doubts.push(Doubt::new("no query matched", "check --match"));
        let xml = render(&summary).unwrap();
        assert!(xml.contains(r#"errors="1""#) && xml.contains("check --match"), "{xml}");
        assert_eq!(xml.matches("<skipped").count(), 2);
    }
}
