//! Reads the audit's settings: their defaults, then `stampede.toml`, then the flags. All three give text, which
//! serde makes into one `AuditArgs`. No error quotes the file, which may hold a token.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::AuditArgs;
use crate::cli::given::{self, Given};
use crate::model::error::bad_input;
use crate::model::names::nearest;
use crate::model::scenario::read_toml;
use crate::subject::app::SignIn;

pub const FILE: &str = "stampede.toml";
const FORMAT: &str = "1";
/// The command line replaces these lists. It adds to the others.
const REPLACED: [&str; 2] = ["scenarios", "path"];

pub struct Settings {
    pub args: AuditArgs,
    pub sign_in: Option<SignIn>,
    /// The command line has replaced the scenarios of the file.
    pub names_others: bool,
    /// It has replaced the pages too.
    pub names_other_pages: bool,
    /// The query's time is not just the default.
    pub has_query_time: bool,
    /// The command that repeats the audit, without secrets.
    pub command: String,
}

/// What has been set so far.
struct Layers {
    fields: Vec<Arg>,
    flags: ArgMatches,
    /// By each setting's key.
    values: HashMap<String, Vec<String>>,
    sign_in: Option<SignIn>,
}

pub fn read(words: &[String]) -> Result<Settings> {
    let mut layers = Layers::new(words)?;
    let named = layers.flags.get_one::<PathBuf>("settings").cloned();
    if let Some(path) = named.or(Some(PathBuf::from(FILE)).filter(|path| path.exists())) {
        let name = path.display().to_string();
        let text = read_toml(&name, "a settings file").map_err(bad_input)?;
        layers.add_file(&text).map_err(|why| bad_input(format!("{name}, {why}")))?;
    }
    layers.add_flags()
}

fn key(field: &Arg) -> &str {
    field.get_long().unwrap_or(field.get_id().as_str())
}

impl Layers {
    fn new(words: &[String]) -> Result<Self> {
        let command = AuditArgs::augment_args(Command::new("audit")).no_binary_name(true);
        let fields = command.get_arguments().cloned().collect();
        Ok(Self {
            fields,
            flags: command.try_get_matches_from(words)?,
            values: HashMap::new(),
            sign_in: None,
        })
    }

    fn add_file(&mut self, text: &str) -> Result<(), String> {
        let at = |offset: usize, why: &str| {
            format!("line {}: {why}", 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count())
        };
        let table = DeTable::parse(text)
            .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        let mut entries: Vec<_> = table.into_inner().into_iter().collect();
        // A later format may have keys that this one does not know.
        entries.sort_by_key(|(key, _)| (key.get_ref() != "format", key.span().start));
        for (key, value) in entries {
            let offset = key.span().start;
            let here = |why: String| at(offset, &format!("`{}`: {why}", key.get_ref().escape_debug()));
            match key.get_ref().replace('_', "-").as_str() {
                "format" if texts(&value).map_err(here)? == [FORMAT] => {}
                "format" => {
                    return Err(here(format!("this stampede reads format {FORMAT}: upgrade stampede")));
                }
                "sign-in" => {
                    let sign_in = SignIn::deserialize(ValueDeserializer::from(value)).map_err(|error| {
                        // serde quotes a value of the wrong type.
                        let why =
                            error.message().split_once(", expected").filter(|(what, _)| what.contains('"'));
                        let why =
                            why.map_or(error.message().into(), |(_, wanted)| format!("expected{wanted}"));
                        at(error.span().map_or(offset, |span| span.start), &format!("`sign_in`: {why}"))
                    });
                    self.sign_in = Some(sign_in?);
                }
                name => self.add_key(name, &value).map_err(here)?,
            }
        }
        Ok(())
    }

    fn add_key(&mut self, name: &str, value: &Spanned<DeValue>) -> Result<(), String> {
        let known = || self.fields.iter().filter(|field| key(field) != "settings");
        let Some(field) = known().find(|field| key(field) == name) else {
            let nearest = nearest(name, known().map(key).chain(["sign_in"])).unwrap_or_default();
            return Err(format!("there is no such setting; did you mean `{nearest}`?"));
        };
        let mut texts = match (field.get_action(), value.get_ref()) {
            (ArgAction::SetTrue, DeValue::Boolean(false)) => Vec::new(),
            (ArgAction::SetTrue, DeValue::Boolean(true)) => texts(value)?,
            (ArgAction::SetTrue, _) => return Err("write true or false".into()),
            (ArgAction::Set, DeValue::Array(_) | DeValue::Table(_)) => {
                return Err("it takes one value".into());
            }
            (_, DeValue::Table(_)) if name != "env" => {
                return Err("write a list, such as [\"a\", \"b\"]".into());
            }
            _ => texts(value)?,
        };
        if let Some(comma) = field.get_value_delimiter() {
            texts = texts.iter().flat_map(|text| text.split(comma)).map(Into::into).collect();
        }
        self.values.insert(name.into(), texts);
        // After each key, so that a mistake is known to be this one's, even if a flag overrides it.
        self.args().map(drop).map_err(|error| error.to_string())
    }

    fn add_flags(mut self) -> Result<Settings> {
        let mut replaced = Vec::new();
        let mut given = Vec::new();
        for field in &self.fields {
            if given::is_typed(&self.flags, field) {
                let values = self.values.entry(key(field).into()).or_default();
                replaced.extend((!values.is_empty()).then_some(key(field)));
                if !matches!(field.get_action(), ArgAction::Append) || REPLACED.contains(&key(field)) {
                    values.clear();
                }
                values.extend(given::values(&self.flags, field));
            }
            given.extend(
                self.values.get(key(field)).into_iter().flat_map(|values| Given::all_of(field, values)),
            );
        }
        let command = given::command_line("audit", &given);
        let [names_others, names_other_pages] = REPLACED.map(|name| replaced.contains(&name));
        let has_query_time = self.values.contains_key("query-time");
        let args = self.args()?;
        Ok(Settings { args, sign_in: self.sign_in, names_others, names_other_pages, has_query_time, command })
    }

