//! How many requests a service's metrics pages say that it saw. A page that saw the whole load covers every process.

use std::collections::{BTreeSet, HashMap};

/// A counter of requests has one of these words in its name.
const WORDS: [&str; 12] = [
    "request",
    "requests",
    "req",
    "reqs",
    "response",
    "responses",
    "http",
    "served",
    "handled",
    "hits",
    "reads",
    "lookups",
];
/// And it counts them, not their size or time.
const AMOUNTS: [&str; 6] = ["_sum", "_bucket", "_created", "_bytes_total", "_seconds_total", "_size_total"];

/// The counters of requests on one page: each by its name, and each series by its name and labels.
pub type Requests = HashMap<String, f64>;

pub fn counts_requests(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.split(['_', ':']).any(|word| WORDS.contains(&word)) && !AMOUNTS.iter().any(|it| name.ends_with(it))
}

/// Three readings of one page.
pub struct Readings<'a> {
    pub before: &'a Requests,
    pub after: &'a Requests,
    /// After more scrapes with no load, which show whether a counter counts scrapes too.
    pub at_rest: &'a Requests,
}

/// How far each counter that all the pages have rose in all, without our own scrapes.
/// Each page was scraped `during` times from `before` to `after`, and `resting` times from then to `at_rest`.
pub fn rises(pages: &[Readings], during: u64, resting: u64) -> Vec<u64> {
    let rise = |page: &Readings, counter: &String| {
        let after = page.after.get(counter)?;
        let each_scrape = ((page.at_rest.get(counter)? - after) / resting as f64).round().max(0.0);
        Some(after - page.before.get(counter).unwrap_or(&0.0) - each_scrape * during as f64)
    };
    let counters = pages.first().into_iter().flat_map(|page| page.after.keys());
    let sums =
        counters.filter_map(|counter| pages.iter().map(|page| rise(page, counter)).sum::<Option<f64>>());
    let distinct: BTreeSet<u64> = sums.filter(|sum| *sum >= 1.0).map(|sum| sum.round() as u64).collect();
    distinct.into_iter().collect()
}
