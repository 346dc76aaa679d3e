//! A file of SQL, cut into statements where psql would cut it.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use anyhow::Result;
use sqlx::postgres::{PgDatabaseError, PgErrorPosition};

use super::encoding::decode;
use crate::model::error::bad_input;
use crate::model::plain;
use crate::model::secrets::{HIDDEN, Known};
use crate::net::sql::lexer::{self, Backslash, Kind, is_of_a_word};

/// Enough to tell what kind of statement it is.
const WORDS_KEPT: usize = 8;
const SYNTAX_ERROR: &str = "42601";

#[derive(Debug)]
pub struct Script {
    pub name: String,
    text: String,
}

/// Without the comments before it, or its semicolon. A psql command, such as `\connect`, is one too.
#[derive(Debug, Default)]
pub struct Statement<'a> {
    offset: usize,
    pub text: &'a str,
    /// Its first unquoted words, in capitals, each followed by a space.
    pub opening: String,
    /// The lines that follow `COPY … FROM stdin`.
    pub rows: Option<&'a str>,
}

impl Statement<'_> {
    fn tokens(&self) -> Vec<&str> {
        let tokens = lexer::tokens(self.text, Backslash::Plain);
        tokens.filter(|token| !token.is_layout()).map(|token| token.text).collect()
    }

    pub fn has_words(&self, first: &str, second: &str) -> bool {
        let is_pair =
            |two: &[&str]| two[0].eq_ignore_ascii_case(first) && two[1].eq_ignore_ascii_case(second);
        self.tokens().windows(2).any(is_pair)
    }

    /// Whether a query may have a parameter as drivers write them: `?`, `%s`, `%(name)s` or `:name`.
    fn has_placeholder(&self) -> bool {
        let tokens = [self.tokens(), vec![""]].concat();
        let is_one = |three: &[&str]| match three {
            [_, "?", _] | [_, "%", "s" | "("] => true,
            [before, ":", name] => *before != ":" && name.starts_with(char::is_alphabetic),
            _ => false,
        };
        ["SELECT ", "WITH "].iter().any(|word| self.opening.starts_with(word))
            && tokens.windows(3).any(is_one)
    }
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = fs::read(path).map_err(|error| bad_input(format!("cannot read {name}: {error}")))?;
        let text = decode(&bytes).map_err(|why| bad_input(format!("{name} {why}")))?;
        Ok(Self { name, text })
    }

    pub fn statements(&self) -> impl Iterator<Item = Statement<'_>> {
        let mut cursor = Cursor { text: &self.text, at: 0 };
        std::iter::from_fn(move || cursor.statement())
    }

    /// A mistake at the start of a statement.
    pub fn mistake(&self, statement: &Statement, why: &str) -> anyhow::Error {
        self.mistake_at(statement, 0, why)
    }

    /// Postgres's own words, with the line that it points to. A dump's values may be secret, so they are hidden.
    pub fn refusal(&self, statement: &Statement, error: sqlx::Error) -> anyhow::Error {
        let refused = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
        let Some(refused) = refused else { return error.into() };
        let within = match refused.position() {
            Some(PgErrorPosition::Original(nth)) => {
                statement.text.char_indices().take(nth).last().map_or(0, |(offset, _)| offset)
            }
            _ => 0,
        };
        let placeholder = (refused.code() == SYNTAX_ERROR && statement.has_placeholder())
            .then_some("If that is a placeholder, write $1, $2, … and give each value with --param");
        let words = [Some(refused.message()), refused.r#where(), refused.hint(), placeholder];
        let said = words.into_iter().flatten().collect::<Vec<_>>().join(". ");

        let row = statement.rows.and(refused.r#where()).and_then(|place| place.split_once(": \""));
        let strings = lexer::tokens(statement.text, Backslash::Plain).filter(|it| it.kind == Kind::String);
        let values = strings.map(|string| string.text.trim_matches('\'').replace("''", "'"));
        let mut quoted = Known::default();
        for value in values.chain(row.map(|(_, row)| row.trim_end_matches('"').to_owned())) {
            if said.contains(&value) {
                quoted.add(&value);
            }
        }
        self.mistake_at(statement, within, &quoted.scrub(&said))
    }

    fn mistake_at(&self, statement: &Statement, within: usize, why: &str) -> anyhow::Error {
        let lines = |text: &str| text.matches('\n').count();
        let tokens = lexer::tokens(statement.text, Backslash::Plain).map(|token| match token.kind {
            Kind::String => Cow::from(format!("'{HIDDEN}'{}", "\n".repeat(lines(token.text)))),
            _ => token.text.into(),
        });
        let end =
            if self.text[statement.offset + statement.text.len()..].starts_with(';') { ";" } else { "" };
        let shown = tokens.collect::<String>() + end;
        let line = shown.lines().nth(lines(&statement.text[..within])).unwrap_or_default();
        let line = plain::line(line);
        let number = lines(&self.text[..statement.offset + within]) + 1;
        bad_input(format!("{}, line {number}: {why}\n  {:.200}", self.name, line.trim()))
    }
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    fn statement(&mut self) -> Option<Statement<'a>> {
        let mut token = std::iter::from_fn(|| self.token()).find(|token| *token != ";")?;
        let offset = self.at - token.len();
        if token == "\\" {
            self.pass("\n");
            return Some(Statement {
                offset,
                text: self.text[offset..self.at].trim(),
                ..Statement::default()
            });
        }
        let mut opening = String::new();
        let mut depth = 0_usize;
        let mut end = offset;
        let mut previous = "";
        let mut takes_rows = false;
        let mut in_body = false;
        while token != ";" || depth > 0 {
            let is = |word: &str| token.eq_ignore_ascii_case(word);
            let follows = |word: &str| previous.eq_ignore_ascii_case(word);
            // The body of a function in standard SQL has semicolons of its own.
            in_body |= follows("BEGIN") && is("ATOMIC");
            if token == "(" || in_body && (is("ATOMIC") || is("CASE")) {
                depth += 1;
            } else if token == ")" || in_body && is("END") {
                depth = depth.saturating_sub(1);
            }
            takes_rows |= opening.starts_with("COPY ") && follows("FROM") && is("STDIN");
            if opening.matches(' ').count() < WORDS_KEPT && token.bytes().all(is_of_a_word) {
                opening = opening + &token.to_ascii_uppercase() + " ";
            }
            previous = token;
            end = self.at;
            let Some(next) = self.token() else { break };
            token = next;
        }
        let rows = takes_rows.then(|| self.rows());
        Some(Statement { offset, text: &self.text[offset..end], opening, rows })
    }

    /// The next word, quoted text or sign. A comment that never closes is left for Postgres to refuse.
    fn token(&mut self) -> Option<&'a str> {
        loop {
            let token = lexer::first(self.rest(), Backslash::Plain)?;
            self.at += token.text.len();
            if !matches!(token.kind, Kind::Space | Kind::Comment) {
                return Some(token.text);
            }
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn pass(&mut self, closing: &str) {
        self.at = self.rest().find(closing).map_or(self.text.len(), |found| self.at + found + closing.len());
    }

    fn rows(&mut self) -> &'a str {
        self.pass("\n");
        let rest = self.rest();
        let length =
            rest.split_inclusive('\n').take_while(|line| line.trim_end() != "\\.").map(str::len).sum();
        self.at += length;
        self.pass("\n");
        &rest[..length]
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{SeedableRng, rngs::SmallRng};

    use super::*;

    fn cut(text: &str) -> Vec<String> {
        let script = Script { name: "q.sql".into(), text: text.into() };
        script.statements().map(|each| [each.text, each.rows.unwrap_or_default()].concat()).collect()
    }

    #[test]
    fn a_semicolon_in_quotes_comments_or_a_body_ends_nothing() {
        let whole = [
            "select 'a;''b', \"c;\", 'd\\'",
            "select E'it\\'s; ''\\';', date'2030-01-01'",
            "select $$;$$, $x$ $$; $x$, $1, a$b$",
            "select /* a /* ; */ ; */ 1 -- it's;\n + 2",
            "create rule r as on insert to t do (select 1; select 2)",
            "create function f() returns int begin atomic select case when true then 1 end; end",
            "begin",
        ];
        assert_eq!(cut(&format!("-- lead\n{};; /* last */", whole.join(" ; -- next\n"))), whole);
    }

    #[test]
    fn rows_and_psql_commands_are_not_read_as_sql() {
        let dump = "\\restrict x\nCOPY t (a) FROM stdin;\nit's;\n\\N\n\\.\ncopy u from STDIN;\n\\.\nselect 1";
        assert_eq!(
            cut(dump),
            ["\\restrict x", "COPY t (a) FROM stdinit's;\n\\N\n", "copy u from STDIN", "select 1"]
        );
    }

    #[test]
    fn no_text_panics_or_hangs() {
        let parts = [
            "'",
            "\"",
            "E'",
            "$",
            "$é$",
            "--",
            "/*",
            "*/",
            "\\",
            "\n",
            ";",
            "(",
            ")",
            "é",
            "copy from stdin ",
        ];
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..3000 {
            let text: String = (0..10).filter_map(|_| parts.choose(&mut random).copied()).collect();
            assert!(cut(&text).concat().len() <= text.len(), "{text}");
        }
    }
}
