//! Reads the flags that may hold a secret or an `{env.NAME}`, and remembers each secret by where it came from.

use anyhow::Result;
use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::model::error::bad_input;
use crate::model::secrets::Known;
use crate::subject::app::template;
use crate::subject::remote::RedisAddress;

#[derive(Default)]
pub struct Filler {
    pub secrets: Known,
}

impl Filler {
    pub fn url(&mut self, flag: &str, text: &str, schemes: &[&str]) -> Result<Url> {
        let parsed = Url::parse(&self.address(flag, text)?).ok();
        let url = parsed.filter(|url| schemes.contains(&url.scheme()) && !url.cannot_be_a_base());
        let url = url.filter(|url| !spills_login(url));
        let how = format!(
            "{flag} must be a URL like {}://HOST:PORT/…, with a password percent-encoded",
            schemes[0]
        );
        url.inspect(|url| self.secrets.add_url(url)).ok_or_else(|| bad_input(how))
    }

    /// Its path is asked of each instance, since that is where the connections must lead.
    pub fn warm_url(&mut self, text: &str, targets: &[Url]) -> Result<Url> {
        let text = self.address("--warm-url", text)?;
        let whole = targets[0].join(&text).ok().filter(|_| text.starts_with('/') || text.contains("://"));
        let url = whole.filter(|warm| targets.iter().any(|url| url.origin() == warm.origin()));
        let how = "--warm-url must have the scheme, host and port of a target, or be a path such as /healthz";
        url.inspect(|url| self.secrets.add_url(url)).ok_or_else(|| bad_input(how))
    }

    pub fn redis(&mut self, text: &str) -> Result<RedisAddress> {
        let how = "--redis-url must be a URL like redis://HOST:PORT/…, redis+sentinel://HOST:PORT,…/NAME \
                   or redis+cluster://HOST:PORT,…, with a password percent-encoded";
        let redis = RedisAddress::parse(&self.address("--redis-url", text)?);
        let redis = redis.filter(|redis| !redis.logins().any(spills_login)).ok_or_else(|| bad_input(how))?;
        redis.logins().for_each(|url| self.secrets.add_url(url));
        Ok(redis)
    }

    pub fn headers(&mut self, flag: &str, lines: &[String]) -> Result<HeaderMap> {
        let header = |line: &str| {
            let (name, value) = line.split_once(':')?;
            Some((name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value.trim().as_bytes()).ok()?))
        };
        let mut headers = HeaderMap::new();
        for (line, number) in lines.iter().zip(1..) {
            let line = self.fill(flag, line, str::to_owned)?;
            self.secrets.add_header(&line);
            let how =
                || bad_input(format!("{flag} number {number} must be one line such as 'Accept: text/html'"));
            let (name, value) = header(&line).ok_or_else(how)?;
            headers.try_append(name, value).map_err(bad_input)?;
        }
        Ok(headers)
    }

    /// A variable that opens a URL is the start of it, or all of it. A later one is text within it.
    fn address(&mut self, flag: &str, text: &str) -> Result<String> {
        let opening = if text.starts_with("{env.") { text.find('}').map_or(0, |end| end + 1) } else { 0 };
        let (start, rest) = text.split_at(opening);
        Ok(self.fill(flag, start, str::to_owned)? + &self.fill(flag, rest, template::percent_encoded)?)
    }

    fn fill(&mut self, flag: &str, text: &str, write: fn(&str) -> String) -> Result<String> {
        let filled = template::fill(text, |name| match template::from_environment(name) {
            Some(value) => value.inspect(|value| self.secrets.add(value)).map(|value| write(&value)),
            // Other braces are the text's own, as in a query that holds JSON.
            None => Ok(format!("{{{name}}}")),
        });
        filled.map_err(|why| bad_input(format!("{flag}: {why}")))
    }
}

/// A password with a bare `/`, `?` or `#` ends the login early. Part of it would be taken for the host, and shown.
fn spills_login(url: &Url) -> bool {
    let first_option = url.query().and_then(|query| query.split('=').next());
    let after_host = [Some(url.path()), first_option, url.fragment()];
    url.has_host()
        && !url.scheme().starts_with("http")
        && after_host.iter().flatten().any(|part| part.contains('@'))
}
