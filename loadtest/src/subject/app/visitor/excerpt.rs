//! The start of what an answer says, on one line, for the message of a step that failed.

use html5gum::Token;

use super::links::{content_type, tokens};
use crate::load::Answer;
use crate::model::secrets::Known;

const LONGEST: usize = 200;
/// A word this long that has a digit is taken for a token.
const SHORTEST_TOKEN: usize = 16;

/// Secrets are hidden before the cut, and it falls between words, since half a secret would not be recognised.
pub fn excerpt(answer: &Answer, secrets: &Known) -> String {
    let text = match content_type(answer).contains("html") {
        true => visible_text(answer.body()),
        false => String::from_utf8_lossy(answer.body()).into_owned(),
    };
    let text = secrets.scrub(&text).replace(char::is_control, " ");
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut excerpt = String::new();
    for piece in text.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        // An answer whose step failed may hold a token that no `keep` has named.
        let is_token = word.len() >= SHORTEST_TOKEN && word.contains(|letter: char| letter.is_ascii_digit());
        let piece = if is_token { piece.replacen(word, "***", 1) } else { piece.into() };
        if excerpt.chars().count() + piece.chars().count() > LONGEST {
            return excerpt + "…";
        }
        excerpt += &piece;
    }
    excerpt
}

fn ends_word(letter: char) -> bool {
    !letter.is_ascii() || " \"',:;<>(){}[]".contains(letter)
}

fn visible_text(page: &[u8]) -> String {
    let mut text = String::new();
    let mut is_code = false;
    for token in tokens(page) {
        match token {
            Token::StartTag(tag) => is_code = matches!(&tag.name[..], b"script" | b"style"),
            Token::EndTag(_) => is_code = false,
            Token::String(piece) if !is_code => {
                text += &String::from_utf8_lossy(&piece);
                text.push(' ');
            }
            _ => {}
        }
    }
    text
}
