//! What may be shown of a URL, a header or a key. Nobody can tell a token from other text, so every
//! place that could hold one is hidden.

mod known;
mod spelling;

use url::Url;

pub use known::Known;

pub const HIDDEN: &str = "***";

const HARMLESS_HEADERS: [&str; 7] =
    ["accept", "accept-encoding", "accept-language", "cache-control", "content-type", "host", "user-agent"];
const LONGEST_WORD: usize = 11;
/// Words that are run together can be longer, if they can be spoken.
const LONGEST_COMPOUND: usize = 24;
const MOST_CONSONANTS: usize = 3;
/// A part of a path that is so long, and has a digit, may be a token.
const SHORTEST_TOKEN: usize = 20;
/// How a JSON Web Token begins.
const JWT: &str = "eyJ";
const MOST_DIGITS: usize = 3;

/// The URL without its user, password, query values and fragment.
pub fn url(url: &Url) -> String {
    let mut shown = url.clone();
    if !url.username().is_empty() || url.password().is_some() {
        let _ = shown.set_password(None);
        let _ = shown.set_username(HIDDEN);
    }
    let query = url.query().map(without_values);
    shown.set_query(query.as_deref());
    shown.set_fragment(None);
    shown.into()
}

/// The same for a URL that may be relative, or have several hosts as a Cluster's does. Its query is hidden whole.
pub fn reference(text: &str) -> String {
    if let Some(whole) = Url::parse(text).ok().filter(|whole| !spills_login(whole)) {
        return url(&whole);
    }
    let path = text.split(['?', '#']).next().unwrap_or_default();
    let query = if path == text { String::new() } else { format!("?{HIDDEN}") };
    match (path.split_once("://"), path.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, hosts))) => format!("{scheme}://{HIDDEN}@{hosts}{query}"),
        // The password has a `?` or a `#` in it.
        (Some((scheme, _)), None) if text.contains('@') => format!("{scheme}://{HIDDEN}"),
        _ => format!("{path}{query}"),
    }
}

/// A password with a bare `/`, `?` or `#` ends the login early. Part of it would be taken for the host, and shown.
pub fn spills_login(url: &Url) -> bool {
    let first_option = url.query().and_then(|query| query.split('=').next());
    let after_host = [Some(url.path()), first_option, url.fragment()];
    url.has_host()
        && !url.scheme().starts_with("http")
        && after_host.iter().flatten().any(|part| part.contains('@'))
}

/// A page's path, without its query's values or a part that may be a token or an e-mail address.
pub fn path(path: &str, query: Option<&str>) -> String {
    let is_token =
        |word: &str| word.len() >= SHORTEST_TOKEN && word.contains(|letter: char| letter.is_ascii_digit());
    let is_uuid = |part: &str| {
        part.len() == 36 && part.chars().all(|letter| letter.is_ascii_hexdigit() || letter == '-')
    };
    let part = |part: &str| {
        let is_private = part.split('-').any(is_token)
            || is_uuid(part)
            || ["@", "%40"].iter().any(|at| part.rfind(at) > Some(0));
        if is_private { HIDDEN.into() } else { part.into() }
    };
    each_part(path, &['/'], part)
        + &query.map_or(String::new(), |query| format!("?{}", without_values(query)))
}

fn without_values(query: &str) -> String {
    let hide =
        |pair: &str| pair.split_once('=').map_or(HIDDEN.into(), |(name, _)| format!("{name}={HIDDEN}"));
    query.split('&').map(hide).collect::<Vec<_>>().join("&")
}

/// A cache key or the like. The service made it from its data, so we cannot know what is secret in it.
/// Only plain words and small numbers are shown, and no e-mail address, token or id.
pub fn name(text: &str) -> String {
    let field = |field: &str| match field.contains(['@', '%']) || field.contains(JWT) {
        true => HIDDEN.into(),
        false => each_part(field, &['.'], leading_words),
    };
    each_part(
        text,
        &[':', '/', '|', ',', ';', '=', '?', '&', '#', ' ', '{', '}', '[', ']', '(', ')', '!', '\\', '\''],
        field,
    )
}

fn each_part(text: &str, separators: &[char], show: impl Fn(&str) -> String) -> String {
    let shown = text.split_inclusive(separators).map(|part| {
        let bare = part.trim_end_matches(separators);
        show(bare) + &part[bare.len()..]
    });
    shown.collect()
}

