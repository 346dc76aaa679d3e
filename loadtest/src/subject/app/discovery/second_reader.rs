//! Finds a fill's lock: what a second reader, on another instance, is refused or waits for while the fill is held.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::Known;
use super::fills::{Baseline, Question};
use super::probe::{Await, Probe, WORKS_WITHIN};
use crate::model::history::FIRST_WORKER;
use crate::net::resp::{EVAL, Key, Use, WATCH};
use crate::subject::app::keyspace::Lives;
use crate::subject::app::map::{Fill, Lock, Sharing, Work, skeleton};
use crate::subject::app::traffic::{Rule, Touch, Trace, Trigger, is_lock, is_read};

const SECOND: u16 = 1;
const POLL: Duration = Duration::from_millis(2);
/// A reader that has met a lock and not begun a fill by then is waiting.
const WAITS_AT_LEAST: Duration = Duration::from_millis(120);
/// One that has only missed the key may be opening a connection.
const CONNECTS_WITHIN: Duration = Duration::from_secs(1);
/// For a reader that waits before it has touched any key.
const ARRIVES_WITHIN: Duration = Duration::from_secs(2);
const A_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_HOLD: Duration = Duration::from_secs(20);

/// What was seen while the fill was held.
#[derive(Default)]
struct Meeting {
    /// Until the hold began, and the keys that had been made by then.
    before: Trace,
    made: Lives,
    /// The second reader's operations, and the statements that it had not finished.
    second: Trace,
    has_waited: bool,
}

