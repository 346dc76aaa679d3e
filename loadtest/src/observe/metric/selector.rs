//! Picks series out of a page in the Prometheus text format.

use anyhow::Result;

use crate::model::error::bad_input;

/// A metric's name, and labels that a series must have. Series that match are summed.
#[derive(Debug, Default, PartialEq)]
pub struct Selector {
    pub(super) name: String,
    labels: Vec<(String, String)>,
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self> {
        let parsed = Self::split(text).filter(|(_, rest)| rest.trim().is_empty());
        let how = r#"write the name for --origin-metric as queries_total or queries_total{query="top"}"#;
        parsed.map(|(selector, _)| selector).ok_or_else(|| bad_input(how))
    }

    /// Reads a name and its labels from the start of a line, and returns the rest.
    pub(super) fn split(line: &str) -> Option<(Self, &str)> {
        let line = line.trim_start();
        let end = line.find(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c)).unwrap_or(line.len());
        let mut selector = Self { name: line[..end].into(), labels: Vec::new() };
        let mut rest = line[end..].trim_start();
        if let Some(labels) = rest.strip_prefix('{') {
            rest = labels.trim_start();
            while !rest.starts_with('}') {
                let (label, value) = rest.split_once('=')?;
                let value = value.trim_start().strip_prefix('"')?;
                let mut escaped = false;
                let close = value.find(|c| {
                    !std::mem::replace(&mut escaped, false) && {
                        escaped = c == '\\';
                        c == '"'
                    }
                })?;
                let label = Some(label.trim()).filter(|label| !label.ends_with('!'))?;
                selector.labels.push((label.into(), value[..close].into()));
                rest = value[close + 1..].trim_start_matches([',', ' ']);
            }
            rest = &rest[1..];
        }
        (end > 0).then_some((selector, rest))
    }

    pub(super) fn sum(&self, name: &str, page: &str) -> Option<f64> {
        let values = page.lines().filter(|line| line.starts_with(name)).filter_map(|line| {
            let (series, rest) = Self::split(line)?;
            let wanted = series.name == name && self.labels.iter().all(|label| series.labels.contains(label));
            rest.split_whitespace().next()?.parse::<f64>().ok().filter(|value| wanted && value.is_finite())
        });
        values.reduce(|a, b| a + b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matching_series_are_summed() {
        let page = "# TYPE q counter\nq{a=\"x\",b=\"} \\\"7\\\\\"} 2 1700000000\nq{a=\"y\",} 3e1\nq_other 100\nq{a=\"z\"} NaN\n";
        let sum = |text| Selector::parse(text).map(|selector| selector.sum(&selector.name, page)).ok();
        assert_eq!(sum("q"), Some(Some(32.0)));
        assert_eq!(sum(r#"q{a="x"}"#), Some(Some(2.0)));
        assert_eq!(sum(r#"q{a="w"}"#), Some(None));
        assert_eq!([sum("q{a=x}"), sum(r#"q{a!="x"}"#), sum("rate(q)"), sum("")], [None; 4]);
    }
}
