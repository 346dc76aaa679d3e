//! What may be shown of a URL or a header. Nobody can tell a token from other text, so every
//! place that could hold one is hidden.

use url::Url;

pub const HIDDEN: &str = "***";

const HARMLESS_HEADERS: [&str; 7] =
    ["accept", "accept-encoding", "accept-language", "cache-control", "content-type", "host", "user-agent"];
/// Hiding every "1" would make a message unreadable.
const SHORTEST_SECRET: usize = 4;
const SHORTEST_TOKEN: usize = 12;

/// The URL without its user, password, query values and fragment.
pub fn url(url: &Url) -> String {
    let mut shown = url.clone();
    if !url.username().is_empty() || url.password().is_some() {
        let _ = shown.set_password(None);
        let _ = shown.set_username(HIDDEN);
    }
    let hide =
        |pair: &str| pair.split_once('=').map_or(HIDDEN.into(), |(name, _)| format!("{name}={HIDDEN}"));
    let query = url.query().map(|query| query.split('&').map(hide).collect::<Vec<_>>().join("&"));
    shown.set_query(query.as_deref());
    shown.set_fragment(None);
    shown.into()
}

/// The same for a URL that may be relative, or have several hosts as a Cluster's does. Its query is hidden whole.
pub fn reference(text: &str) -> String {
    if let Ok(whole) = Url::parse(text) {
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

/// A cache key or the like, without the long runs of letters and digits that may be a session's token.
pub fn name(text: &str) -> String {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric());
    let runs = runs.map(String::from_utf8_lossy);
    runs.map(|run| if run.len() >= SHORTEST_TOKEN && run.is_ascii() { HIDDEN.into() } else { run }).collect()
}

/// `Name: value`, with the value only if that header never holds a secret.
pub fn header(line: &str) -> String {
    match line.split_once(':') {
        Some((name, _)) if HARMLESS_HEADERS.contains(&name.trim().to_lowercase().as_str()) => line.into(),
        Some((name, _)) => format!("{name}: {HIDDEN}"),
        None => HIDDEN.into(),
    }
}

/// Whether a variable, an option or a field of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let words =
        ["pass", "_pw", "secret", "token", "key", "credential", "auth", "cookie", "dsn", "salt", "private"];
    words.iter().any(|word| name.contains(word))
}

/// The secrets of one command line.
#[derive(Clone, Default)]
pub struct Known(Vec<String>);

impl Known {
    /// As it is, and as a URL, a form or JSON would carry it.
    pub fn add(&mut self, secret: &str) {
        let encoded: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        let quoted = serde_json::Value::from(secret).to_string();
        self.0.extend([
            secret.into(),
            encoded.replace('+', "%20"),
            encoded,
            quoted[1..quoted.len() - 1].into(),
        ]);
    }

    pub fn add_url(&mut self, url: &Url) {
        let decoded =
            |text: &str| url::form_urlencoded::parse(text.as_bytes()).map(|(text, _)| text).collect();
        let login = url.password().unwrap_or(url.username());
        let values = url.query().into_iter().flat_map(|query| query.split('&'));
        for secret in values.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value)).chain([login])
        {
            self.0.extend([secret.to_owned(), decoded(secret)]);
        }
    }

    pub fn add_header(&mut self, line: &str) {
        if let Some((_, value)) = line.split_once(':').filter(|_| header(line) != line) {
            self.0.extend(value.split([' ', ';']).map(str::to_owned));
        }
    }

    /// Another program's words, without these secrets or those of any URL in them.
    pub fn scrub(&self, text: &str) -> String {
        let words = text.split_inclusive(|c: char| c.is_whitespace() || "'\"`()<>".contains(c)).map(|word| {
            let bare = word.trim_end_matches(|c: char| c.is_whitespace() || "'\"`()<>".contains(c));
            let parsed = Url::parse(bare).ok().filter(Url::has_host);
            parsed.map_or(word.to_owned(), |parsed| url(&parsed) + &word[bare.len()..])
        });
        let mut secrets: Vec<&String> =
            self.0.iter().filter(|secret| secret.len() >= SHORTEST_SECRET).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.into_iter().fold(words.collect(), |text: String, secret| text.replace(secret, HIDDEN))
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
        assert_eq!([header("X-Key: abc"), header("Accept: */*")], ["X-Key: ***", "Accept: */*"]);
    }

    #[test]
    fn a_message_loses_known_secrets_and_those_of_its_urls() {
        let mut known = Known::default();
        known.add_url(&"postgres://app:p%40ssword@h/db".parse().unwrap());
        known.add_header("Authorization: Bearer abcdef");
        let said = known.scrub("p@ssword or abcdef failed at 'http://u:other@h/?t=x'\n");
        assert_eq!(said, "*** or *** failed at 'http://***@h/?t=***'\n");
    }
}
