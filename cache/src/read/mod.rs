//! The one read path: look up, judge, coalesce. What comes after a miss is in `fill`, and then in `load`.
//!
//! Under the fence, a reader takes only what was still current at some moment after it arrived.

mod admission;
mod fill;
mod flight;
mod load;
mod nested;
mod overtaken;
mod spawned;
mod warm;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use admission::Admission;
use fill::Goal;
use flight::{Flights, Waiter};
pub use load::Loader;
pub use nested::Caller;
use tracing::Instrument;
pub use warm::Warmer;

use crate::clock::{Tick, duration};
use crate::entry::{Life, Value};
use crate::error::AnyError;
use crate::policy::lifetime::{self, Verdict};
use crate::redis::Locks;
use crate::table::Table;
use crate::tasks::Tasks;
use crate::tiers::{Found, Tiers};
use crate::write::Queue;
use crate::{Early, Error, Event, Source};

/// A key that nobody has tried to refresh for this long starts its backoff anew.
const FAILURES_COUNT_FOR: Duration = Duration::from_secs(60);

pub type Outcome<V> = Result<Found<V>, AnyError>;

pub struct Reader<V> {
    tiers: Arc<Tiers<V>>,
    locks: Option<Locks>,
    pub admission: Option<Arc<Admission>>,
    queue: Option<Arc<Queue<V>>>,
    tasks: Tasks,
    fetches: Flights<Outcome<V>>,
    refreshes: Flights<Outcome<V>>,
    /// Failed refreshes in a row, and when the next may begin.
    backoffs: Table<(u32, Tick)>,
    /// How long each key's load had run that stepped down, until one is stored.
    stepped_down: Table<Duration>,
    /// When each key was last warmed, where there is no Redis to note it in.
    warmed: Table<SystemTime>,
}

impl<V: Value> Reader<V> {
    pub fn new(
        tiers: Arc<Tiers<V>>,
        locks: Option<Locks>,
        admission: Option<Arc<Admission>>,
        queue: Option<Arc<Queue<V>>>,
        tasks: Tasks,
    ) -> Self {
        Self {
            backoffs: Table::new(tiers.strategy.memory_capacity),
            stepped_down: Table::new(tiers.strategy.memory_capacity),
            warmed: Table::new(u64::MAX),
            fetches: Flights::new(),
            refreshes: Flights::new(),
            tiers,
            locks,
            admission,
            queue,
            tasks,
        }
    }

    fn id(&self) -> nested::CacheId {
        std::ptr::from_ref(self).addr()
    }

    pub fn in_flight(&self) -> usize {
        self.fetches.len() + self.refreshes.len()
    }

    /// Has whoever waits for this key look at it again.
    pub fn wake(&self, key: &str) {
        self.fetches.wake(key);
        self.refreshes.wake(key);
    }

    #[inline]
    pub fn judge(&self, found: Found<V>, now: Tick) -> (Found<V>, Verdict) {
        let Tiers { strategy, clock, .. } = &*self.tiers;
        let verdict = match found.source.is_hit() {
            true => lifetime::judge(strategy, &found.entry.life, clock.at(now), lifetime::chance),
            false => Verdict::Fresh,
        };
        (found, verdict)
    }

    /// What is cached, with no load, refresh or sliding.
    pub async fn peek(&self, key: &str) -> Option<Found<V>> {
        let found = match self.tiers.recall(key, self.tiers.clock.tick()) {
            Some(found) => found,
            None => self.tiers.find(key).await?,
        };
        Some(if self.tiers.clock.now() < found.entry.life.fresh_until { found } else { as_stale(found) })
    }

    /// Every read but a plain hit in memory. `recalled` is what memory had.
    pub async fn read(
        self: &Arc<Self>,
        key: &str,
        loader: Loader<V>,
        arrival: Tick,
        recalled: Option<(Found<V>, Verdict)>,
    ) -> Outcome<V> {
        let caller = loader.caller.clone();
        if caller.is_loading(self.id(), key) {
            return Err(Error::Recursive);
        }
        let (found, verdict) = match recalled {
            Some(recalled) => recalled,
            None => {
                let found = caller.stepping_aside(self.fetch_unblocked(key, &loader, arrival)).await?;
                self.judge(found, self.tiers.clock.tick())
            }
        };
        match verdict {
            Verdict::Fresh => {}
            Verdict::Slide => self.slide(key, &found),
            Verdict::Early if self.tiers.strategy.early == Early::Inline => {
                let refresh = self.fill(key, &loader, Goal::newer_than(&found.entry.life), None);
                return Box::pin(caller.stepping_aside(refresh)).await;
            }
            Verdict::Early => drop(self.refresh(key, loader, &found.entry.life)),
            Verdict::Stale => return Ok(self.serve_stale(key, loader, found).await),
        }
        Ok(found)
    }

    async fn fetch_unblocked(self: &Arc<Self>, key: &str, loader: &Loader<V>, arrival: Tick) -> Outcome<V> {
        let fetch = self.fetch(key, loader, arrival);
        let Some(admission) = &self.admission else { return fetch.await };
        let deadline = self.tiers.strategy.load_deadline;
        loader.caller.unblock(admission, deadline, fetch, || self.fetches.urge(key)).await
    }