impl Probe<'_> {
    pub async fn second_reader(
        &mut self,
        fill: &Fill,
        question: &Question,
        baseline: &Baseline,
        known: &mut Known,
    ) -> Result<Sharing> {
        let kind = (skeleton(&fill.keys[0]), fill.work.forms());
        if let Some(sharing) = known.sharing.get(&kind).filter(|_| !fill.work.is_empty()) {
            return Ok(sharing.clone());
        }
        let all = baseline.of(fill.is_in_memory).and(&question.outer).and(&fill.work);
        let last_read = fill.work.0.iter().rfind(|step| !step.is_late && is_read(step.sent.statement()));
        let Some(trigger) = last_read.map(|step| Trigger::Statement(all.select(step))).or(fill.store.clone())
        else {
            return Ok(Sharing::default());
        };
        for instance in (0..2).filter(|_| fill.is_in_memory) {
            self.renew(instance).await?;
        }
        let doomed = self.with_companions(fill, baseline, known);
        self.stage.keyspace.delete(doomed.iter().chain(&question.around).chain(&known.locks)).await?;
        self.stage.trace().await?;

        let mut rule = Rule::new(trigger, LONGEST_HOLD);
        // A session's timeout would keep a longer hold from being made at all.
        let timeout = last_read.and_then(|step| step.sent.execution.timeout);
        rule.hold.lasts = timeout.map_or(LONGEST_HOLD, |(_, limit)| limit.min(LONGEST_HOLD));
        let times = rule.times();
        let (meeting, after) = self.meet(fill, question, baseline, rule).await?;
        if fill.work.executions().any(|sent| sent.node >= FIRST_WORKER) {
            self.await_second_job(times).await?;
        }
        let is_shared = self.stage.tap.met() <= times && meeting.has_waited;
        self.stage.tap.set_rules(Vec::new());

        let mut second = meeting.second.clone();
        second.statements.extend(after.statements.iter().filter(|sent| sent.node == SECOND).cloned());
        let waiter = if is_shared {
            Work::of(&second).without(&baseline.of(fill.is_in_memory)).without(&question.outer)
        } else {
            Work::default()
        };
        let written = [&meeting.before, &meeting.second, &after].into_iter().flat_map(Trace::written);
        self.stage.background.borrow_mut().add(waiter.forms(), written);
        let left = self.stage.keyspace.lives(meeting.made.keys()).await?;
        let lock =
            meeting.lock_in_redis(&left, baseline, is_shared).or_else(|| meeting.lock_in_postgres(baseline));
        let has_waited = is_shared || meeting.has_asked_again(fill, lock.as_ref());
        let sharing = Sharing { is_shared, lock, has_waited, waiter };
        known.sharing.insert(kind, sharing.clone());
        Ok(sharing)
    }

    /// The second reader may have queued a job too. If that ran later, the next request's fill would seem to run its
    /// statements twice, and every count of fills would be halved.
    async fn await_second_job(&self, times: u64) -> Result<()> {
        let tap = &self.stage.tap;
        let began = Instant::now();
        while tap.met() <= times && began.elapsed() < WORKS_WITHIN {
            sleep(POLL).await;
        }
        if tap.met() > times {
            self.stage.await_rest(&tap.timed()).await?;
        }
        Ok(())
    }

    /// Also returns what followed the hold.
    async fn meet(
        &self,
        fill: &Fill,
        question: &Question,
        baseline: &Baseline,
        rule: Rule,
    ) -> Result<(Meeting, Trace)> {
        let tap = &self.stage.tap;
        let release = rule.hold.release.clone();
        tap.set_rules(vec![rule]);
        let first = self.send(0, 0);
        let second = async {
            let _ends_the_hold = release.clone().drop_guard();
            let began = Instant::now();
            while tap.met() == 0 {
                if began.elapsed() > self.patience {
                    return anyhow::Ok(Meeting::default());
                }
                sleep(POLL).await;
            }
            let mut meeting = self.before_the_second(fill, question).await?;
            let is_answered = Cell::new(false);
            let reader = async {
                let _ = self.send(0, SECOND.into()).await;
                is_answered.set(true);
            };
            let took = began.elapsed();
            let watched = async {
                let watched = self.watch_the_second(&mut meeting, fill, baseline, took, &is_answered).await;
                release.cancel();
                watched
            };
            tokio::join!(watched, reader).0.map(|()| meeting)
        };
        let meeting = tokio::join!(first, second).1?;
        let after = self
            .aftermath(if self.deployment.workers.is_empty() { Await::Nothing } else { Await::Misses })
            .await?;
        Ok((meeting, after))
    }

    /// The locks of the fills around it are not its own. Those in Redis are taken away, so that the second reader passes.
    async fn before_the_second(&self, fill: &Fill, question: &Question) -> Result<Meeting> {
        let mut before = self.stage.trace().await?;
        before.settle_claims();
        let mut made = self.stage.keyspace.lives(&before.written()).await?;
        let missed = before.of(&fill.keys[0]).next().map(|touch| touch.at);
        let is_earlier = |at| missed.is_some_and(|missed| at < missed);
        if question.outer_locks.iter().any(|lock| matches!(lock, Lock::Postgres(_))) {
            before.statements.retain(|sent| !is_earlier(sent.at));
        }
        let is_outer = |key: &Key| {
            let is_its = |lock: &Lock| matches!(lock, Lock::Redis { key: lock, .. } if skeleton(lock) == skeleton(key));
            question.outer_locks.iter().any(is_its) && before.writes(key).any(|touch| is_earlier(touch.at))
        };
        let outer: Vec<Key> =
            made.keys().filter(|key| is_outer(key) && !self.stage.must_keep(key)).cloned().collect();
        self.stage.keyspace.delete(&outer).await?;
        made.retain(|key, _| !outer.contains(key));
        Ok(Meeting { before, made, ..Meeting::default() })
    }

    /// `took` is how long the first reader needed to get as far as the hold.
    async fn watch_the_second(
        &self,
        meeting: &mut Meeting,
        fill: &Fill,
        baseline: &Baseline,
        took: Duration,
        is_answered: &Cell<bool>,
    ) -> Result<()> {
        let tap = &self.stage.tap;
        let began = Instant::now();
        let mut deadline = began + ARRIVES_WITHIN + 3 * took;
        let mut seen = Trace::default();
        let unfinished = || tap.running().into_iter().filter(|sent| sent.node == SECOND);
        let mut has_arrived = false;
        while tap.met() < 2 && Instant::now() < deadline {
            sleep(POLL).await;
            seen.append(self.stage.trace().await?);
            let touches = || seen.touches.iter().filter(|touch| touch.node == SECOND);
            let mut statements =
                seen.statements.iter().filter(|sent| sent.node == SECOND).cloned().chain(unfinished());
            let has_met_a_lock = touches().any(|touch| {
                meeting.made.contains_key(touch.key()) && !baseline.touched.contains(touch.key())
            }) || statements.any(|sent| {
                is_lock(sent.statement())
                    && meeting.before.statements.iter().any(|first| first.form == sent.form)
            });
            has_arrived |= has_met_a_lock || touches().any(|touch| fill.keys.contains(touch.key()));
            let left = match () {
                () if has_met_a_lock || is_answered.get() => WAITS_AT_LEAST,
                () if has_arrived => CONNECTS_WITHIN,
                () => continue,
            };
            deadline = deadline.min(Instant::now() + left.max(2 * took));
        }
        // One that was answered with no look at the key has a key of its own.
        meeting.has_waited = tap.met() < 2 && (has_arrived || !is_answered.get());
        seen.append(self.stage.trace().await?);
        seen.touches.retain(|touch| touch.node == SECOND);
        seen.statements.retain(|sent| sent.node == SECOND);
        seen.statements.extend(unfinished());
        meeting.second = seen;
        Ok(())
    }
}

