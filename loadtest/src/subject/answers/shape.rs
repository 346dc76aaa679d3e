//! What a body is like, without what rightly differs from one request to the next: values, ids, times, lengths.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use http::header::CONTENT_TYPE;
use serde_json::value::RawValue;

use crate::load::Answer;
use crate::model::history::REPEATED;
use crate::model::secrets;

const DEEPEST: usize = 5;
const MOST_FIELDS: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    status: u16,
    media_type: String,
    /// Rounded. Absent for JSON, whose size follows its lists.
    size: Option<usize>,
    /// The JSON fields that hold something, outside lists, and whether that is a list or an object.
    filled: BTreeMap<String, bool>,
    pub has_unfilled_field: bool,
    /// The JSON lists that have one object twice.
    repeating: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    Wrong(String),
    /// Wrong in its encoding, whatever the warm answers were like.
    Miscoded(String),
    /// So unlike the warm answers that it may be wrong.
    Gross(String),
}

/// What every warm answer had in common.
#[derive(Clone, Default)]
pub struct Reference {
    statuses: BTreeSet<u16>,
    media_types: BTreeSet<String>,
    sizes: BTreeSet<usize>,
    filled: Option<BTreeMap<String, bool>>,
    /// In any of them.
    repeating: BTreeSet<String>,
}

impl Shape {
    pub fn of(answer: &Answer) -> Self {
        let body = answer.body().strip_prefix("\u{feff}".as_bytes()).unwrap_or(answer.body()).trim_ascii();
        let media_type = answer.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type =
            media_type.and_then(|it| it.split(';').next()).unwrap_or_default().trim().to_lowercase();
        let mut shape = Self { status: answer.status().as_u16(), media_type, ..Self::default() };
        match serde_json::from_slice(body) {
            Ok(json) => shape.add(String::new(), json, 0),
            Err(_) => shape.size = Some(rounded(body.len())),
        }
        shape
    }

    fn add(&mut self, path: String, value: &RawValue, depth: usize) {
        let text = value.get();
        let is_container = text.starts_with(['[', '{']);
        if ["null", "\"\""].contains(&text) || is_container && text[1..text.len() - 1].trim().is_empty() {
            self.has_unfilled_field = true;
            return;
        }
        if text.starts_with('{') && depth < DEEPEST {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
            // An object whose keys are ids or dates is a list by another name.
            let fields = fields.into_iter().filter(|(name, _)| !is_like_an_id(name));
            for (name, value) in fields.take(MOST_FIELDS.saturating_sub(self.filled.len())) {
                self.add(if depth == 0 { name } else { format!("{path}.{name}") }, value, depth + 1);
            }
        }
        if text.starts_with('[') {
            let rows: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
            let mut seen = HashSet::new();
            let mut objects = rows.iter().map(|row| row.get()).filter(|row| row.starts_with('{'));
            self.repeating.extend(objects.any(|row| !seen.insert(row)).then(|| path.clone()));
        }
        self.filled.insert(path, is_container);
    }
}

fn is_like_an_id(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_digit()) || name.matches(|c: char| c.is_ascii_digit()).count() > 2
}

/// To its first four bits, so that bodies of nearly one size are of one shape.
fn rounded(size: usize) -> usize {
    let dropped = size.checked_ilog2().unwrap_or(0).saturating_sub(3);
    size >> dropped << dropped
}

impl Reference {
    pub fn add(&mut self, shape: &Shape) {
        self.statuses.insert(shape.status);
        self.media_types.insert(shape.media_type.clone());
        self.sizes.extend(shape.size);
        self.repeating.extend(shape.repeating.iter().cloned());
        self.filled
            .get_or_insert_with(|| shape.filled.clone())
            .retain(|path, _| shape.filled.contains_key(path));
    }

    /// Whether this could be the answer of a miss that was filled, and not a stand-in for one.
    pub fn could_be_a_miss(&self, shape: &Shape) -> bool {
        let mut containers = self.filled.iter().flatten().filter(|(_, is_container)| **is_container);
        containers.all(|(path, _)| shape.filled.contains_key(path))
            && !self.is_far_smaller(shape)
            && (shape.size != Some(0) || self.sizes.contains(&0))
    }

    fn is_far_smaller(&self, shape: &Shape) -> bool {
        shape.size.zip(self.sizes.first()).is_some_and(|(size, least)| 2 * size + 8 < *least)
    }

    pub fn difference(&self, shape: &Shape) -> Option<Difference> {
        let mut lacking = self.filled.as_ref()?.keys().filter(|path| !shape.filled.contains_key(*path));
        let is_far_larger =
            shape.size.zip(self.sizes.last()).is_some_and(|(size, most)| size > 4 * most + 64);
        let is_a_list = |path: &&String| self.filled.iter().any(|filled| filled.contains_key(*path));
        if let Some(path) = shape.repeating.difference(&self.repeating).find(is_a_list) {
            let list =
                if path.is_empty() { String::new() } else { format!(" in `{:.80}`", secrets::name(path)) };
            return Some(Difference::Wrong(format!("{REPEATED}{list}")));
        }
        Some(match lacking.next() {
            _ if shape.size == Some(0) && !self.sizes.contains(&0) => Difference::Wrong("were empty".into()),
            Some(path) if path.is_empty() => Difference::Wrong("held no JSON data".into()),
            Some(path) => Difference::Wrong(format!("had null or nothing in `{:.80}`", secrets::name(path))),
            None if !self.statuses.contains(&shape.status) => {
                Difference::Gross(format!("had the status {}", shape.status))
            }
            None if !self.media_types.contains(&shape.media_type) => {
                Difference::Gross(format!("were of the type `{:.80}`", shape.media_type))
            }
            None if self.is_far_smaller(shape) => Difference::Gross("were less than half as long".into()),
            None if is_far_larger => Difference::Gross("were over four times as long".into()),
            None if shape.size.is_none() && !self.sizes.is_empty() && shape.has_unfilled_field => {
                Difference::Gross("were JSON with an empty field".into())
            }
            None => return None,
        })
    }
}
