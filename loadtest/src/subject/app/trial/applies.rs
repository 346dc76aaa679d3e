//! Why a scenario cannot be tried on a page: it lacks a flag, or breaks something that the service does not have.

use super::{Trial, Untried};
use crate::model::history::FIRST_WORKER;
use crate::model::scenario::{FaultKind, Prime, Target};
use crate::subject::app::map::Page;
use crate::subject::app::{AuditPlan, FreshFor};

pub(super) fn check(
    trial: &Trial,
    kinds: &[FaultKind],
    plan: &AuditPlan,
    page: &Page,
    uses_redis: bool,
) -> Result<(), Untried> {
    let scenario = &trial.scenario;
    let has = |wanted: &[FaultKind]| kinds.iter().any(|kind| wanted.contains(kind));
    let writes =
        kinds.iter().any(|kind| kind.writes()) || (scenario.audit.is_none() && scenario.write.rate > 0.0);
    let many_keys = scenario.prime == Prime::Together
        || scenario.redis.room_kb.is_some()
        || has(&[FaultKind::LoseEntries]);
    let expires = scenario.prime == Prime::Expiring;
    let aimed = trial.aim.as_ref().map(|aim| &page.entries[aim.entry]);
    let needs_sql = kinds.iter().any(|kind| matches!(kind.meaning().1, Target::Holder | Target::Origin))
        || scenario.audit.as_ref().is_some_and(|table| table.outlasts_lease.is_some());
    let impossible = [
        (many_keys, "it is about many keys, and an audit reads one page at a time"),
        (
            has(&[FaultKind::FailOverRedis]) || !scenario.redis.latency.is_zero(),
            "an audit's Redis has no replica, and no latency",
        ),
        (
            has(&[FaultKind::KillLockNode, FaultKind::StopWarmer]),
            "an audit has no lock node or warmer to stop",
        ),
        (needs_sql && aimed.is_none(), "no entry of this page has SQL behind it"),
        (
            has(&[FaultKind::KillRedis, FaultKind::FreezeRedis]) && !uses_redis,
            "the service does not use Redis",
        ),
        (
            has(&[FaultKind::InvalidateAll]) && page.outlives_redis(),
            "the service's memory outlives an emptied Redis",
        ),
        (
            has(&[FaultKind::StopPostgres]) && page.needs_postgres,
            "warm requests query Postgres too, so no cache could answer without it",
        ),
    ];
    if let Some((_, reason)) = impossible.into_iter().find(|(holds, _)| *holds) {
        return Err(Untried::NotApplicable(reason.into()));
    }

    let strikes_holder = has(&[FaultKind::KillHolder, FaultKind::FreezeHolder]);
    let is_workers = trial.aim.as_ref().is_some_and(|aim| aim.statement.node >= FIRST_WORKER);
    let has_no_ttl = aimed.is_some_and(|entry| entry.life().is_none() || entry.is_in_memory());
    let lacking = [
        (writes && plan.write.is_none(), "--write", ", a request that changes the data"),
        (
            expires && plan.fresh_for.is_none(),
            "--fresh-for",
            ", the time for which an entry is fresh, or `ttl`",
        ),
        (
            expires && plan.fresh_for == Some(FreshFor::Ttl) && has_no_ttl,
            "--fresh-for",
            " with a time, since the entry is in process memory, or its key has no TTL to shorten",
        ),
        (
            strikes_holder && is_workers && plan.workers.len() < 2,
            "--worker",
            " twice, so that another can take over the fill",
        ),
        (strikes_holder && !is_workers && scenario.instances < 2, "--instances", " 2 or more"),
    ];
    match lacking.into_iter().find(|(holds, ..)| *holds) {
        Some((_, flag, rest)) => Err(Untried::Lacks { flag, reason: format!("it needs {flag}{rest}") }),
        None => Ok(()),
    }
}
