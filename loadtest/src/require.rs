//! Requirements such as `origin.queries<=1`, checked against a summary's fields.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::summary::{Checked, Outcome, Summary};

const OPERATORS: [&str; 7] = ["<=", ">=", "==", "!=", "<", ">", "="];

#[derive(Clone, Debug)]
pub struct Requirement {
    field: String,
    operator: &'static str,
    wanted: Value,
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

impl Requirement {
    /// What was not measured passes no requirement. Neither does a stream that sent nothing.
    fn check(&self, summary: &Value) -> Checked {
        let group = &summary[self.field.split('.').next().unwrap_or_default()];
        let idle = group["scheduled"] == 0 && !self.field.ends_with(".scheduled");
        let actual = if idle {
            Value::Null
        } else {
            self.field.split('.').fold(summary, |value, name| &value[name]).clone()
        };
        let order = match (actual.as_f64(), self.wanted.as_f64()) {
            (Some(actual), Some(wanted)) => actual.partial_cmp(&wanted),
            _ if actual.is_null() => None,
            _ => {
                Some(if actual == self.wanted { std::cmp::Ordering::Equal } else { std::cmp::Ordering::Less })
            }
        };
        let held = order.is_some_and(|order| match self.operator {
            "<=" => order.is_le(),
            ">=" => order.is_ge(),
            "<" => order.is_lt(),
            ">" => order.is_gt(),
            "!=" => order.is_ne(),
            _ => order.is_eq(),
        });
        Checked { requirement: self.to_string(), actual, held }
    }
}

/// Checks requirements as a history stores them. One that cannot be read does not hold.
pub fn check(requirements: &[String], summary: &Summary) -> Vec<Checked> {
    let summary = serde_json::to_value(summary).unwrap_or_default();
    let unreadable = |text: &String| Checked { requirement: text.clone(), actual: Value::Null, held: false };
    requirements
        .iter()
        .map(|text| {
            text.parse::<Requirement>().map_or_else(|_| unreadable(text), |parsed| parsed.check(&summary))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(requirement: &str) -> bool {
        let mut summary =
            Summary { outcome: Some(Outcome::Protected), recovered: Some(true), ..Summary::default() };
        summary.origin.queries = Some(2);
        summary.herd.scheduled = 10;
        requirement.parse::<Requirement>().unwrap();
        check(&[requirement.into()], &summary)[0].held
    }

    #[test]
    fn each_comparison_means_what_it_says() {
        for held in [
            "origin.queries<=2",
            "origin.queries >= 2",
            "origin.queries==2.0",
            "origin.queries<2.5",
            "origin.queries!=1",
        ] {
            assert!(holds(held), "{held}");
        }
        for broken in [
            "origin.queries<2",
            "origin.queries>2",
            "origin.queries=3",
            "outcome!=protected",
            "recovered==false",
        ] {
            assert!(!holds(broken), "{broken}");
        }
        assert!(
            holds("outcome=='protected'") && holds("outcome!=stampede") && holds("herd.failures.timeout==0")
        );
    }

    #[test]
    fn what_was_not_measured_passes_nothing() {
        assert!(!holds("redis.commands<=5") && !holds("redis.commands!=5"));
        assert!(holds("herd.failed==0") && !holds("bystander.failed==0") && holds("bystander.scheduled==0"));
    }

    #[test]
    fn a_mistake_is_refused_with_its_remedy() {
        for (text, remedy) in [
            ("origin.querys<=1", "nearest is `origin.queries`"),
            ("outcome==safe", "choose from protected"),
            ("outcome<stampede", "== or !="),
            ("herd.p99_ms<1s", "plain number"),
            ("herd.p99_ms<NaN", "plain number"),
            ("origin.queries", "such as"),
        ] {
            let error = text.parse::<Requirement>().unwrap_err();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
