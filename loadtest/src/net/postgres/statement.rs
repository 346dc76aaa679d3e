//! Splits SQL into statements, and gives each a shape that is the same for all its executions.

use std::hash::{DefaultHasher, Hasher};

use crate::net::sql::lexer::{self, Backslash, Kind};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statement {
    /// As it was sent. It may hold a password, so only the shape is ever shown.
    pub text: String,
    /// On one line and without comments, with `?` for each constant and one `?` for a list of them.
    pub shape: String,
    /// A hash of the constants.
    pub constants: u64,
    pub(super) backslash: Backslash,
}

impl Statement {
    #[cfg(test)]
    pub fn of(mut sql: &str) -> Self {
        first(&mut sql, Backslash::Plain, None)
    }

    /// Its first word, as it was written.
    pub fn verb(&self) -> &str {
        self.shape
            .trim_start_matches(['(', ' '])
            .split(|c: char| !c.is_ascii_alphabetic())
            .next()
            .unwrap_or("")
    }

    pub fn is(&self, verb: &str) -> bool {
        self.verb().eq_ignore_ascii_case(verb)
    }

    /// The name in `PREPARE name` or `EXECUTE name`, as Postgres keeps it.
    pub fn name(&self) -> String {
        let name = self.shape.split([' ', '(']).nth(1).unwrap_or("");
        if name.starts_with('"') { name.trim_matches('"').into() } else { name.to_ascii_lowercase() }
    }

    /// The one that it declares or fetches from, as it was written.
    pub fn cursor(&self) -> Option<&str> {
        let mut words = lexer::tokens(&self.text, self.backslash).filter(|token| !token.is_layout());
        let name = if self.is("declare") { words.nth(1) } else { words.last().filter(|_| self.is("fetch")) };
        name.map(|token| token.text.trim_matches('"'))
    }

    /// The shape with the comments in their places, each as `show` gives it.
    pub fn with_comments(&self, show: &dyn Fn(&str) -> String) -> String {
        first(&mut self.text.as_str(), self.backslash, Some(show)).shape
    }

    /// What `PREPARE name AS …` prepares.
    pub fn prepared(&self, backslash: Backslash) -> Option<Self> {
        let mut rest = self.text.as_str();
        loop {
            let word = lexer::first(rest, backslash)?.text;
            rest = &rest[word.len()..];
            if word.eq_ignore_ascii_case("as") {
                return split(rest, backslash).into_iter().next();
            }
        }
    }
}

/// The statements of a simple query, without the empty ones, which Postgres skips too.
pub fn split(sql: &str, backslash: Backslash) -> Vec<Statement> {
    let mut statements = Vec::new();
    let mut rest = sql;
    while !rest.is_empty() {
        let statement = first(&mut rest, backslash, None);
        if !statement.shape.is_empty() {
            statements.push(statement);
        }
    }
    statements
}

fn first(rest: &mut &str, backslash: Backslash, show_comment: Option<&dyn Fn(&str) -> String>) -> Statement {
    let all = *rest;
    let mut shape = String::with_capacity(rest.len().min(256));
    let mut constants = DefaultHasher::new();
    let mut depth = 0_usize;
    let mut spaced = false;
    let mut length = 0;
    let mut words = 0;
    let mut declares = false;
    while let Some(token) = lexer::first(rest, backslash) {
        let text = token.text;
        *rest = &rest[text.len()..];
        match text {
            ";" if depth == 0 => break,
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            _ => {}
        }
        length += text.len();
        if token.is_layout() {
            if let Some(show) = show_comment.filter(|_| token.kind == Kind::Comment) {
                let said =
                    text.trim_matches(['/', '*', '-']).split_whitespace().collect::<Vec<_>>().join(" ");
                shape += &format!("{}/* {} */", if shape.is_empty() { "" } else { " " }, show(&said));
            }
            spaced = !shape.is_empty();
            continue;
        }
        let is_constant = token.is_constant() || token.kind == Kind::Parameter;
        // Drivers number their cursors.
        let is_cursor = declares;
        declares = words == 0 && text.eq_ignore_ascii_case("declare");
        words += 1;
        if is_constant {
            constants.write(text.as_bytes());
            constants.write_u8(0);
        }
        if is_constant && shape.ends_with("?,") {
            shape.pop();
        } else {
            shape.extend(spaced.then_some(' '));
            shape.push_str(if is_constant || is_cursor { "?" } else { text });
        }
        spaced = false;
    }
    Statement { text: all[..length].trim().into(), shape, constants: constants.finish(), backslash }
}
