//! Finds the statements that stand for fills: those of the mapped pages' entries, and those that only other pages run.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use anyhow::Result;

use super::traffic::Visited;
use super::warming::Visitor;
use crate::subject::app::map::{Marker, Page};
use crate::subject::app::traffic::{Selection, Values, is_read};
use crate::subject::app::{AuditPlan, Stage};

const SAMPLE: usize = 500;
/// With fewer different values, a statement is taken for one that each process or connection runs.
const FEWEST_VALUES: usize = 5;
/// An instance may have several processes, each with a memory of its own.
const WARMING_PASSES: usize = 3;
/// A statement whose executions fall to this share has been spared by a cache.
const SPARED: f64 = 0.6;
/// Such as one for each session, and for a row that every page shows.
const MOST_WARM_VALUES: usize = 40;

#[derive(Default)]
pub struct Fills {
    /// With any values but those of warm requests.
    pub selections: Vec<Selection>,
    /// How many of them no mapped page runs.
    pub unmapped: usize,
    /// Some are spared by the memory of each process, and not by Redis.
    pub outlive_redis: bool,
    /// Of the entries whose keys expire.
    pub shortest_life: Option<Duration>,
}

/// Of a page's entries that have a query, those whose fills take the origin's cores and those whose fills do not.
pub(super) struct Coverage {
    pub charged: usize,
    pub free: usize,
}

/// The values of each execution, by the statement's form.
type Reads = BTreeMap<u64, Vec<u64>>;

fn executions(reads: &Reads, form: u64) -> f64 {
    reads.get(&form).map_or(0, Vec::len) as f64
}

fn is_matched(plan: &AuditPlan, marker: &Marker) -> bool {
    plan.matches(marker.example.statement()) != Some(false)
}

/// The values with which warm requests run a statement too, if they are few enough to be the same on every page.
fn warm_values(form: u64, pages: &[Page], warm: &Reads) -> Option<Vec<u64>> {
    let uncached = pages.iter().flat_map(|page| page.uncached.executions()).filter(|sent| sent.form == form);
    let mut values: BTreeSet<u64> = uncached.map(|sent| sent.execution.values).collect();
    if !values.is_empty() {
        values.extend(warm.get(&form).into_iter().flatten());
    }
    (values.len() <= MOST_WARM_VALUES).then(|| values.into_iter().collect())
}

/// The statement that stands for an entry's fill on any page. Best is one that no warm request runs.
fn selection(plan: &AuditPlan, pages: &[Page], warm: &Reads, page: &Page, entry: usize) -> Option<Selection> {
    let others = |marker: &Marker| {
        let is_distinct = |values: &Vec<u64>| !values.contains(&marker.example.execution.values);
        warm_values(marker.selection.form, pages, warm)
            .filter(|it| is_matched(plan, marker) && is_distinct(it))
    };
    let marker = page
        .held(entry, &|marker| others(marker).is_some_and(|values| values.is_empty()))
        .or_else(|| page.held(entry, &|marker| others(marker).is_some()))?;
    Some(Selection { values: Values::Except(others(marker)?), ..marker.selection.clone() })
}

impl Fills {
    pub(super) fn coverage(&self, plan: &AuditPlan, page: &Page) -> Coverage {
        let has = |entry: usize, is_wanted: &dyn Fn(&Marker) -> bool| page.held(entry, is_wanted).is_some();
        let is_charged = |marker: &Marker| self.selections.iter().any(|it| it.has(&marker.example));
        let with_a_query = (0..page.entries.len()).filter(|entry| has(*entry, &|it| is_matched(plan, it)));
        let (charged, free): (Vec<_>, Vec<_>) = with_a_query.partition(|entry| has(*entry, &is_charged));
        Coverage { charged: charged.len(), free: free.len() }
    }
}

impl Stage<'_> {
    /// Asks for a sample of the pages cold, then warm, and then with Redis emptied.
    pub(super) async fn fills_of(
        &self,
        maps: &[Page],
        pages: &[Visited],
        visitor: &Visitor<'_>,
    ) -> Result<Fills> {
        let (popular, rest) = pages.split_at(pages.len().min(SAMPLE / 2));
        let sample = || popular.iter().chain(rest.iter().step_by(rest.len().div_ceil(SAMPLE / 2).max(1)));
        let pass = async || {
            let mut reads = Reads::new();
            for sent in visitor.statements_of(sample()).await {
                if is_read(sent.statement()) && self.plan.matches(sent.statement()) != Some(false) {
                    reads.entry(sent.form).or_default().push(sent.execution.values);
                }
            }
            reads
        };
        self.warm_up_from_nothing().await?;
        let cold = pass().await;
        let mut warm = Reads::new();
        for _ in 0..WARMING_PASSES {
            warm = pass().await;
        }
        self.warm_up_from_nothing().await?;
        let without_redis = pass().await;

        let is_spared =
            |reads: &Reads, form: u64| executions(reads, form) <= SPARED * executions(&cold, form);
        let varies = |values: &[u64]| values.iter().collect::<HashSet<_>>().len() >= FEWEST_VALUES;
        let cached: Vec<u64> = cold
            .iter()
            .filter(|(form, values)| varies(values) && is_spared(&warm, **form))
            .map(|it| *it.0)
            .collect();
        let mut selections: Vec<Selection> = Vec::new();
        let mut known = HashSet::new();
        let mut lives = Vec::new();
        for page in maps {
            for (place, entry) in page.entries.iter().enumerate() {
                if page.held(place, &|_| true).is_some() {
                    known.extend(entry.statements().iter().map(|sent| sent.form));
                }
                let Some(new) = selection(self.plan, maps, &warm, page, place) else { continue };
                lives.extend(entry.life());
                if selections.iter().all(|old| old.form != new.form) {
                    selections.push(new);
                }
            }
        }
        // Statements that ran equally often are taken for steps of one fill.
        let unknown = cached.iter().filter(|form| !known.contains(*form));
        let unmapped: BTreeMap<usize, u64> = unknown.map(|form| (cold[form].len(), *form)).collect();
        selections.extend(unmapped.values().map(|&form| {
            let values = Values::Except(warm_values(form, maps, &warm).unwrap_or_default());
            Selection { form, values, times: 1 }
        }));
        Ok(Fills {
            selections,
            unmapped: unmapped.len(),
            shortest_life: lives.into_iter().min(),
            outlive_redis: maps.iter().any(Page::outlives_redis)
                || cached.iter().any(|form| is_spared(&without_redis, *form)),
        })
    }
}