    fn args(&self) -> serde_json::Result<AuditArgs> {
        let entry = |field: &Arg| {
            let texts =
                self.values.get(key(field)).cloned().unwrap_or_else(|| given::values(&self.flags, field));
            let value = match field.get_action() {
                ArgAction::Append => Value::from(texts),
                ArgAction::SetTrue => Value::from(texts == ["true"]),
                _ => Value::from(texts.into_iter().next()),
            };
            (field.get_id().to_string(), value)
        };
        serde_json::from_value(self.fields.iter().map(entry).collect())
    }
}

/// A table gives `NAME=VALUE` pairs.
fn texts(value: &Spanned<DeValue>) -> Result<Vec<String>, String> {
    let text = |value: &Spanned<DeValue>| match value.get_ref() {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(on) => Ok(on.to_string()),
        _ => Err("write text in quotes, or a number".to_owned()),
    };
    match value.get_ref() {
        DeValue::Array(items) => items.iter().map(text).collect(),
        DeValue::Table(pairs) => {
            pairs.iter().map(|(name, value)| Ok(format!("{}={}", name.get_ref(), text(value)?))).collect()
        }
        _ => Ok(vec![text(value)?]),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn settings(file: &str, flags: &str) -> Result<Settings, String> {
        let mut layers = Layers::new(&shlex::split(flags).unwrap()).unwrap();
        layers.add_file(file)?;
        Ok(layers.add_flags().unwrap())
    }

    #[test]
    fn a_file_is_read_however_it_was_saved() {
        let text = "format = 1\nquery_time = '1s'\nusers = 1_000\ninstances = '2'\njson = true\nname = 7\n\
            trust-settings = false\naccept = 'a,b'\nscenarios = 'expiry'\n[env]\nDB_PORT = '{pg_port}'\n";
        let from_notepad = format!("\u{feff}{}", text.replace('\n', "\r\n").replace("y_t", "y-t"));
        for text in [text, &from_notepad] {
            let args = settings(text, "").unwrap().args;
            assert_eq!(args.query_time.0, Duration::from_secs(1));
            assert_eq!(args.users.unwrap().0, 1000);
            assert_eq!(args.instances.unwrap().0, 2);
            assert_eq!(args.name.unwrap(), "7");
            assert_eq!(args.accept, ["a", "b"]);
            assert_eq!(args.scenarios, ["expiry"]);
            assert_eq!(args.env, ["DB_PORT={pg_port}"]);
            assert!(args.json && !args.trust_settings);
        }
    }

    #[test]
    fn a_flag_replaces_a_value_and_adds_to_a_list_and_a_default_does_neither() {
        let file = "scenarios = ['expiry']\nusers = 10\nenv = 'A=1'\nstale-ok = '5s'\njson = true";
        let Settings { args, names_others, .. } = settings(file, "cold-start --users 20 --env B=2").unwrap();
        assert_eq!(args.scenarios, ["cold-start"]);
        assert_eq!(args.users.unwrap().0, 20);
        assert_eq!(args.env, ["A=1", "B=2"]);
        assert_eq!(args.stale_ok.0, Duration::from_secs(5));
        assert_eq!(args.query_time.0, Duration::from_millis(800));
        assert!(args.json && names_others);
    }

    #[test]
    fn the_released_file_is_read_whole() {
        let settings = settings(include_str!("../../../tests/cli/released/audit/stampede.toml"), "").unwrap();
        assert_eq!(
            shlex::split(&settings.command).unwrap().join(" "),
            "stampede audit cold-start write-race short-lease --start *** --setup *** --schema schema.sql \
             --env DB_PORT=*** --env SHOP=*** --instances 2 --start-timeout 30s --cache redis --fresh-for 60s \
             --match from orders --backend local --path /top?*** --method GET --header X-Team: *** \
             --ok-status 304,404 --expect top --write POST /price?*** --write-body *** --users 40 --rate 10 \
             --query-time 500ms --timeout 10s --slo 4s --origin-budget 1 --stale-ok 1s \
             --accept write-race,redis-hang --json --name shop --junit audit.xml --markdown audit.md"
        );
        assert_eq!(settings.sign_in.unwrap().sessions, 2);
    }

    #[test]
    fn a_mistake_names_its_line_and_quotes_no_secret() {
        let mistakes = [
            ("path = '/'\nstrat = 'x'", "line 2: `strat`: there is no such setting; did you mean `start`?"),
            ("\nslo = 3", "line 2: `slo`: write a number and its unit"),
            ("users = 1", "line 1: `users`: it must be a whole number from 2 to 100000"),
            ("ok-status = [304, 'hunter2']", "line 1: `ok-status`: it must be a whole number"),
            ("cache = 'disk'", "line 1: `cache`: unknown variant `disk`, expected `redis` or `memory`"),
            ("start = ['a', 'hunter2']", "line 1: `start`: it takes one value"),
            ("new = 1\nformat = 2", "line 2: `format`: this stampede reads format 1"),
            ("header = 'Authorization: hunter2", "line 1: "),
            ("[[sign_in.step]]\nrequest = 'GET /'\nform = 'hunter2'", "line 3: `sign_in`: expected a map"),
        ];
        for (text, expected) in mistakes {
            let said = settings(text, "--users 20").err().unwrap();
            assert!(said.starts_with(expected) && !said.contains("hunter2"), "{said}");
        }
    }
}
