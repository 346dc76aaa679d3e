//! Terms such as `origin.queries<=1`: a field of the summary, a comparison and a limit. They are stored as text.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::history::Stream;
use super::summary::{Outcome, Summary, Verdict};
use super::{named, names};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Term {
    /// A dotted path in the summary.
    pub field: String,
    pub operator: Operator,
    pub limit: Value,
}

named! {
    pub enum Operator {
        AtMost = "<=",
        AtLeast = ">=",
        Is = "==",
        IsNot = "!=",
        Below = "<",
        Above = ">",
    }
}

/// What a term's field measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// It follows from the terms, and so cannot decide the result.
    Judgement,
    Outcome,
    Recovered,
    RecoveryTime,
    Queries,
    PeakQueries,
    Freshness,
    Failures,
    Retries,
    Latency,
    Successes,
    Other,
}

impl Term {
    pub fn all(stored: &[String]) -> impl Iterator<Item = Self> {
        stored.iter().cloned().map(Self::from)
    }

    /// The two parts of `herd.failures.timeout` are `herd` and `failures.timeout`.
    pub fn parts(&self) -> (&str, &str) {
        self.field.split_once('.').unwrap_or(("", &self.field))
    }

    pub fn measure(&self) -> Measure {
        let is_stream = |group| group == "requests" || Stream::ALL.map(Stream::name).contains(&group);
        match self.field.split('.').collect::<Vec<_>>()[..] {
            ["result" | "reason"] => Measure::Judgement,
            ["outcome"] => Measure::Outcome,
            ["recovered"] => Measure::Recovered,
            ["recovery_ms"] => Measure::RecoveryTime,
            ["origin", "queries"] => Measure::Queries,
            ["origin", "peak_concurrent" | "peak_per_key" | "peak_per_second"] => Measure::PeakQueries,
            ["freshness", _] => Measure::Freshness,
            [group, "failed" | "failures", ..] if is_stream(group) => Measure::Failures,
            [_, "retries" | "amplification"] => Measure::Retries,
            [_, "ok" | "hit_rate"] => Measure::Successes,
            [group, _] if is_stream(group) && self.is_time() => Measure::Latency,
            _ => Measure::Other,
        }
    }

    pub fn is_time(&self) -> bool {
        self.field.ends_with("_ms")
    }

    /// The limit, if only too much breaks the term.
    pub fn ceiling(&self) -> Option<f64> {
        let limit = self.limit.as_f64()?;
        let is_zero = self.operator == Operator::Is && limit == 0.0;
        (is_zero || matches!(self.operator, Operator::AtMost | Operator::Below)).then_some(limit)
    }
}

/// The field, the comparison and the value.
pub fn split(text: &str) -> Option<(&str, Operator, &str)> {
    let (field, rest) = text.split_at(text.find(['<', '>', '=', '!'])?);
    let mut spellings = Operator::ALL.map(|it| (it, it.name())).into_iter().chain([(Operator::Is, "=")]);
    let (operator, limit) = spellings.find_map(|(it, name)| Some((it, rest.strip_prefix(name)?)))?;
    Some((field.trim(), operator, limit.trim().trim_matches(['"', '\''])))
}

/// Rewrites the stored terms that name what summaries of format 1 had, and those of format 2 lack.
pub fn migrate(stored: &mut [String]) {
    for text in stored {
        let Some((field, operator @ (Operator::Is | Operator::IsNot), limit)) = split(text) else { continue };
        let wants_true = (limit == "true") == (operator == Operator::Is);
        *text = match (field, limit) {
            ("survived", "true" | "false") => {
                if wants_true { "result==survived" } else { "result==lost" }.into()
            }
            ("origin.exact", "true" | "false") => {
                if wants_true { "origin.at_most>=0" } else { "origin.at_least>=0" }.into()
            }
            ("outcome", "inconclusive") => format!("result{}{limit}", operator.name()),
            ("verdict", _) => format!("reason{}{limit}", operator.name()),
            _ => continue,
        };
    }
}

/// The same for terms of survival, which cannot be about the result. No inconclusive run survives anyway.
pub fn migrate_survival(stored: &mut Vec<String>) {
    migrate(stored);
    stored.retain(|text| text != "result!=inconclusive");
}

impl FromStr for Term {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (field, operator, limit) = split(text)
            .ok_or("write a field, a comparison and a value in quotes, such as 'origin.queries<=1'")?;
        let fields = fields();
        if !fields.iter().any(|known| known == field) {
            let nearest = names::nearest(field, fields.iter().map(String::as_str)).unwrap_or("outcome");
            return Err(format!("the summary has no field `{field}`; the nearest is `{nearest}`"));
        }
        let limit = value(field, limit)?;
        if !limit.is_number() && !matches!(operator, Operator::Is | Operator::IsNot) {
            return Err(format!("`{field}` is not a number: compare it with == or !="));
        }
        Ok(Self { field: field.to_owned(), operator, limit })
    }
}

/// A later release may have stored a term that is unknown here. It is kept whole, as a field that was not measured.
impl From<String> for Term {
    fn from(text: String) -> Self {
        text.parse().unwrap_or(Self { field: text, operator: Operator::Is, limit: Value::Null })
    }
}

impl From<Term> for String {
    fn from(term: Term) -> Self {
        term.to_string()
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.limit {
            Value::Null => f.write_str(&self.field),
            Value::String(word) => write!(f, "{}{}{word}", self.field, self.operator.name()),
            limit => write!(f, "{}{}{limit}", self.field, self.operator.name()),
        }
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
        "name" | "scenario" | "strategy" | "reason" | "origin.method" => Ok(text.into()),
        "recovered" => {
            text.parse().map(Value::Bool).map_err(|_| format!("`{field}` is true or false, not `{text}`"))
        }
        _ => {
            text.parse().map(Value::Number).map_err(|_| format!("`{field}` is a plain number, not `{text}`"))
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_on_a_removed_field_is_refused_when_typed_and_rewritten_when_stored() {
        for (old, new) in [
            ("survived == true", "result==survived"),
            ("survived!=false", "result==survived"),
            ("survived=false", "result==lost"),
            ("outcome!='inconclusive'", "result!=inconclusive"),
            ("verdict!=x", "reason!=x"),
            ("origin.exact==true", "origin.at_most>=0"),
            ("origin.exact==false", "origin.at_least>=0"),
        ] {
            assert!(old.parse::<Term>().is_err(), "{old}");
            let mut stored = [old.to_owned(), "outcome==protected".into()];
            migrate(&mut stored);
            assert_eq!(stored, [new, "outcome==protected"]);
            assert_eq!(new.parse::<Term>().unwrap().to_string(), new);
        }
    }

    #[test]
    fn an_unknown_stored_term_keeps_its_text() {
        assert_eq!(Term::from("map.entries<=3".to_owned()).to_string(), "map.entries<=3");
    }
}
