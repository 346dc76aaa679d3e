//! Requirements such as `origin.queries<=1`, which name a summary's fields.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::model::summary::{Outcome, Summary, Verdict};

/// The fields that follow from the terms, and so cannot be terms themselves.
pub const JUDGEMENTS: [&str; 4] = ["result", "reason", "survived", "verdict"];
const OPERATORS: [&str; 7] = ["<=", ">=", "==", "!=", "<", ">", "="];

#[derive(Clone, Debug)]
pub struct Requirement {
    pub field: String,
    pub operator: &'static str,
    pub wanted: Value,
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (at, operator) = text
            .find(['<', '>', '=', '!'])
            .and_then(|at| {
                Some((at, OPERATORS.into_iter().find(|operator| text[at..].starts_with(operator))?))
            })
            .ok_or("write a field, a comparison and a value in quotes, such as 'origin.queries<=1'")?;
        let (field, wanted) =
            (text[..at].trim(), text[at + operator.len()..].trim().trim_matches(['"', '\'']));
        let fields = fields();
        if !fields.iter().any(|known| known == field) {
            let nearest = nearest(field, fields.iter().map(String::as_str)).unwrap_or("outcome");
            return Err(format!("the summary has no field `{field}`; the nearest is `{nearest}`"));
        }
        let wanted = value(field, wanted)?;
        if !wanted.is_number() && operator.starts_with(['<', '>']) {
            return Err(format!("`{field}` is not a number: compare it with == or !="));
        }
        Ok(Self { field: field.to_owned(), operator, wanted })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wanted = self.wanted.as_str().map_or_else(|| self.wanted.to_string(), str::to_owned);
        write!(f, "{}{}{wanted}", self.field, self.operator)
    }
}

fn value(field: &str, text: &str) -> Result<Value, String> {
    let one_of = |known: &[&str]| {
        let unknown = || format!("`{text}` is no {field}: choose from {}", known.join(", "));
        known.contains(&text).then(|| text.into()).ok_or_else(unknown)
    };
    match field {
        "outcome" => one_of(&Outcome::ALL.map(Outcome::name)),
        "result" => one_of(&Verdict::ALL.map(Verdict::name)),
        "name" | "scenario" | "strategy" | "verdict" | "reason" | "origin.method" => Ok(text.into()),
        "survived" | "recovered" | "origin.exact" => {
            text.parse().map(Value::Bool).map_err(|_| format!("`{field}` is true or false, not `{text}`"))
        }
        _ => {
            text.parse().map(Value::Number).map_err(|_| format!("`{field}` is a plain number, not `{text}`"))
        }
    }
}

pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    known.max_by(|a, b| strsim::jaro_winkler(word, a).total_cmp(&strsim::jaro_winkler(word, b)))
}

/// A few of the `known` names, those most like `word` first.
pub fn most_alike(word: &str, mut known: Vec<String>) -> String {
    let likeness = |name: &String| (name.contains(word), strsim::sorensen_dice(word, name).to_bits());
    known.sort_by_cached_key(|name| (std::cmp::Reverse(likeness(name)), name.clone()));
    known.dedup();
    known.iter().take(6).map(|name| format!("`{name:.80}`")).collect::<Vec<_>>().join(", ")
}

/// Every field that holds a single value, as a dotted path.
fn fields() -> Vec<String> {
    fn walk(path: &str, value: &Value, found: &mut Vec<String>) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, value)| walk(&format!("{path}.{name}"), value, found))
            }
            Value::Array(_) => {}
            _ => found.push(path[1..].to_owned()),
        }
    }
    let mut found = Vec::new();
    walk("", &serde_json::to_value(Summary::default()).unwrap_or_default(), &mut found);
    found
}
