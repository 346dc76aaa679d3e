//! Whether a service's own counter of queries covers all its processes.
//!
//! Each worker may keep a counter of its own, and nothing need tell them apart. So the count is an upper bound only
//! if the same pages counted as many requests as were sent. A counter that rose by more counts something else.
//!
//! The counter of requests has `request`, `req`, `response`, `http`, `served`, `handled`, `hits`, `reads` or
//! `lookups` as a word of its name; a histogram's `_count` will do. stampede's own scrapes are taken off, and 2% more
//! are allowed for health checks. stampede also reads the page 16 times at once, before and after the load. It gives
//! up the count if any counter falls, or `process_start_time_seconds` changes.
//!
//! A page may be up to 32 MB. One with no counter of requests can fail a service, but cannot pass one.

use crate::model::history::{Doubt, History, Stream};
use crate::model::units::count;

/// Health checks and other scrapers add a few requests: two, and one for each so many of ours.
const OURS_TO_A_STRAY: u64 = 50;

pub fn gap(history: &History) -> Option<Doubt> {
    let rises = history.origin_count.as_ref()?.requests_seen.as_ref()?;
    let reads = history.reads().count() as u64;
    let bystanders = history.requests.iter().filter(|it| it.stream == Stream::Bystander).count() as u64;
    let all = reads + bystanders;
    let with_strays = all..=all + 2 + all / OURS_TO_A_STRAY;
    if rises.iter().any(|rise| *rise == reads || with_strays.contains(rise)) {
        return None;
    }
    let found = match rises.iter().min_by_key(|rise| rise.abs_diff(reads)) {
        Some(nearest) => {
            format!("counted {} where {} were sent", count(*nearest, "request"), count(reads, ""))
        }
        None => "has no counter of requests that rose".into(),
    };
    Some(Doubt::new(
        format!("the metrics page {found}, so its queries may be those of only some processes"),
        "give a page that covers all processes and has a counter such as http_requests_total, \
         or count at Postgres with --match",
    ))
}
