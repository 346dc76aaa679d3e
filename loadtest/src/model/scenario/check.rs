//! The limits of a scenario, and the combinations that could not be run.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use stampede_cache::Strategy;

use super::{FaultKind, Prime, Scenario};
use crate::model::pace::Spread;
use crate::model::premise::Premise;
use crate::model::term::Term;

const HOUR: Duration = Duration::from_secs(3600);
const MINUTE: Duration = Duration::from_secs(60);
const MS: Duration = Duration::from_millis(1);
const ZERO: Duration = Duration::ZERO;
/// A summary holds every request in memory, at under 200 bytes each.
pub const MOST_REQUESTS: f64 = 20e6;

#[derive(Debug, thiserror::Error)]
#[error("`{field}`: {why}")]
pub struct Problem {
    pub field: String,
    pub why: String,
}

fn ensure(fine: bool, field: &str, why: impl Into<String>) -> Result<(), Problem> {
    if fine { Ok(()) } else { Err(Problem { field: field.into(), why: why.into() }) }
}

fn within<T: PartialOrd + Debug>(field: &str, value: T, limits: RangeInclusive<T>) -> Result<(), Problem> {
    let why = format!("it must be from {:?} to {:?}, not {value:?}", limits.start(), limits.end());
    ensure(limits.contains(&value), field, why)
}

fn all_parse<T: FromStr<Err = String>>(field: &str, texts: &[String]) -> Result<(), Problem> {
    texts.iter().enumerate().try_for_each(|(index, text)| {
        text.parse::<T>().map(drop).map_err(|why| Problem { field: format!("{field}[{index}]"), why })
    })
}

fn check_repair(field: &str, kind: FaultKind, lasts: Option<Duration>) -> Result<(), Problem> {
    within(field, lasts.unwrap_or(MS), MS..=HOUR)?;
    let why = format!("{} is not repaired, so leave this out", kind.name());
    ensure(lasts.is_none() || kind.can_be_repaired(), field, why)
}

impl Scenario {
    pub fn check(&self) -> Result<(), Problem> {
        self.check_ranges()?;
        self.check_faults()?;
        self.check_audit()?;
        all_parse::<Term>("judge.survive", &self.judge.survive)?;
        all_parse::<Premise>("judge.premise", &self.judge.premise)?;
        let valid = self.cache.apply(Strategy::shield(), self.pool.size).validate();
        valid.map_err(|error| {
            let why = error.to_string();
            Problem { field: format!("cache.{}", why.split(' ').next().unwrap_or_default()), why }
        })?;
        ensure(
            self.herd.users > 0 || self.steady.rate > 0.0,
            "herd.users",
            "nothing would be read: give the scenario a [herd] with users, or [steady] readers with a rate",
        )?;
        ensure(
            self.prime != Prime::Together || self.cache.ttl.unwrap_or(MINUTE) >= self.priming_lead(),
            "trigger_at",
            "entries that expire together are filled one TTL before it, so the TTL must be longer than it and the priming",
        )?;
        let rate = self.steady.rate + self.bystander.rate + self.write.rate;
        ensure(
            rate * self.cap().as_secs_f64() + self.surge.rate * self.surge.lasts.as_secs_f64()
                <= MOST_REQUESTS,
            "steady.rate",
            "the run could make over 20 million requests: lower the rates or the duration",
        )
    }

