//! Checks that a service has come back from an outage: it answers, uses Redis again, and shares its fills again.
//!
//! After the load of a scenario with an outage, the audit empties the cache and sends one reader to each instance.
//! Each must be answered, and must use the aimed entry in Redis. A session, a heartbeat or another entry does not
//! show that. If instances shared a fill before, they must share this one. Each instance must then find the entry in
//! Redis, or store it, in three of five lone requests.
//!
//! The audit tries again for 8 s, so a circuit breaker that stays open for longer loses. These fills are not counted.
//!
//! If Postgres was away, each instance must also manage a fill alone. `write-after-outage` first makes one fill fail
//! for that.
//!
//! Only a write can empty process memory. For an entry that is kept there, the audit uses `--write`. Without that
//! flag, an instance that has no need of Redis is not checked, and the run has a note.

mod cache_use;

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::App;
use super::map::Lock;
use super::run::RETRIES_WITHIN;
use super::site::Refusal;
use super::traffic::{Role, Sent, SignalKind, Trace};
use crate::model::cause::{CauseKind, Finding};
use crate::model::history::{self, Record, Recorder, node_name};
use crate::model::scenario::FaultKind;
use crate::model::units::{count, listed, shown};
use crate::rig::Part;
use cache_use::Lookup;

/// For a reader on each instance to meet the fill.
const MEETING: Duration = Duration::from_millis(400);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(300);
const FAILS_WITHIN: Duration = Duration::from_millis(1500);
const NAMED: usize = 4;

const UNCHECKED: &str = "The entry is in process memory, and some instance had no need of Redis after the outage. So \
    it is not known that it would use Redis again. With --write, the audit can make it miss.";

/// One request to each of some instances at once.
struct Round {
    /// The entry was missing, or else some instance filled it anyway.
    is_telling: bool,
    /// Each instance, and how it failed if it did.
    refusals: Vec<(u16, Option<String>)>,
    trace: Trace,
    ended: Instant,
    /// How each instance then read the entry, if all had answered.
    lookups: Vec<(u16, Lookup)>,
}

fn fills(trace: &Trace) -> impl Iterator<Item = &Sent> {
    trace.statements.iter().filter(|sent| sent.role == Role::Aimed)
}

