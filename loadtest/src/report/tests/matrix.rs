//! The advice, the grid, and going on from an earlier start.

use crate::judge::{self, Status};
use crate::model::history::{Doubt, History};
use crate::model::summary::Summary;
use crate::report::example::history;
use crate::report::{html, matrix as text};
use crate::study::matrix::*;

/// `+` survived, `-` lost, `?` inconclusive, `0` not applicable.
fn run_of(sign: char) -> History {
    let mut history = if sign == '-' { history("x", 20, 80) } else { history("x", 1, 0) };
    history.doubts.extend((sign == '?').then(|| Doubt::new("the fault missed", "run it again")));
    history.untouched.extend((sign == '0').then(|| "stop-warmer".into()));
    history
}

fn summary(sign: char) -> Summary {
    judge::summarize(&run_of(sign))
}

fn matrix(rows: &[(&str, &str)]) -> Matrix {
    let cells = rows.iter().flat_map(|(scenario, signs)| {
        ["naive", "mutex", "shield"].into_iter().zip(signs.chars()).map(|(strategy, sign)| {
            let mut cell = Cell::pending(scenario, strategy);
            cell.judge(format!("{}/{strategy}-1", crate::host::folder::slug(scenario)), summary(sign));
            cell
        })
    });
    Matrix::new(String::new(), "stampede matrix".into(), cells.collect())
}

#[test]
fn the_simplest_strategy_that_survived_everything_is_advised() {
    let matrix = matrix(&[("expiry", "-++"), ("fleet", "-++")]);
    assert_eq!(matrix.advice, "Of those tried, mutex is the simplest strategy that survived both scenarios.");
    assert_eq!((matrix.record("naive"), matrix.status()), ("lost expiry and fleet".into(), Status::Held));
    assert_eq!(matrix.cells[0].reason.as_deref(), Some("requests.failed==0 (was 80)"));
    assert!(text::markdown(&matrix).contains("| fleet | ✗\u{a0}20 | ✓\u{a0}1 | ✓\u{a0}1 |\n"));
    assert!(
        html::matrix(&matrix)
            .unwrap()
            .contains(r#"<a class="lost" href=".&#x2f;fleet&#x2f;naive-1&#x2f;report.html""#)
    );
}

#[test]
fn an_inconclusive_run_is_neither_survived_nor_lost() {
    let matrix = matrix(&[("expiry", "-++"), ("fleet", "-?+")]);
    assert_eq!((matrix.recommended.as_deref(), matrix.status()), (Some("shield"), Status::Unproven));
    assert!(matrix.advice.ends_with("mutex lost nothing so far, but some runs have no verdict."));
    assert_eq!(matrix.record("mutex"), "lost nothing; no verdict on fleet");
}

#[test]
fn advice_comes_from_the_scenarios_that_apply() {
    let matrix = matrix(&[("expiry", "-++"), ("warmer-dies", "000")]);
    assert!(
        matrix
            .advice
            .ends_with("mutex is the simplest strategy that survived the scenario that could touch it.")
    );
    assert_eq!(
        (matrix.record("mutex"), matrix.status()),
        ("lost nothing; was not touched by warmer-dies".into(), Status::Held)
    );
    assert!(text::terminal(&matrix).starts_with("2 survived, 1 LOST, 3 not applicable\n"));
    assert_eq!(self::matrix(&[("warmer-dies", "000")]).recommended, None);
}

#[test]
fn where_none_survives_everything_none_is_advised() {
    let matrix = matrix(&[("a", "-++"), ("b", "--+"), ("c", "+--")]);
    assert_eq!(matrix.recommended, None);
    assert!(matrix.advice.ends_with("shield came nearest, with 2 of 3."), "{}", matrix.advice);
}

#[test]
fn a_scenario_s_name_stays_text() {
    let matrix = matrix(&[("<script>", "-?+"), ("=1+1", "-++")]);
    assert!(
        !html::matrix(&matrix).unwrap().contains("<script") && !text::markdown(&matrix).contains("<script>")
    );
    assert!(text::csv(&matrix).unwrap().contains("\n'=1+1,naive,lost,"));
}

#[test]
fn only_a_completed_run_of_the_same_recipe_is_recalled() {
    let directory = tempfile::tempdir().unwrap();
    let folder = Folder::open(directory.path()).unwrap();
    let run = |sign| {
        let name = folder.next_run(&Cell::pending("../up", "naive"));
        run_of(sign).write(&crate::host::folder::create(Some(&folder.path.join(&name)), "")?)?;
        anyhow::ensure!(sign != '!', "interrupted");
        folder.complete(&name, "pool 20")
    };
    let recall = |recipe| {
        let mut cell = Cell::pending("../up", "naive");
        folder.recall(&mut cell, recipe, &["origin.queries<=1".into()]);
        cell
    };
    assert!(run('!').is_err());
    assert_eq!(recall("pool 20").state, State::Pending);
    run('?').unwrap();
    std::fs::remove_dir_all(directory.path().join("---up/naive-1")).unwrap();
    run('-').unwrap();
    let cell = recall("pool 20");
    assert_eq!((cell.state, cell.folder.as_deref()), (State::Lost, Some("---up/naive-3")));
    assert_eq!(Status::of(&cell.summary.unwrap()), Status::RequirementFailed);
    assert_eq!(recall("pool 5").state, State::Pending);
}

#[test]
fn a_folder_in_use_or_of_other_files_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let refusal = |path: &std::path::Path| Folder::open(path).err().unwrap().to_string();
    let first = Folder::open(&directory.path().join("matrix")).unwrap();
    assert!(refusal(&first.path).contains("another matrix is running"));
    assert!(refusal(directory.path()).contains("is not empty"));
}
