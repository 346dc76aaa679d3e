//! Finds a value in a text that may have escaped it, as URLs, JSON, HTML and programs' own literals do.
//! Each escapes a different set of characters, so every character is matched by itself.

use std::collections::HashMap;
use std::ops::Range;

const NAMED: [(char, &[&str]); 9] = [
    (' ', &["+", "%2b"]),
    ('\n', &["\\n"]),
    ('\r', &["\\r"]),
    ('\t', &["\\t"]),
    ('&', &["&amp;"]),
    ('<', &["&lt;"]),
    ('>', &["&gt;"]),
    ('"', &["&quot;"]),
    ('\'', &["&apos;", "&#039;", "''"]),
];

/// The ways to write each character that has been looked for.
#[derive(Default)]
pub struct Spellings(HashMap<char, Vec<String>>);

impl Spellings {
    pub fn find(&mut self, value: &str, text: &str) -> Vec<Range<usize>> {
        // Nothing escapes ASCII letters and digits, so most values are ruled out at once.
        let mut words = value.split(|character: char| !character.is_ascii_alphanumeric());
        if !words.all(|word| text.contains(word)) {
            return Vec::new();
        }
        let starts = text.char_indices().map(|(start, _)| start);
        starts.filter_map(|start| Some(start..self.end(value, text.as_bytes(), start)?)).collect()
    }

    /// Where the value ends, if it begins at `start`.
    fn end(&mut self, value: &str, text: &[u8], start: usize) -> Option<usize> {
        let mut ends = vec![start];
        for character in value.chars() {
            let spellings = self.0.entry(character).or_insert_with(|| spellings(character));
            let after = |at: usize, spelling: &String| {
                let found = text.get(at..at + spelling.len())?;
                let is_escape = spelling.len() > 1;
                let fits = found == spelling.as_bytes()
                    || (is_escape && found.eq_ignore_ascii_case(spelling.as_bytes()));
                fits.then_some(at + spelling.len())
            };
            ends = ends.iter().flat_map(|at| spellings.iter().filter_map(move |it| after(*at, it))).collect();
            ends.sort_unstable();
            ends.dedup();
            if ends.is_empty() {
                return None;
            }
        }
        ends.pop()
    }
}

fn spellings(character: char) -> Vec<String> {
    let plain = character.to_string();
    if character.is_ascii_alphanumeric() {
        return vec![plain];
    }
    let code = u32::from(character);
    let bytes = |prefix: &str| plain.bytes().map(|byte| format!("{prefix}{byte:02x}")).collect();
    let mut units = [0; 2];
    let units = character.encode_utf16(&mut units).iter().map(|unit| format!("\\u{unit:04x}"));
    let mut all = vec![
        bytes("%"),
        bytes("%25"),
        bytes("\\x"),
        units.collect(),
        format!("\\x{code:02x}"),
        format!("\\u{{{code:x}}}"),
        format!("\\{plain}"),
        format!("\\\\\\{plain}"),
        format!("&#{code};"),
        format!("&#x{code:x};"),
    ];
    let named = NAMED.iter().filter(|(named, _)| *named == character).flat_map(|(_, names)| *names);
    all.extend(named.map(ToString::to_string).chain([plain]));
    all
}
