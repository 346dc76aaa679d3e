//! Reads an entry at several ages while it is fresh. A refresh that comes early must be shared like any other fill.
//!
//! While the audit waits, three readers come to each instance at four ages of the entry. If they set off more fills
//! than the budget, the scenario is lost. If they set off one, the entry has begun a new life, and the audit waits
//! again.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::site::PATIENCE;
use super::traffic::Role;
use super::{App, FreshFor};
use crate::model::cause::{CauseKind, Finding};
use crate::model::scenario::Prime;
use crate::model::units::{count, shown};

/// The parts of the time until the load after which readers come.
const AGES: [f64; 4] = [0.3, 0.6, 0.85, 1.0];
const READERS_AN_INSTANCE: usize = 3;
/// For the readers to be answered, and for a refresh in the background to begin.
const GLANCE: Duration = Duration::from_millis(150);
const BEGINS_WITHIN: Duration = Duration::from_millis(60);

impl App<'_> {
    /// Call it after the load. An entry that outlives `--fresh-for` in any other way may only have been described wrongly.
    pub(super) fn lifetime_in_the_wrong_unit(&self) -> Option<Finding> {
        let Some(FreshFor::Time(meant)) = self.stage.plan.fresh_for else { return None };
        let entry = &self.page.entries[self.trial.aim.as_ref()?.entry];
        let is_a_thousandfold = (entry.life()?.div_duration_f64(meant) / 1000.0 - 1.0).abs() < 0.1;
        let was_kept = self.trial.scenario.prime == Prime::Expiring
            && self.trial.scenario.faults.is_empty()
            && self.stage.tap.met() == 0;
        let (id, life, meant) = (&entry.id, shown(entry.life()?), shown(meant));
        let evidence = format!(
            "The entry {id} is to be fresh for {meant}, but is stored with a life of {life}, which is 1,000 times that. No fill followed the herd."
        );
        let finding = Finding::new(CauseKind::LifetimeInWrongUnit, evidence).of_entry(id);
        (is_a_thousandfold && was_kept)
            .then(|| finding.harming(format!("the entry was still served after its {meant}")))
    }

    /// Returns as soon as readers have set off a fill. More than the budget is harm.
    pub(super) async fn is_refreshed_while_fresh(
        &self,
        stored: SystemTime,
        until: SystemTime,
    ) -> Result<bool> {
        let Self { stage, trial, page, .. } = self;
        // A timer's turns could not be told from the readers' fills.
        let Some(aim) = trial.aim.as_ref().filter(|aim| !stage.tap.timed().contains(&aim.statement.form))
        else {
            return Ok(false);
        };
        let instances = self.deployment.instances.len();
        let readers = READERS_AN_INSTANCE * instances;
        let span = (until - GLANCE).duration_since(stored).unwrap_or_default();
        for age in AGES.map(|part| span.mul_f64(part)) {
            let Ok(wait) = (stored + age).duration_since(SystemTime::now()) else { continue };
            sleep(wait).await;
            stage.trace().await?;
            stage.tap.set_rules(vec![aim.rule(trial.hold.unwrap_or_default())]);
            join_all((0..readers).map(|turn| self.site.read_one(turn % instances, PATIENCE))).await;
            sleep(BEGINS_WITHIN).await;
            if stage.tap.met() == 0 {
                continue;
            }
            self.quiet().await;
            let trace = stage.trace().await?;
            let fills = trace.statements.iter().filter(|sent| sent.role == Role::Aimed).count() as u64;
            if fills > trial.scenario.judge.origin_budget {
                let id = &page.entries[aim.entry].id;
                let mut own =
                    trace.touches.iter().filter(|touch| page.entry_of(touch.key()) == Some(aim.entry));
                let (kind, found) = match own.next().filter(|first| first.access.succeeded == Some(false)) {
                    Some(_) if page.is_shared_over(aim.entry) => (CauseKind::Unknown, "found its key gone"),
                    Some(_) => (CauseKind::NoLock, "found its key gone"),
                    None => (CauseKind::RefreshedByAll, "had a value to serve"),
                };
                let (age, fills) = (shown(age), count(fills, "fill"));
                let evidence = format!(
                    "{readers} readers came when {id} was {age} old, and {found}. They set off {fills}."
                );
                let harm = format!("{readers} readers set off {fills} while the entry was fresh");
                self.findings.borrow_mut().push(Finding::new(kind, evidence).of_entry(id).harming(harm));
            }
            return Ok(true);
        }
        Ok(false)
    }
}
