//! The pages of a search, with how often each is asked for. Pages of one kind run the same code, so few are mapped.

use std::collections::{HashMap, HashSet};

use http::uri::PathAndQuery;

use crate::model::history::Key;
use crate::model::secrets::HIDDEN;
use crate::subject::app::request::Request;

pub const MOST_PAGES: usize = 100_000;
const MOST_KINDS: usize = 50;
/// A folder with more pages than this has names in it, and not routes.
const MOST_ROUTES_IN_A_FOLDER: usize = 12;
const DEEPEST: usize = 16;
/// The rarer pages of a log are left cold, as they mostly are in production.
const MOST_WARMED_OF_A_LOG: usize = 10_000;

#[derive(Clone)]
pub struct Visited {
    pub request: Request,
    pub requests: u64,
    pub kind: usize,
    /// The user gave it, so it must answer.
    pub is_named: bool,
}

/// The most popular page comes first.
#[derive(Clone, Default)]
pub struct Traffic {
    pub pages: Vec<Visited>,
    /// The text of `--expect`. It is asked of no page before that is warm.
    pub expected: Option<String>,
    /// For each page, the requests for it and for those before it.
    totals: Vec<u64>,
}

/// The pages of each path.
pub fn expanded_all(paths: &[String]) -> Result<Vec<Vec<String>>, String> {
    let mut room = MOST_PAGES;
    paths
        .iter()
        .map(|path| expanded(path, room).inspect(|pages| room = room.saturating_sub(pages.len())))
        .collect()
}

/// `/products/{1..3}` as three paths, and with several ranges every combination. `{01..12}` keeps its width.
fn expanded(path: &str, most: usize) -> Result<Vec<String>, String> {
    let mut paths = vec![String::new()];
    let mut rest = path;
    while let Some((before, (first, last), after)) = first_range(rest) {
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit());
        if !is_number(first) || !is_number(last) {
            return Err("write a range as two whole numbers, such as {1..2000}".into());
        }
        let width = if first.len() > 1 && first.starts_with('0') { first.len() } else { 0 };
        let [first, last] = [first, last].map(|number| number.parse::<u128>().unwrap_or(u128::MAX));
        let beyond_first = last.checked_sub(first).ok_or("a range must run upwards, such as {1..2000}")?;
        if last == u128::MAX
            || beyond_first.saturating_add(1).saturating_mul(paths.len() as u128) > most as u128
        {
            return Err("the range is too large: the limit is 100,000 pages in all".into());
        }
        let numbered =
            |start: String| (first..=last).map(move |number| format!("{start}{before}{number:0width$}"));
        paths = paths.into_iter().flat_map(numbered).collect();
        rest = after;
    }
    Ok(paths.into_iter().map(|path| path + rest).collect())
}

/// What stands before it, its two ends, and what stands after it.
fn first_range(text: &str) -> Option<(&str, (&str, &str), &str)> {
    text.match_indices('{').find_map(|(at, _)| {
        let (within, after) = text[at + 1..].split_once('}')?;
        let (first, last) = within.split_once("..").filter(|_| !within.contains('{'))?;
        Some((&text[..at], (first.trim(), last.trim()), after))
    })
}

/// A number for each path, which is the same for those that differ only in ids, names and query values.
fn kinds<'a>(paths: impl Iterator<Item = &'a PathAndQuery> + Clone) -> Vec<usize> {
    let parts: Vec<Vec<&str>> =
        paths.clone().map(|path| path.path().splitn(DEEPEST, '/').collect()).collect();
    // Each path's kind so far, as a number, which one more of its parts then refines.
    let mut kinds = vec![0; parts.len()];
    let mut known = HashMap::new();
    let mut refine = |kind: &mut usize, part: String| {
        let unused = known.len() + 1;
        *kind = *known.entry((*kind, part)).or_insert(unused);
    };
    for depth in 0..parts.iter().map(Vec::len).max().unwrap_or(0) {
        let mut children = HashMap::<usize, HashSet<&str>>::new();
        for (kind, parts) in kinds.iter().zip(&parts) {
            children.entry(*kind).or_default().extend(parts.get(depth));
        }
        for (kind, parts) in kinds.iter_mut().zip(&parts) {
            let Some(part) = parts.get(depth) else { continue };
            let is_a_folder = depth + 1 < parts.len() && !parts[depth + 1].is_empty();
            let most = if is_a_folder { MOST_KINDS } else { MOST_ROUTES_IN_A_FOLDER };
            let is_a_name = children[kind].len() > most || part.starts_with(|c: char| c.is_ascii_digit());
            refine(kind, if is_a_name { "/".into() } else { part.to_string() });
        }
    }
    for (kind, path) in kinds.iter_mut().zip(paths) {
        let pairs = url::form_urlencoded::parse(path.query().unwrap_or_default().as_bytes());
        let mut names: Vec<_> = pairs.filter(|(_, value)| !value.is_empty()).map(|(name, _)| name).collect();
        names.sort_unstable();
        refine(kind, format!("?{}", names.join("&")));
    }
    kinds
}

