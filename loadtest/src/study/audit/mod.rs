//! A whole audit: set up, map the pages, and then for each run the control and the scenarios.

mod baseline;
mod bench;
mod control;
mod page;
mod results;

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use tokio::runtime::Runtime;

pub use baseline::{Baseline, Change, ChangeKind};
pub use results::{Accepted, Audit, ScenarioResult};

use super::Conclude;
use crate::host::{folder, interrupt, progress};
use crate::model::error::bad_input;
use crate::model::map::Map;
use crate::model::names::nearest;
use crate::model::scenario::{FaultKind, Scenario, ScenarioFile};
use crate::model::units::count;
use crate::subject::app::map::{Entry, Page};
use crate::subject::app::{AuditPlan, Findings, Pace, Stage};
use bench::Bench;
use page::PageAudit;

pub struct Chosen {
    pub file: ScenarioFile,
    pub scenario: Scenario,
    /// The user asked for it by name, so it must apply.
    pub is_named: bool,
    pub accepted: Accepted,
}

impl Chosen {
    fn compares_users(&self) -> bool {
        self.scenario
            .audit
            .iter()
            .flat_map(|table| &table.faults)
            .any(|fault| fault.kind == FaultKind::OtherUsers)
    }
}

/// The same for `/products/1` and `/products/boots`, which most likely run the same code.
fn kind_of_path(page: &Page) -> String {
    let path = page.request.path.path().trim_end_matches('/');
    let parent = path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty());
    parent.map_or(path.into(), |parent| format!("{parent}/*")).replace(|it: char| it.is_ascii_digit(), "")
}

pub struct Auditor<'a> {
    pub plan: &'a AuditPlan,
    /// None, if only the map is wanted.
    pub chosen: &'a [Chosen],
    /// Whether an accepted entry may belong to a page that this audit leaves out.
    pub is_narrowed: bool,
    pub folder: &'a Path,
    pub conclude: Conclude,
    /// Shows the map as soon as there is one.
    pub show: fn(&Map),
}

impl Auditor<'_> {
    pub fn run(&self) -> Result<Audit> {
        let runtime = Runtime::new()?;
        // A container can be removed only from within a runtime.
        let _within = runtime.enter();
        let mut stage = runtime.block_on(Stage::start(self.plan))?;
        let audit = self.conduct(&mut stage, &runtime);
        progress::step("stopping the servers");
        runtime.block_on(stage.remove_containers());
        audit
    }

    fn conduct(&self, stage: &mut Stage<'_>, runtime: &Runtime) -> Result<Audit> {
        progress::step("starting the service, to see what it caches");
        let (Findings { pages, map, notes }, deployment) =
            runtime.block_on(interrupt::unless(stage.discover()))?;
        let mut audit = Audit::new(self.plan, map, stage.versions.clone());
        self.check_accepted(&audit.map)?;
        let in_full = self.choose_pages(&mut audit.map, &pages);
        let mut audited = [&in_full[..], &self.choose_pages_for_users(&in_full, &pages)].concat();
        audited.sort_unstable();
        if !self.chosen.is_empty() {
            (self.show)(&audit.map);
        }
        notes.into_iter().for_each(|(name, note)| audit.note(name, note));

        let mut bench = Bench::new(stage, runtime, deployment, self.conclude);
        for &place in audited.iter().filter(|_| !self.chosen.is_empty()) {
            let path = audit.map.pages[place].path.clone();
            let mut folder = self.folder.to_owned();
            if audited.len() > 1 {
                progress::step(format_args!(
                    "page {} of {}: {path}",
                    1 + audited.partition_point(|it| *it < place),
                    audited.len()
                ));
                folder.push(format!("{}{}", place + 1, folder::slug(&path)));
            }
            let is_alone = audited.len() == 1;
            let page = &pages[place];
            let is_wanted = |chosen: &&Chosen| in_full.contains(&place) || chosen.compares_users();
            let chosen: Vec<&Chosen> = self.chosen.iter().filter(is_wanted).collect();
            let pace = Pace::of(self.plan, page);
            PageAudit { bench: &mut bench, audit: &mut audit, page, path, folder, is_alone, pace }
                .run(&chosen)?;
        }
        audit.doubt_an_unseen_write();
        audit.map.timers = stage.shown_timers();
        Ok(audit)
    }

    /// Returns those with an entry that no other has brought, with or without its lock.
    /// One with more entries goes first, to cover more.
    fn choose_pages(&self, map: &mut Map, pages: &[Page]) -> Vec<usize> {
        let is_matched = |id: &String| {
            self.plan.matching.is_none() || map.entries.iter().any(|it| it.id == *id && it.is_matched)
        };
        let kind = |entry: &Entry| is_matched(&entry.id).then(|| (entry.id.clone(), entry.lock().is_some()));
        let wanted: Vec<Vec<_>> =
            pages.iter().map(|page| page.entries.iter().filter_map(kind).collect()).collect();
        let mut order: Vec<usize> = (0..wanted.len()).collect();
        order.sort_by_key(|place| std::cmp::Reverse(wanted[*place].len()));
        let mut covered = HashSet::new();
        let mut audited: Vec<usize> = Vec::new();
        for place in order {
            if wanted[place].iter().filter(|id| covered.insert(*id)).count() > 0 {
                audited.push(place);
            } else if let Some(first) = wanted[place].first() {
                let other = audited.iter().find(|other| wanted[**other].contains(first));
                map.pages[place].audited_as = other.map(|other| map.pages[*other].path.clone());
            }
        }
        audited.sort_unstable();
        if map.pages.len() > 1 {
            let entries = count(map.entries.len() as u64, "entry");
            progress::step(format_args!(
                "{} pages have {entries} in all, so it is enough to audit {} in full",
                map.pages.len(),
                audited.len()
            ));
        }
        audited
    }

    /// Two pages with one entry may still build its key differently, and so show one user another's answer.
    fn choose_pages_for_users(&self, in_full: &[usize], pages: &[Page]) -> Vec<usize> {
        let is_named =
            |place: usize| self.plan.reads.iter().any(|read| read.path == pages[place].request.path);
        let mut kinds: HashSet<String> = in_full.iter().map(|place| kind_of_path(&pages[*place])).collect();
        let others =
            (0..pages.len()).filter(|place| !in_full.contains(place) && !pages[*place].entries.is_empty());
        let others = others.filter(|_| self.chosen.iter().any(Chosen::compares_users));
        others.filter(|place| kinds.insert(kind_of_path(&pages[*place])) || is_named(*place)).collect()
    }

    /// A misspelt id would leave the gate failing, and the user wondering why.
    fn check_accepted(&self, map: &Map) -> Result<()> {
        let ids = || map.entries.iter().map(|entry| entry.id.as_str());
        let mut accepted = self.chosen.iter().flat_map(|chosen| &chosen.accepted.entries);
        match accepted.find(|id| !self.is_narrowed && ids().all(|known| known != *id)) {
            Some(id) => Err(bad_input(format!(
                "--accept: the map has no entry `{id}`; did you mean `{}`? --map lists them all",
                nearest(id, ids()).unwrap_or_default()
            ))),
            None => Ok(()),
        }
    }
}
