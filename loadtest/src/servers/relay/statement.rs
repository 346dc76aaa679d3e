//! Splits SQL into statements, and gives each a shape that is the same for all its executions.

use std::hash::{DefaultHasher, Hasher};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statement {
    /// As it was sent. It may hold a password, so only the shape is ever shown.
    pub text: String,
    /// On one line and without comments, with `?` for each constant and one `?` for a list of them.
    pub shape: String,
    /// A hash of the constants.
    pub constants: u64,
}

impl Statement {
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

    /// What `PREPARE name AS …` prepares.
    pub fn prepared(&self) -> Option<Self> {
        let mut rest = self.text.as_str();
        while !rest.is_empty() {
            let (word, after) = rest.split_at(token(rest).1);
            if word.eq_ignore_ascii_case("as") {
                return split(after).into_iter().next();
            }
            rest = after;
        }
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Space,
    Constant,
    Other,
}

/// The statements of a simple query, without the empty ones, which Postgres skips too.
pub fn split(sql: &str) -> Vec<Statement> {
    let (mut statements, mut rest) = (Vec::new(), sql);
    while !rest.is_empty() {
        let statement = first(&mut rest);
        if !statement.shape.is_empty() {
            statements.push(statement);
        }
    }
    statements
}

fn first(rest: &mut &str) -> Statement {
    let (all, mut shape, mut constants) =
        (*rest, String::with_capacity(rest.len().min(256)), DefaultHasher::new());
    let (mut depth, mut spaced, mut length) = (0_usize, false, 0);
    while !rest.is_empty() {
        let (kind, size) = token(rest);
        let text;
        (text, *rest) = rest.split_at(size);
        match text {
            ";" if depth == 0 => break,
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            _ => {}
        }
        length += size;
        if kind == Token::Space {
            spaced = !shape.is_empty();
            continue;
        }
        // Drivers number their cursors.
        let is_cursor = shape.eq_ignore_ascii_case("declare");
        if kind == Token::Constant {
            constants.write(text.as_bytes());
            constants.write_u8(0);
        }
        if kind == Token::Constant && shape.ends_with("?,") {
            shape.pop();
        } else {
            shape.extend(spaced.then_some(' '));
            shape.push_str(if kind == Token::Constant || is_cursor { "?" } else { text });
        }
        spaced = false;
    }
    Statement { text: all[..length].trim().into(), shape, constants: constants.finish() }
}

/// The kind and length of the token that starts `sql`, which is not empty. What is left open runs to the end.
fn token(sql: &str) -> (Token, usize) {
    let bytes = sql.as_bytes();
    let run = |is_part: fn(u8) -> bool| bytes.iter().position(|byte| !is_part(*byte)).unwrap_or(bytes.len());
    match bytes {
        [space, ..] if space.is_ascii_whitespace() => (Token::Space, run(|byte| byte.is_ascii_whitespace())),
        [b'-', b'-', ..] => (Token::Space, run(|byte| byte != b'\n' && byte != b'\r')),
        [b'/', b'*', ..] => (Token::Space, comment(bytes)),
        [b'\'', ..] => (Token::Constant, quoted(bytes, false)),
        [b'e' | b'E', b'\'', ..] => (Token::Constant, 1 + quoted(&bytes[1..], true)),
        [b'"', ..] => (Token::Other, quoted(bytes, false)),
        [b'$', b'0'..=b'9', ..] => (Token::Constant, run(|byte| byte == b'$' || byte.is_ascii_digit())),
        [b'$', ..] => dollar_quoted(sql).map_or((Token::Other, 1), |length| (Token::Constant, length)),
        [b'0'..=b'9', ..] => (Token::Constant, run(|byte| byte.is_ascii_alphanumeric() || byte == b'.')),
        [letter, ..] if in_word(*letter) => (Token::Other, run(|byte| in_word(byte) || byte == b'$')),
        _ => (Token::Other, 1),
    }
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn quoted(bytes: &[u8], escapes: bool) -> usize {
    let (quote, mut at) = (bytes[0], 1);
    while let Some(&byte) = bytes.get(at) {
        let is_pair = (byte == quote && bytes.get(at + 1) == Some(&quote)) || (escapes && byte == b'\\');
        if byte == quote && !is_pair {
            return at + 1;
        }
        at += 1 + usize::from(is_pair);
    }
    bytes.len()
}

/// Block comments nest.
fn comment(bytes: &[u8]) -> usize {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 && at < bytes.len() {
        match bytes[at..] {
            [b'/', b'*', ..] => (depth, at) = (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    at
}

fn dollar_quoted(sql: &str) -> Option<usize> {
    let name = sql[1..].bytes().position(|byte| !in_word(byte))?;
    let tag = sql.get(..name + 2).filter(|tag| tag.ends_with('$'))?;
    Some(sql[tag.len()..].find(tag).map_or(sql.len(), |at| at + 2 * tag.len()))
}
