//! Turns a scenario's `[audit]` table, which has no times of day, into a timeline that fits the service.

use std::time::Duration;

use super::{Ending, Pace, Trial, USERS, Untried};
use crate::model::scenario::{
    Audit, AuditFault, FaultKind, LOWEST_RATE, Outlasts, PlannedFault, Prime, Readers,
};
use crate::model::units::shown;
use crate::subject::app::map::{Lock, Page};
use crate::subject::app::{AuditPlan, FreshFor};

const SECOND: Duration = Duration::from_secs(1);
/// So many steady readers arrive in one query time, which makes them a crowd to an early refresh.
const READERS_A_QUERY: f64 = 40.0;
/// The longest lease that the longest hold or freeze clearly outlasts.
const LONGEST_LEASE: Duration = Duration::from_secs(7);
/// No hold or freeze is made longer, and no outage unless the users' patience is.
const LONGEST: Duration = Duration::from_secs(8);
/// The SLO and one query, by default. A table's times are written for it.
const USUAL_PATIENCE: Duration = Duration::from_millis(3200);
/// A user waits for so many SLOs, which is long enough to show how slow an answer was.
const TIMEOUT_IN_SLOS: f64 = 2.5;
/// A freeze may go on for so many query times more, until the other instances have done their part.
const THAW_SLACK_IN_QUERIES: u32 = 4;
const MOST_RETRIES: u8 = 2;
/// The herd arrives within this part of the first query.
const HERD_PART: f64 = 0.625;
const LONGEST_HERD: Duration = Duration::from_millis(500);
const HERD_AT: Duration = Duration::from_millis(300);
/// Well under any client's timeout for Redis, and a small part of the query.
const LONGEST_BUNCHING: Duration = Duration::from_millis(30);
const BUNCHING_PART: u32 = 20;
/// An outage begins this long before the herd, and readers come this long after its end.
pub(super) const AHEAD: Duration = Duration::from_millis(100);
/// Timers that are due at the same instant fire in any order.
const BETWEEN_FAULTS: Duration = Duration::from_millis(5);
/// For a fill to be stored, or for the herd's first user to be seen to run out of patience.
const MARGIN: Duration = Duration::from_millis(700);
/// Readers who come to see what an outage left stay for half of this, or of the entry's life.
const LONGEST_LOOK: Duration = Duration::from_secs(3);
/// Steady readers come for this many query times before an expiry, to give an early refresh its chance.
const LEAD_IN: u32 = 5;
/// An entry that lives for fewer query times would be refreshed early again and again, and gets no lead-in.
const SHORT_LIFE: u32 = 15;
/// How much later than planned a fault may be over, or a cache may be filled again, with the load still going.
pub(super) const SLACK: Duration = Duration::from_secs(20);

impl Trial {
    pub(super) fn follow_table(
        &mut self,
        table: &Audit,
        plan: &AuditPlan,
        page: &Page,
        pace: Pace,
    ) -> Result<(), Untried> {
        let lock = self.aim.as_ref().and_then(|aim| page.lock_over(aim.entry));
        let outlasting = table.outlasts_lease.map(|what| outlast(what, lock, pace.query)).transpose()?;
        let freeze = outlasting.filter(|_| table.outlasts_lease == Some(Outlasts::Freeze));
        if freeze.is_none() {
            self.hold = outlasting.max(self.hold);
        }
        let slack =
            freeze.map(|freeze| LONGEST.saturating_sub(freeze).min(THAW_SLACK_IN_QUERIES * pace.query));
        let slack = slack.unwrap_or_default();
        self.set_terms(table, plan, pace, outlasting.unwrap_or_default());
        self.scenario.client.timeout += slack;

        let has_outage = table.faults.iter().any(|fault| fault.kind.is_outage());
        let life = match plan.fresh_for {
            Some(FreshFor::Time(life)) => Some(life),
            _ => self.aim.as_ref().and_then(|aim| page.entries[aim.entry].life()),
        };
        let has_lead_in =
            self.scenario.prime == Prime::Expiring && !has_outage && life >= Some(SHORT_LIFE * pace.query);
        self.scenario.trigger_at = if has_lead_in { LEAD_IN * pace.query } else { HERD_AT };
        let faults = table
            .faults
            .iter()
            .zip(0..)
            .map(|(fault, place)| self.planned(fault, place, pace, freeze, slack));
        self.scenario.faults = faults.collect();

        let herd = &mut self.scenario.herd;
        herd.users = table.users.or(plan.users).unwrap_or(USERS);
        herd.window =
            if herd.users > 1 { pace.query.mul_f64(HERD_PART).min(LONGEST_HERD) } else { Duration::ZERO };
        if !has_outage && herd.users > 1 {
            self.bunching = (pace.query / BUNCHING_PART).min(LONGEST_BUNCHING);
        }
        self.set_readers(table, plan, page, pace, life, has_lead_in);
        self.time_writes(table, plan, page, pace);
        Ok(())
    }