    async fn fetch(self: &Arc<Self>, key: &str, loader: &Loader<V>, arrival: Tick) -> Outcome<V> {
        let (tiers, strategy) = (&self.tiers, &self.tiers.strategy);
        // Only the fence can tell whether another reader's look-up is recent enough to share.
        let shares_lookups = strategy.coalesce && strategy.fence;
        if !shares_lookups && let Some(found) = tiers.find(key).await {
            return Ok(found);
        }
        if !strategy.coalesce {
            return Box::pin(self.fill(key, loader, Goal::Miss, None)).await;
        }
        let first = self.share(key, loader).await?;
        if !strategy.fence || first.as_of > arrival {
            return Ok(first);
        }
        // The next flight begins after this reader's arrival, so there is never a third.
        let second = match tiers.recall(key, tiers.clock.tick()) {
            Some(found) => found,
            None => self.share(key, loader).await?,
        };
        let waited = !first.source.is_hit() && matches!(second.source, Source::Memory | Source::Redis);
        let fresh = tiers.clock.now() < second.entry.life.fresh_until;
        Ok(if waited && fresh { Found { source: Source::Shared, ..second } } else { second })
    }

    /// Joins the key's flight. It runs in a task, so it does not depend on the reader that began it.
    async fn share(self: &Arc<Self>, key: &str, loader: &Loader<V>) -> Outcome<V> {
        let (waiter, leader) = loop {
            let (mut waiter, leader) = self.fetches.join(key);
            if leader.is_some() || !waiter.is_vacated().await {
                break (waiter, leader);
            }
        };
        let leads = leader.is_some();
        if let Some(leader) = leader {
            let (reader, loader) = (self.clone(), loader.clone());
            self.tasks.spawn(Box::pin(async move {
                let outcome = reader.fill(&leader.key, &loader, Goal::Miss, Some(&leader)).await;
                leader.finish(outcome);
            }));
        }
        let ended = || if self.tasks.stop.is_cancelled() { Error::Closed } else { Error::Panicked };
        let found = waiter.result().await.ok_or_else(ended)??;
        Ok(if found.source == Source::Loaded && !leads {
            Found { source: Source::Shared, ..found }
        } else {
            found
        })
    }

    async fn serve_stale(self: &Arc<Self>, key: &str, loader: Loader<V>, found: Found<V>) -> Found<V> {
        let left = duration(found.entry.life.usable_until - self.tiers.clock.now());
        let wait = self.tiers.strategy.refresh_wait.min(left);
        if let Some(refresh) = self.refresh(key, loader, &found.entry.life).filter(|_| !wait.is_zero())
            && let Ok(Some(Ok(fresh))) = tokio::time::timeout(wait, refresh.result()).await
        {
            return fresh;
        }
        as_stale(found)
    }

    /// Begins a refresh, unless one is running or the last one failed too recently.
    /// Returns it if it is worth waiting for.
    fn refresh(self: &Arc<Self>, key: &str, loader: Loader<V>, seen: &Life) -> Option<Waiter<Outcome<V>>> {
        let now = self.tiers.clock.tick();
        let backoff = self.backoffs.get(key).filter(|(_, retry_at)| now < retry_at.after(FAILURES_COUNT_FOR));
        let (failures, retry_at) = backoff.unwrap_or((0, Tick(0)));
        if now < retry_at {
            return None;
        }
        let (waiter, leader) = self.refreshes.join(key);
        let (reader, leader, goal) = (self.clone(), leader?, Goal::newer_than(seen));
        self.tiers.events.emit(Event::RefreshStarted, key);
        let refresh = async move {
            let outcome = reader.fill(&leader.key, &loader.in_background(), goal, Some(&leader)).await;
            if outcome.is_ok() {
                reader.backoffs.remove(&leader.key);
            } else {
                let pause = lifetime::backoff(failures + 1, lifetime::chance());
                reader.backoffs.insert(
                    &leader.key,
                    (failures + 1, reader.tiers.clock.tick().after(pause)),
                    1,
                );
            }
            leader.finish(outcome);
        };
        self.tasks.spawn(Box::pin(refresh.instrument(tracing::debug_span!("cache.refresh", key))));
        (failures == 0).then_some(waiter)
    }

    fn slide(&self, key: &str, found: &Found<V>) {
        let now = self.tiers.clock.now();
        let life = found.entry.life.slid_to(now.saturating_add(found.entry.life.lifetime));
        if let Some(memory) = &self.tiers.memory {
            memory.slide(key, life.fresh_until);
        }
        if self.tiers.redis.is_some() && !self.tiers.is_in_outage() {
            let (tiers, key) = (self.tiers.clone(), key.to_owned());
            // If this fails, the value only expires sooner.
            self.tasks.spawn(async move {
                tiers.redis.as_ref()?.slide(&key, life.fresh_until, life.usable_until - now).await.ok()
            });
        }
    }
}

fn as_stale<V>(found: Found<V>) -> Found<V> {
    if found.source == Source::Unverified { found } else { Found { source: Source::Stale, ..found } }
}
