//! Checks requirements and terms against a summary.

use serde_json::Value;

use crate::model::requirement::Requirement;
use crate::model::summary::{Checked, Summary};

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
    use crate::model::summary::Outcome;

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
