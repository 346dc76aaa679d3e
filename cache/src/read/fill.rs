//! After a miss: wait for admission, the lock and a turn, or for someone else's value.
//!
//! Every wait ends when the last reader leaves, so no load is begun for nobody.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::admission::Place;
use super::flight::Leader;
use super::load::{Loader, Prepared};
use super::{Outcome, Reader};
use crate::clock::{Micros, duration, micros};
use crate::entry::{Life, Value};
use crate::error::AnyError;
use crate::redis::{Attempt, Guard};
use crate::tiers::{Found, Lookup, Versions};
use crate::{Error, Event, Lock, OnLockTimeout, Source};

/// Which entries would make a load needless.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// Any that can be served.
    Miss,
    /// A fresh one, other than the one that was stored at this time.
    Refresh(Micros),
}

impl Goal {
    pub fn newer_than(life: &Life) -> Self {
        Self::Refresh(life.stored_at)
    }

    fn is_met_by<V>(self, found: &Found<V>, now: Micros) -> bool {
        let life = &found.entry.life;
        match self {
            Self::Miss => true,
            Self::Refresh(replaces) => life.stored_at != replaces && now < life.fresh_until,
        }
    }
}

/// One attempt to fill a key.
struct Fill<'a, V> {
    reader: &'a Arc<Reader<V>>,
    key: &'a str,
    goal: Goal,
    leader: Option<&'a Leader<Outcome<V>>>,
    began: Instant,
    deadline: Instant,
    first_seen: Option<Versions>,
    load_time: Option<Duration>,
    has_waited: bool,
}

/// Ends a fill without a load.
type Ended<T, V> = Result<T, Outcome<V>>;

impl<V: Value> Reader<V> {
    /// `leader` is given by a flight, which has not looked yet.
    pub(super) async fn fill(
        self: &Arc<Self>,
        key: &str,
        loader: &Loader<V>,
        goal: Goal,
        leader: Option<&Leader<Outcome<V>>>,
    ) -> Outcome<V> {
        let began = Instant::now();
        let deadline = began + self.tiers.strategy.lock_wait;
        let (first_seen, load_time, has_waited) = (None, None, false);
        let mut fill =
            Fill { reader: self, key, goal, leader, began, deadline, first_seen, load_time, has_waited };
        let prepared = match fill.prepare(loader).await {
            Ok(prepared) => prepared,
            Err(outcome) => return outcome,
        };
        if leader.is_some() || prepared.guard.is_none() {
            return Box::pin(self.load(key, loader, prepared, leader)).await;
        }
        // Others are waiting for this lock, so its load must not die with its reader.
        let (reader, key, loader) = (self.clone(), key.to_owned(), loader.clone());
        self.tasks.detach(Box::pin(async move { reader.load(&key, &loader, prepared, None).await })).await
    }
}

