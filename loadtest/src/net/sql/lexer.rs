//! Cuts SQL into tokens where Postgres would. Any text can be cut: what is left open runs to the end.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Space,
    Comment,
    /// A block comment that never closes, which Postgres refuses.
    OpenComment,
    String,
    Number,
    /// `$1`
    Parameter,
    /// A word, a quoted name, or one sign.
    Code,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

/// What a backslash is in a plain string, by the session's `standard_conforming_strings`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backslash {
    #[default]
    Plain,
    Escapes,
}

impl Token<'_> {
    pub fn is_layout(&self) -> bool {
        matches!(self.kind, Kind::Space | Kind::Comment | Kind::OpenComment)
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.kind, Kind::String | Kind::Number)
    }
}

/// Together they are the whole of `sql`.
pub fn tokens(mut sql: &str, backslash: Backslash) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        let token = first(sql, backslash)?;
        sql = &sql[token.text.len()..];
        Some(token)
    })
}

pub fn first(sql: &str, backslash: Backslash) -> Option<Token<'_>> {
    let bytes = sql.as_bytes();
    let (kind, length) = match bytes {
        [] => return None,
        [space, ..] if is_space(*space) => (Kind::Space, run(bytes, is_space)),
        [b'-', b'-', ..] => (Kind::Comment, run(bytes, |byte| !ends_line(byte))),
        [b'/', b'*', ..] => match block_comment(bytes) {
            Some(length) => (Kind::Comment, length),
            None => (Kind::OpenComment, bytes.len()),
        },
        [b'\'', ..] => (Kind::String, string(bytes, backslash)),
        [b'e' | b'E', b'\'', ..] => (Kind::String, 1 + string(&bytes[1..], Backslash::Escapes)),
        [b'"', ..] => (Kind::Code, quoted(bytes, Backslash::Plain)),
        [b'$', b'0'..=b'9', ..] => (Kind::Parameter, 1 + run(&bytes[1..], |byte| byte.is_ascii_digit())),
        [b'$', ..] => dollar_quoted(sql).map_or((Kind::Code, 1), |length| (Kind::String, length)),
        [b'0'..=b'9', ..] => (Kind::Number, run(bytes, |byte| is_of_a_word(byte) || byte == b'.')),
        [letter, ..] if is_of_a_word(*letter) => {
            (Kind::Code, run(bytes, |byte| is_of_a_word(byte) || byte == b'$'))
        }
        _ => (Kind::Code, 1),
    };
    Some(Token { kind, text: &sql[..length] })
}

pub fn is_of_a_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b'\x0b'
}

fn ends_line(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

fn run(bytes: &[u8], is_part: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|byte| !is_part(*byte)).unwrap_or(bytes.len())
}

/// A string goes on, with the same escapes, where a later line opens with a quote.
fn string(bytes: &[u8], backslash: Backslash) -> usize {
    let mut end = quoted(bytes, backslash);
    let mut at = end;
    loop {
        match bytes[at..] {
            [space, ..] if is_space(space) => at += 1,
            [b'-', b'-', ..] => at += run(&bytes[at..], |byte| !ends_line(byte)),
            [b'\'', ..] if bytes[end..at].iter().copied().any(ends_line) => {
                end = at + quoted(&bytes[at..], backslash);
                at = end;
            }
            _ => return end,
        }
    }
}

fn quoted(bytes: &[u8], backslash: Backslash) -> usize {
    let quote = bytes[0];
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        let is_doubled = byte == quote && bytes.get(at + 1) == Some(&quote);
        if byte == quote && !is_doubled {
            return at + 1;
        }
        let escapes = byte == b'\\' && backslash == Backslash::Escapes;
        at += if is_doubled || escapes { 2 } else { 1 };
    }
    bytes.len()
}

/// They nest.
fn block_comment(bytes: &[u8]) -> Option<usize> {
    let mut depth = 1_usize;
    let mut at = 2;
    while depth > 0 {
        match bytes[at..] {
            [] => return None,
            [b'/', b'*', ..] => depth += 1,
            [b'*', b'/', ..] => depth -= 1,
            _ => {
                at += 1;
                continue;
            }
        }
        at += 2;
    }
    Some(at)
}

fn dollar_quoted(sql: &str) -> Option<usize> {
    let name = run(&sql.as_bytes()[1..], is_of_a_word);
    let tag = sql.get(..name + 2).filter(|tag| tag.ends_with('$'))?;
    Some(sql[tag.len()..].find(tag).map_or(sql.len(), |at| at + 2 * tag.len()))
}
