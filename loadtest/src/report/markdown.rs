//! One run as Markdown, short enough for a pull request.

use super::figures::{figures, streams};
use crate::model::summary::{Checked, Summary};

pub fn render(summary: &Summary) -> String {
    let name = if summary.name.is_empty() { &summary.scenario } else { &summary.name };
    let outcome = summary.outcome.map_or("no verdict", |outcome| outcome.name());
    let mut parts = vec![format!("### {}: {outcome}", text(name)), text(&summary.verdict)];
    parts.push(streams(summary).markdown().trim_end().into());
    let rows: String = summary.requirements.iter().map(|term| row(term, summary.doubts.is_empty())).collect();
    parts.extend((!rows.is_empty()).then(|| format!("| Required | Found | Result |\n|---|---|---|{rows}")));
    let doubts =
        summary.doubts.iter().map(|doubt| format!("Doubt: {}. Remedy: {}.", doubt.problem, doubt.remedy));
    let figures = figures(summary).into_iter().map(|(topic, facts)| format!("{topic}: {facts}"));
    let facts = doubts.chain(figures).chain(summary.notes.iter().map(|note| format!("Note: {note}")));
    parts.push(facts.map(|fact| format!("- {}", text(&fact))).collect::<Vec<_>>().join("\n"));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

fn row(term: &Checked, proven: bool) -> String {
    let result = if term.held { "held" } else { "**failed**" };
    format!(
        "\n| {} | {} | {} |",
        text(&term.requirement),
        text(&term.found()),
        if proven { result } else { "unproven" }
    )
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
    use crate::model::history::Statement;
    use crate::model::summary::Outcome;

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
        assert!(page.contains("1,200 × select a \\|\\| b, \\* from t"), "{page}");
    }
}
