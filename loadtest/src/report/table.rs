//! The closing table of one run.

use super::figures::{figures, streams};
use crate::model::summary::{Checked, Summary};

pub fn render(summary: &Summary) -> String {
    let title = [Some(&summary.scenario), summary.strategy.as_ref()].into_iter().flatten();
    let title = title.map(String::as_str).collect::<Vec<_>>().join(", ");

    let figures: Vec<_> =
        figures(summary).iter().map(|(topic, facts)| format!(" {topic:<15} {facts}")).collect();
    let mut parts = vec![
        format!("{title}: {}", super::heading(summary)),
        streams(summary).terminal(),
        figures.join("\n"),
    ];
    for violation in &summary.violations {
        let events =
            violation.evidence.iter().map(|e| format!("\n  {:>9.3} s  {}", e.at_ms / 1000.0, e.event));
        parts.push(format!("Found: {}{}", violation.claim, events.collect::<String>()));
    }
    parts.push(terms("To survive", super::own_terms(summary)));
    parts.push(terms("Required", summary.required().collect()));
    parts.extend(summary.notes.iter().map(|note| format!("Note: {note}")));
    parts.extend(
        summary.doubts.iter().map(|doubt| format!("Doubt: {}.\n  Remedy: {}.", doubt.problem, doubt.remedy)),
    );
    parts.push(super::sentence(summary));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn terms(title: &str, terms: Vec<&Checked>) -> String {
    let line = |term: &Checked| {
        let result = if term.failed() { "FAILED" } else { term.state() };
        format!("\n  {result:<6}  {} ({})", term.term, term.found())
    };
    if terms.is_empty() {
        String::new()
    } else {
        format!("{title}:{}", terms.into_iter().map(line).collect::<String>())
    }
}
