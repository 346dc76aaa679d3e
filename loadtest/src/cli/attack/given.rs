//! The flags as the user gave them, made safe to save or to print in a Job.

use std::collections::BTreeSet;
use std::convert::Infallible;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Args, Command};

use super::AttackArgs;
use crate::model::secrets::{self, HIDDEN};
use crate::study::kubernetes::Word;
use crate::subject::app::template;

/// One value of one flag.
pub struct Given {
    /// Without its dashes. A target has none.
    flag: Option<String>,
    /// The flag is written before this value, which is not so for the second of a pair.
    starts: bool,
    /// A switch has none.
    value: Option<String>,
}

/// Parses the arguments again, since only clap knows which word belongs to which flag.
pub fn read() -> Result<Vec<Given>> {
    let mut command = AttackArgs::augment_args(Command::new("attack"));
    let matches = command.try_get_matches_from_mut(std::env::args_os().skip(1))?;
    let mut given = Vec::new();
    for argument in command.get_arguments() {
        let (id, flag) = (argument.get_id().as_str(), argument.get_long());
        if !matches.ids().any(|known| known == id)
            || matches.value_source(id) != Some(ValueSource::CommandLine)
        {
            continue;
        }
        given.extend(matches.get_raw(id).into_iter().flatten().enumerate().map(|(place, value)| Given {
            flag: flag.map(str::to_owned),
            starts: flag.is_some() && (place % 2 == 0 || flag != Some("origin-metric")),
            value: argument.get_action().takes_values().then(|| value.to_string_lossy().into_owned()),
        }));
    }
    Ok(given)
}

impl Given {
    fn name(&self) -> &str {
        self.flag.as_deref().unwrap_or("url")
    }

    fn is_url(&self) -> bool {
        self.name().ends_with("url") || self.name() == "origin-metric" && self.starts
    }

    /// The names in its `{env.NAME}`s.
    fn variables(&self) -> Vec<String> {
        let text = self.value.as_deref().filter(|_| self.is_url() || self.name().ends_with("header"));
        let mut names = Vec::new();
        let Ok(_) = template::fill(text.unwrap_or_default(), |name| {
            names.extend(name.strip_prefix("env.").map(str::to_owned));
            Ok::<_, Infallible>(String::new())
        });
        names
    }

    fn shown(&self) -> Option<String> {
        let value = self.value.as_deref()?;
        Some(match self.name() {
            "header" | "metric-header" => secrets::header(value),
            "body" | "trigger" => HIDDEN.into(),
            _ if !self.is_url() || !value.contains(['@', '?', '#']) => value.into(),
            // A Sentinel's or a Cluster's password may hold a `/`, where any other URL's host would end.
            "redis-url" => secrets::reference(&without_login(value)),
            _ => secrets::reference(value),
        })
    }

    /// The words before the value, and the start of the value's own word.
    fn lead(&self) -> (Option<String>, String) {
        let flag = format!("--{}", self.name());
        match &self.value {
            _ if !self.starts => (None, String::new()),
            Some(value) if value.starts_with('-') => (None, flag + "="),
            _ => (Some(flag), String::new()),
        }
    }
}

fn without_login(url: &str) -> String {
    let end = url.find('?').unwrap_or(url.len());
    let login = url.find("://").map(|scheme| scheme + 3).zip(url[..end].rfind('@'));
    login.map_or(url.into(), |(start, end)| format!("{}{HIDDEN}{}", &url[..start], &url[end..]))
}

/// The arguments of the saved command line, which repeats the whole run rather than one shard of it.
pub fn saved(given: &[Given]) -> Vec<String> {
    let mut words = vec!["attack".to_owned()];
    for given in given.iter().filter(|given| !["out", "shard", "start-at"].contains(&given.name())) {
        let (flag, prefix) = given.lead();
        words.extend(flag.into_iter().chain(given.shown().map(|value| prefix + &value)));
    }
    words
}

/// The arguments of a Job, and the `kubectl create secret` flags for what they leave out.
pub fn for_job(given: &[Given]) -> (Vec<Word>, Vec<String>) {
    let (mut words, mut sources) = (Vec::new(), Vec::new());
    let mut variables = BTreeSet::new();
    for (place, one) in given.iter().enumerate() {
        if ["kubernetes", "image", "start-at"].contains(&one.name()) {
            continue;
        }
        let (flag, prefix) = one.lead();
        words.extend(flag.map(Word::Plain));
        let Some((value, shown)) = one.value.as_ref().zip(one.shown()) else { continue };
        let key = match given[..place].iter().filter(|earlier| earlier.flag == one.flag).count() {
            0 => one.name().to_owned(),
            earlier => format!("{}-{}", one.name(), earlier + 1),
        };
        words.push(if ["ca-cert", "body-file"].contains(&one.name()) {
            sources.push(format!("--from-file={key}={value}"));
            Word::File { prefix, key }
        } else if shown != *value {
            sources.push(format!("--from-literal={key}={shown}"));
            Word::Secret { prefix, key }
        } else {
            variables.extend(one.variables());
            Word::Plain(prefix + value)
        });
    }
    for name in variables {
        let key = format!("env.{name}");
        sources.push(format!("--from-literal={key}={HIDDEN}"));
        words.push(Word::Variable { name, key });
    }
    (words, sources)
}
