//! The timeouts that a session has set. A held answer escapes them, or trips them, where a slow query
//! would do the opposite, so one that is shorter than the hold must be reported.

use std::collections::BTreeMap;
use std::time::Duration;

use super::statement::Statement;
use crate::net::sql::lexer::{self, Backslash};

pub const STATEMENT_TIMEOUT: &str = "statement_timeout";
pub const NAMES: [&str; 4] =
    [STATEMENT_TIMEOUT, "idle_in_transaction_session_timeout", "idle_session_timeout", "transaction_timeout"];

/// Zero turns a timeout off, as in Postgres.
#[derive(Clone, Debug, Default)]
pub struct Timeouts {
    /// What `RESET` goes back to.
    initial: BTreeMap<&'static str, Duration>,
    session: BTreeMap<&'static str, Duration>,
    transaction: BTreeMap<&'static str, Duration>,
}

impl Timeouts {
    /// A setting of the role or database, or a parameter of the startup message.
    pub fn start_with(&mut self, name: &str, value: &str) {
        if name == "options" {
            for word in value.split_whitespace() {
                let setting = word.trim_start_matches("-c").trim_start_matches("--").split_once('=');
                if let Some((name, value)) = setting.filter(|(name, _)| *name != "options") {
                    self.start_with(&name.replace('-', "_"), value);
                }
            }
        } else if let Some((name, limit)) = known(name).zip(limit(value)) {
            self.initial.insert(name, limit);
        }
    }

    /// Follows `SET`, `RESET`, `DISCARD ALL` and `set_config`.
    pub fn follow<'a>(&mut self, statement: &Statement, parameters: impl FnOnce() -> Vec<&'a [u8]>) {
        let sets = ["set", "reset", "discard"].iter().any(|verb| statement.is(verb));
        if !sets && !statement.shape.contains("set_config") && !statement.shape.contains("SET_CONFIG") {
            return;
        }
        let text = statement.text.to_lowercase();
        let parameters = parameters();
        let bound = |word: &str| {
            let index = word.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?;
            Some(String::from_utf8_lossy(parameters.get(index)?).to_lowercase())
        };
        let tokens = lexer::tokens(&text, Backslash::Plain).filter(|token| !token.is_layout());
        let words = tokens.flat_map(|token| token.text.trim_matches(['\'', '"']).split_whitespace());
        let words = words.filter(|word| !["=", ",", "(", ")", ":", ";", "to", "text"].contains(word));
        let words: Vec<String> = words.map(|word| bound(word).unwrap_or(word.into())).collect();
        if sets && words.last().is_some_and(|last| last == "all") && !statement.is("set") {
            self.session.clear();
        }
        for (at, name) in words.iter().enumerate().filter_map(|(at, word)| Some((at, known(word)?))) {
            let mut after = words[at + 1..].iter().map(String::as_str).peekable();
            let number = after.next().unwrap_or("");
            let unit = after.next_if(|unit| limit(&format!("1{unit}")).is_some()).unwrap_or("");
            let is_local =
                (at > 0 && words[at - 1] == "local") || matches!(after.next(), Some("true" | "t" | "\x01"));
            let scope = if is_local { &mut self.transaction } else { &mut self.session };
            match limit(&format!("{number}{unit}")) {
                Some(limit) => scope.insert(name, limit),
                None => scope.remove(name),
            };
        }
    }

    pub fn end_transaction(&mut self) {
        self.transaction.clear();
    }

    pub fn shortest(&self) -> Option<(&'static str, Duration)> {
        let scopes = [&self.transaction, &self.session, &self.initial];
        let current = |name| Some((name, *scopes.iter().find_map(|scope| scope.get(name))?));
        NAMES
            .into_iter()
            .filter_map(current)
            .filter(|(_, limit)| !limit.is_zero())
            .min_by_key(|(_, limit)| *limit)
    }
}

fn known(name: &str) -> Option<&'static str> {
    NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(name))
}

fn limit(value: &str) -> Option<Duration> {
    let value = value.trim_matches(['\'', ' ']);
    let (number, unit) = value.split_at(value.find(|c: char| c.is_alphabetic()).unwrap_or(value.len()));
    let units =
        [("", 1e-3), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86400.0)];
    let (_, seconds) = units.into_iter().find(|(name, _)| *name == unit)?;
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
}
