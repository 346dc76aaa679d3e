//! Reads the flags that are URLs, and notes their secrets. No error repeats one.

use anyhow::Result;
use url::Url;

use crate::cli::request::{in_flag, variable};
use crate::model::error::bad_input;
use crate::model::secrets::{Known, spills_login};
use crate::subject::app::template;
use crate::subject::remote::RedisAddress;

pub fn url(flag: &str, text: &str, schemes: &[&str], secrets: &mut Known) -> Result<Url> {
    let parsed = Url::parse(&filled(flag, text, secrets)?).ok();
    let url = parsed.filter(|url| schemes.contains(&url.scheme()) && !url.cannot_be_a_base());
    let url = url.filter(|url| !spills_login(url));
    let how =
        format!("{flag} must be a URL like {}://HOST:PORT/…, with a password percent-encoded", schemes[0]);
    url.inspect(|url| secrets.add_url(url)).ok_or_else(|| bad_input(how))
}

/// Its path is asked of each instance, since that is where the connections must lead.
pub fn warm_url(text: &str, targets: &[Url], secrets: &mut Known) -> Result<Url> {
    let text = filled("--warm-url", text, secrets)?;
    let whole = targets[0].join(&text).ok().filter(|_| text.starts_with('/') || text.contains("://"));
    let url = whole.filter(|warm| targets.iter().any(|url| url.origin() == warm.origin()));
    let how = "--warm-url must have the scheme, host and port of a target, or be a path such as /healthz";
    url.inspect(|url| secrets.add_url(url)).ok_or_else(|| bad_input(how))
}

pub fn redis(text: &str, secrets: &mut Known) -> Result<RedisAddress> {
    let how = "--redis-url must be a URL like redis://HOST:PORT/…, redis+sentinel://HOST:PORT,…/NAME \
               or redis+cluster://HOST:PORT,…, with a password percent-encoded";
    let redis = RedisAddress::parse(&filled("--redis-url", text, secrets)?);
    let redis = redis.filter(|redis| !redis.logins().any(spills_login)).ok_or_else(|| bad_input(how))?;
    redis.logins().for_each(|url| secrets.add_url(url));
    Ok(redis)
}

/// A variable that opens a URL is the start of it, or all of it. A later one is text within it.
fn filled(flag: &str, text: &str, secrets: &mut Known) -> Result<String> {
    let mut opens = text.starts_with("{env.");
    let filled = template::fill(text, |name| {
        let value = variable(name, secrets)?;
        let is_within = !std::mem::take(&mut opens) && name.starts_with("env.");
        Ok(if is_within { template::percent_encoded(&value) } else { value })
    });
    filled.map_err(in_flag(flag))
}
