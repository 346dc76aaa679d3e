//! An audit as Markdown and as JUnit XML.

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus};

use super::{changes, entry_lines, headline, label, map, name, worked_cure};
use crate::judge::Status;
use crate::model::cause::Cause;
use crate::model::summary::Verdict;
use crate::report::junit;
use crate::report::markdown::text;
use crate::report::sheet::Sheet;
use crate::study::audit::{Audit, ScenarioResult};

fn told(cause: &Cause) -> String {
    format!("{}. {} Cure: {}", cause.kind.name(), cause.evidence, cause.cure)
}

pub fn markdown(audit: &Audit) -> String {
    let sheet = |header: [&str; 3], rows: Vec<Vec<String>>| {
        let sheet = Sheet { header: header.map(String::from).into(), rows, first_figure: 3 };
        if sheet.rows.is_empty() { String::new() } else { sheet.markdown().trim_end().into() }
    };
    let rows = audit.results.iter().flat_map(|result| {
        let entries = entry_lines(audit, result).into_iter();
        let entries = entries.map(|line| vec![format!("↳ {}", line.ids), line.result.words(), line.reason]);
        [vec![name(audit, result), label(result), result.reason.clone()]].into_iter().chain(entries)
    });
    let causes = audit.results.iter().flat_map(|result| {
        result
            .causes
            .iter()
            .map(|cause| format!("- **{}**: {}", text(&name(audit, result)), text(&told(cause))))
    });
    let entries = audit
        .map
        .entries
        .iter()
        .map(|entry| vec![entry.id.clone(), entry.keys.join(", "), map::about(entry)]);
    let facts = audit.facts.iter().map(|(name, value)| format!("- {name}: {}", text(value)));
    let title = if audit.name.is_empty() { "Stampede audit" } else { &audit.name };
    let parts = [
        format!("### {}: {}", text(title), text(&headline(audit))),
        changes(audit).iter().map(|change| format!("- {}", text(change))).collect::<Vec<_>>().join("\n"),
        sheet(["Scenario", "Result", "What was seen"], rows.collect()),
        causes.collect::<Vec<_>>().join("\n"),
        worked_cure(audit).map(text).unwrap_or_default(),
        "What the audit found:".into(),
        sheet(["Entry", "Keys", "Its fill"], entries.collect()),
        audit
            .map
            .observations
            .iter()
            .map(|it| format!("- {}", text(&it.text)))
            .collect::<Vec<_>>()
            .join("\n"),
        facts.collect::<Vec<_>>().join("\n"),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}

/// It has a failure or an error exactly when the exit status is not 0.
pub fn junit(audit: &Audit) -> Result<String> {
    let case = |result: &ScenarioResult| {
        let name = &name(audit, result);
        let entries = entry_lines(audit, result)
            .into_iter()
            .map(|line| format!("{} {}: {}", line.ids, line.result.words(), line.reason));
        let details = entries.chain(result.causes.iter().map(told)).collect::<Vec<_>>().join("\n");
        match (audit.status_of(result), result.result) {
            (Status::Held, Verdict::Survived) => TestCase::new(name, TestCaseStatus::success()),
            (Status::Held, _) => junit::skipped(name, &format!("{}: {}", label(result), result.reason)),
            (Status::RequirementFailed, _) => {
                junit::unsuccessful(name, NonSuccessKind::Failure, &result.reason, &details)
            }
            _ => junit::unsuccessful(name, NonSuccessKind::Error, &result.reason, &label(result)),
        }
    };
    let mut cases: Vec<TestCase> = audit.results.iter().map(case).collect();
    if audit.none_applied() {
        cases.push(junit::unsuccessful("a scenario applies", NonSuccessKind::Error, &headline(audit), ""));
    }
    if audit.changes.iter().flatten().any(|change| change.fails()) {
        let changes = changes(audit).join("\n");
        cases.push(junit::unsuccessful(
            "the baseline",
            NonSuccessKind::Failure,
            "it is worse than the baseline",
            &changes,
        ));
    }
    junit::document(if audit.name.is_empty() { "audit" } else { &audit.name }, cases, &headline(audit))
}
