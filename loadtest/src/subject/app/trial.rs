//! Fits a scenario to the service under audit: its load, times and terms, or why it cannot be tried.
//! This is a pure function of the flags and the findings, so all of it is known before any load.

use std::time::Duration;

use super::discovery::Lease;
use super::{AuditPlan, Findings};
use crate::model::pace::Spread;
use crate::model::premise::Event;
use crate::model::scenario::{Audit, FaultKind, Outlasts, PlannedFault, Prime, Readers, Scenario};
use crate::model::units::shown;

pub const USERS: u32 = 300;
const INSTANCES: u16 = 3;
/// So many steady readers arrive in one query time, which makes them a crowd to an early refresh.
const READERS_A_QUERY: f64 = 40.0;
/// The least load that is still a crowd when an instance is gone, and still reads a stale value.
const FEWEST_USERS: u32 = 36;
const LOWEST_RATE: f64 = 15.0;
/// The longest lease that the longest hold or freeze clearly outlasts.
const LONGEST_LEASE: Duration = Duration::from_secs(7);
/// No hold or freeze is made longer, and no outage unless the users' patience is.
const LONGEST: Duration = Duration::from_secs(8);
/// The SLO and one query, by default. An `[audit]` table's times are written for it.
const USUAL_PATIENCE: Duration = Duration::from_millis(3200);
/// Well under any client's timeout for Redis.
const BUNCHING: Duration = Duration::from_millis(30);
/// An outage begins this long before the herd.
const AHEAD: Duration = Duration::from_millis(100);
/// It goes on for this long after the herd's first user has run out of patience.
const OUTLASTS_BY: Duration = Duration::from_millis(700);
/// Steady readers come for this many query times before an expiry, to give an early refresh its chance.
const LEAD_IN: u32 = 5;
/// An entry that lives for fewer query times would be refreshed early again and again, and gets no lead-in.
const SHORT_LIFE: u32 = 15;
/// How much later than planned a fault may be over, or a cache may be filled again, with the load still going.
const SLACK: Duration = Duration::from_secs(20);
const MS: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
pub struct Trial {
    pub scenario: Scenario,
    /// How long the cached statement takes. The control holds nothing.
    pub hold: Option<Duration>,
    /// Of the service's lock.
    pub lease: Option<Duration>,
    /// Without one, the load ends when the service is calm.
    pub ending: Option<Ending>,
    /// How long Redis's relay gathers the herd's first commands, to let them through together.
    pub bunching: Duration,
}

/// When the load ends, counted from the end of the last fault. Faults wait for events, so that time is not known.
#[derive(Clone, Copy)]
pub enum Ending {
    After(Duration),
    /// With the next fill. Readers who stayed longer could meet a second miss, which the budget is not for.
    Refilled,
}

pub enum Untried {
    NotApplicable(String),
    Inconclusive(String),
}

/// The times that every scenario of an audit shares.
#[derive(Clone, Copy)]
pub struct Pace {
    pub query: Duration,
    /// A whole cold request.
    pub fill: Duration,
    pub slo: Duration,
}

impl Pace {
    /// What was measured counts in coarse steps, so that two audits of one service mostly get the same terms.
    pub fn of(plan: &AuditPlan, found: &Findings) -> Self {
        let steps = |time: Duration| 250 * MS * (time.as_millis() / 250) as u32;
        let query = plan.query_time.max(steps(found.query_takes));
        let fill = query + steps(found.rest_takes);
        Self { query, fill, slo: plan.slo.unwrap_or((3 * fill).max(1000 * MS)) }
    }
}