impl<V: Value> Fill<'_, V> {
    async fn prepare(&mut self, loader: &Loader<V>) -> Ended<Prepared<V>, V> {
        let (reader, strategy) = (self.reader, &self.reader.tiers.strategy);
        let is_nested = reader.admission.as_ref().is_some_and(|own| loader.caller.was_admitted_by(own));
        let mut was_held = false;
        loop {
            if self.leader.is_some() || self.has_waited {
                self.look_again().await?;
            }
            // A waiter for another holder has been admitted once, and seldom comes to load.
            let place = Box::pin(self.admission(is_nested || was_held || self.is_urgent())).await?;
            let (attempt, lookup) = Box::pin(self.lock()).await;
            let guard = match attempt {
                Attempt::Acquired(guard) => Some(guard),
                Attempt::Unavailable => {
                    let shares = strategy.coalesce && self.goal == Goal::Miss;
                    // With no lock to keep the two apart, a miss lets this process's refresh go first.
                    if let Some(mut refresh) = reader.refreshes.get(self.key).filter(|_| shares) {
                        drop(place);
                        self.until(self.deadline, refresh.is_vacated())
                            .await?
                            .ok_or_else(|| Err(self.timed_out()))?;
                        self.has_waited = true;
                        continue;
                    }
                    None
                }
                Attempt::Held if Instant::now() >= self.deadline => {
                    let error = self.timed_out();
                    // A refresh has a value to serve meanwhile, so nobody gains by its impatience.
                    if strategy.on_lock_timeout != OnLockTimeout::Load || self.goal != Goal::Miss {
                        return Err(Err(error));
                    }
                    None
                }
                Attempt::Held => {
                    drop(place);
                    if !was_held {
                        reader.tiers.events.emit(Event::LockContended, self.key);
                    }
                    self.until(self.next_look(strategy.lock_poll), self.woken()).await?;
                    (self.has_waited, was_held) = (true, true);
                    continue;
                }
            };
            if let Some(prepared) = Box::pin(self.take_turn(place, guard, lookup)).await? {
                return Ok(prepared);
            }
            (self.has_waited, was_held) = (true, false);
        }
    }

    /// Takes a current entry, or under the fence one that was current when this wait began.
    async fn look_again(&mut self) -> Ended<(), V> {
        let tiers = &self.reader.tiers;
        let found = match tiers.look(self.key).await {
            Err(_) => tiers.recall_unverified(self.key),
            Ok(lookup) => {
                let found = lookup.servable().or_else(|| lookup.current_at(self.first_seen.as_ref()?));
                if tiers.strategy.fence && lookup.versions.generation.is_some() {
                    self.first_seen.get_or_insert(lookup.versions);
                }
                self.load_time = Some(lookup.load_time()).filter(|time| *time > 0).map(duration);
                found
            }
        };
        self.end_with(found)
    }

    fn end_with(&self, found: Option<Found<V>>) -> Ended<(), V> {
        let now = self.reader.tiers.clock.now();
        let Some(found) = found.filter(|found| self.goal.is_met_by(found, now)) else { return Ok(()) };
        let is_shared =
            self.has_waited && found.source != Source::Unverified && now < found.entry.life.fresh_until;
        Err(Ok(if is_shared { Found { source: Source::Shared, ..found } } else { found }))
    }

    /// Waits in the queue, and looks meanwhile for a value that another instance has stored.
    async fn admission(&mut self, skips_queue: bool) -> Ended<Option<Place>, V> {
        let Some(admission) = &self.reader.admission else { return Ok(None) };
        let mut place = match skips_queue {
            true => admission.skip_queue(),
            false => admission.join(self.key, self.load_time, self.began.into_std()),
        };
        // Ever less often, or a long queue would load Redis. A message usually comes first.
        let mut pause = self.reader.tiers.strategy.lock_poll;
        let mut next_look = self.next_look(pause);
        loop {
            tokio::select! {
                biased;
                error = self.abandoned() => return Err(Err(error)),
                is_admitted = place.admitted() => {
                    if is_admitted {
                        return Ok(Some(place));
                    }
                    self.reader.tiers.events.emit(Event::LoadRefused, self.key);
                    return Err(Err(Error::Overloaded));
                }
                () = sleep_until(next_look) => {
                    pause = pause.saturating_mul(2);
                    place.still_waits();
                }
                () = self.woken() => if self.is_urgent() {
                    place.withdraw();
                    return Ok(Some(admission.skip_queue()));
                },
                () = self.joined() => {
                    place.wanted_again();
                    continue;
                }
            }
            self.has_waited = true;
            if let Err(outcome) = self.look_again().await {
                place.withdraw();
                return Err(outcome);
            }
            if Instant::now() >= self.deadline {
                return Err(Err(self.timed_out()));
            }
            next_look = self.next_look(pause);
        }
    }

    /// A lease comes with a look at the key, made under it.
    async fn lock(&self) -> (Attempt, Option<Lookup<V>>) {
        let (tiers, key) = (&self.reader.tiers, self.key);
        let wanted = tiers.strategy.lock != Lock::RefreshOnly || self.goal != Goal::Miss;
        let (Some(locks), Some(redis), true) =
            (&self.reader.locks, &tiers.redis, wanted && !tiers.is_in_outage())
        else {
            return (Attempt::Unavailable, None);
        };
        if tiers.strategy.lock != Lock::Lease {
            return (locks.acquire(redis.names.lock(key)).await, None);
        }
        let mut guard = locks.expect(redis.names.lock(key));
        guard.wake_on_release(redis.names.channel(), format!("released {key}"));
        let asked = Instant::now().into_std();
        match tiers.claim(key, &guard.owner.clone()).await {
            Ok(Some(lookup)) => {
                let limit = tiers.strategy.longest_load() + tiers.strategy.lease;
                match lookup.versions.generation.filter(|_| tiers.strategy.fence) {
                    // For a loader that blocks, and so cannot make way by itself.
                    Some(generation) => {
                        let doubted_at = tiers.clock.now() + micros(self.grace() + tiers.strategy.lease);
                        locks.renew_load(
                            &mut guard,
                            key,
                            limit,
                            (&redis.names.entry(key), generation, doubted_at),
                        );
                    }
                    None => locks.renew(&mut guard, key, limit),
                }
                match locks.has_lapsed(&mut guard, asked).await {
                    true => (Attempt::Held, None),
                    false => (Attempt::Acquired(guard), Some(lookup)),
                }
            }
            Ok(None) => {
                guard.released();
                (Attempt::Held, None)
            }
            Err(_) => (Attempt::Unavailable, None),
        }
    }

    /// Returns `None`, and gives the lock up, if no turn comes soon: another instance may have one free.
    async fn take_turn(
        &self,
        place: Option<Place>,
        guard: Option<Guard>,
        lookup: Option<Lookup<V>>,
    ) -> Ended<Option<Prepared<V>>, V> {
        let tiers = &self.reader.tiers;
        let mut generation = None;
        let mut changed_at = 0;
        if tiers.strategy.fence || guard.is_some() {
            let lookup = match lookup {
                Some(lookup) => Ok(lookup),
                None => tiers.begin(self.key).await,
            };
            generation = lookup.as_ref().ok().and_then(|lookup| lookup.versions.generation);
            // With no word from Redis, the key may have changed just now.
            changed_at = lookup.as_ref().map_or_else(|_| tiers.clock.now(), |lookup| lookup.changed_at);
            self.end_with(
                lookup.map_or_else(|_| tiers.recall_unverified(self.key), |lookup| lookup.current()),
            )?;
        }
        let mut prepared = self.reader.prepare(self.key, generation, guard, self.grace()).await;
        if prepared.queued.is_some() {
            return Ok(Some(prepared));
        }
        tiers.catch_up_neighbours(changed_at).await;
        let is_urged = self.is_urgent();
        let turn = async { Some(place?.turn(is_urged).await) };
        // With no lock to give up, there is no reason to lose the place. Nor is there while a turn is being lent.
        let keeps_place = prepared.guard.is_none() || is_urged;
        let patience = if keeps_place { self.deadline } else { self.next_look(tiers.strategy.lock_poll) };
        let lose_reader = |_: &_| self.reader.admission.iter().for_each(|admission| admission.lose_reader());
        match self.until(patience, turn).await.inspect_err(lose_reader)? {
            Some(turn) => prepared.turn = turn,
            None if Instant::now() >= self.deadline => return Err(Err(self.timed_out())),
            None => {
                if let Some(guard) = prepared.guard {
                    guard.release().await;
                }
                return Ok(None);
            }
        }
        Ok(Some(prepared))
    }

    fn grace(&self) -> Duration {
        self.reader.grace(self.key, self.load_time)
    }

    fn is_urgent(&self) -> bool {
        self.leader.is_some_and(Leader::is_urgent)
    }

    fn next_look(&self, pause: Duration) -> Instant {
        let now = Instant::now();
        now + pause.min(self.deadline.saturating_duration_since(now))
    }

    async fn until<T>(&self, limit: Instant, event: impl Future<Output = T>) -> Ended<Option<T>, V> {
        let event = pin!(event);
        tokio::select! {
            biased;
            error = self.abandoned() => Err(Err(error)),
            value = event => Ok(Some(value)),
            () = sleep_until(limit) => Ok(None),
        }
    }

    /// A refresh has no readers to lose, and a fill without a flight is dropped with its reader.
    async fn abandoned(&self) -> AnyError {
        let Some(leader) = self.leader.filter(|_| self.goal == Goal::Miss) else {
            return std::future::pending().await;
        };
        leader.abandoned().await;
        self.reader.tiers.events.emit(Event::LoadAbandoned, self.key);
        Error::Closed
    }

    async fn woken(&self) {
        match self.leader {
            Some(leader) => leader.woken().await,
            None => std::future::pending().await,
        }
    }

    async fn joined(&self) {
        match self.leader {
            Some(leader) => leader.joined().await,
            None => std::future::pending().await,
        }
    }

    fn timed_out(&self) -> AnyError {
        self.reader.tiers.events.emit(Event::LockTimedOut, self.key);
        Error::LockTimeout
    }
}
