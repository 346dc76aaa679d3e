//! `stampede.toml`: the audit's flags as TOML, and the sign-in. Each key becomes a flag that comes before
//! the command line's, so there is one definition of each, and the command line wins.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::AuditArgs;
use crate::model::error::bad_input;
use crate::model::names::nearest;
use crate::model::scenario::read_toml;
use crate::model::secrets::{self, HIDDEN};
use crate::subject::app::SignIn;

const FILE: &str = "stampede.toml";
const FORMAT: &str = "1";

pub struct Settings {
    pub args: AuditArgs,
    pub sign_in: Option<SignIn>,
    /// The arguments that repeat the audit, without what could be a secret.
    pub saved: Vec<String>,
}

#[derive(Default)]
struct File {
    flags: Vec<String>,
    scenarios: Vec<String>,
    sign_in: Option<SignIn>,
}

fn command() -> Command {
    AuditArgs::augment_args(Command::new("audit")).no_binary_name(true)
}

pub fn read(given: &AuditArgs) -> Result<Settings> {
    let path = given.settings.as_deref().or(Some(Path::new(FILE)).filter(|path| path.exists()));
    let file = path.map(|path| {
        let name = path.display().to_string();
        parse(&read_toml(&name, "a settings file")?).map_err(|why| format!("{name}{why}"))
    });
    let file = file.transpose().map_err(bad_input)?.unwrap_or_default();
    let words = file.flags.into_iter().map(OsString::from).chain(std::env::args_os().skip(2));
    let matches = command().try_get_matches_from(words).map_err(bad_input)?;
    let mut args = AuditArgs::from_arg_matches(&matches)?;
    args.names_others = !args.scenarios.is_empty() && !file.scenarios.is_empty();
    if args.scenarios.is_empty() {
        args.scenarios = file.scenarios;
    }
    Ok(Settings { saved: saved(&args, &matches), args, sign_in: file.sign_in })
}

/// No error quotes the file, which may hold a token.
fn parse(text: &str) -> Result<File, String> {
    let at = |offset: usize, why: &str| {
        format!(", line {}: {why}", 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count())
    };
    let table = DeTable::parse(text)
        .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
    let mut file = File::default();
    let mut entries: Vec<_> = table.into_inner().into_iter().collect();
    // A later format may have keys that this one does not know.
    entries.sort_by_key(|(key, _)| (key.get_ref() != "format", key.span().start));
    for (key, value) in entries {
        let (name, offset) = (key.get_ref().replace('_', "-"), key.span().start);
        let here = |why: String| at(offset, &format!("`{}`: {why}", key.get_ref().escape_debug()));
        match name.as_str() {
            "format" if words(&value).map_err(here)? == [FORMAT] => {}
            "format" => return Err(here(format!("this stampede reads format {FORMAT}: upgrade stampede"))),
            "scenarios" => file.scenarios = words(&value).map_err(here)?,
            "sign-in" => {
                let sign_in = SignIn::deserialize(ValueDeserializer::from(value)).map_err(|error| {
                    // serde quotes a value of the wrong type.
                    let why = error.message().split_once(", expected").filter(|(what, _)| what.contains('"'));
                    let why = why.map_or(error.message().into(), |(_, wanted)| format!("expected{wanted}"));
                    at(error.span().map_or(offset, |span| span.start), &format!("`sign_in`: {why}"))
                });
                file.sign_in = Some(sign_in?);
            }
            _ => file.flags.extend(flags(&name, &value).map_err(here)?),
        }
    }
    Ok(file)
}

fn flags(name: &str, value: &Spanned<DeValue>) -> Result<Vec<String>, String> {
    let command = command();
    let known =
        || command.get_arguments().filter(|flag| flag.get_long().is_some_and(|long| long != "settings"));
    let Some(flag) = known().find(|flag| flag.get_long() == Some(name)) else {
        let names = known().filter_map(|flag| flag.get_long()).chain(["scenarios", "sign_in"]);
        return Err(format!(
            "there is no such setting; did you mean `{}`?",
            nearest(name, names).unwrap_or_default()
        ));
    };
    let words = words(value)?;
    let flags: Vec<String> = match (flag.get_action(), value.get_ref()) {
        (ArgAction::SetTrue, DeValue::Boolean(on)) => on.then(|| format!("--{name}")).into_iter().collect(),
        (ArgAction::SetTrue, _) => return Err("write true or false".into()),
        (ArgAction::Set, DeValue::Array(_) | DeValue::Table(_)) => return Err("it takes one value".into()),
        (_, DeValue::Table(_)) if name != "env" => return Err("write a list, such as [\"a\", \"b\"]".into()),
        _ => words.iter().map(|word| format!("--{name}={word}")).collect(),
    };
    match command.clone().try_get_matches_from(&flags) {
        Ok(_) => Ok(flags),
        Err(error) => {
            let said = error.to_string();
            let said = said.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            Err(said.split_whitespace().collect::<Vec<_>>().join(" "))
        }
    }
}

