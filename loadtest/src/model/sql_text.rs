//! The text of a statement: whether it matches, and what of it may be shown.

const SHOWN_CHARACTERS: usize = 200;

/// Whether the statement holds the wanted text. Its tables may have a schema that the text leaves out.
pub fn matches(statement: &str, wanted: &str) -> bool {
    let (statement, wanted) = (folded(statement), folded(wanted));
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
    without_constants(text).matches('?').count() > text.matches('?').count()
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// One short line without constants, which may be someone's password or address.
pub fn shown(text: &str) -> String {
    let shown = without_constants(text);
    match shown.char_indices().nth(SHOWN_CHARACTERS) {
        Some((cut, _)) => format!("{}…", &shown[..cut]),
        None => shown,
    }
}

pub fn without_constants(text: &str) -> String {
    // On one line, a comment before the statement would seem to swallow it.
    let lines = text.lines().skip_while(|line| line.trim().is_empty() || line.trim_start().starts_with("--"));
    let line = one_line(&lines.collect::<Vec<_>>().join(" "));
    let (mut shown, mut rest) = (String::new(), line.as_str());
    while let Some(next) = rest.chars().next() {
        let in_word = shown.ends_with(|last: char| last.is_alphanumeric() || "_$".contains(last));
        let constant = match next {
            '\'' => Some(quoted_length(rest)),
            '$' if !in_word => dollar_quoted_length(rest),
            '0'..='9' if !in_word => {
                Some(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()))
            }
            _ => None,
        };
        shown.push(if constant.is_some() { '?' } else { next });
        rest = &rest[constant.unwrap_or(next.len_utf8())..];
    }
    shown
}

/// Whether a backslash escapes depends on the session, so one hides the rest of the statement.
fn quoted_length(text: &str) -> usize {
    match text[1..].find(['\'', '\\']) {
        Some(at) if text[1 + at..].starts_with("''") => at + 2 + quoted_length(&text[at + 2..]),
        Some(at) if text[1 + at..].starts_with('\'') => at + 2,
        _ => text.len(),
    }
}

fn dollar_quoted_length(text: &str) -> Option<usize> {
    let tag = &text[..text[1..].find('$')? + 2];
    let is_tag = tag.trim_matches('$').chars().all(|c| c.is_alphanumeric() || c == '_');
    is_tag.then(|| text[tag.len()..].find(tag).map_or(text.len(), |at| at + 2 * tag.len()))
}

#[cfg(test)]
mod tests {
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
        assert_eq!(shown(r"select E'a\'secret', 'cut"), "select E?");
    }
}
