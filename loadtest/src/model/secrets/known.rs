//! The values that we were given or made, which are taken out of what other programs say.
//! A value is hidden for where it came from, whatever its name or its look.
//!
//! These become `***` in an audited service's output, keys and statements:
//!
//! - the values of `--env`, `--header`, the bodies, query strings and `{env.NAME}`, and the variables and options in
//!   your commands;
//! - the inherited environment and `.env` files, but for a few variables such as `PATH` and a CI job's branch, and
//!   paths that exist;
//! - what the sign-in sends, keeps, and gets as cookies;
//! - their parts, such as a URL's password or a field of JSON, and their escaped, Base64 and hexadecimal forms.
//!
//! Any URL also loses its login and its query's values. Of a key's name, only plain words and small numbers are
//! shown.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::spelling::Spellings;
use super::{HIDDEN, header};

/// Hiding every "1" would make a message unreadable.
const SHORTEST_SECRET: usize = 4;
/// How often a value is taken apart: JSON may hold a URL, whose query holds a password.
const DEPTH: u8 = 4;
const LONGEST_CHANCE_WORD: usize = 6;
/// A shell or a terminal sets these, and a service's errors are full of their values.
const OF_THE_SESSION: [&str; 9] =
    ["COLORTERM", "HOSTNAME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "TERM", "TZ", "USER"];

#[derive(Clone, Default)]
pub struct Known(BTreeSet<String>);

impl Known {
    /// The value, and each part that a program may take out of it: a URL's password, a field of a form or of JSON.
    pub fn add(&mut self, value: &str) {
        self.add_with_parts(value, DEPTH);
    }

    pub fn add_url(&mut self, url: &Url) {
        self.add(url.password().unwrap_or(url.username()));
        self.add_query(url.query().unwrap_or_default());
    }

    pub fn add_query(&mut self, query: &str) {
        query.split('&').for_each(|pair| self.add(pair.split_once('=').map_or(pair, |(_, value)| value)));
    }

    pub fn add_header(&mut self, line: &str) {
        let Some((_, value)) = line.split_once(':').filter(|_| header(line) != line) else { return };
        self.add(value);
        for word in value.split_whitespace() {
            self.add(word);
            // As in `Authorization: Basic`.
            let decoded = STANDARD_NO_PAD.decode(word.trim_end_matches('=')).unwrap_or_default();
            self.add(str::from_utf8(&decoded).unwrap_or_default());
        }
    }

    /// What a command that we start inherits.
    pub fn add_environment(&mut self) {
        for (name, value) in std::env::vars_os() {
            let is_a_label = labels_a_job(&name.to_string_lossy());
            if !is_a_label && !OF_THE_SESSION.iter().any(|known| name == *known) {
                self.add_setting(&value.to_string_lossy());
            }
        }
    }

    /// The values in a shell command: those of its variables and options, and its URLs.
    pub fn add_command(&mut self, command: &str) {
        let mut follows_option = false;
        for word in &words(command) {
            let is_option = word.starts_with('-');
            if word.contains("://") || (follows_option && !is_option) {
                self.add_setting(word);
            }
            self.add_setting(word.split_once('=').map_or("", |(_, value)| value));
            follows_option = is_option && !word.contains('=');
        }
    }

    /// Every word after the program, since a script may take a token by its position.
    /// What `echo` is given is meant to be read, unless it may go to another program.
    pub fn add_arguments(&mut self, command: &str) {
        let words = words(command);
        let may_be_passed_on = command.replace("||", "").contains(['|', '\n']);
        let simple_commands = words.split_inclusive(|word| word.contains([';', '&', '|']));
        let given = simple_commands.filter(|simple| may_be_passed_on || simple[0] != "echo").flatten();
        given.filter(|word| Some(*word) != words.first()).for_each(|word| self.add_setting(word));
    }

    /// The name of a file that exists is no secret, and an error that names it should be readable.
    pub fn add_setting(&mut self, value: &str) {
        if !(value.contains(['/', '.']) && Path::new(value).exists()) {
            self.add(value);
        }
    }

    fn add_with_parts(&mut self, value: &str, depth: u8) {
        let value = value.trim();
        let is_switch = ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word));
        if value.len() < SHORTEST_SECRET || is_switch || self.0.contains(value) {
            return;
        }
        self.0.insert(value.into());
        for part in parts(value).iter().filter(|_| depth > 0) {
            self.add_with_parts(part, depth - 1);
        }
    }

    /// Another program's words, without these values or the login and the query of any URL.
    pub fn scrub(&self, text: &str) -> String {
        self.hide(text, |_| true)
    }

    /// The same for a statement or a key. A short word, such as `edit`, is part of many a longer name by chance.
    pub fn scrub_names(&self, text: &str) -> String {
        self.hide(text, |place| {
            let word = &text.as_bytes()[place.clone()];
            let beside = [text.as_bytes()[..place.start].last(), text.as_bytes().get(place.end)];
            let is_within =
                beside.into_iter().flatten().any(|byte| byte.is_ascii_alphabetic() || *byte == b'_');
            !(is_within && word.len() <= LONGEST_CHANCE_WORD && word.iter().all(u8::is_ascii_lowercase))
        })
    }

    fn hide(&self, text: &str, is_secret: impl Fn(&Range<usize>) -> bool) -> String {
        // All are found before any is replaced, since two may overlap.
        let mut is_hidden = vec![false; text.len()];
        let mut spellings = Spellings::default();
        for secret in &self.0 {
            for form in encoded(secret).iter().chain([secret]) {
                spellings
                    .find(form, text)
                    .into_iter()
                    .filter(&is_secret)
                    .for_each(|place| is_hidden[place].fill(true));
            }
        }
        let mut scrubbed = String::new();
        for (at, character) in text.char_indices() {
            if !is_hidden[at] {
                scrubbed.push(character);
            } else if at == 0 || !is_hidden[at - 1] {
                scrubbed.push_str(HIDDEN);
            }
        }
        scrubbed.split_inclusive(ends_a_url).map(without_login).collect()
    }
}