/// A value as the words of a flag. A table gives `NAME=VALUE` pairs.
fn words(value: &Spanned<DeValue>) -> Result<Vec<String>, String> {
    let word = |value: &DeValue| match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(on) => Ok(on.to_string()),
        _ => Err("write text in quotes, or a number".to_owned()),
    };
    match value.get_ref() {
        DeValue::Array(items) => items.iter().map(|item| word(item.get_ref())).collect(),
        DeValue::Table(pairs) => pairs
            .iter()
            .map(|(name, value)| Ok(format!("{}={}", name.get_ref(), word(value.get_ref())?)))
            .collect(),
        single => Ok(vec![word(single)?]),
    }
}

/// Nobody can tell a token from other text, so every place that could hold one is hidden.
fn saved(args: &AuditArgs, matches: &ArgMatches) -> Vec<String> {
    let mut words: Vec<String> =
        ["audit".to_owned()].into_iter().chain(args.scenarios.iter().cloned()).collect();
    for flag in command().get_arguments() {
        let (id, Some(name)) = (flag.get_id().as_str(), flag.get_long()) else { continue };
        if name == "out" || matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        for value in matches.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()) {
            let up_to = |mark| value.split_once(mark).map(|(before, _)| format!("{before}{mark}{HIDDEN}"));
            let shown = match name {
                "start" | "setup" | "body" | "write-body" => HIDDEN.into(),
                "header" => secrets::header(&value),
                "env" => up_to('=').unwrap_or(HIDDEN.into()),
                "path" | "health" | "write" => up_to('?').unwrap_or(value.into()),
                _ => value.into(),
            };
            match flag.get_action() {
                ArgAction::SetTrue => words.push(format!("--{name}")),
                _ if shown.starts_with('-') => words.push(format!("--{name}={shown}")),
                _ => words.extend([format!("--{name}"), shown]),
            }
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_become_flags_however_the_file_was_saved() {
        let text = "format = 1\nquery_time = '1s'\nusers = 1_000\njson = true\naccept = ['a', 'b']\n\
            scenarios = ['expiry']\n[env]\nDB_PORT = '{pg_port}'\n";
        let flags = [
            "--query-time=1s",
            "--users=1000",
            "--json",
            "--accept=a",
            "--accept=b",
            "--env=DB_PORT={pg_port}",
        ];
        for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n").replace("y_t", "y-t"))]
        {
            let file = parse(&text).unwrap();
            assert_eq!(
                (file.flags, file.scenarios),
                (flags.map(String::from).into(), vec!["expiry".to_owned()])
            );
        }
    }

    #[test]
    fn a_mistake_names_its_line_and_quotes_no_secret() {
        let mistakes = [
            ("path = '/'\nstrat = 'x'", ", line 2: `strat`: there is no such setting; did you mean `start`?"),
            (
                "\nslo = 3",
                ", line 2: `slo`: invalid value '3' for '--slo <TIME>': write a number and its unit",
            ),
            ("start = ['a', 'hunter2']", ", line 1: `start`: it takes one value"),
            ("new = 1\nformat = 2", ", line 2: `format`: this stampede reads format 1"),
            ("header = 'Authorization: hunter2", ", line 1: "),
            ("[[sign_in.step]]\nrequest = 'GET /'\nform = 'hunter2'", ", line 3: `sign_in`: expected a map"),
        ];
        for (text, expected) in mistakes {
            let said = parse(text).err().unwrap();
            assert!(said.starts_with(expected) && !said.contains("hunter2"), "{said}");
        }
    }
}
