//! The page of a matrix: one grid whose cells open their runs.

use anyhow::Result;
use serde_json::{Value, json};

use crate::report::matrix::{KEY, sign};
use crate::study::matrix::{Cell, Matrix, State};

pub fn matrix(matrix: &Matrix) -> Result<String> {
    let cell = |cell: &Cell| {
        let summary = cell.summary.as_ref();
        json!({
            "scenario": cell.scenario,
            "strategy": cell.strategy,
            "state": cell.state,
            "sign": sign(cell.state),
            "reason": cell.reason,
            "sentence": summary.map(crate::report::sentence),
            "queries": summary.filter(|_| cell.state.is_judged()).and_then(|summary| summary.origin.queries),
            "link": cell.folder.as_deref().map(super::link),
        })
    };
    let strategy = |name: &String| {
        let lost = matrix.cells.iter().filter(|cell| cell.strategy == *name && cell.state == State::Lost);
        json!({
            "name": name,
            "record": matrix.record(name),
            "survived": matrix.scenarios_of(name, |state| state == State::Survived).len(),
            "applying": matrix.applying(name),
            "lost": lost.map(cell).collect::<Value>(),
        })
    };
    let context = json!({
        "name": matrix.name,
        "key": KEY,
        "advice": matrix.advice,
        "command": matrix.command,
        "troubles": matrix.troubles(),
        "strategies": matrix.strategies.iter().map(strategy).collect::<Value>(),
        "rows": matrix.rows().map(|row| row.iter().map(cell).collect::<Value>()).collect::<Value>(),
    });
    super::page("matrix.html", context)
}