/// A branch that is named after what it changes must not rename that entry, or hide its table.
fn labels_a_job(variable: &str) -> bool {
    let is_of_ci = ["GITHUB_", "CI_", "CIRCLE_", "BUILDKITE_", "GIT_", "BRANCH_", "JOB_"]
        .iter()
        .any(|start| variable.starts_with(start));
    let ends =
        ["_REF", "_NAME", "_SLUG", "_BRANCH", "_TAG", "_JOB", "_STAGE", "_WORKFLOW", "_OWNER", "_ACTOR"];
    is_of_ci && ends.iter().any(|end| variable.ends_with(end))
}

fn words(command: &str) -> Vec<String> {
    shlex::split(command).unwrap_or_else(|| command.split_whitespace().map(Into::into).collect())
}

fn parts(value: &str) -> Vec<String> {
    if let Ok(json @ (Value::Object(_) | Value::Array(_) | Value::String(_))) = serde_json::from_str(value) {
        return leaves(&json);
    }
    let decoded = [value, &value.replace('+', " ")]
        .map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    let lines = value.lines().chain(value.split("\\n"));
    let items = value.split([',', ';']).filter(|item| !item.trim().contains(' '));
    let pairs = value.split(['&', ';', '?', '\n']).chain(value.split_whitespace());
    let assigned = pairs.filter_map(|pair| Some(pair.split_once('=')?.1));
    let quoted = ['"', '\''].into_iter().flat_map(|quote| value.split(quote).skip(1).step_by(2));
    let parts = lines.chain(items).chain(assigned).chain(quoted).chain(password(value));
    parts.map(String::from).chain(decoded).collect()
}