impl Trial {
    pub fn fit(file: &Scenario, plan: &AuditPlan, found: &Findings) -> Result<Self, Untried> {
        let pace = Pace::of(plan, found);
        let lease = if let Lease::Of(lease) = found.lease { Some(lease) } else { None };
        let mut trial = Self { scenario: file.clone(), hold: Some(pace.query), lease, ..Self::default() };
        let scenario = &mut trial.scenario;
        scenario.instances = instances(file, plan);
        scenario.prime = file.audit.as_ref().and_then(|audit| audit.prime).unwrap_or(file.prime);
        scenario.about =
            file.audit.as_ref().and_then(|audit| audit.about.clone()).unwrap_or(file.about.clone());
        scenario.judge.slo = Some(pace.slo);
        // There is one path, so there is one key.
        (scenario.herd.keys, scenario.steady.keys, scenario.write.keys) = (None, Spread::One, Spread::One);
        let kinds: Vec<FaultKind> = match &file.audit {
            Some(audit) => audit.faults.iter().map(|fault| fault.kind).collect(),
            None => file.faults.iter().map(|fault| fault.kind).collect(),
        };
        applies(scenario, &kinds, plan, found).map_err(Untried::NotApplicable)?;
        let allowance = |kind: &FaultKind| match kind {
            FaultKind::KillRedis | FaultKind::FreezeRedis => u64::from(scenario.instances),
            FaultKind::KillHolder | FaultKind::FreezeHolder | FaultKind::Write | FaultKind::RacingWrite => 1,
            _ => 0,
        };
        let own = if file.audit.is_some() { 1 } else { file.judge.origin_budget };
        scenario.judge.origin_budget =
            plan.origin_budget.unwrap_or(own) + kinds.iter().map(allowance).sum::<u64>();
        match &file.audit {
            Some(audit) => trial.follow_table(audit, plan, found, pace)?,
            None => trial.follow_file(file, plan),
        }
        trial.imply_premise();
        match found.timeout.zip(trial.hold).filter(|((_, limit), hold)| limit < hold) {
            Some(((name, limit), hold)) => Err(Untried::Inconclusive(format!(
                "its session's {name} is {}, and a held answer would not meet it as a query of {} would: raise it \
                 for the audit, or lower --query-time",
                shown(limit),
                shown(hold)
            ))),
            None => Ok(trial),
        }
    }

    fn follow_table(
        &mut self,
        audit: &Audit,
        plan: &AuditPlan,
        found: &Findings,
        pace: Pace,
    ) -> Result<(), Untried> {
        let Pace { query, fill, slo } = pace;
        let outlasting = audit.outlasts_lease.map(|what| outlast(what, found.lease, query)).transpose()?;
        if audit.outlasts_lease == Some(Outlasts::Query) {
            self.hold = outlasting.max(self.hold);
        }
        let freeze = outlasting.filter(|_| audit.outlasts_lease == Some(Outlasts::Freeze));
        let thaw_slack =
            freeze.map(|freeze| LONGEST.saturating_sub(freeze).min(4 * query)).unwrap_or_default();
        let scenario = &mut self.scenario;
        // A client that retries gives up at the SLO. The others wait long enough to show how slow it was.
        let timeout = if scenario.client.retries > 0 { slo } else { (slo * 5 / 2).max(slo + 2 * query) };
        scenario.client.timeout =
            plan.timeout.unwrap_or(timeout) + outlasting.unwrap_or_default() + thaw_slack;
        scenario.client.retries = scenario.client.retries.min(2);
        let millis = |time: Duration| time.as_millis() as u64;
        let limits = [scenario.judge.origin_budget, millis(slo), millis(slo + query), millis(plan.stale_ok)];
        scenario.judge.survive = audit.terms(limits);
        scenario.judge.slo = Some(slo + outlasting.unwrap_or_default());
        // Or a service that only waits for its server to return would survive.
        let shortest_outage = AHEAD + scenario.patience() + OUTLASTS_BY;

        let has_outage = audit.faults.iter().any(|fault| fault.kind.is_outage());
        let expires = scenario.prime == Prime::Expiring;
        let has_lead_in = expires && !has_outage && plan.fresh_for >= Some(SHORT_LIFE * query);
        let trigger = if has_lead_in { LEAD_IN * query } else { 3 * AHEAD };
        let scale = (slo + query).div_duration_f64(USUAL_PATIENCE);
        let scaled = |lasts: Duration| lasts.mul_f64(scale).clamp(1000 * MS, LONGEST);
        let planned = audit.faults.iter().zip(0..).map(|(fault, place)| PlannedFault {
            kind: fault.kind,
            slack: if fault.kind == FaultKind::FreezeHolder { thaw_slack } else { Duration::ZERO },
            // Timers that are due at the same instant fire in any order.
            at: if fault.kind.is_outage() { trigger - AHEAD } else { trigger + 5 * MS * place },
            lasts: match fault.kind {
                FaultKind::FreezeHolder if audit.outlasts_lease == Some(Outlasts::Freeze) => outlasting,
                kind if kind.is_outage() => fault.lasts.map(|lasts| scaled(lasts).max(shortest_outage)),
                _ => fault.lasts.map(scaled),
            },
        });
        (scenario.trigger_at, scenario.faults) = (trigger, planned.collect());
        scenario.herd.users = audit.users.or(plan.users).unwrap_or(USERS);
        // The whole herd arrives within the first query.
        scenario.herd.window =
            if scenario.herd.users > 1 { (query * 5 / 8).min(500 * MS) } else { Duration::ZERO };
        (scenario.bystander.rate, scenario.write.rate) = (0.0, 0.0);

        let repaired =
            scenario.faults.iter().filter(|fault| fault.lasts.is_some()).map(PlannedFault::end).max();
        let from = match (audit.readers, repaired) {
            (Some(Readers::Afterwards), Some(repaired)) => repaired + AHEAD,
            (Some(Readers::Afterwards), None) => trigger + fill + 7 * AHEAD,
            _ if has_lead_in => Duration::ZERO,
            _ => trigger,
        };
        let has = |kind: fn(FaultKind) -> bool| audit.faults.iter().any(|fault| kind(fault.kind));
        let lifetime = plan.fresh_for.or_else(|| found.entries.values().flatten().max().copied());
        // A stale fill needs time to be stored, and then to be read later than the terms allow.
        let stay = match audit.readers {
            _ if has(FaultKind::writes) => fill + plan.stale_ok.max(1000 * MS) + 7 * AHEAD,
            Some(Readers::Afterwards) => lifetime.unwrap_or(LONGEST).min(3000 * MS) / 2,
            _ => Duration::ZERO,
        };
        let refills = has(|kind| kind == FaultKind::StopPostgres);
        self.ending = Some(if refills { Ending::Refilled } else { Ending::After(stay) });
        let needed = plan.rate.unwrap_or((READERS_A_QUERY / query.as_secs_f64()).round()).max(LOWEST_RATE);
        scenario.steady.rate = audit.readers.map(|_| needed).or(plan.rate).unwrap_or(0.0);
        scenario.steady.from = Some(from);
        scenario.duration = (trigger + query).max(from + stay.min(1000 * MS));
        scenario.recovery_wait = stay + SLACK;

        if !has_outage && scenario.herd.users > 1 {
            self.bunching = (query / 20).min(BUNCHING);
        }
        scenario.judge.premise = audit.premise.clone().unwrap_or(scenario.judge.premise.clone());
        Ok(())
    }

