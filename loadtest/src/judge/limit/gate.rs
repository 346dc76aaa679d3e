//! Requirements on the limits, and the exit status. A limit that is only "at least" so much decides only what follows.

use serde_json::Value;

use crate::judge::Status;
use crate::judge::requirements::Possible;
use crate::model::limit::{Bracket, Found, Limits, Requirement};
use crate::model::term::{self, Term};

const FIELDS: [&str; 4] = ["warm_limit", "recovery_limit", "heals_below", "ratio"];

pub fn requirement(text: &str) -> Result<Term, String> {
    let (field, operator, limit) = term::split(text)
        .ok_or("write a field, a comparison and a number in quotes, such as 'recovery_limit>=400'")?;
    if !FIELDS.contains(&field) {
        return Err(format!("limit has no field `{field}`: choose from {}", FIELDS.join(", ")));
    }
    let limit = limit
        .parse()
        .map_err(|_| format!("`{field}` is a plain number, not `{limit}`: write it as in '{field}>=1'"))?;
    Ok(Term { field: field.into(), operator, limit: Value::Number(limit) })
}

/// The least and the most that it may be said to be.
fn range(bracket: &Bracket) -> (f64, f64) {
    match (bracket.held, bracket.failed) {
        (Some(held), _) if bracket.is_closed() => (held.into(), held.into()),
        (Some(held), Some(failed)) => (held.into(), f64::from(failed) - 1.0),
        (Some(held), None) => (held.into(), f64::INFINITY),
        (None, Some(failed)) => (0.0, f64::from(failed) - 1.0),
        (None, None) => (0.0, f64::INFINITY),
    }
}

pub fn check(term: &Term, found: &Found) -> Requirement {
    let warm = range(&found.warm);
    let recovery = range(&found.recovery);
    let shed_to = found.trials.iter().rfind(|trial| trial.sheds && trial.collapse.is_some());
    let (low, high) = match (term.field.as_str(), found.heals_below, shed_to) {
        ("warm_limit", ..) => warm,
        ("recovery_limit", ..) => recovery,
        ("ratio", ..) => (recovery.0 / warm.1.max(1.0), (recovery.1 / warm.0.max(1.0)).min(1.0)),
        (_, Some(rate), _) => (rate.into(), rate.into()),
        (_, None, Some(unhealed)) => (0.0, f64::from(unhealed.lowest_rate) - 1.0),
        _ if found.recovery.limit() == Some(0) => (0.0, 0.0),
        // A service that never collapsed has nothing to shed at the rates that it held.
        _ if found.recovery.failed.is_none() || found.recovery.held == found.warm.held => {
            (recovery.0, f64::INFINITY)
        }
        _ => (0.0, recovery.1),
    };
    Requirement { term: term.to_string(), held: term.decide(Possible::Between(low, high)) }
}

pub fn status(limits: &Limits) -> Status {
    let requirements = || limits.results.iter().flat_map(|found| &found.requirements);
    if requirements().any(|requirement| requirement.held == Some(false)) {
        Status::RequirementFailed
    } else if !limits.finished
        || requirements().any(|requirement| requirement.held.is_none())
        || limits.results.iter().any(|found| !found.recovery.is_known())
    {
        Status::Unproven
    } else {
        Status::Held
    }
}
