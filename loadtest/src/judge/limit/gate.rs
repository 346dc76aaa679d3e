//! Requirements on the limits, and the exit status. A limit that is only "at least" so much decides only what follows.

use serde_json::Value;

use crate::judge::Status;
use crate::judge::requirements::Possible;
use crate::model::limit::{Found, Limits, Requirement};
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

pub fn check(term: &Term, found: &Found) -> Requirement {
    let (least, most) = match term.field.as_str() {
        "warm_limit" => found.warm.range(),
        "recovery_limit" => found.recovery.range(),
        "ratio" => found.ratio_range(),
        _ => healing_range(found),
    };
    Requirement { term: term.to_string(), held: term.decide(Possible::Between(least, most)) }
}

fn healing_range(found: &Found) -> (f64, f64) {
    let (least_recovery, most_recovery) = found.recovery.range();
    match (found.heals_below, found.shed_collapse()) {
        (Some(rate), _) => (rate.into(), rate.into()),
        (None, Some(unhealed)) => (0.0, f64::from(unhealed.lowest_rate) - 1.0),
        // A service that never collapsed has nothing to shed at the rates that it held.
        (None, None) if found.recovers_from_all_it_holds() => (least_recovery, f64::INFINITY),
        (None, None) => (0.0, most_recovery),
    }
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