    /// A file without an `[audit]` table keeps its own timeline and terms.
    fn follow_file(&mut self, file: &Scenario, plan: &AuditPlan) {
        let scenario = &mut self.scenario;
        scenario.herd.users = plan.users.filter(|_| file.herd.users > 1).unwrap_or(file.herd.users);
        scenario.steady.rate = plan.rate.unwrap_or(file.steady.rate);
        scenario.client.timeout = plan.timeout.unwrap_or(file.client.timeout);
        scenario.judge.slo = plan.slo.or(file.judge.slo).or(scenario.judge.slo);
        if plan.health.is_none() {
            scenario.bystander.rate = 0.0;
        }
        // The entry is filled before the load, so the trigger cannot be further off than its life.
        if let Some(life) = plan.fresh_for.filter(|_| scenario.prime == Prime::Expiring) {
            let excess = scenario.trigger_at.saturating_sub(life.saturating_sub(6 * AHEAD));
            let starts = [scenario.steady.from.as_mut(), scenario.write.from.as_mut()].into_iter().flatten();
            let faults = scenario.faults.iter_mut().map(|fault| &mut fault.at);
            for time in starts.chain(faults).chain([&mut scenario.trigger_at, &mut scenario.duration]) {
                *time = time.saturating_sub(excess);
            }
        }
    }

    /// A scenario that makes a miss must show one, and an outage must be long enough, even if its file does not say so.
    fn imply_premise(&mut self) {
        let Scenario { prime, faults, herd, judge, .. } = &mut self.scenario;
        let makes_a_miss =
            *prime != Prime::Warm || faults.iter().any(|fault| fault.kind == FaultKind::InvalidateAll);
        if judge.premise.is_empty() && makes_a_miss {
            judge.premise.push(if herd.users > 1 { Event::Crowd } else { Event::Miss }.name().into());
        }
        if faults.iter().any(|fault| fault.kind.is_outage()) {
            judge.premise.push(Event::OutageOutlastsPatience.name().into());
        }
    }