impl Traffic {
    /// Each list of `named` is one kind.
    pub fn new(named: Vec<Vec<Request>>, recorded: Vec<(PathAndQuery, u64)>) -> Self {
        let recorded_kinds = kinds(recorded.iter().map(|(path, _)| path));
        let first_recorded = named.len();
        let named = named.into_iter().enumerate().flat_map(|(kind, requests)| {
            requests.into_iter().map(move |request| Visited { request, requests: 1, kind, is_named: true })
        });
        let recorded = recorded.into_iter().zip(recorded_kinds).map(|((path, requests), kind)| Visited {
            request: Request::get(path),
            requests,
            kind: first_recorded + kind,
            is_named: false,
        });
        Self::of(named.chain(recorded).collect())
    }

    pub fn of(mut pages: Vec<Visited>) -> Self {
        pages.sort_by_key(|page| std::cmp::Reverse(page.requests));
        let totals = pages.iter().scan(0, |total, page| {
            *total += page.requests;
            Some(*total)
        });
        Self { totals: totals.collect(), pages, expected: None }
    }

    pub fn requests(&self) -> u64 {
        self.totals.last().copied().unwrap_or(0)
    }

    /// Where all are equally popular, a scenario's own spread may choose among them.
    pub fn is_even(&self) -> bool {
        self.requests() == self.pages.len() as u64
    }

    /// Keys number the recorded requests from 1, so that keys drawn evenly give the recording's popularity.
    pub fn place(&self, key: Key) -> usize {
        self.totals.partition_point(|total| *total < key.0.into()).min(self.pages.len() - 1)
    }

    pub fn page(&self, key: Key) -> &Visited {
        &self.pages[self.place(key)]
    }

    pub fn share_of_kinds(&self, kinds: &HashSet<usize>) -> f64 {
        let theirs = self.pages.iter().filter(|page| kinds.contains(&page.kind));
        theirs.map(|page| page.requests).sum::<u64>() as f64 / self.requests() as f64
    }

    pub fn share_of_first(&self, pages: f64) -> f64 {
        let last = (pages as usize).min(self.pages.len()).checked_sub(1);
        last.map_or(0.0, |last| self.totals[last] as f64 / self.requests() as f64)
    }

    /// A recorded path may hold a name or a token, and a service repeats it in its own log.
    pub fn hide_recorded(&self, text: &str) -> String {
        let recorded = self.pages.iter().filter(|page| !page.is_named);
        let paths: HashSet<&str> =
            recorded.map(|page| page.request.path.path()).filter(|path| *path != "/").collect();
        let hide = |word: &str| {
            let has_path = |(at, _)| {
                let path = word[at..].split(['?', '"', '\'', ' ', '\n']).next().unwrap_or_default();
                paths.contains(path) || paths.contains(path.trim_end_matches([':', ',', '.', ')', ';']))
            };
            let spacing = &word[word.trim_end().len()..];
            if word.match_indices('/').any(has_path) { format!("{HIDDEN}{spacing}") } else { word.into() }
        };
        text.split_inclusive(char::is_whitespace).map(hide).collect()
    }

    pub(super) fn warmed(&self) -> &[Visited] {
        let most = if self.is_even() { MOST_PAGES } else { MOST_WARMED_OF_A_LOG };
        &self.pages[..self.pages.len().min(most)]
    }

