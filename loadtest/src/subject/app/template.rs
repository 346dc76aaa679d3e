//! Text with `{name}` placeholders. Other braces, such as JSON's, are left as they are.

/// Replaces each placeholder by what `value` gives for its name. What is put in is not looked at again.
pub fn fill<E>(text: &str, mut value: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('{') {
        filled.push_str(before);
        // `${NAME}` is the shell's.
        match after.split_once('}').filter(|(name, _)| is_name(name) && !before.ends_with('$')) {
            Some((name, after)) => {
                filled.push_str(&value(name)?);
                rest = after;
            }
            None => {
                filled.push('{');
                rest = after;
            }
        }
    }
    Ok(filled + rest)
}

/// What the user wrote between the placeholders, a piece on each line.
pub fn own_text(text: &str) -> String {
    let Ok(pieces) = fill(text, |_| Ok::<_, std::convert::Infallible>("\n".into()));
    pieces
}

/// A value as it is written within a URL.
pub fn percent_encoded(value: &str) -> String {
    url::form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>().replace('+', "%20")
}

/// The value of `{env.NAME}`, or `None` for any other placeholder.
pub fn from_environment(name: &str) -> Option<Result<String, String>> {
    let variable = name.strip_prefix("env.")?;
    Some(
        std::env::var(variable)
            .map_err(|_| format!("{{{name}}} has no value: set {variable} in the environment")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_in_braces_are_replaced_and_only_once() {
        let filled =
            fill(r#"{"to": {a}, "n": {}} ${b} {c.d-e}{"#, |name| Ok::<_, ()>(format!("<{{{name}}}>")));
        assert_eq!(filled.unwrap(), r#"{"to": <{a}>, "n": {}} ${b} <{c.d-e}>{"#);
    }
}