/// A token may have dashes in it, so nothing is shown after the first word that is not plain.
fn leading_words(text: &str) -> String {
    let words = text.split_inclusive(['-', '_']);
    // A pattern that is taken for a key is a bug which only its name shows.
    let is_shown = |word: &str| is_plain(word) || word.strip_suffix('*').is_some_and(is_plain);
    let plain: String = words.take_while(|word| is_shown(word.trim_end_matches(['-', '_']))).collect();
    if plain.len() == text.len() { plain } else { plain + HIDDEN }
}

/// Such as `top`, `v2`, `UTC`, `loadFromDB` or `availabilitycache`.
pub fn is_plain(word: &str) -> bool {
    let letters = word.trim_end_matches(|character: char| character.is_ascii_digit());
    let is_spoken = |part: &str| {
        let mut runs = part.split(['a', 'e', 'i', 'o', 'u', 'y']);
        part.len() <= LONGEST_COMPOUND && part.is_ascii() && runs.all(|run| run.len() <= MOST_CONSONANTS)
    };
    let is_word = |part: &str| part.chars().count() <= LONGEST_WORD || is_spoken(part);
    let humps: Vec<&str> = letters.split(char::is_uppercase).collect();
    // Random letters change their case far more often than words do. An acronym counts once.
    let changes = humps.iter().filter(|hump| !hump.is_empty()).count();
    let is_camel =
        humps.iter().all(|hump| is_word(hump)) && (changes < 2 || letters.chars().count() > 3 * changes);
    let is_short_enough = changes > 0 || letters.chars().count() <= LONGEST_WORD;
    let are_letters = letters.chars().all(char::is_alphabetic);
    word == HIDDEN
        || (word.len() - letters.len() <= MOST_DIGITS && are_letters && is_camel && is_short_enough)
}

/// `Name: value`, with the value only if that header never holds a secret.
pub fn header(line: &str) -> String {
    match line.split_once(':') {
        Some((name, _)) if HARMLESS_HEADERS.contains(&name.trim().to_lowercase().as_str()) => line.into(),
        Some((name, _)) => format!("{name}: {HIDDEN}"),
        None => HIDDEN.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_for_a_secret_is_hidden() {
        let shown = |text: &str| url(&text.parse().unwrap());
        assert_eq!(shown("https://token@h/a?key=1&bare#part"), "https://***@h/a?key=***&***");
        assert_eq!(shown("redis://:pass@h:1/0"), "redis://***@h:1/0");
        assert_eq!(shown("postgres:///app?password=x"), "postgres:///app?password=***");
        assert_eq!(shown("http://h/a"), "http://h/a");
        assert_eq!([reference("/in?next=x"), name("session:k3j4h5g6f7d8:é")], ["/in?***", "session:***:é"]);
        let several =
            ["redis+sentinel://:pass@a:1,b:2/main?sentinel_password=x", "redis+cluster://:pa#ss@a:1,b:2"];
        assert_eq!(several.map(reference), ["redis+sentinel://***@a:1,b:2/main?***", "redis+cluster://***"]);
        assert_eq!(
            path("/u/ann@example.com/0f3a9c1b7d2e4f5a6b7c/top-10", Some("a=1")),
            "/u/***/***/top-10?a=***"
        );
        assert_eq!([header("X-Key: abc"), header("Accept: */*")], ["X-Key: ***", "Accept: */*"]);
    }

    #[test]
    fn a_key_keeps_its_words_and_loses_its_data() {
        let keys = [
            (":1:shop.TopProducts:v2:en-us:UTC", ":1:shop.TopProducts:v2:en-us:UTC"),
            ("cart:ann.lee+x@example.com:items", "cart:***:items"),
            ("page/ann%40example.com", "page/***"),
            ("s:550e8400-e29b-41d4-a716-446655440000", "s:***"),
            ("{sk_live_4eC39Hq}:lock", "{sk_live_***}:lock"),
            ("jwt:eyJhbGc.eyJzdWI.x-Yz_9aB", "jwt:***"),
            ("user:5551234", "user:***"),
            ("top*:*:k3j4h5g6f7d8*", "top*:*:***"),
            (
                "WANCache:resourceloader-titleinfo:4-0!canonical",
                "WANCache:resourceloader-titleinfo:4-0!canonical",
            ),
            ("Page\\PageStore::getPageByName loadFromDB", "Page\\PageStore::getPageByName loadFromDB"),
            ("t:qkzjxwvbnmplrtsd:aBcDeFgHiJkLmNoP:AbCdEfGhIjKlMnOp", "t:***:***:***"),
        ];
        assert_eq!(keys.map(|(key, _)| name(key)), keys.map(|(_, shown)| shown));
    }
}
