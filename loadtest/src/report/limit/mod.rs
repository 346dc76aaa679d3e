//! What `limit` found, for a terminal, a pull request, a CI system and its own folder.

mod words;

use std::path::Path;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus};

pub use words::{CAVEAT, details, outcome, sentence};

use super::sheet::Sheet;
use super::{html, junit, markdown};
use crate::host::folder;
use crate::model::limit::{FILE, Found, Limits, Requirement};

const UNFINISHED: &str = "The search was stopped before its end.";

pub fn save(path: &Path, limits: &Limits) -> Result<()> {
    folder::write(&path.join(FILE), &(serde_json::to_string_pretty(limits)? + "\n"))?;
    folder::write(&path.join(folder::REPORT), &html::limit(limits)?)
}

pub fn sheet(limits: &Limits) -> Sheet {
    let row = |found: &Found| {
        let limits = [&found.warm, &found.recovery].map(words::limit);
        [[found.subject.clone()].as_slice(), &limits, &[words::heals_below(found)]].concat()
    };
    Sheet {
        header: ["", "holds warm", "recovers from", "heals below"].map(String::from).into(),
        rows: limits.results.iter().map(row).collect(),
        first_figure: 1,
    }
}

pub fn verdict(requirement: &Requirement) -> &'static str {
    match requirement.held {
        Some(true) => "held",
        Some(false) => "FAILED",
        None => "unproven",
    }
}

fn remarks(limits: &Limits, found: &Found) -> Vec<String> {
    let requirements = found.requirements.iter().map(|it| format!("Required {}: {}.", it.term, verdict(it)));
    details(limits, found).into_iter().chain(requirements).collect()
}

fn closing(limits: &Limits) -> String {
    if limits.finished { CAVEAT.into() } else { format!("{UNFINISHED} {CAVEAT}") }
}

pub fn terminal(limits: &Limits) -> String {
    let paragraph = |found: &Found| {
        let remarks: String = remarks(limits, found).iter().map(|remark| format!("  {remark}\n")).collect();
        format!("{}\n{remarks}\n", sentence(limits, found))
    };
    let paragraphs: String = limits.results.iter().map(paragraph).collect();
    format!("{}\n\n{paragraphs}{}", sheet(limits).terminal(), closing(limits))
}

pub fn markdown(limits: &Limits) -> String {
    let paragraph = |found: &Found| {
        let remarks: String =
            remarks(limits, found).iter().map(|it| format!("- {}\n", markdown::text(it))).collect();
        format!("{}\n\n{remarks}\n", markdown::text(&sentence(limits, found)))
    };
    let name =
        if limits.name.is_empty() { String::new() } else { format!(": {}", markdown::text(&limits.name)) };
    let paragraphs: String = limits.results.iter().map(paragraph).collect();
    format!("### stampede limit{name}\n\n{}\n{paragraphs}{}\n", sheet(limits).markdown(), closing(limits))
}

/// It fails exactly when the exit status does.
pub fn junit(limits: &Limits) -> Result<String> {
    let mut cases = Vec::new();
    for found in &limits.results {
        let said = sentence(limits, found);
        let case = |name: &str, held| {
            let name = format!("{}: {name}", found.subject);
            match held {
                Some(true) => TestCase::new(name, TestCaseStatus::success()),
                Some(false) => junit::unsuccessful(
                    &name,
                    NonSuccessKind::Failure,
                    &said,
                    &details(limits, found).join("\n"),
                ),
                None => {
                    junit::unsuccessful(&name, NonSuccessKind::Error, "the trials did not decide it", &said)
                }
            }
        };
        cases.push(case(
            "the search is conclusive",
            (limits.finished && found.recovery.is_known()).then_some(true),
        ));
        cases.extend(found.requirements.iter().map(|requirement| case(&requirement.term, requirement.held)));
    }
    let sentences: Vec<String> = limits.results.iter().map(|found| sentence(limits, found)).collect();
    junit::document(if limits.name.is_empty() { "limit" } else { &limits.name }, cases, &sentences.join("\n"))
}
