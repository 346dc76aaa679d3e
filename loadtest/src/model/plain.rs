//! Text that cannot steer a terminal. All that a command prints passes through here, whoever wrote it.

/// These reorder what follows them on the line.
fn is_directional(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn steers(character: char) -> bool {
    character.is_control() || is_directional(character)
}

/// On one line.
pub fn line(text: &str) -> String {
    text.replace(steers, " ")
}

/// With its line breaks and tabs.
pub fn lines(text: &str) -> String {
    text.replace(|character| steers(character) && !matches!(character, '\n' | '\t'), " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_line_breaks_and_tabs_are_left_of_what_steers() {
        let text = "a\u{1b}[2J\u{9b}2J\r\u{7}\u{202e}é\n\tb";
        assert_eq!([line(text), lines(text)], ["a [2J 2J   é  b", "a [2J 2J   é\n\tb"]);
    }
}
