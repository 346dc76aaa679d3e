//! Counts the requests for each page in bounded memory. The counts are exact until that is full. Then the
//! rarer half of the pages is forgotten, and one of those that comes again starts from nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::line::{Page, Skipped};
use super::{FORMATS, Recorded};

/// Room for about 200,000 different paths of a usual length.
const MOST_BYTES: usize = 24 << 20;
const BYTES_BESIDE_A_PATH: usize = 64;

#[derive(Default)]
pub struct Tally {
    pages: HashMap<String, Rank>,
    bytes: usize,
    lines: u64,
    skipped: BTreeMap<Skipped, u64>,
}

/// The least is the first. No two are equal, so the map's order never shows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    requests: Reverse<u64>,
    first_line: u64,
}

impl Tally {
    pub fn add(&mut self, page: Page) {
        self.lines += 1;
        match page {
            Ok(page) => self.count(page),
            Err(why) => *self.skipped.entry(why).or_default() += 1,
        }
    }

    fn count(&mut self, page: String) {
        let rank = self.pages.entry(page).or_insert_with_key(|page| {
            self.bytes += size(page);
            Rank { requests: Reverse(0), first_line: self.lines }
        });
        rank.requests.0 += 1;
        if self.bytes > MOST_BYTES {
            self.forget_the_rarer_half();
        }
    }

    fn forget_the_rarer_half(&mut self) {
        let mut ranks: Vec<Rank> = self.pages.values().copied().collect();
        let (_, middle, _) = ranks.select_nth_unstable(self.pages.len() / 2);
        self.pages.retain(|_, rank| *rank < *middle);
        self.bytes = self.pages.keys().map(|page| size(page)).sum();
    }

    /// The lines that were requests, whether or not for a page.
    pub fn understood(&self) -> u64 {
        self.lines - self.skipped.get(&Skipped::NotUnderstood).unwrap_or(&0)
    }

    pub fn finish(mut self, most: usize) -> Result<Recorded, String> {
        let mut ranked: Vec<_> = self.pages.drain().collect();
        ranked.sort_unstable_by_key(|(_, rank)| *rank);
        let pages = ranked.into_iter().filter_map(|(page, rank)| Some((page.parse().ok()?, rank.requests.0)));
        let pages: Vec<_> = pages.take(most).collect();
        if pages.is_empty() {
            return Err(self.why_none());
        }
        let counted: u64 = pages.iter().map(|(_, requests)| requests).sum();
        Ok(Recorded { pages, left_out: self.lines - counted })
    }

    fn why_none(&self) -> String {
        if self.lines == 0 {
            return format!("has no requests in it: {FORMATS}");
        }
        if self.understood() == 0 {
            return format!("has no line that is a path, or a request with its method and status: {FORMATS}");
        }
        let reasons = self.skipped.iter().map(|(why, count)| match why {
            Skipped::NotUnderstood => format!("{count} not understood"),
            Skipped::Method => format!("{count} neither GET nor HEAD"),
            Skipped::Status => format!("{count} not answered with 2xx or 304"),
            Skipped::Static => format!("{count} for a static file"),
            Skipped::SignOut => format!("{count} for signing out"),
        });
        let reasons = reasons.collect::<Vec<_>>().join(", ");
        format!("has no request for a page ({reasons}): record some visits to pages, or list their paths")
    }
}

fn size(page: &str) -> usize {
    page.len() + BYTES_BESIDE_A_PATH
}
