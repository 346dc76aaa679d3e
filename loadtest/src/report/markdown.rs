//! One run as Markdown, short enough for a pull request.

use super::figures::{figures, streams};
use crate::model::summary::{Checked, Summary};

pub fn render(summary: &Summary) -> String {
    let name = if summary.name.is_empty() { &summary.scenario } else { &summary.name };

    let mut parts = vec![
        format!("### {}: {}", text(name), text(&super::heading(summary))),
        text(&super::sentence(summary)),
    ];
    parts.push(streams(summary).markdown().trim_end().into());
    let rows: String = summary.required().map(row).collect();
    parts.extend((!rows.is_empty()).then(|| format!("| Required | Found | Result |\n|---|---|---|{rows}")));
    let doubts =
        summary.doubts.iter().map(|doubt| format!("Doubt: {}. Remedy: {}.", doubt.problem, doubt.remedy));
    let figures = figures(summary).into_iter().map(|(topic, facts)| format!("{topic}: {facts}"));
    let facts = doubts.chain(figures).chain(summary.notes.iter().map(|note| format!("Note: {note}")));
    parts.push(facts.map(|fact| format!("- {}", text(&fact))).collect::<Vec<_>>().join("\n"));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

fn row(term: &Checked) -> String {
    let result = if term.failed() { "**failed**" } else { term.state() };
    format!("\n| {} | {} | {result} |", text(&term.term.to_string()), text(&term.found()))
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
    use crate::model::summary::Verdict;

    #[test]
    fn foreign_text_stays_text() {
        let mut summary = Summary {
            name: "<b>\n[x](y)".into(),
            result: Verdict::Lost,
            reason: "4 ran".into(),
            terms: vec![Checked {
                term: "origin.queries<=1".parse().unwrap(),
                actual: 4.into(),
                held: false,
                proven: true,
                decides_result: true,
                required: true,
            }],
            ..Summary::default()
        };
        summary.origin.statements.push(Statement { text: "select a || b, * from t".into(), calls: 1200 });
        let page = render(&summary);
        assert!(page.starts_with("### \\<b\\> \\[x\\](y): LOST, because 4 ran\n"), "{page}");
        assert!(page.contains("| origin.queries\\<=1 | 4 | **failed** |"), "{page}");
        assert!(page.contains("1,200 × select a \\|\\| b, \\* from t"), "{page}");
    }
}
