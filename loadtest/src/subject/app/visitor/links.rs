//! The links in an answer that lead to the site's own pages, and look safe to follow.

use std::collections::HashSet;

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use http::header::{CONTENT_TYPE, HOST, LOCATION};
use http::uri::PathAndQuery;
use serde_json::Value;
use url::{Host, Position, Url};

use super::browser::Destination;
use crate::load::Answer;
use crate::subject::app::looks;

const LONGEST_LINK: usize = 2048;
/// A script turns such a link into another method or asks first, or else it is a file to save.
const NOT_A_VISIT: [&str; 5] =
    ["data-method", "data-turbo-method", "data-confirm", "data-turbo-confirm", "download"];
/// What names a link that shows only an icon.
const LABELS: [&str; 3] = ["title", "aria-label", "alt"];

struct Link {
    target: String,
    text: String,
}

/// In the answer's order. `page` is what was asked for.
pub fn of(answer: &Answer, page: &PathAndQuery, site: &Destination) -> Vec<PathAndQuery> {
    let mut base = site.url(page);
    let mut links = Vec::new();
    if let Some(target) = redirect(answer) {
        links.push(Link { target, text: String::new() });
    } else if content_type(answer).contains("html") {
        links = in_html(answer.body(), &mut base);
    } else if content_type(answer).contains("json") {
        in_json(&serde_json::from_slice(answer.body()).unwrap_or_default(), "", &mut links);
    }
    let mut safe = Vec::new();
    // An icon often has the same target as the "Sign out" beside it.
    let mut shunned = HashSet::new();
    for link in links {
        let Some(path) = own_path(&link.target, &base, site) else { continue };
        if is_harmful(&link.text) || is_harmful(path.as_str()) {
            shunned.insert(path);
        } else if !looks::like_a_static_file(path.path()) {
            safe.push(path);
        }
    }
    safe.retain(|path| !shunned.contains(path));
    safe
}

pub fn redirect(answer: &Answer) -> Option<String> {
    let location = answer.headers().get(LOCATION).filter(|_| answer.status().is_redirection())?;
    Some(String::from_utf8_lossy(location.as_bytes()).into_owned())
}

/// In lower case, and without its parameters.
pub fn content_type(answer: &Answer) -> String {
    let header = answer.headers().get(CONTENT_TYPE).and_then(|header| header.to_str().ok());
    header.and_then(|header| header.split(';').next()).unwrap_or_default().trim().to_ascii_lowercase()
}

/// What is within a script is its text, and not tags.
pub fn tokens(page: &[u8]) -> impl Iterator<Item = Token> {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(page, emitter).flatten()
}

fn is_harmful(text: &str) -> bool {
    looks::like_signing_out(text) || looks::like_destroying(text)
}

fn in_html(page: &[u8], base: &mut Url) -> Vec<Link> {
    let mut links = Vec::new();
    let mut open: Option<Link> = None;
    let mut stated_base = None;
    for token in tokens(page) {
        let words = match token {
            Token::StartTag(tag) => {
                match &tag.name[..] {
                    b"a" => links.extend(std::mem::replace(&mut open, anchor(&tag))),
                    b"base" => stated_base = stated_base.or(attribute(&tag, "href")),
                    _ => {}
                }
                LABELS.iter().filter_map(|name| attribute(&tag, name)).collect::<Vec<_>>().join(" ")
            }
            Token::EndTag(tag) if &tag.name[..] == b"a" => {
                links.extend(open.take());
                continue;
            }
            Token::String(text) => String::from_utf8_lossy(&text).into_owned(),
            _ => continue,
        };
        if let Some(link) = &mut open {
            link.text.extend([" ", &words]);
        }
    }
    links.extend(open);
    if let Some(stated) = stated_base.and_then(|stated| base.join(&stated).ok()) {
        *base = stated;
    }
    links
}

fn anchor(tag: &StartTag<()>) -> Option<Link> {
    let target = attribute(tag, "href").filter(|target| !target.trim_start().starts_with('#'))?;
    let is_nofollow = attribute(tag, "rel").is_some_and(|rel| rel.to_ascii_lowercase().contains("nofollow"));
    let is_visit = NOT_A_VISIT.iter().all(|name| attribute(tag, name).is_none());
    (is_visit && !is_nofollow).then(|| Link { target, text: String::new() })
}

fn attribute(tag: &StartTag<()>, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(tag.attributes.get(name.as_bytes())?).into_owned())
}

/// A link's text is the names of the fields that hold it, and the `rel` beside it.
fn in_json(value: &Value, text: &str, links: &mut Vec<Link>) {
    match value {
        Value::String(target) => {
            let is_link = ["/", "http://", "https://"].iter().any(|start| target.starts_with(start));
            if is_link && !target.contains([' ', '\n', '{']) {
                links.push(Link { target: target.clone(), text: text.into() });
            }
        }
        Value::Array(items) => items.iter().for_each(|item| in_json(item, text, links)),
        Value::Object(fields) => {
            let method = value["method"].as_str().unwrap_or_default().to_ascii_uppercase();
            if matches!(method.as_str(), "POST" | "PUT" | "PATCH" | "DELETE") {
                return;
            }
            let rel = value["rel"].as_str().unwrap_or_default();
            for (name, field) in fields {
                in_json(field, &format!("{text} {rel:.40} {name:.40}"), links);
            }
        }
        _ => {}
    }
}

fn own_path(target: &str, base: &Url, site: &Destination) -> Option<PathAndQuery> {
    let url = base.join(target).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let path = &url[Position::BeforePath..Position::AfterQuery];
    path.parse().ok().filter(|_| path.len() <= LONGEST_LINK && is_own(&url, site))
}

/// The port does not count, since a service often writes the base URL of its settings, and not its own.
fn is_own(url: &Url, site: &Destination) -> bool {
    let is_local = match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(ip)) => ip.is_loopback() || ip.is_unspecified() || site.address.ip() == ip,
        Some(Host::Ipv6(ip)) => ip.is_loopback() || ip.is_unspecified() || site.address.ip() == ip,
        None => false,
    };
    let named = || Url::parse(&format!("http://{}", site.headers.get(HOST)?.to_str().ok()?)).ok();
    is_local || named().is_some_and(|named| named.host() == url.host())
}
