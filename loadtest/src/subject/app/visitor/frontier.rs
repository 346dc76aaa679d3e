//! The links that wait to be followed. The least visited kind goes first, so that a calendar or a long list
//! gets only what is left of the budget. The same links in the same order are taken in the same order.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use http::uri::PathAndQuery;

/// No crawl could follow more of one kind.
const MOST_OF_A_KIND: usize = 500;
const MOST_WAITING: usize = 50_000;

#[derive(Default)]
pub struct Frontier {
    first: VecDeque<PathAndQuery>,
    waiting: Vec<Waiting>,
    seen: HashSet<PathAndQuery>,
    kinds: Groups,
    /// Names such as `/wiki/Cat` and `/wiki/Dog` cannot be told from kinds. Their folder shows them to be alike.
    folders: Groups,
}

struct Waiting {
    link: PathAndQuery,
    kind: usize,
    folder: usize,
}

#[derive(Default)]
struct Groups {
    numbers: HashMap<String, usize>,
    counts: Vec<Counts>,
}

#[derive(Default)]
struct Counts {
    found: usize,
    taken: usize,
}

impl Frontier {
    /// These go before all others, even if they have been visited.
    pub fn put_first(&mut self, links: &[PathAndQuery]) {
        for link in links.iter().rev() {
            self.seen.insert(link.clone());
            self.first.retain(|other| other != link);
            self.first.push_front(link.clone());
        }
    }

    pub fn add(&mut self, link: PathAndQuery) {
        if self.waiting.len() >= MOST_WAITING || self.seen.contains(&link) {
            return;
        }
        let path = without_ids(link.path());
        let kind = self.kinds.find(&format!("{path}?{}", query_names(&link)));
        let folder = self.folders.find(path.trim_end_matches('/').rsplit_once('/').unwrap_or_default().0);
        if self.kinds.counts[kind].found <= MOST_OF_A_KIND {
            self.seen.insert(link.clone());
            self.waiting.push(Waiting { link, kind, folder });
        }
    }

    pub fn take(&mut self) -> Option<PathAndQuery> {
        if let Some(link) = self.first.pop_front() {
            return Some(link);
        }
        let visits = |it: &Waiting| (self.kinds.counts[it.kind].taken, self.folders.counts[it.folder].taken);
        let (place, _) = self.waiting.iter().enumerate().min_by_key(|(_, waiting)| visits(waiting))?;
        let Waiting { link, kind, folder } = self.waiting.remove(place);
        self.kinds.counts[kind].taken += 1;
        self.folders.counts[folder].taken += 1;
        Some(link)
    }
}

impl Groups {
    /// Counts one more link in the group of this name, and returns the group's number.
    fn find(&mut self, name: &str) -> usize {
        let number = *self.numbers.entry(name.into()).or_insert_with(|| {
            self.counts.push(Counts::default());
            self.counts.len() - 1
        });
        self.counts[number].found += 1;
        number
    }
}

fn without_ids(path: &str) -> String {
    let is_id = |part: &str| part.contains(|letter: char| letter.is_ascii_digit());
    path.split('/').map(|part| if is_id(part) { "*" } else { part }).collect::<Vec<_>>().join("/")
}

fn query_names(link: &PathAndQuery) -> String {
    let pairs = link.query().unwrap_or_default().split('&');
    let names: BTreeSet<_> = pairs.map(|pair| without_ids(pair.split('=').next().unwrap_or(pair))).collect();
    Vec::from_iter(names).join("&")
}
