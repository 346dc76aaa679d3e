//! One user's cookies. They are replaced, deleted and expire as in a browser. But Domain, Path and Secure
//! keep none from being sent: they describe the real site, and this one is on loopback.

use std::collections::BTreeMap;

use cookie_store::{Cookie, CookieStore, RawCookie};
use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

const HOST: &str = "instance";

#[derive(Clone, Default)]
pub struct Cookies(CookieStore);

impl Cookies {
    /// Takes those of an answer to a request for `path`, and returns their values.
    pub fn take(&mut self, path: &str, headers: &HeaderMap) -> Vec<String> {
        let lines = headers.get_all(SET_COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut values = Vec::new();
        for cookie in lines.flat_map(RawCookie::parse) {
            values.push(cookie.value().to_owned());
            if let Some(url) = address(cookie.domain().unwrap_or(HOST), path) {
                // It refuses a cookie that has expired, unless that deletes an earlier one.
                let _ = self.0.insert_raw(&cookie, &url);
            }
        }
        values
    }

    /// Decoded, as a page's script reads it.
    pub fn value(&self, name: &str) -> Result<String, String> {
        let cookies = self.by_name("/");
        let cookie = cookies.get(name).ok_or_else(|| {
            let names = cookies.keys().copied().collect::<Vec<_>>().join(", ");
            format!("no cookie `{name}` was set, only [{names}]")
        })?;
        Ok(percent_decode_str(cookie.value_trimmed()).decode_utf8_lossy().into_owned())
    }

    /// The `Cookie` header of a request for `path`, with each value as it was set.
    pub fn header(&self, path: &str) -> Result<Option<HeaderValue>, String> {
        let pairs: Vec<_> = self.by_name(path).values().map(|cookie| cookie.stripped().to_string()).collect();
        let header = HeaderValue::try_from(pairs.join("; ")).map_err(|_| "a cookie cannot be sent back")?;
        Ok((!pairs.is_empty()).then_some(header))
    }

    /// Of several with one name, the one whose path fits best.
    fn by_name(&self, path: &str) -> BTreeMap<&str, &Cookie<'static>> {
        let url = address(HOST, path);
        let mut cookies: Vec<_> = self.0.iter_unexpired().collect();
        cookies.sort_by_key(|cookie| {
            (url.as_ref().is_some_and(|url| cookie.path.matches(url)), cookie.path.len())
        });
        cookies.into_iter().map(|cookie| (cookie.name(), cookie)).collect()
    }
}

fn address(host: &str, path: &str) -> Option<Url> {
    Url::parse(&format!("https://{host}{path}")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(lines: &[&'static str]) -> Cookies {
        let mut cookies = Cookies::default();
        for line in lines {
            cookies.take("/login", &HeaderMap::from_iter([(SET_COOKIE, HeaderValue::from_static(line))]));
        }
        cookies
    }

    #[test]
    fn a_deleted_or_expired_cookie_is_not_sent_back() {
        let cookies = after(&[
            "a=1",
            "b=2",
            "c=3; Path=/; Domain=.shop.example; Secure",
            "a=deleted; expires=Thu, 01-Jan-1970 00:00:01 GMT",
            "b=x; Max-Age=-1",
            "c=; Path=/old; Max-Age=0",
            "d=4; Expires=Wed, 21 Oct 2015 07:28:00 GMT",
            "e=5; Path=/elsewhere",
        ]);
        assert_eq!(cookies.header("/top").unwrap().unwrap(), "c=3; e=5");
    }

    #[test]
    fn a_value_is_given_decoded_and_sent_back_as_it_was_set() {
        let cookies = after(&["XSRF-TOKEN=a+b%3D%3D; path=/"]);
        assert_eq!(cookies.value("XSRF-TOKEN").unwrap(), "a+b==");
        assert_eq!(cookies.header("/").unwrap().unwrap(), "XSRF-TOKEN=a+b%3D%3D");
    }
}
