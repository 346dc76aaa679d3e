//! The `.env` files of the working folder, which many services read for themselves.

const FILES: [&str; 4] = [".env", ".env.local", ".env.development", ".env.production"];

/// Each name and value. Every language has a dialect of its own, so no line is refused.
pub fn variables() -> Vec<(String, String)> {
    FILES.iter().flat_map(std::fs::read).flat_map(|text| parse(&String::from_utf8_lossy(&text))).collect()
}

fn parse(text: &str) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    let mut rest = text;
    for line in text.split_inclusive('\n') {
        if let Some((name, value)) = line.split_once('=') {
            let bare = || value.split(" #").next().unwrap_or_default().trim().trim_matches(['"', '\'']);
            let value = quoted(rest[name.len() + 1..].trim_start_matches([' ', '\t'])).unwrap_or_else(bare);
            let name = name.trim_start_matches('\u{feff}').trim().trim_start_matches("export ").trim();
            variables.push((name.to_owned(), value.to_owned()));
        }
        rest = &rest[line.len()..];
    }
    variables
}

/// What stands within the quotes that begin the text. It may go on for many lines, as a private key does.
fn quoted(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|first| ['"', '\'', '`'].contains(first))?;
    let inner = &text[1..];
    inner.match_indices(quote).map(|(at, _)| &inner[..at]).find(|value| !value.ends_with('\\'))
}
