//! Tells which keys are of one kind, though an id, a hash or a version in their names differs.

use crate::model::secrets;
use crate::net::resp::Key;

const SEPARATORS: [char; 4] = [':', '|', '/', ' '];
/// They say whose key it is, and not what it holds.
const PREFIXES: [&str; 2] = ["cache", "global"];
const LONGEST_ID: usize = 32;

fn text(key: &Key) -> String {
    String::from_utf8_lossy(&key.name).into_owned()
}

/// The name with one `*` for each stretch of words for which `varies` is true.
fn blanked(key: &Key, varies: impl Fn(&str) -> bool) -> String {
    let name = text(key);
    let mut blanked = format!("{} ", key.database);
    for piece in name.split_inclusive(|letter: char| !letter.is_alphanumeric()) {
        let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric());
        if word.is_empty() || !varies(word) {
            blanked += piece;
            continue;
        }
        // A sign, or what joins the parts of a UUID or of Base64.
        blanked.truncate(blanked.trim_end_matches(['-', '+', '=', '*']).len());
        blanked += "*";
        blanked += &piece[word.len()..];
    }
    blanked
}

/// Without anything that looks like an id.
pub fn skeleton(key: &Key) -> String {
    let is_hex = |word: &str| word.len() == 4 && word.bytes().all(|letter| letter.is_ascii_hexdigit());
    blanked(key, |word| {
        word.contains(|letter: char| letter.is_ascii_digit()) || is_hex(word) || !secrets::is_plain(word)
    })
}

/// The same for keys that differ only by numbers.
pub fn numbered_alike(key: &Key) -> String {
    blanked(key, |word| word.bytes().all(|letter| letter.is_ascii_digit()))
}

/// Whether they differ only by ids, or by one part that may be a row's name.
pub fn are_alike(one: &Key, other: &Key) -> bool {
    let skeletons = [one, other].map(skeleton);
    let [ours, theirs] = skeletons.each_ref().map(|name| name.split(SEPARATORS).collect::<Vec<_>>());
    let differences = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs).count();
    // The first part is the database, and the second says what kind of key it is.
    ours == theirs
        || (ours.len() == theirs.len() && ours.len() > 2 && ours[..2] == theirs[..2] && differences == 1)
}

/// What goes with the known key that this one is, or is most like. The first wins a tie.
pub fn closest<'a, T>(key: &Key, known: impl Iterator<Item = (&'a Key, T)>) -> Option<T> {
    let wanted = skeleton(key);
    let mut best = None;
    for (other, value) in known.filter(|(other, _)| other.database == key.database) {
        if other == key {
            return Some(value);
        }
        let pairs = || key.name.iter().zip(&other.name);
        let start = pairs().take_while(|(ours, theirs)| ours == theirs).count();
        let backwards = key.name.iter().rev().zip(other.name.iter().rev());
        let likeness = start + backwards.take_while(|(ours, theirs)| ours == theirs).count();
        // A random version may be joined to a hash with nothing between them.
        let ends_anew = key.name.len() == other.name.len() && start >= 16 && key.name.len() - start <= 8;
        let is_better = best.as_ref().is_none_or(|(most, _)| likeness > *most);
        if is_better && (ends_anew || skeleton(other) == wanted) {
            best = Some((likeness, value));
        }
    }
    best.map(|(_, value)| value)
}

/// Whether the name has all of another's in it, as `lock:top` has `top`.
pub fn extends(key: &Key, other: &Key) -> bool {
    let words = |key| {
        skeleton(key)
            .split(|it: char| !it.is_alphabetic())
            .filter(|it| !it.is_empty())
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let [ours, theirs] = [key, other].map(words);
    !theirs.is_empty() && theirs.iter().all(|word| ours.contains(word))
}

/// A few words of a key as it is shown, such as `pcache-idhash`.
pub fn id(shown: &str) -> String {
    let is_telling =
        |part: &&str| !PREFIXES.contains(part) && !part.ends_with("Cache") && !part.starts_with("postgres");
    let words = |part: &str| {
        let words = part.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| word.len() > 1);
        Some(words.map(str::to_ascii_lowercase).collect::<Vec<_>>()).filter(|words| !words.is_empty())
    };
    let mut parts = shown.split(SEPARATORS).filter(is_telling).filter_map(words);
    let mut words = parts.next().unwrap_or_default();
    words.extend(parts.next().filter(|_| words.len() == 1).unwrap_or_default());
    let mut id = String::new();
    for word in words {
        if !id.is_empty() && id.len() + word.len() >= LONGEST_ID {
            break;
        }
        id += if id.is_empty() { "" } else { "-" };
        id += &word;
    }
    id
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key { database: 0, name: name.into() }
    }

    #[test]
    fn keys_are_alike_if_only_an_id_or_a_rows_name_differs() {
        let alike = [
            ("product:7", "product:1234"),
            ("top:-8812", "top:77"),
            ("s:550e8400-e29b-41d4-a716-446655440000:x", "s:123e4567-abcd-12d3-a456-426614174000:x"),
            ("page:about:html", "page:prices:html"),
        ];
        let unlike = [("report", "label"), ("product:7", "order:7"), ("a:b:c", "a:x:y"), ("top", "top:lock")];
        assert_eq!(alike.map(|(one, other)| are_alike(&key(one), &key(other))), [true; 4]);
        assert_eq!(unlike.map(|(one, other)| are_alike(&key(one), &key(other))), [false; 4]);
    }

    #[test]
    fn a_key_under_a_new_version_is_known_by_the_rest_of_its_name() {
        let known =
            ["event:1700000001:9f86d081", "event:1700000001:60303ae2", "flask_cache_x7Kp2mQ9aB3dE5fGhJk2/Ab"]
                .map(key);
        let find = |name| closest(&key(name), known.iter().zip(0..));
        assert_eq!(find("event:1700000777:60303ae2"), Some(1));
        assert_eq!(find("flask_cache_x7Kp2mQ9aB3dE5fGh9+zzQw"), Some(2));
        assert_eq!(find("order:1700000001:9f86d081"), None);
    }

    #[test]
    fn an_id_is_the_first_words_that_say_what_a_key_holds() {
        let keys =
            ["report", ":1:widget.py:event:hall", "WANCache:postgres-wiki-:page-content-model:4|#|v", "***"];
        assert_eq!(keys.map(id), ["report", "widget-py", "page-content-model", ""]);
    }
}
