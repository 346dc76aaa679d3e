//! Checks terms against the values that a figure may really have had.

use std::cmp::Ordering;

use serde_json::Value;

use crate::model::summary::{Checked, Summary};
use crate::model::term::{Operator, Term};

pub enum Possible {
    Anything,
    OneOf(Vec<Value>),
    Between(f64, f64),
}

impl Term {
    /// A stream that sent nothing has measured nothing.
    fn actual(&self, summary: &Value) -> Value {
        let (group, name) = self.parts();
        if summary[group]["scheduled"] == 0 && name != "scheduled" {
            Value::Null
        } else {
            self.field.split('.').fold(summary, |value, name| &value[name]).clone()
        }
    }

    /// What was not measured passes no term.
    fn holds_of(&self, value: &Value) -> bool {
        let order = match (value.as_f64(), self.limit.as_f64()) {
            (Some(value), Some(wanted)) => value.partial_cmp(&wanted),
            _ if value.is_null() => None,
            _ => Some(if *value == self.limit { Ordering::Equal } else { Ordering::Less }),
        };
        order.is_some_and(|order| match self.operator {
            Operator::AtMost => order.is_le(),
            Operator::AtLeast => order.is_ge(),
            Operator::Below => order.is_lt(),
            Operator::Above => order.is_gt(),
            Operator::IsNot => order.is_ne(),
            Operator::Is => order.is_eq(),
        })
    }

    /// Whether it holds, if every possible value agrees on that.
    pub(super) fn decide(&self, possible: Possible) -> Option<bool> {
        let values = match possible {
            Possible::Anything => return None,
            Possible::OneOf(values) => values,
            // The answer can change only at the wanted value.
            Possible::Between(low, high) => {
                let turning = self.limit.as_f64().filter(|wanted| (low..=high).contains(wanted));
                [low, high.min(f64::MAX)].into_iter().chain(turning).map(Value::from).collect()
            }
        };
        let first = self.holds_of(values.first()?);
        values.iter().all(|value| self.holds_of(value) == first).then_some(first)
    }
}

/// `possible` is given the field's value in the summary.
pub fn check(term: &Term, summary: &Summary, possible: impl Fn(&Value) -> Possible) -> Checked {
    let actual = term.actual(&serde_json::to_value(summary).unwrap_or_default());
    let decided = term.decide(possible(&actual));
    let held = decided == Some(true);
    Checked {
        term: term.clone(),
        actual,
        held,
        proven: decided.is_some(),
        decides_result: false,
        required: false,
    }
}

/// Checks a term against the figure as it stands.
pub fn as_measured(term: &Term, summary: &Summary) -> Checked {
    check(term, summary, |actual| Possible::OneOf(vec![actual.clone()]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::summary::Outcome;

    fn holds(requirement: &str) -> bool {
        let mut summary =
            Summary { outcome: Some(Outcome::Protected), recovered: Some(true), ..Summary::default() };
        summary.origin.queries = Some(2);
        summary.herd.scheduled = 10;
        as_measured(&requirement.parse().unwrap(), &summary).held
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
            let error = text.parse::<Term>().unwrap_err();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