    fn check_ranges(&self) -> Result<(), Problem> {
        within("instances", self.instances, 1..=100)?;
        within("trigger_at", self.trigger_at, ZERO..=HOUR)?;
        within("duration", self.duration, ZERO..=HOUR)?;
        within("recovery_wait", self.recovery_wait, Duration::from_secs(3)..=HOUR)?;
        within("origin.query_time", self.origin.query_time, MS..=MINUTE)?;
        within("origin.product_time", self.origin.product_time, ZERO..=MINUTE)?;
        within("origin.products", self.origin.products, 1..=1_000_000)?;
        within("origin.slow_products", self.origin.slow_products, 1..=10_000)?;
        within("origin.slow_time", self.origin.slow_time, MS..=MINUTE)?;
        within("redis.latency", self.redis.latency, ZERO..=MINUTE / 6)?;
        within("surge.rate", self.surge.rate, 0.0..=100_000.0)?;
        let least = if self.surge.rate > 0.0 { MS } else { ZERO };
        within("surge.for", self.surge.lasts, least..=HOUR)?;
        ensure(
            self.surge.rate == 0.0 || self.steady.rate > 0.0,
            "surge.rate",
            "a surge adds to [steady] readers",
        )?;
        ensure(self.write.keys != Spread::Slow, "write.keys", "slow products are only read")?;
        within("origin.max_connections", self.origin.max_connections, 10..=2000)?;
        within("origin.cpus", self.origin.cpus, 1..=256)?;
        within("origin.injected_latency", self.origin.injected_latency, ZERO..=MINUTE)?;
        within("pool.size", self.pool.size, 1..=1000)?;
        within("pool.acquire_timeout", self.pool.acquire_timeout, MS..=HOUR)?;
        within("redis.room_kb", self.redis.room_kb.unwrap_or(1), 1..=16_000_000)?;
        ensure([3, 5].contains(&self.redis.lock_nodes), "redis.lock_nodes", "it must be 3 or 5")?;
        within("client.timeout", self.client.timeout, MS..=10 * MINUTE)?;
        within("client.retries", self.client.retries, 0..=20)?;
        within("client.backoff", self.client.backoff, ZERO..=MINUTE / 2)?;
        within("herd.users", self.herd.users, 0..=1_000_000)?;
        within("herd.window", self.herd.window, ZERO..=10 * MINUTE)?;
        within("steady.rate", self.steady.rate, 0.0..=100_000.0)?;
        within("steady.from", self.steady.from.unwrap_or_default(), ZERO..=HOUR)?;
        within("write.from", self.write.from.unwrap_or_default(), ZERO..=HOUR)?;
        within("bystander.rate", self.bystander.rate, 0.0..=100_000.0)?;
        within("write.rate", self.write.rate, 0.0..=100_000.0)?;
        within("judge.origin_budget", self.judge.origin_budget, 0..=1_000_000)?;
        within("judge.slo", self.judge.slo.unwrap_or(MS), MS..=HOUR)
    }

    fn check_audit(&self) -> Result<(), Problem> {
        let Some(audit) = &self.audit else { return Ok(()) };
        within("audit.users", audit.users.unwrap_or(1), 1..=100_000)?;
        within("audit.faults", audit.faults.len(), 0..=20)?;
        ensure(!audit.survive.is_empty(), "audit.survive", "it needs at least one term")?;
        all_parse::<Term>("audit.survive", &audit.terms([1; 5]))?;
        all_parse::<Premise>("audit.premise", audit.premise.as_deref().unwrap_or_default())?;
        for (index, fault) in audit.faults.iter().enumerate() {
            check_repair(&format!("audit.faults[{index}].for"), fault.kind, fault.lasts)?;
            let is_a_write = fault.when.is_none() || fault.kind == FaultKind::Write;
            ensure(is_a_write, &format!("audit.faults[{index}].when"), "only a write has this")?;
            let is_alone = fault.kind != FaultKind::OtherUsers || audit.faults.len() == 1;
            ensure(is_alone, &format!("audit.faults[{index}].kind"), "other-users goes with no other fault")?;
        }
        Ok(())
    }

    fn check_faults(&self) -> Result<(), Problem> {
        within("fault", self.faults.len(), 0..=200)?;
        for (index, fault) in self.faults.iter().enumerate() {
            let field = |name| format!("fault[{index}].{name}");
            let name = fault.kind.name();
            within(&field("at"), fault.at, ZERO..=HOUR)?;
            check_repair(&field("for"), fault.kind, fault.lasts)?;
            let forgets_room = fault.kind == FaultKind::KillRedis && self.redis.room_kb.is_some();
            ensure(!forgets_room, &field("kind"), "Redis would come back without its room_kb")?;
            let others = self.faults.iter().filter(|other| other.kind.needs_the_first_primary()).count();
            let is_alone =
                fault.kind != FaultKind::FailOverRedis || (others == 1 && self.redis.room_kb.is_none());
            ensure(is_alone, &field("kind"), "a failover goes with no other fault of Redis, and no room_kb")?;
            let holder = matches!(fault.kind, FaultKind::KillHolder | FaultKind::FreezeHolder);
            ensure(
                !holder || self.instances > 1,
                &field("kind"),
                format!("{name} needs 2 or more instances"),
            )?;
        }
        Ok(())
    }
}