fn leaves(json: &Value) -> Vec<String> {
    match json {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values().flat_map(leaves).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

/// Of `user:password`, alone or in a URL. A URL's lone user is a token. Many such URLs are not the standard's.
fn password(value: &str) -> Option<&str> {
    let Some((_, rest)) = value.split_once("://") else {
        let login = value.rsplit_once('@').map_or(value, |(login, _)| login);
        return login.split_once(':').map(|(_, password)| password).filter(|_| !login.contains(' '));
    };
    let (login, _) = rest.rsplit_once('@')?;
    Some(login.split_once(':').map_or(login, |(_, password)| password))
}

/// In hexadecimal, and in Base64 at each of the three places where it can begin within a longer text.
fn encoded(secret: &str) -> Vec<String> {
    let mut forms = vec![secret.bytes().map(|byte| format!("{byte:02x}")).collect::<String>()];
    for before in 0..3 {
        let bytes = [&[0; 2][..before], secret.as_bytes()].concat();
        let own = (8 * before).div_ceil(6)..8 * bytes.len() / 6;
        forms.extend(
            [STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|base| base.encode(&bytes)[own.clone()].to_owned()),
        );
    }
    forms.dedup();
    forms
}

fn ends_a_url(character: char) -> bool {
    character.is_whitespace() || "'\"`()<>".contains(character)
}

/// A URL from the service's own settings is one that we were never given.
fn without_login(word: &str) -> String {
    let bare = word.trim_end_matches(ends_a_url);
    let Some((scheme, rest)) = bare.split_once("://") else { return word.into() };
    // A password may have a `/` in it, and a path an `@`.
    let host = rest.split(['/', '?']).next().unwrap_or_default();
    let port = host.split_once(':').map_or("0", |(_, port)| port);
    let has_login = host.contains('@') || port.parse::<u16>().is_err();
    let (login, rest) = match rest.rsplit_once('@').filter(|_| has_login) {
        Some((_, rest)) => (format!("{HIDDEN}@"), rest),
        None => (String::new(), rest),
    };
    let hide = |(place, part): (usize, &str)| {
        let end = &part[part.trim_end_matches(['?', '&', ';', '#']).len()..];
        match part.split_once('=') {
            Some((name, _)) => format!("{name}={HIDDEN}{end}"),
            None if place == 0 => part.into(),
            None => format!("{HIDDEN}{end}"),
        }
    };
    let rest: String = rest.split_inclusive(['?', '&', ';', '#']).enumerate().map(hide).collect();
    format!("{scheme}://{login}{rest}{}", &word[bare.len()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubbed(value: &str, text: &str) -> String {
        let mut known = Known::default();
        known.add(value);
        known.scrub(text)
    }

    #[test]
    fn a_part_of_a_value_is_hidden_when_it_is_printed_alone() {
        let values = [
            "redis+sentinel://:hunter2@a:1,b:2/main",
            "jdbc:postgresql://h/db?user=u&password=hunter%32",
            "host=h password='hunter2'",
            "Server=h;Pwd=hunter2;",
            "u:hunter2@tcp(h)/db",
            "https://hunter2@h/1",
            "theme=dark; id=hunter2",
            "first,hunter2",
            "-----BEGIN-----\nhunter2\n-----END-----",
            r#"{"a": [{"url": "amqp://u:hunter2@h"}]}"#,
        ];
        for value in values {
            assert_eq!(scrubbed(value, "no hunter2!"), "no ***!", "{value}");
        }
    }

    #[test]
    fn a_value_is_hidden_however_it_is_escaped() {
        let forms = [
            r#"pä ss/"w&d"#,
            "p%C3%A4+ss%2F%22w%26d",
            "p%c3%a4%20ss/%22w%26d",
            "p%25C3%25A4%2520ss%252F%2522w%2526d",
            r#"p\u00e4 ss\/\"w\u0026d"#,
            r#"p\xc3\xa4 ss/\\\"w&d"#,
            "p&#228; ss&#x2F;&quot;w&amp;d",
            "70c3a42073732f22772664",
        ];
        for form in forms {
            assert_eq!(scrubbed(forms[0], &format!("[{form}]")), "[***]", "{form}");
        }
        // The last is `ann:` and the value.
        assert_eq!(scrubbed("hunter2", "aHVudGVyMg== YW5uOmh1bnRlcjI="), "***g== YW5uOm***I=");
    }

    #[test]
    fn values_that_overlap_leave_nothing_of_either() {
        let mut known = Known::default();
        known.add_command("A=abcdef ./serve --flag --key defghi shop.wsgi");
        known.add_header("Authorization: Basic YW5uOmh1bnRlcjI=");
        assert_eq!(known.scrub("abcdefghi hunter2 in shop.wsgi"), "*** *** in shop.wsgi");
    }

    #[test]
    fn a_message_loses_known_secrets_and_those_of_its_urls() {
        let mut known = Known::default();
        known.add_url(&"postgres://app:p%40ssword@h/db".parse().unwrap());
        known.add_header("Authorization: Bearer abcdef");
        let said = known.scrub("p@ssword or abcdef failed at 'http://u:other@h/?t=x'\n");
        assert_eq!(said, "*** or *** failed at 'http://***@h/?t=***'\n");
        let said = known.scrub("url=redis+sentinel://:x@a:1,b:2/m jdbc:sqlserver://h;password=x");
        assert_eq!(said, "url=redis+sentinel://***@a:1,b:2/m jdbc:sqlserver://h;password=***");
        assert_eq!(known.scrub("http://h:80/@ann amqp://u:a/b@h"), "http://h:80/@ann amqp://***@h");
    }
}
