//! One run as Markdown, short enough for a pull request.

use crate::history::Stream;
use crate::summary::{Summary, count, duration};

pub fn render(summary: &Summary) -> String {
    let name = if summary.name.is_empty() { &summary.scenario } else { &summary.name };
    let outcome = summary.outcome.map_or("no verdict", |outcome| outcome.name());
    let mut parts = vec![format!("### {}: {outcome}", text(name)), text(&summary.verdict), streams(summary)];
    parts.push(table(&["Required", "Found", "Result"], requirements(summary)));
    let rose = summary.origin.statements.iter().map(|rose| vec![text(&rose.text), count(rose.calls, "")]);
    parts.push(table(&["Statement", "Calls"], rose.collect()));
    parts.push(facts(summary).iter().map(|fact| format!("- {}", text(fact))).collect::<Vec<_>>().join("\n"));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

fn streams(summary: &Summary) -> String {
    let rows = Stream::ALL.into_iter().filter(|stream| summary.stream(*stream).scheduled > 0).map(|stream| {
        let sent = summary.stream(stream);
        let counts = [sent.scheduled, sent.failed].map(|number| count(number, ""));
        let times = [sent.p50_ms, sent.p99_ms, sent.max_ms].map(|ms| ms.map_or("-".into(), duration));
        [stream.name().to_owned()].into_iter().chain(counts).chain(times).collect()
    });
    table(&["Stream", "Requests", "Failed", "p50", "p99", "Slowest"], rows.collect())
}

fn requirements(summary: &Summary) -> Vec<Vec<String>> {
    let rows = summary.requirements.iter().map(|term| {
        let found = if term.actual.is_null() { "not measured".into() } else { term.actual.to_string() };
        let result = match (summary.doubts.is_empty(), term.held) {
            (false, _) => "unproven",
            (true, true) => "held",
            (true, false) => "**failed**",
        };
        vec![text(&term.requirement), text(&found), result.into()]
    });
    rows.collect()
}

fn facts(summary: &Summary) -> Vec<String> {
    let doubts =
        summary.doubts.iter().map(|doubt| format!("Doubt: {}. Remedy: {}.", doubt.problem, doubt.remedy));
    let mut facts: Vec<String> = doubts.collect();
    facts.extend(summary.origin.method.iter().map(|method| format!("Counted by {method}.")));
    for (cause, failed) in summary.requests.failures.iter().filter(|(_, failed)| **failed > 0) {
        facts.push(format!("Failed by {}: {}.", cause.name().replace('_', " "), count(*failed, "")));
    }
    if summary.requests.reconnections > 0 {
        facts.push(format!(
            "{}, not counted as failures.",
            count(summary.requests.reconnections, "reconnection")
        ));
    }
    facts.extend(summary.notes.iter().map(|note| format!("Note: {note}")));
    facts
}

fn table(head: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let rows: String = rows.iter().map(|row| format!("\n| {} |", row.join(" | "))).collect();
    format!("| {} |\n|{}{rows}", head.join(" | "), "---|".repeat(head.len()))
}

/// Keeps a name or a statement from becoming markup, a link or a table cell.
pub fn text(plain: &str) -> String {
    let mut escaped = String::new();
    for character in plain.chars() {
        if "\\`*_[]<>|&~$#@".contains(character) {
            escaped.push('\\');
        }
        escaped.push(if character.is_control() { ' ' } else { character });
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Statement;
    use crate::summary::{Checked, Outcome};

    #[test]
    fn foreign_text_stays_text() {
        let mut summary = Summary {
            name: "<b>\n[x](y)".into(),
            outcome: Some(Outcome::Duplicated),
            requirements: vec![Checked {
                requirement: "origin.queries<=1".into(),
                actual: 4.into(),
                held: false,
            }],
            ..Summary::default()
        };
        summary.origin.statements.push(Statement { text: "select a || b, * from t".into(), calls: 1200 });
        let page = render(&summary);
        assert!(page.starts_with("### \\<b\\> \\[x\\](y): duplicated\n"), "{page}");
        assert!(page.contains("| origin.queries\\<=1 | 4 | **failed** |"), "{page}");
        assert!(page.contains("| select a \\|\\| b, \\* from t | 1,200 |"), "{page}");
    }
}
