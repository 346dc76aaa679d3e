//! Turns what was found into text that may be shown: no constant, id or secret is left in it.

use std::cmp::Reverse;

use http::uri::PathAndQuery;

use super::{Entry, Lock, Page, Work, waterfall, work};
use crate::model::history::{micros, millis};
use crate::model::map;
use crate::model::secrets::{self, Known};
use crate::net::resp::Key;
use crate::subject::app::traffic::Sent;

/// Three lookups, or one with a join.
const SMALL_COST: u32 = 3;
const MOST_KEYS: usize = 20;

pub struct Shown(pub Known);

impl Shown {
    pub fn statement(&self, sent: &Sent) -> String {
        // Before the comment loses its layout, and again for the names in the statement itself.
        self.0.scrub_names(
            &sent.statement().with_comments(&|comment| secrets::name(&self.0.scrub_names(comment))),
        )
    }

    pub fn key(&self, key: &Key) -> String {
        secrets::name(&self.0.scrub_names(&String::from_utf8_lossy(&key.name)))
    }

    pub fn path(&self, path: &PathAndQuery) -> String {
        secrets::path(path.path(), path.query())
    }

    pub fn work(&self, work: &Work) -> Vec<String> {
        work::distinct(work.executions()).into_iter().map(|sent| self.statement(sent)).collect()
    }

    fn keys<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Vec<String> {
        let mut shown = Vec::new();
        for key in keys.take(MOST_KEYS).map(|key| self.key(key)) {
            if !shown.contains(&key) {
                shown.push(key);
            }
        }
        shown
    }

    /// `entries` are those of all pages.
    pub fn map(&self, pages: &[Page], entries: &[Entry], is_matched: &dyn Fn(&Sent) -> bool) -> map::Map {
        let mut entries: Vec<&Entry> = entries.iter().collect();
        entries.sort_by_cached_key(|entry| (Reverse(entry.cost()), entry.id.clone()));
        map::Map {
            pages: pages.iter().map(|page| self.page(page)).collect(),
            entries: entries.into_iter().map(|entry| self.entry(entry, pages, is_matched)).collect(),
            observations: Vec::new(),
            timers: Vec::new(),
        }
    }

    fn page(&self, page: &Page) -> map::Page {
        map::Page {
            path: self.path(&page.request.path),
            entries: page.entries.iter().map(|entry| entry.id.clone()).collect(),
            uncached: self.work(&page.uncached),
            set_up: self.work(&page.set_up),
            versions: self.keys(page.versions.iter()),
            audited_as: None,
            cold: waterfall::of(&page.cold, page, self),
            warm: waterfall::of(&page.warm, page, self),
        }
    }

    fn entry(&self, entry: &Entry, pages: &[Page], is_matched: &dyn Fn(&Sent) -> bool) -> map::Entry {
        let within = pages.iter().find_map(|page| {
            let outer = page.entries.iter().find(|other| other.id == entry.id)?.within.first()?;
            Some(page.entries[*outer].id.clone())
        });
        // One page that fills it with no lock is enough for a stampede.
        let everywhere = || pages.iter().flat_map(|page| &page.entries).filter(|other| other.id == entry.id);
        map::Entry {
            id: entry.id.clone(),
            keys: self.keys(entry.keys()),
            statements: entry.statements().into_iter().map(|sent| self.statement(sent)).collect(),
            lock: entry
                .lock()
                .filter(|_| everywhere().all(|it| it.lock().is_some()))
                .map(|lock| self.lock(lock)),
            within,
            is_shared: everywhere().all(Entry::is_shared),
            is_in_memory: entry.is_in_memory(),
            is_small: entry.cost() <= SMALL_COST,
            is_matched: entry.fills.iter().flat_map(|fill| fill.work.executions()).any(is_matched),
            fill_ms: millis(micros(entry.takes())),
            life_ms: entry.life().map(|life| millis(micros(life))),
        }
    }

    pub fn lock(&self, lock: &Lock) -> map::Lock {
        match lock {
            Lock::Redis { key, lease, .. } => map::Lock {
                key: self.key(key),
                lease_ms: lease.map(|it| it.as_millis() as u64),
                is_in_redis: true,
            },
            Lock::Postgres(sent) => {
                map::Lock { key: self.statement(sent), lease_ms: None, is_in_redis: false }
            }
        }
    }
}
