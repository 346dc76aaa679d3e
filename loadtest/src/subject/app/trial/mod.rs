//! Fits a scenario to one page of the service under audit: its load, times and terms, or why it cannot be tried.
//! This is a pure function of the flags and the map, so all of it is known before any load.

mod applies;
mod holds;
mod pace;
mod table;
mod timed_writes;
mod writes;

use std::time::Duration;

pub use holds::Aim;
pub use pace::Pace;

use super::map::{Holder, Judging, Lock, Page};
use super::{AuditPlan, FreshFor};
use crate::model::cause::Finding;
use crate::model::pace::Spread;
use crate::model::premise::Event;
use crate::model::scenario::{FaultKind, Prime, Scenario, Target};
use crate::model::term::{Measure, Term};
use crate::model::units::shown;
use crate::net::resp::Key;

pub const USERS: u32 = 300;
/// From the fill of an entry that is to expire until the load can start.
const PRIMING_TAKES: Duration = Duration::from_millis(600);
const FIRST_READERS_LEAD: Duration = Duration::from_millis(50);
const CONTROL_HERD_AT: Duration = Duration::from_millis(100);
const CONTROL_LASTS: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Trial {
    pub scenario: Scenario,
    /// There is none on a page whose entries have no SQL behind them.
    pub aim: Option<Aim>,
    /// How long the aimed entry's statement takes. The control holds nothing.
    pub hold: Option<Duration>,
    /// Of the lock over that entry.
    pub lease: Option<Duration>,
    pub judging: Judging,
    /// Without one, the load ends when the service is calm.
    pub ending: Option<Ending>,
    /// How long Redis's links gather the herd's first commands, to let them through together.
    pub bunching: Duration,
    /// For how long the old value was served after a write that raced nothing.
    pub old_after_plain_write: Option<Duration>,
    /// How often a fresh answer shows a write's version.
    pub copies: Option<usize>,
    /// The fills that keep what a write changes.
    pub holders: Vec<Holder>,
    /// What is known of a cause before the run.
    pub findings: Vec<Finding>,
    /// A lock over that entry whose lease is set by a command of its own.
    pub late_leased_lock: Option<Key>,
    /// The holder is killed before that command, and not during its query.
    pub kills_before_the_lease: bool,
    /// A second run is to have readers during the fill.
    pub is_read_again_throughout: bool,
    /// How long a delayed write's commit waits.
    pub commit_delay: Duration,
}

/// When the load ends, counted from the end of the last fault. Faults wait for events, so that time is not known.
#[derive(Clone, Copy)]
pub enum Ending {
    After(Duration),
    /// The same, or at once if the service took no write.
    AfterAWrite(Duration),
    /// With the next fill. Readers who stayed longer could meet a second miss, which the budget is not for.
    Refilled,
}

#[derive(Clone)]
pub enum Untried {
    /// It could be tried with this flag, or with more of it.
    Lacks {
        flag: &'static str,
        reason: String,
    },
    NotApplicable(String),
    Inconclusive(String),
}