impl Meeting {
    /// Whether the second reader came back to the lock or the entry, some time after it had met the lock.
    fn has_asked_again(&self, fill: &Fill, lock: Option<&Lock>) -> bool {
        let Some(Lock::Redis { key, .. }) = lock else { return false };
        let met = self.second.of(key).next().map(|touch| touch.ended + A_PAUSE);
        let is_later = |touch: &&Touch| met.is_some_and(|met| touch.at > met);
        self.second.touches.iter().filter(is_later).any(|it| it.key() == key || fill.keys.contains(it.key()))
    }

    /// `left` has the keys that outlasted the fill. One that every request writes and none frees is a counter, and one
    /// that they read, and that stops nobody, is a stamp.
    fn lock_in_redis(&self, left: &Lives, baseline: &Baseline, is_shared: bool) -> Option<Lock> {
        let evidence = |key: &Key| {
            let is_freed = !left.contains_key(key);
            let touches = self.second.of(key).count();
            let was_refused = self
                .second
                .of(key)
                .any(|it| it.access.how == Use::Claim && it.access.succeeded != Some(true));
            let was_heeded = self.has_waited && touches > usize::from(!is_shared && !is_freed);
            let is_counter = baseline.rewritten.contains(key) && !is_freed;
            let is_stamp = baseline.touched.contains(key) && !is_freed && !is_shared;
            ((was_refused || was_heeded) && !is_counter && !is_stamp).then_some((
                is_freed,
                was_refused,
                touches,
            ))
        };
        let (_, key, life) =
            self.made.iter().filter_map(|(key, life)| Some((evidence(key)?, key, life))).max()?;
        let given = self.before.of(key).filter_map(|touch| touch.access.life).next_back();
        // A little of it had gone by the time that it was seen.
        let whole = life.map(|left| Duration::from_millis((left.as_millis() as u64).next_multiple_of(100)));
        let first = self.before.writes(key).next_back().filter(|it| it.access.life.is_none());
        let is_leased_late = first.is_some_and(|claim| {
            let mut leases = self.before.of(key).filter(|it| it.access.how == Use::Expire);
            leases.next().is_some_and(|lease| lease.at > claim.ended)
        });
        let after_the_look = self.after_the_look(key);
        Some(Lock::Redis { key: key.clone(), lease: given.or(whole), is_leased_late, after_the_look })
    }

    /// A `WATCH` that no look follows is the start of the taking.
    fn after_the_look(&self, lock: &Key) -> Option<String> {
        let taking = self.before.writes(lock).next()?;
        let is_a_look = |it: &&Touch| it.access.looks() && it.access.command != WATCH && it.ended < taking.at;
        let look = self.before.of(lock).rfind(is_a_look)?;
        let next = self.before.of(lock).find(|it| it.at > look.ended)?;
        Some(if next.access.script.is_some() { EVAL.into() } else { next.access.command.clone() })
    }

    fn lock_in_postgres(&self, baseline: &Baseline) -> Option<Lock> {
        let first_took = |form| self.before.statements.iter().any(|sent| sent.form == form);
        let mut locks =
            self.second.statements.iter().filter(|sent| is_lock(sent.statement()) && first_took(sent.form));
        let lock = locks.rfind(|sent| !baseline.warm.has(sent.form) || sent.ended == sent.at);
        lock.filter(|_| self.has_waited).cloned().map(Lock::Postgres)
    }
}
