//! Requirements such as `origin.queries<=1`, which name a summary's fields.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::model::summary::{Outcome, Summary};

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
    match field {
        "outcome" => {
            let outcomes = Outcome::ALL.map(Outcome::name);
            let unknown = || format!("`{text}` is not an outcome: choose from {}", outcomes.join(", "));
            outcomes.contains(&text).then(|| text.into()).ok_or_else(unknown)
        }
        "name" | "scenario" | "strategy" | "verdict" | "origin.method" => Ok(text.into()),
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