impl App<'_> {
    pub(super) async fn check_coming_back(&self, back_since: Instant, recorder: &Recorder) -> Result<()> {
        let all = self.deployment.instances.iter().map(|it| it.number).filter(|it| !self.was_struck(*it));
        let all: Vec<u16> = all.collect();
        // One that fails alone could hide behind the others' fill.
        let mut alone = if self.trial.cuts_postgres() { all.len() } else { 0 };
        if self.trial.has(FaultKind::CutConnections) {
            self.fail_a_fill().await?;
            alone = 1;
        }
        let groups = all.chunks(1).take(alone).filter(|_| self.must_share()).chain([&all[..]]);
        for group in groups.filter(|group| !group.is_empty()) {
            match self.await_return(group, back_since).await? {
                Some(Record::Note(_)) if group.len() < all.len() => {}
                Some(trouble) => {
                    recorder.record(trouble);
                    break;
                }
                None => {}
            }
        }
        Ok(())
    }

    /// It allows for a service that keeps away from a server for some seconds after an error.
    async fn await_return(&self, instances: &[u16], back_since: Instant) -> Result<Option<Record>> {
        let began = Instant::now();
        let mut trouble = None;
        for writer in instances.iter().cycle() {
            if let Some((who, exit)) = self.exited_by_themselves().await?.first() {
                let evidence = format!("{who} exited ({}) after its connections had failed.", exit.said);
                let finding = Finding::new(CauseKind::Exited, evidence).harming(format!("{who} exited"));
                return Ok(Some(Record::Finding(finding)));
            }
            let round = self.round(instances, *writer).await?;
            let found = self.trouble(&round, back_since);
            if round.is_telling || found.is_some() {
                trouble = found;
            }
            let is_known = round.is_telling
                || self.page.cold.trace.touches.is_empty()
                || instances.iter().all(|it| self.stage.tap.has_redis_answered(*it, back_since));
            if trouble.is_none() && is_known {
                return Ok(None);
            } else if round.ended - began > RETRIES_WITHIN {
                break;
            }
            sleep(BETWEEN_ROUNDS).await;
        }
        Ok(Some(trouble.map_or(Record::Note(UNCHECKED.into()), Record::Finding)))
    }

    /// A warm cache gets through a short cut with no fill, and so would not show what a failed one leaves behind.
    async fn fail_a_fill(&self) -> Result<()> {
        self.make_a_miss(0).await?;
        self.origin.set_stopped(true).await?;
        let _ = self.site.read_one(0, FAILS_WITHIN).await;
        self.origin.set_stopped(false).await
    }

    /// Returns whether that is certain. Only a write empties process memory, and there may be no `--write`.
    async fn make_a_miss(&self, writer: usize) -> Result<bool> {
        if self.page.outlives_redis() {
            let _ = self.site.write_one(writer).await;
            return Ok(false);
        }
        self.stage.warm_up_from_nothing().await.map(|()| true)
    }

    async fn round(&self, instances: &[u16], writer: u16) -> Result<Round> {
        let Self { stage, trial, site, .. } = self;
        stage.trace().await?;
        let is_missing = self.make_a_miss(writer.into()).await?;
        let hold = if self.must_share() && instances.len() > 1 { MEETING } else { Duration::ZERO };
        stage.tap.set_rules(trial.aim.iter().map(|aim| aim.rule(hold)).collect());
        let read =
            async |instance: &u16| site.read_one((*instance).into(), trial.scenario.client.timeout).await;
        let answers = join_all(instances.iter().map(read)).await;
        self.quiet().await;
        let has_filled = stage.tap.met() > 0;
        stage.tap.set_rules(Vec::new());
        let refusal =
            |answer: Result<_, Refusal>| {
                let status = answer.err()?.status;
                Some(status.map_or("gave no good answer".into(), |it| {
                    format!("answered with status {}", it.as_u16())
                }))
            };
        let refusals: Vec<_> = instances.iter().copied().zip(answers.into_iter().map(refusal)).collect();
        let ended = Instant::now();
        let trace = self.without_beats(stage.trace().await?, instances).await?;
        let has_answered = refusals.iter().all(|(_, refusal)| refusal.is_none());
        let lookups = if has_answered { self.lookups(instances).await? } else { Vec::new() };
        Ok(Round { is_telling: is_missing || has_filled, refusals, trace, ended, lookups })
    }

    fn must_share(&self) -> bool {
        self.stage.plan.fills_allowed() < self.deployment.instances.len() as u64
            && self.trial.aim.as_ref().is_some_and(|aim| self.page.is_shared_over(aim.entry))
    }

    fn trouble(&self, round: &Round, back_since: Instant) -> Option<Finding> {
        let Round { trace, refusals, .. } = round;
        let after = format!("{} after the outage", shown(round.ended - back_since));
        let id = &self.page.entries[self.aim()].id;
        let has_used_redis = |node: u16| trace.touches.iter().any(|touch| touch.node == node);
        let has_used_the_entry = |node: u16| {
            trace.touches.iter().any(|touch| touch.node == node && !self.is_beside_the_entry(touch))
        };
        let needs_redis = |node: u16| self.needs_redis(node, trace);
        let nodes = || refusals.iter().map(|(node, _)| *node);
        let has_had = |node, lookup| round.lookups.contains(&(node, lookup));
        let is_away =
            |node: u16| (needs_redis(node) && !has_used_the_entry(node)) || has_had(node, Lookup::Skipped);
        let away: Vec<_> = nodes().filter(|it| is_away(*it)).map(node_name).collect();
        let missing: Vec<_> = nodes().filter(|it| has_had(*it, Lookup::Missed)).map(node_name).collect();
        let failed = refusals.iter().find_map(|(node, refusal)| Some((*node, refusal.as_ref()?)));
        let has_lost_a_script = |node| {
            trace.signals.iter().any(|it| it.node == node && it.kind == SignalKind::UnknownScript)
                && trace.touches.iter().all(|it| it.node != node || it.access.script.is_none())
        };
        // One that meets the lock and fills all the same would have done so before the outage too.
        let has_met_the_lock = |node| match self.page.lock_over(self.aim()) {
            Some(Lock::Postgres(lock)) => {
                trace.statements.iter().any(|it| it.node == node && it.form == lock.form)
            }
            _ => trace
                .touches
                .iter()
                .any(|it| it.node == node && self.page.part_of(it.key()).0 == history::Part::Lock),
        };
        let is_unlocked = fills(trace).any(|fill| !has_met_the_lock(fill.node));
        let fills = fills(trace).count() as u64;

        let (kind, evidence, harm) = match failed {
            _ if nodes().any(has_lost_a_script) => (
                CauseKind::ScriptsNotReloaded,
                format!(
                    "{after}, Redis still answered NOSCRIPT, and the service did not send the script again."
                ),
                "the service still called a script that Redis had lost".into(),
            ),
            Some((node, how)) => {
                let has_used_postgres = trace.statements.iter().any(|sent| sent.node == node);
                let (kind, seen) = match (has_used_redis(node) || !needs_redis(node), has_used_postgres) {
                    (false, _) => (CauseKind::NoReconnect, "It sent Redis no command for that request."),
                    (true, false) if self.trial.cuts_postgres() => (
                        CauseKind::FailureRemembered,
                        "It had no value to serve, yet sent Postgres no statement, as when it keeps an old error or a dead connection.",
                    ),
                    _ => (CauseKind::Unknown, "It was using Redis again."),
                };
                let harm = format!("{} still {how}", node_name(node));
                (kind, format!("{after}, {harm}. {seen}"), harm)
            }
            None if !away.is_empty() => {
                let away = listed(&away, NAMED);
                let evidence =
                    format!("{after}, {away} answered with no look at {id} in Redis, unlike before it.");
                (CauseKind::NoReconnect, evidence, format!("{away} still did without the cache in Redis"))
            }
            None if self.must_share() && is_unlocked && fills > self.stage.plan.fills_allowed() => {
                let ran = count(fills, "fill");
                let evidence = format!(
                    "Before the outage, instances shared one fill. {after}, they used Redis again, but one reader on each set off {ran}."
                );
                (CauseKind::SharingNotResumed, evidence, "instances still did not share a fill".into())
            }
            None if !missing.is_empty() => {
                let (kind, seen) = match fills {
                    0 if !self.page.entries[self.aim()].has_sql() => {
                        (CauseKind::Unknown, "Readers were answered")
                    }
                    0 => (CauseKind::FallbackOutlivesOutage, "Readers were answered with no fill"),
                    _ => (CauseKind::NotStored, "A fill ran"),
                };
                let missing = listed(&missing, NAMED);
                let evidence = format!(
                    "{after}, {id} was deleted. {seen}, and later requests to {missing} still missed it in Redis."
                );
                (kind, evidence, format!("{id} was still not stored again"))
            }
            None => return None,
        };
        Some(Finding::new(kind, evidence).harming(format!("{harm} {after}")))
    }

    fn aim(&self) -> usize {
        self.trial.aim.as_ref().map_or(0, |aim| aim.entry)
    }
}
