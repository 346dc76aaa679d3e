//! Finds the statements that stand for fills: those of the mapped pages' entries, and those that only other pages run.

use std::collections::{BTreeMap, HashSet};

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

#[derive(Default)]
pub struct Fills {
    /// Whatever their values.
    pub selections: Vec<Selection>,
    /// How many of them no mapped page runs.
    pub unmapped: usize,
    /// Some are spared by the memory of each process, and not by Redis.
    pub outlive_redis: bool,
}

/// The values of each execution, by the statement's form.
type Reads = BTreeMap<u64, Vec<u64>>;

fn executions(reads: &Reads, form: u64) -> f64 {
    reads.get(&form).map_or(0, Vec::len) as f64
}

/// One statement of each entry. One that warm requests run too cannot be told from theirs on another page.
fn mapped(plan: &AuditPlan, pages: &[Page]) -> Vec<Selection> {
    let is_wanted = |marker: &Marker| {
        plan.matches(marker.example.statement()) != Some(false)
            && pages.iter().all(|page| !page.uncached.has(marker.selection.form))
    };
    let mut fills: Vec<Selection> = Vec::new();
    for page in pages {
        for marker in (0..page.entries.len()).filter_map(|entry| page.held(entry, &is_wanted)) {
            if fills.iter().all(|known| known.form != marker.selection.form) {
                fills.push(Selection { values: Values::Except(Vec::new()), ..marker.selection.clone() });
            }
        }
    }
    fills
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
        let entries = maps.iter().flat_map(|page| &page.entries);
        let known: HashSet<u64> =
            entries.flat_map(|entry| entry.statements()).map(|sent| sent.form).collect();
        // Statements that ran equally often are taken for steps of one fill.
        let unknown = cached.iter().filter(|form| !known.contains(form));
        let unmapped: BTreeMap<usize, u64> = unknown.map(|form| (cold[form].len(), *form)).collect();
        let any_values = |form: &u64| Selection { form: *form, values: Values::Except(Vec::new()), times: 1 };
        Ok(Fills {
            selections: mapped(self.plan, maps)
                .into_iter()
                .chain(unmapped.values().map(any_values))
                .collect(),
            unmapped: unmapped.len(),
            outlive_redis: maps.iter().any(Page::outlives_redis)
                || cached.iter().any(|form| is_spared(&without_redis, *form)),
        })
    }
}