    /// The recorded pages to map: two of each of the most popular kinds, since the database may lack one.
    pub fn samples(&self) -> Vec<PathAndQuery> {
        let mut kinds = HashMap::<usize, Vec<&Visited>>::new();
        self.pages
            .iter()
            .filter(|page| !page.is_named)
            .for_each(|page| kinds.entry(page.kind).or_default().push(page));
        let mut kinds: Vec<Vec<&Visited>> = kinds.into_values().collect();
        let requests = |pages: &[&Visited]| pages.iter().map(|page| page.requests).sum::<u64>();
        kinds.sort_by_cached_key(|pages| (std::cmp::Reverse(requests(pages)), pages[0].kind));
        let samples = kinds.iter().take(MOST_KINDS).flat_map(|pages| pages.iter().take(2));
        samples.map(|page| page.request.path.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_gives_each_of_its_pages_up_to_the_limit() {
        let expanded = |path: &str| expanded(path, MOST_PAGES);
        assert!(expanded_all(&["/a/{1..60000}".into(), "/b/{1..60000}".into()]).is_err());
        assert_eq!(
            expanded("/a/{1..2}/{env.X}/{09..10}").unwrap().join(" "),
            "/a/1/{env.X}/09 /a/1/{env.X}/10 /a/2/{env.X}/09 /a/2/{env.X}/10"
        );
        assert_eq!(expanded("/top").unwrap(), ["/top"]);
        assert_eq!(expanded("/{1..100000}").unwrap().len(), MOST_PAGES);
        let huge = format!("/{{{0}..{0}}}", "9".repeat(50));
        for (path, said) in [
            ("/{0..100000}", "100,000"),
            ("/{1..400}/{1..400}", "100,000"),
            (&huge, "100,000"),
            ("/{9..1}", "upwards"),
            ("/{a..z}", "whole numbers"),
            ("/{1..2,000}", "whole numbers"),
        ] {
            assert!(expanded(path).unwrap_err().contains(said), "{path}");
        }
    }

    #[test]
    fn pages_that_differ_only_in_ids_names_and_values_are_one_kind() {
        let posts = ('a'..='z').map(|letter| format!("/blog/{letter}/"));
        let others =
            ["/api/v1/users/7", "/api/v1/items/7", "/api/v1/items/8", "/?q=a", "/?q=b", "/", "/about"];
        let recorded = posts.chain(others.map(String::from)).map(|path| (path.parse().unwrap(), 1));
        let samples = Traffic::new(Vec::new(), recorded.collect()).samples();
        let mut samples: Vec<&str> = samples.iter().map(PathAndQuery::as_str).collect();
        samples.retain(|path| !others.contains(path));
        assert_eq!(samples, ["/blog/a/", "/blog/b/"]);
        let paths: Vec<PathAndQuery> = others.iter().map(|path| path.parse().unwrap()).collect();
        let kinds = kinds(paths.iter());
        assert!(kinds[1] == kinds[2] && kinds[3] == kinds[4]);
        assert_eq!(kinds.iter().collect::<HashSet<_>>().len(), 5);
    }

    #[test]
    fn a_recorded_path_is_hidden_wherever_it_is_repeated() {
        let traffic =
            Traffic::new(Vec::new(), vec![("/u/ann?k=1".parse().unwrap(), 1), ("/".parse().unwrap(), 1)]);
        let said = "/u/ann answered\n\"GET /u/ann?k=1 HTTP/1.1\" at http://h/u/ann: see /var/log or /";
        assert_eq!(
            traffic.hide_recorded(said),
            "*** answered\n\"GET *** HTTP/1.1\" at *** see /var/log or /"
        );
    }

    #[test]
    fn keys_drawn_evenly_give_each_page_its_recorded_share() {
        let traffic = Traffic::new(Vec::new(), vec![("/b".parse().unwrap(), 1), ("/a".parse().unwrap(), 3)]);
        let drawn: String = (1..=4).map(|key| traffic.page(Key(key)).request.path.as_str()).collect();
        assert_eq!((drawn.as_str(), traffic.share_of_first(1.5)), ("/a/a/a/b", 0.75));
    }
}
