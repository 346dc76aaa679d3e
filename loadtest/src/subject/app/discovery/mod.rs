//! Finds out by experiment what each page caches. Requests go one at a time, so every operation belongs to one.
//! Nothing is written, and no load is sent, until this has shown that the service uses our servers.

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