    /// `added` is how long the scenario itself keeps users waiting.
    fn set_terms(&mut self, table: &Audit, plan: &AuditPlan, Pace { query, slo, .. }: Pace, added: Duration) {
        let scenario = &mut self.scenario;
        let waits =
            if scenario.client.retries > 0 { slo } else { slo.mul_f64(TIMEOUT_IN_SLOS).max(slo + 2 * query) };
        scenario.client.timeout = plan.timeout.unwrap_or(waits) + added;
        scenario.client.retries = scenario.client.retries.min(MOST_RETRIES);
        let [slo_ms, slo_and_query_ms, stale_ms, after_outage_ms] =
            [slo, slo + query, plan.stale_ok, plan.stale_ok_after_outage()]
                .map(|time| time.as_millis() as u64);
        scenario.judge.survive =
            table.terms([scenario.judge.origin_budget, slo_ms, slo_and_query_ms, stale_ms, after_outage_ms]);
        scenario.judge.slo = Some(slo + added);
        scenario.judge.premise = table.premise.clone().unwrap_or(scenario.judge.premise.clone());
    }

    fn planned(
        &self,
        fault: &AuditFault,
        place: u32,
        pace: Pace,
        freeze: Option<Duration>,
        slack: Duration,
    ) -> PlannedFault {
        let trigger = self.scenario.trigger_at;
        let scale = (pace.slo + pace.query).div_duration_f64(USUAL_PATIENCE);
        let lasts = fault.lasts.map(|lasts| lasts.mul_f64(scale).clamp(SECOND, LONGEST));
        let usual = PlannedFault { lasts, ..PlannedFault::new(fault.kind, trigger + BETWEEN_FAULTS * place) };
        // Or a service that only waits for its server to return would survive.
        let shortest_outage = AHEAD + self.scenario.patience() + MARGIN;
        match fault.kind {
            FaultKind::FreezeHolder => PlannedFault { lasts: freeze.or(lasts), slack, ..usual },
            kind if kind.is_outage() => {
                PlannedFault { at: trigger - AHEAD, lasts: lasts.map(|it| it.max(shortest_outage)), ..usual }
            }
            _ => usual,
        }
    }

