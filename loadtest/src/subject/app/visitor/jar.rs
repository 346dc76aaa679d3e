//! Fits the client's cookie jar to a site on loopback. The jar replaces, deletes and expires cookies as a
//! browser does. But Domain, Path and Secure keep none from being sent, since they describe the real site.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use http::header::COOKIE;
use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;
use reqwest::cookie::{CookieStore, Jar};
use url::Url;

/// Where every cookie is said to come from and to go. It is never requested.
static SITE: LazyLock<Url> = LazyLock::new(|| Url::parse("https://instance/").expect("a valid URL"));

#[derive(Default)]
pub struct SiteJar(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    /// One for each Path, since cookies of one name with different paths do not replace each other.
    jars: BTreeMap<String, Jar>,
    given: BTreeSet<String>,
}

impl SiteJar {
    /// Decoded, as a page's script reads it.
    pub fn value(&self, name: &str) -> Result<String, String> {
        let cookies = self.by_name("/");
        let value = cookies.get(name).ok_or_else(|| {
            let names = cookies.keys().cloned().collect::<Vec<_>>().join(", ");
            format!("no cookie `{name}` was set, only [{names}]")
        })?;
        Ok(percent_decode_str(value.trim_matches('"')).decode_utf8_lossy().into_owned())
    }

    /// The `Cookie` header of a request for `path`, with each value as it was set.
    pub fn header(&self, path: &str) -> Option<HeaderValue> {
        let pairs: Vec<_> =
            self.by_name(path).iter().map(|(name, value)| format!("{name}={value}")).collect();
        HeaderValue::try_from(pairs.join("; ")).ok().filter(|header| !header.is_empty())
    }

    /// Of those that have a value. Some services delete a cookie by emptying it.
    pub fn names(&self) -> BTreeSet<String> {
        self.by_name("/").into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, _)| name).collect()
    }

    /// Every value that was set, even if another has replaced it.
    pub fn given(&self) -> Vec<String> {
        self.contents().given.iter().cloned().collect()
    }

    /// Of several with one name, the one whose Path fits best.
    fn by_name(&self, path: &str) -> BTreeMap<String, String> {
        let contents = self.contents();
        let mut jars: Vec<_> = contents.jars.iter().collect();
        jars.sort_by_key(|(folder, _)| (is_within(path, folder), folder.len()));
        let mut cookies = BTreeMap::new();
        for header in jars.iter().filter_map(|(_, jar)| jar.cookies(&SITE)) {
            let header = String::from_utf8_lossy(header.as_bytes());
            cookies.extend(header.split(';').map(pair).map(|(name, value)| (name.into(), value.into())));
        }
        cookies
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    fn take(&mut self, line: &str) {
        let (cookie, attributes) = line.split_once(';').unwrap_or((line, ""));
        let mut kept = vec![cookie];
        let mut folder = "";
        for attribute in attributes.split(';') {
            match pair(attribute) {
                (name, path) if name.eq_ignore_ascii_case("path") => folder = path.trim_end_matches('/'),
                (name, _) if name.eq_ignore_ascii_case("domain") => {}
                _ => kept.push(attribute),
            }
        }
        self.given.insert(pair(cookie).1.into());
        self.jars.entry(folder.into()).or_default().add_cookie_str(&kept.join(";"), &SITE);
    }
}

impl CookieStore for SiteJar {
    fn set_cookies(&self, lines: &mut dyn Iterator<Item = &HeaderValue>, _: &Url) {
        for line in lines {
            self.contents().take(&String::from_utf8_lossy(line.as_bytes()));
        }
    }

    fn cookies(&self, url: &Url) -> Option<HeaderValue> {
        self.header(url.path())
    }
}

/// A request has one `Cookie` header.
pub fn set_header<'a>(headers: &mut HeaderMap, cookies: impl Iterator<Item = &'a HeaderValue>) {
    let parts: Vec<_> = cookies.map(HeaderValue::as_bytes).collect();
    if let Ok(all) = HeaderValue::from_bytes(&parts.join(&b"; "[..]))
        && !all.is_empty()
    {
        headers.insert(COOKIE, all);
    }
}

fn pair(text: &str) -> (&str, &str) {
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    (name.trim(), value.trim())
}

fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
}