impl Trial {
    pub fn fit(
        file: &Scenario,
        plan: &AuditPlan,
        page: &Page,
        aim: Option<Aim>,
        pace: Pace,
        uses_redis: bool,
    ) -> Result<Self, Untried> {
        let table = file.audit.as_ref();
        let lock = aim.as_ref().and_then(|aim| page.lock_over(aim.entry));
        let lease = if let Some(Lock::Redis { lease, .. }) = lock { *lease } else { None };
        let mut trial =
            Self { scenario: file.clone(), aim, hold: Some(pace.query), lease, ..Self::default() };
        let aimed = trial.aim.as_ref().map(|aim| aim.entry);
        let mut locks = aimed.into_iter().flat_map(|entry| page.outwards(entry)).filter_map(|it| it.lock());
        trial.late_leased_lock = locks.find_map(|lock| match lock {
            Lock::Redis { key, is_leased_late: true, .. } => Some(key.clone()),
            _ => None,
        });
        let scenario = &mut trial.scenario;
        let own_instances = Some(file.instances).filter(|own| table.is_none() && *own > 1);
        scenario.instances = plan.instances.or(own_instances).unwrap_or(plan.instances());
        scenario.prime = table.and_then(|table| table.prime).unwrap_or(file.prime);
        scenario.about = table.and_then(|table| table.about.clone()).unwrap_or(file.about.clone());
        scenario.judge.slo = Some(pace.slo);
        // Every request is for the one page.
        scenario.herd.keys = None;
        scenario.steady.keys = Spread::One;
        scenario.write.keys = Spread::One;
        let kinds: Vec<FaultKind> = match table {
            Some(table) => table.faults.iter().map(|fault| fault.kind).collect(),
            None => file.faults.iter().map(|fault| fault.kind).collect(),
        };
        let own_budget = if table.is_some() { 1 } else { file.judge.origin_budget };
        let allowances: u64 = kinds.iter().map(|kind| allowance(*kind, scenario.instances)).sum();
        scenario.judge.origin_budget = plan.origin_budget.unwrap_or(own_budget) + allowances;
        applies::check(&trial, &kinds, plan, page, uses_redis)?;
        match table {
            Some(table) => trial.follow_table(table, plan, page, pace)?,
            None => trial.follow_file(file, plan),
        }
        trial.imply_premise();
        trial.choose_judging(plan);
        trial.check_timeout()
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
        if let (Some(FreshFor::Time(life)), Prime::Expiring) = (plan.fresh_for, scenario.prime) {
            scenario.trigger_by(life.saturating_sub(PRIMING_TAKES));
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
        // Where a write is under test, the outage lasts for as long as that write does.
        if faults.iter().any(|fault| fault.kind.is_outage())
            && faults.iter().all(|it| it.slack.is_zero() || !it.kind.is_outage())
        {
            judge.premise.push(Event::OutageOutlastsPatience.name().into());
        }
    }

    /// A scenario that only makes a miss judges every entry. One that does more to a fill can do it to only one.
    fn choose_judging(&mut self, plan: &AuditPlan) {
        let scenario = &self.scenario;
        let only_misses = scenario.faults.iter().all(|fault| fault.kind == FaultKind::InvalidateAll)
            && scenario.client.retries == 0
            && scenario.audit.as_ref().is_none_or(|table| table.outlasts_lease.is_none());
        self.judging = Judging {
            aim: self.aim.as_ref().map(|aim| aim.entry),
            lists_all: only_misses || self.aim.is_none(),
            is_matched: plan.matching.is_some(),
            is_cold: scenario.prime == Prime::Cold,
            instances: scenario.instances,
            may_each_instance_fill: scenario.judge.origin_budget >= scenario.instances.into(),
            has_external_lock: plan.has_external_lock,
        };
    }

    fn check_timeout(self) -> Result<Self, Untried> {
        let timeout = self.aim.as_ref().and_then(|aim| aim.statement.execution.timeout);
        let Some(((name, limit), hold)) = timeout.zip(self.hold).filter(|((_, limit), hold)| limit < hold)
        else {
            return Ok(self);
        };
        Err(Untried::Inconclusive(format!(
            "its session's {name} is {}, and a held answer would not meet it as a query of {} would: raise it for the \
             audit, or lower --query-time",
            shown(limit),
            shown(hold)
        )))
    }

    /// The heaviest load of these trials, on a warm cache and with no fault. It must leave most of the SLO
    /// unused, or a fill's own time would tip a correct service over it.
    pub fn control(trials: &[Self], pace: Pace) -> Option<Self> {
        let heaviest = trials.iter().max_by_key(|trial| trial.scenario.herd.users)?;
        let all = || trials.iter().map(|trial| &trial.scenario);
        let mut scenario = Scenario {
            name: "control".into(),
            about: "the same load on a warm cache, with no fault".into(),
            trigger: "herd".into(),
            instances: all().map(|scenario| scenario.instances).min()?,
            prime: Prime::Warm,
            trigger_at: CONTROL_HERD_AT,
            duration: CONTROL_LASTS,
            recovery_wait: Duration::ZERO,
            herd: heaviest.scenario.herd.clone(),
            ..Scenario::default()
        };
        scenario.steady.rate = all().map(|scenario| scenario.steady.rate).fold(0.0, f64::max);
        scenario.client.timeout = pace.slo;
        scenario.judge.slo = Some(pace.slo);
        let limit = pace.slo.div_f64(Pace::SLO_TO_WARM).as_millis();
        scenario.judge.survive = vec!["requests.failed==0".into(), format!("requests.max_ms<={limit}")];
        Some(Self {
            scenario,
            aim: heaviest.aim.clone(),
            ending: Some(Ending::After(Duration::ZERO)),
            ..Self::default()
        })
    }

    /// The same with its load divided.
    pub fn lighter(&self, divisor: u32) -> Self {
        let mut lighter = self.clone();
        lighter.scenario.divide_load(divisor);
        lighter
    }

    /// A second run that shows what this one hides, with a name for it.
    pub fn sequel(&self) -> Option<(&'static str, Self)> {
        let mut sequel = self.clone();
        if self.late_leased_lock.is_some() && self.has(FaultKind::KillHolder) {
            sequel.kills_before_the_lease = true;
            sequel.scenario.about =
                "the holder is killed between taking its lock and giving it a lease".into();
            return Some(("before-lease", sequel));
        }
        let scenario = &mut sequel.scenario;
        scenario.about = "the same, with readers during the fill and the commit delayed".into();
        // The first reader must be the one whose fill is raced.
        scenario.steady.from = Some(scenario.trigger_at + scenario.herd.window + FIRST_READERS_LEAD);
        scenario.judge.premise.retain(|premise| premise != Event::ReadersAfterFill.name());
        scenario.faults.iter_mut().for_each(|fault| fault.is_delayed = fault.kind.writes());
        self.is_read_again_throughout.then_some(("throughout", sequel))
    }

    pub fn has(&self, kind: FaultKind) -> bool {
        self.scenario.faults.iter().any(|fault| fault.kind == kind)
    }

    pub fn races_a_write(&self) -> bool {
        self.has(FaultKind::RacingWrite)
    }

    /// By an expiry or a write, with nothing else wrong.
    pub fn loses_entries_under_readers(&self) -> bool {
        let Scenario { prime, faults, .. } = &self.scenario;
        faults.iter().all(|fault| fault.kind == FaultKind::Write)
            && (*prime == Prime::Expiring || self.writes())
    }

    pub fn cuts_postgres(&self) -> bool {
        self.has(FaultKind::StopPostgres) || self.has(FaultKind::CutConnections)
    }

    /// Whether it does something to a fill that is under way.
    pub fn strikes_a_fill(&self) -> bool {
        self.scenario.faults.iter().any(|fault| fault.kind.meaning().1 == Target::Holder)
    }

    /// Whether the terms limit the fills, and these are within that limit. The control's fills show timers.
    pub fn could_lose_by_more_than(&self, fills: u64) -> bool {
        let mut limits =
            Term::all(&self.scenario.judge.survive).filter(|it| it.measure() == Measure::Queries);
        self.hold.is_none() || limits.any(|term| term.ceiling().is_none_or(|most| fills as f64 <= most))
    }

    pub fn writes(&self) -> bool {
        self.scenario.write.rate > 0.0 || self.scenario.faults.iter().any(|fault| fault.kind.writes())
    }
}

/// The fills that a fault makes necessary.
fn allowance(kind: FaultKind, instances: u16) -> u64 {
    match kind {
        FaultKind::KillRedis | FaultKind::FreezeRedis => instances.into(),
        FaultKind::KillHolder | FaultKind::FreezeHolder | FaultKind::CallerLeaves => 1,
        FaultKind::Write | FaultKind::RacingWrite => 1,
        _ => 0,
    }
}
