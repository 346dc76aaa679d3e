//! The command line that a report shows. Nobody can tell a token from other text, so every place that could
//! hold one is hidden.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory};

use super::Cli;
use crate::model::secrets::{self, HIDDEN};

/// Whoever repeats a command runs all of it, chooses where its results go, and is asked again.
const NOT_REPEATED: [&str; 5] = ["shard", "start-at", "out", "prometheus-url", "yes"];

/// One value of one flag, or an argument without a flag.
#[derive(Clone)]
pub struct Given {
    /// The flag without its dashes, or what the argument is, such as `url`.
    pub name: String,
    /// False for an argument, and for the second value of a pair.
    follows_flag: bool,
    /// A switch has none.
    pub value: Option<String>,
}

impl Given {
    pub fn flag(name: &str, value: Option<&str>) -> Self {
        Self { name: name.into(), follows_flag: true, value: value.map(Into::into) }
    }

    /// An argument that holds no secret.
    pub fn plain(value: &str) -> Self {
        Self { follows_flag: false, ..Self::flag("", Some(value)) }
    }

    pub fn all_of(argument: &Arg, values: &[String]) -> Vec<Self> {
        let placeholders = argument.get_value_names().unwrap_or_default();
        let placeholder = placeholders.first().map(|name| name.to_lowercase()).unwrap_or_default();
        let one = |(place, value): (usize, &String)| Self {
            name: argument.get_long().unwrap_or(&placeholder).into(),
            follows_flag: !argument.is_positional() && place % placeholders.len().max(1) == 0,
            value: argument.get_action().takes_values().then(|| value.clone()),
        };
        match argument.get_value_delimiter() {
            Some(comma) if values.len() > 1 => vec![one((0, &values.join(&comma.to_string())))],
            _ => values.iter().enumerate().map(one).collect(),
        }
    }

    pub fn is_address(&self) -> bool {
        match self.name.as_str() {
            "path" | "health" | "write" => true,
            "origin-metric" => self.follows_flag,
            name => name.ends_with("url"),
        }
    }

    pub fn is_header(&self) -> bool {
        self.name.ends_with("header")
    }

    pub fn shown(&self) -> Option<String> {
        let value = self.value.as_deref()?;
        Some(match self.name.as_str() {
            "start" | "setup" | "worker" | "trigger" | "body" | "write-body" => HIDDEN.into(),
            "env" => value.split_once('=').map_or(HIDDEN.into(), |(name, _)| format!("{name}={HIDDEN}")),
            _ if self.is_header() => secrets::header(value),
            _ if self.is_address() && value.contains(['@', '?', '#']) => secrets::reference(value),
            _ => value.into(),
        })
    }

    /// The word before the value, and the start of the value's own word.
    pub fn lead(&self) -> (Option<String>, String) {
        let flag = format!("--{}", self.name);
        match &self.value {
            _ if !self.follows_flag => (None, String::new()),
            // As a word of its own, this value would not be taken for the flag's.
            Some(value) if value.starts_with('-') || self.name == "sliding" => (None, flag + "="),
            _ => (Some(flag), String::new()),
        }
    }
}

/// As text, with a default or a variable's value where the flag was not typed.
pub fn values(matches: &ArgMatches, argument: &Arg) -> Vec<String> {
    let values = matches.get_raw(argument.get_id().as_str()).into_iter().flatten();
    values.map(|value| value.to_string_lossy().into_owned()).collect()
}

pub fn is_typed(matches: &ArgMatches, argument: &Arg) -> bool {
    matches.value_source(argument.get_id().as_str()) == Some(ValueSource::CommandLine)
}

/// This process's arguments after its subcommand. They are parsed again, since only clap knows whose each word is.
pub fn typed() -> Vec<Given> {
    let cli = Cli::command();
    let matches = cli.clone().get_matches();
    let Some((name, matches)) = matches.subcommand() else { return Vec::new() };
    let arguments = cli.find_subcommand(name).into_iter().flat_map(|command| command.get_arguments());
    let typed = arguments.filter(|argument| is_typed(matches, argument));
    typed.flat_map(|argument| Given::all_of(argument, &values(matches, argument))).collect()
}

/// The command that repeats this process's.
pub fn repeated() -> String {
    command_line(&std::env::args().nth(1).unwrap_or_default(), &typed())
}

pub fn command_line(subcommand: &str, given: &[Given]) -> String {
    format!("stampede {subcommand}{}", words(given))
}

/// Without secrets and quoted for a shell, each after a space.
pub fn words(given: &[Given]) -> String {
    let words = given.iter().filter(|given| !NOT_REPEATED.contains(&given.name.as_str())).flat_map(|given| {
        let (flag, prefix) = given.lead();
        flag.into_iter().chain(given.shown().map(|value| prefix + &value))
    });
    let quoted = |word: String| shlex::try_quote(&word).map_or_else(|_| format!("{word:?}"), Into::into);
    words.map(|word| format!(" {}", quoted(word))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_for_a_secret_is_hidden_under_every_command() {
        let examples = [
            ("start", "./serve hunter2", "--start ***"),
            ("env", "KEY=hunter2", "--env KEY=***"),
            ("write", "POST /price?key=hunter2", "--write POST /price?***"),
            ("metric-header", "X-Key: hunter2", "--metric-header X-Key: ***"),
            ("database-url", "postgres://app:hunter2@h/db", "--database-url postgres://***@h/db"),
            ("redis-url", "redis+sentinel://u:1/hunter2@h/main", "--redis-url redis+sentinel://***@h/main"),
            ("prometheus-url", "http://u:hunter2@h", ""),
            ("match", "-- top", "--match=-- top"),
        ];
        for (flag, value, shown) in examples {
            assert_eq!(shlex::split(&words(&[Given::flag(flag, Some(value))])).unwrap().join(" "), shown);
        }
    }
}
