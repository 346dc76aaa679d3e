//! Reads a scenario from its text. A mistake names the file, the line and the field.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::{Scenario, built_in};
use crate::model::error::bad_input;
use crate::model::names::nearest;
use crate::model::term;

pub const FORMAT: u32 = 1;
const LARGEST: u64 = 256 * 1024;

/// A scenario's text, and what the user called it: a built-in name, or a path.
#[derive(Clone, Debug)]
pub struct ScenarioFile {
    pub label: String,
    pub text: String,
}

impl ScenarioFile {
    pub fn find(label: &str) -> Result<Self> {
        let text = match built_in::text_of(label) {
            Some(text) => text.to_owned(),
            None => read(label).map_err(bad_input)?,
        };
        Ok(Self { label: label.into(), text })
    }

    pub fn parse(&self) -> Result<Scenario> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let at = error.span().map(|span| span.start);
            self.mistake(at, error.message())
        })?;
        let root = DeValue::Table(table.get_ref().clone());
        let format =
            root.get("format").and_then(|format| format.get_ref().as_integer()?.as_str().parse().ok());
        if let Some(format) = format.filter(|format: &u64| *format != u64::from(FORMAT)) {
            let why =
                format!("`format`: this stampede reads format {FORMAT}, not {format}: upgrade stampede");
            return Err(self.mistake(locate(&root, "format"), &why));
        }
        let mut scenario: Scenario = serde_path_to_error::deserialize(toml::Deserializer::from(table))
            .map_err(|error| {
                let field = error.path().to_string();
                let error = error.into_inner();
                let at = error.span().map(|span| span.start).or_else(|| locate(&root, &field));
                self.mistake(at, &format!("`{field}`: {}", explain(error.message())))
            })?;
        term::migrate_survival(&mut scenario.judge.survive);
        term::migrate(&mut scenario.judge.premise);
        if let Some(audit) = &mut scenario.audit {
            term::migrate_survival(&mut audit.survive);
            term::migrate(audit.premise.as_deref_mut().unwrap_or_default());
        }
        scenario
            .check()
            .map_err(|problem| self.mistake(locate(&root, &problem.field), &problem.to_string()))?;
        if scenario.name.is_empty() {
            scenario.name = Path::new(&self.label).file_stem().unwrap_or_default().to_string_lossy().into();
        }
        Ok(scenario)
    }

    /// The same scenario with its `[small]` table laid over it. One that has none stays as it is.
    pub fn small(&self) -> Result<Self> {
        let Some(small) = self.parse()?.small else { return Ok(self.clone()) };
        let mut whole: Table = self.text.parse()?;
        whole.remove("small");
        overlay(&mut whole, small);
        let file = Self { label: self.label.clone(), text: whole.to_string() };
        file.parse().context("its [small] table cannot be used")?;
        Ok(file)
    }

    fn mistake(&self, at: Option<usize>, why: &str) -> anyhow::Error {
        let line = at.map(|at| 1 + self.text.bytes().take(at).filter(|byte| *byte == b'\n').count());
        let line = line.map_or(String::new(), |line| format!(", line {line}"));
        bad_input(format!("{}{line}: {why}", self.label))
    }
}

/// A table changes only the fields that it names. Any other value, a list too, is replaced whole.
fn overlay(under: &mut Table, over: Table) {
    for (name, value) in over {
        match (under.get_mut(&name), value) {
            (Some(Value::Table(under)), Value::Table(over)) => overlay(under, over),
            (_, value) => drop(under.insert(name, value)),
        }
    }
}

fn read(path: &str) -> Result<String, String> {
    if !path.contains(['/', '.']) && !Path::new(path).exists() {
        let names = built_in::names().join(", ");
        return Err(format!("there is no scenario `{path}`: give a file, or one of {names}"));
    }
    read_toml(path, "a scenario")
}

/// `kind` says what the file is, for an error.
pub fn read_toml(path: &str, kind: &str) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read {path}: {error}"))?;
    if bytes.len() as u64 > LARGEST {
        return Err(format!("{path} is over {} KiB, the limit for {kind}", LARGEST / 1024));
    }
    String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| format!("{path} is not UTF-8, which TOML requires: save it as UTF-8"))
}

/// Where the value at a path such as `fault[1].at` begins, or else the nearest table around it.
fn locate(root: &DeValue, field: &str) -> Option<usize> {
    let mut value = root;
    let mut at = None;
    for step in field.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
        let inner = step.parse::<usize>().map_or_else(|_| value.get(step), |index| value.get(index));
        let Some(inner) = inner else { break };
        (value, at) = (inner.get_ref(), Some(inner.span().start));
    }
    at
}

/// serde lists every name that it would have taken, each between backquotes after the unknown one.
fn explain(message: &str) -> String {
    if message.ends_with("expected a duration") {
        return "write a number and its unit in quotes, such as \"500ms\" or \"10s\"".into();
    }
    let mut names = message.split('`').skip(1).step_by(2);
    let unknown = names.next().filter(|_| message.starts_with("unknown "));
    match unknown.and_then(|unknown| nearest(unknown, names)) {
        Some(nearest) if message.starts_with("unknown field") => {
            format!("there is no such field; did you mean `{nearest}`?")
        }
        Some(nearest) => format!("{message}; did you mean `{nearest}`?"),
        None => message.into(),
    }
}
