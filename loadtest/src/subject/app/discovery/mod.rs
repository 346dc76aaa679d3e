//! Finds out by experiment what each page caches. Requests go one at a time, so every operation belongs to one.
//! Nothing is written, and no load is sent, until this has shown that the service uses our servers.
//!
//! For each page, it does this:
//!
//! 1. It asks until the page is warm. What most warm requests run is uncached. What a second instance runs besides is
//!    set-up.
//! 2. It deletes one key that a warm request reads, and asks again until two tries agree. The work that comes back is
//!    the fill.
//! 3. It does the same for each key that the fill read, and so finds the entries within it.
//! 4. It holds each fill, and sends a second reader to another instance. That shows the lock and its lease.
//! 5. It asks with every entry missing, and again if that ran more than the fills explain.
//!
//! To empty the cache, the audit deletes what requests wrote and every entry that it has found, even one that
//! `--setup` made. It keeps what a request cannot make again, such as sessions.
//!
//! An entry in process memory is known by its statements. A read that each process runs once counts as a fill if it
//! aggregates, takes 150 ms, or has the text of `--match`. So does the last read of a page that has no other cache.
//! One with no SQL can lose by stores that follow a miss or overlap. Two entries that run the same statement are told
//! apart by its values, and if those are the same too, the count is a range. A timer's turns are not counted.
//!
//! # Limits
//!
//! - A Redis hash is one entry, whatever its fields. An entry with several keys or fields shows the first lock that
//!   was seen.
//! - A number that is stored within 20 ms of its miss, with no SQL, is taken for a version key if other keys are read
//!   after it.
//! - A key is an entry if whoever stores it has run its SQL since the miss. Any other key is a timer's if idle
//!   instances look at it as often as a busy one. It is also a timer's if warm requests do not read it, and the idle
//!   service looks at it within 1.5 s.
//! - A key that brings back no SQL is a timer's if the instance that misses it does not store it. So is one that warm
//!   requests do not read, if a request is not the first to miss it. The map does not list a timer's keys.
//! - An entry that only some requests read may be missed, or its lock may be. If it is missed, its work is left over.
//!
//! - An entry whose fill takes about as long as one of the steps of cost can change places between audits.
//! - A lock within a fill that Postgres locks is not seen, because no second reader gets that far.
//! - A timer that is slower than 35 s is not recognised. If it runs a fill's statement during a scenario, that counts
//!   as a fill.
//! - If a relay meets a message that it cannot read, counts are only lower bounds, and the scenario cannot pass.
//!
//! Both decoders have seeded property tests and a fuzz target: `fuzz/run.sh SECONDS`.

mod conclusion;
mod fills;
mod heartbeats;
mod idle;
mod pages;
mod probe;
mod rare;
mod refusals;
mod second_reader;
mod survey;
mod unseen_write;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

pub use idle::Watch;
pub use write::{PlainWrite, Written};

use super::isolation::SERVICE;
use super::map::{Entry, Fill, Page, Sharing};
use super::traffic::Sent;
use super::{Deployment, Stage};
use crate::host::progress;
use crate::model::map::Map;
use crate::model::units::count;
use crate::net::resp::Key;
use heartbeats::Beats;
use probe::Probe;

/// A second reader needs a second instance.
const FEWEST_INSTANCES: u16 = 2;

pub struct Findings {
    pub pages: Vec<Page>,
    /// The same, as it may be shown.
    pub map: Map,
    /// What else the user should know of the search.
    pub notes: Vec<(&'static str, String)>,
}

/// What earlier pages have shown, so that no experiment is made twice.
#[derive(Default)]
struct Known {
    entries: Vec<Entry>,
    /// What each key turned out to be.
    keys: BTreeMap<Key, Found>,
    /// What the last key of each kind turned out to be, which makes the next one's experiment shorter.
    kinds: HashMap<String, Found>,
    /// By a fill's kind of key and its statements.
    sharing: HashMap<(String, Vec<u64>), Sharing>,
    /// Those that are claimed with no look at them first. One that is left to lapse would stop the next experiment.
    locks: BTreeSet<Key>,
    /// `None` until there is reason to watch for them.
    beats: Option<Beats>,
    has_waited_for_rest: bool,
}

#[derive(Clone)]
enum Found {
    Fill(Box<Fill>),
    /// It says which other keys are current.
    Version,
    /// A spare copy, a counter, or something that no request can make again.
    Other,
}

impl Stage<'_> {
    /// Also returns the instances, which are fit for a scenario.
    pub async fn discover(&mut self) -> Result<(Findings, Deployment)> {
        let instances = self.plan.instances().max(FEWEST_INSTANCES);
        let mut deployment = self.deploy_first(instances).await?;
        self.check_for_others(&deployment.instances[0], SERVICE).await?;
        let mut notes = Vec::new();
        let wanted = self.find_pages(&mut deployment, &mut notes).await?;
        self.sign_in(&deployment).await?;
        self.watch_for_timers(Watch::Glance).await?;

        let mut known = Known::default();
        let mut pages = Vec::new();
        let mut left_out = Vec::new();
        for (wanted, number) in wanted.iter().zip(1..) {
            let mut probe = Probe::new(self, &mut deployment, &wanted.request);
            match probe.survey(&mut known).await? {
                Ok(page) => pages.push(page),
                Err(why) if wanted.is_named => return Err(self.refuse(&deployment, why).await),
                Err(why) => left_out.push(why),
            }
            if number % 10 == 0 {
                progress::step(format_args!("  {number} pages mapped"));
            }
        }
        if let Some(first) = left_out.first() {
            notes.push((
                "Left out",
                format!("{} gave no good answer, as when {first}", count(left_out.len() as u64, "page")),
            ));
        }
        self.check_findings(&deployment, &pages, left_out.first()).await?;
        self.keep_versions(pages.iter().flat_map(|page| &page.versions).collect()).await?;
        let is_matched = |sent: &Sent| self.plan.matches(sent.statement()) == Some(true);
        let mut map = self.shown().map(&pages, &known.entries, &is_matched);
        map.timers = self.shown_timers();
        pages.iter().for_each(|page| map.observe(page.observations(&self.shown())));
        Ok((Findings { pages, map, notes }, deployment))
    }
}
