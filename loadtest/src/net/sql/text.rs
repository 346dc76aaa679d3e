//! The text of a statement: whether it matches, and what of it may be shown.

use super::lexer::{self, Backslash, Kind};

const SHOWN_CHARACTERS: usize = 200;

/// Whether the statement holds the wanted text. Its tables may have a schema that the text leaves out.
pub fn matches(statement: &str, wanted: &str) -> bool {
    let statement = folded(statement);
    let wanted = folded(wanted);
    statement.contains(&wanted) || without_schemas(&statement).contains(&wanted)
}

/// Text as it is compared: without case, layout, or the quotes around names.
pub fn folded(text: &str) -> String {
    one_line(text).to_lowercase().replace('"', "")
}

fn without_schemas(folded: &str) -> String {
    let mut before = "";
    let words = folded.split(' ').map(|word| {
        let names_a_table =
            ["from", "join", "only", "into", "update"].contains(&std::mem::replace(&mut before, word));
        let qualified = word
            .split_once('.')
            .filter(|(schema, _)| schema.chars().all(|c| c.is_alphanumeric() || c == '_'));
        qualified.filter(|_| names_a_table).map_or(word, |(_, table)| table)
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Whether it holds a number or a string, which `pg_stat_statements` replaces.
pub fn has_constant(text: &str) -> bool {
    lexer::tokens(text, Backslash::Plain).any(|token| token.is_constant())
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// One short line without constants or comments, which may be someone's password or address.
pub fn shown(text: &str) -> String {
    let shown = without_constants(text);
    match shown.char_indices().nth(SHOWN_CHARACTERS) {
        Some((cut, _)) => format!("{}…", &shown[..cut]),
        None => shown,
    }
}

/// What tells a statement from others: all but its constants, and the comments within it. It is not to be shown.
pub fn identity(text: &str) -> String {
    without_constants(text) + &comments(text)
}

/// Those within the statement, without their constants. They are not to be shown.
pub fn comments(text: &str) -> String {
    let tokens = lexer::tokens(text, Backslash::Plain);
    let within = tokens.skip_while(|token| token.kind == Kind::Space || token.text.starts_with("--"));
    let comments = within.filter(|token| token.kind == Kind::Comment);
    comments.map(|comment| without_constants(&comment.text[2..])).collect()
}

pub fn without_comments(text: &str) -> String {
    lexer::tokens(text, Backslash::Plain)
        .map(|token| if token.is_layout() { " " } else { token.text })
        .collect()
}

fn without_constants(text: &str) -> String {
    let mut shown = String::new();
    let if_escaped = lexer::tokens(text, Backslash::Escapes);
    for (token, other_reading) in lexer::tokens(text, Backslash::Plain).zip(if_escaped) {
        shown.push_str(match token {
            _ if token.is_layout() => " ",
            _ if token.is_constant() => "?",
            _ => token.text,
        });
        // Where this string ends depends on the session's settings, so the rest may be inside it.
        if token != other_reading {
            break;
        }
    }
    one_line(&shown)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_match_sees_through_quotes_and_schemas_but_not_through_another_schema() {
        for statement in
            [r#"SELECT 1 FROM "orders""#, "select 1\nFROM  \"public\".\"orders\" o", "from shop.orders"]
        {
            assert!(
                matches(statement, "from orders") && matches(statement, r#"FROM "orders""#),
                "{statement}"
            );
        }
        assert!(matches(r#"FROM "public"."orders""#, "from public.orders"));
        assert!(
            !matches("from archive.orders", "from public.orders") && !matches("from users", "from orders")
        );
        assert!(has_constant("limit 10") && !has_constant("from t1 where a = $1"));
    }

    #[test]
    fn constants_are_hidden_and_names_are_not() {
        assert_eq!(
            shown("-- the shop's top\nselect t1.a,\n 1.5 from t1 where b = 'it''s' and c = $1, $2"),
            "select t1.a, ? from t1 where b = ? and c = $1, $2"
        );
        assert_eq!(shown("alter role é password $x$secret$x$ valid"), "alter role é password ? valid");
        assert_eq!(shown(r"select E'a\'secret', 'cut"), "select ?, ?");
        assert_eq!(shown(r"select /* it's */ 'a\b', 0x1F, 1_000, 'a\'secret'"), "select ?, ?, ?, ?");
    }

    #[test]
    fn statements_differ_by_their_comments_but_not_by_their_constants() {
        assert_eq!(identity("select 1 /* id='a' */"), identity("-- b\nselect  2 /* id='b' */"));
        assert_ne!(identity("select 1 /* top */"), identity("select 1 /* other */"));
    }

    #[test]
    fn no_literal_is_shown_whatever_surrounds_it_and_wherever_the_text_is_cut() {
        let traps = ["'", "\"", "--", "/*", "*/", "$$", "$a$", "\\", "\n", "E'", ";", "é", " ", "$1"];
        for seed in 0..1000 {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut sql = String::new();
            let backslash_escapes = seed % 4 == 0;
            for _ in 0..6 {
                let noise: String = (0..3).filter_map(|_| traps.choose(&mut random).copied()).collect();
                let secret = format!("Z{noise}Z");
                let doubled = secret.replace('\'', "''");
                let escaped = secret.replace('\\', "\\\\").replace('\'', "\\'");
                let flat = secret.replace(['/', '*'], "");
                sql += &match random.random_range(0..9) {
                    0 => format!("-- {}\n", secret.replace('\n', "")),
                    1 => format!("/* {flat} /* {flat} */ {flat} */"),
                    2 => format!("\"{}\"", noise.replace('"', "\"\"")),
                    3 => format!("$tag${secret}$tag$"),
                    4 => format!("E'{escaped}'"),
                    5 => format!("e'{escaped}' -- it's\n '{escaped}'"),
                    6 => "a$b$, 777.7e7, $1".into(),
                    _ if backslash_escapes => format!("'{escaped}'"),
                    _ => format!("date'{doubled}'"),
                };
                sql += ", ";
            }
            for (cut, _) in sql.char_indices() {
                assert!(!shown(&sql[..cut]).contains(['Z', '7']), "seed {seed}: {}", shown(&sql[..cut]));
            }
            assert!(sql.contains('\\') || shown(&(sql + "last")).ends_with("last"), "seed {seed}");
        }
    }
}