    /// The heaviest load of these trials, on a warm cache and with no fault. It must leave most of the SLO
    /// unused, or a fill's own time would tip a correct service over it.
    pub fn control(trials: &[&Self], pace: Pace) -> Self {
        let all = || trials.iter().map(|trial| &trial.scenario);
        let mut scenario = Scenario {
            name: "control".into(),
            about: "the same load on a warm cache, with no fault".into(),
            trigger: "herd".into(),
            instances: all().map(|scenario| scenario.instances).min().unwrap_or(INSTANCES),
            prime: Prime::Warm,
            trigger_at: AHEAD,
            duration: 1000 * MS,
            recovery_wait: Duration::ZERO,
            ..Scenario::default()
        };
        scenario.herd =
            all().map(|scenario| scenario.herd.clone()).max_by_key(|herd| herd.users).unwrap_or_default();
        scenario.steady.rate = all().map(|scenario| scenario.steady.rate).fold(0.0, f64::max);
        (scenario.client.timeout, scenario.judge.slo) = (pace.slo, Some(pace.slo));
        let limit = (pace.slo / 3).as_millis();
        scenario.judge.survive = vec!["requests.failed==0".into(), format!("requests.max_ms<={limit}")];
        Self { scenario, ending: Some(Ending::After(Duration::ZERO)), ..Self::default() }
    }

    /// The same with its load divided.
    pub fn lighter(&self, divisor: u32) -> Self {
        let mut lighter = self.clone();
        let Scenario { herd, steady, .. } = &mut lighter.scenario;
        herd.users = (herd.users / divisor).max(herd.users.min(FEWEST_USERS));
        steady.rate = (steady.rate / f64::from(divisor)).max(steady.rate.min(LOWEST_RATE));
        lighter
    }

    pub fn races_a_write(&self) -> bool {
        self.scenario.faults.iter().any(|fault| fault.kind == FaultKind::RacingWrite)
    }

    pub fn writes(&self) -> bool {
        self.scenario.write.rate > 0.0 || self.scenario.faults.iter().any(|fault| fault.kind.writes())
    }
}

fn instances(file: &Scenario, plan: &AuditPlan) -> u16 {
    let own = Some(file.instances).filter(|own| file.audit.is_none() && *own > 1);
    plan.instances.or(own).unwrap_or(INSTANCES)
}

fn applies(
    scenario: &Scenario,
    kinds: &[FaultKind],
    plan: &AuditPlan,
    found: &Findings,
) -> Result<(), String> {
    let has = |wanted: &[FaultKind]| kinds.iter().any(|kind| wanted.contains(kind));
    let writes =
        kinds.iter().any(|kind| kind.writes()) || (scenario.audit.is_none() && scenario.write.rate > 0.0);
    let many_keys = scenario.prime == Prime::Together
        || scenario.redis.room_kb.is_some()
        || has(&[FaultKind::LoseEntries]);
    let reasons = [
        (many_keys, "it is about many keys, and an audit reads one path"),
        (
            has(&[FaultKind::FailOverRedis]) || !scenario.redis.latency.is_zero(),
            "an audit's Redis has no replica, and no latency",
        ),
        (
            has(&[FaultKind::KillLockNode, FaultKind::StopWarmer]),
            "an audit has no lock node or warmer to stop",
        ),
        (writes && plan.write.is_none(), "it needs --write, a request that changes the data"),
        (
            scenario.prime == Prime::Expiring && plan.fresh_for.is_none(),
            "it needs --fresh-for, the time for which an entry is fresh",
        ),
        (
            has(&[FaultKind::KillHolder, FaultKind::FreezeHolder]) && scenario.instances < 2,
            "it needs --instances 2 or more",
        ),
        (
            has(&[FaultKind::KillRedis, FaultKind::FreezeRedis]) && !found.uses_redis,
            "the service does not use Redis",
        ),
        (
            has(&[FaultKind::InvalidateAll]) && found.outlives_redis,
            "the service's memory outlives an emptied Redis",
        ),
        (
            has(&[FaultKind::StopPostgres]) && found.warm_requests_query,
            "warm requests query Postgres too, so no cache could answer without it",
        ),
    ];
    reasons.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, reason)| Err(reason.into()))
}

/// How long the query or the freeze must last. A successor gets time to start, and during a freeze to finish.
fn outlast(what: Outlasts, lease: Lease, query: Duration) -> Result<Duration, Untried> {
    let margin = if what == Outlasts::Query { query.max(500 * MS) } else { (2 * query).max(1000 * MS) };
    let why = match lease {
        Lease::Of(lease) if lease <= LONGEST_LEASE => {
            return Ok((lease + margin.max(lease / 7)).min(LONGEST));
        }
        Lease::None if what == Outlasts::Freeze => return Ok(margin.min(LONGEST)),
        Lease::Of(lease) => format!("its lease is {}, and the audit outlasts none over 7 s", shown(lease)),
        Lease::Endless => "its lock has no lease, so it never runs out".into(),
        Lease::None => "no lock with a lease showed in Redis".into(),
    };
    Err(Untried::NotApplicable(why))
}