    fn set_readers(
        &mut self,
        table: &Audit,
        plan: &AuditPlan,
        page: &Page,
        pace: Pace,
        life: Option<Duration>,
        has_lead_in: bool,
    ) {
        let waits_for_ever =
            self.lease.is_none() && self.aim.as_ref().is_some_and(|aim| page.is_shared_over(aim.entry));
        let scenario = &mut self.scenario;
        let trigger = scenario.trigger_at;
        let repaired =
            scenario.faults.iter().filter(|fault| fault.lasts.is_some()).map(PlannedFault::end).max();
        let has = |kind| table.faults.iter().any(|fault| fault.kind == kind);
        self.is_read_again_throughout = table.readers == Some(Readers::AfterwardsThenThroughout);
        let readers = if self.is_read_again_throughout { Some(Readers::Afterwards) } else { table.readers };
        let from = match (readers, repaired) {
            (Some(Readers::Afterwards), Some(repaired)) => repaired + AHEAD,
            (Some(Readers::Afterwards), None) => trigger + pace.fill + MARGIN,
            _ if has_lead_in => Duration::ZERO,
            // They could take every worker until the thaw, and keep the write out.
            _ if waits_for_ever && has(FaultKind::FreezeHolder) && has(FaultKind::Write) => {
                trigger + pace.fill
            }
            _ => trigger,
        };
        let stay = match readers {
            // A stale fill needs time to be stored, and then to be read later than the terms allow.
            _ if table.faults.iter().any(|fault| fault.kind.writes()) => {
                pace.fill + plan.stale_ok.max(SECOND) + MARGIN
            }
            Some(Readers::Afterwards) => life.unwrap_or(LONGEST_LOOK).min(LONGEST_LOOK) / 2,
            _ => Duration::ZERO,
        };
        self.ending = Some(if has(FaultKind::StopPostgres) { Ending::Refilled } else { Ending::After(stay) });
        let needed =
            plan.rate.unwrap_or((READERS_A_QUERY / pace.query.as_secs_f64()).round()).max(LOWEST_RATE);
        scenario.steady.rate = table.readers.map(|_| needed).or(plan.rate).unwrap_or(0.0);
        scenario.steady.from = Some(from);
        scenario.bystander.rate = 0.0;
        scenario.write.rate = 0.0;
        scenario.duration = (trigger + pace.query).max(from + stay.min(SECOND));
        scenario.recovery_wait = stay + SLACK;
    }
}

/// How long the query or the freeze must last. A successor gets time to start, and during a freeze to finish.
fn outlast(what: Outlasts, lock: Option<&Lock>, query: Duration) -> Result<Duration, Untried> {
    let margin = if what == Outlasts::Query { query.max(SECOND / 2) } else { (2 * query).max(SECOND) };
    let why = match lock {
        Some(Lock::Redis { lease: Some(lease), .. }) if *lease <= LONGEST_LEASE => {
            // The longest lease is outlasted by a second, and a shorter one in proportion.
            let clearly = SECOND.mul_f64(lease.div_duration_f64(LONGEST_LEASE));
            return Ok((*lease + margin.max(clearly)).min(LONGEST));
        }
        Some(Lock::Redis { lease: Some(lease), .. }) => {
            format!("its lease is {}, and the audit outlasts none over 7 s", shown(*lease))
        }
        Some(Lock::Redis { lease: None, .. }) => "its lock has no lease, so it never runs out".into(),
        _ if what == Outlasts::Freeze => return Ok(margin.min(LONGEST)),
        _ => "no lock with a lease showed in Redis".into(),
    };
    Err(Untried::NotApplicable(why))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::resp::Key;

    #[test]
    fn a_query_or_a_freeze_clearly_outlasts_any_lease_up_to_the_longest() {
        let examples = [
            (Outlasts::Query, Some(1000), 800, Some(1800)),
            (Outlasts::Query, Some(7000), 100, Some(8000)),
            (Outlasts::Query, Some(7001), 800, None),
            (Outlasts::Query, None, 800, None),
            (Outlasts::Freeze, Some(1000), 800, Some(2600)),
            (Outlasts::Freeze, None, 300, Some(1000)),
        ];
        for (what, lease_ms, query_ms, expected_ms) in examples {
            let key = Key { database: 0, name: Vec::new() };
            let lock = lease_ms.map(|ms| Lock::Redis {
                key,
                lease: Some(Duration::from_millis(ms)),
                is_leased_late: false,
                after_the_look: None,
            });
            let lasts = outlast(what, lock.as_ref(), Duration::from_millis(query_ms));
            assert_eq!(lasts.ok(), expected_ms.map(Duration::from_millis), "{lease_ms:?}");
        }
    }
}
