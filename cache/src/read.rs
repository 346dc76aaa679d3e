//! The one read path: look up, judge, coalesce. What comes after a miss is in `fill`.
//!
//! Under the fence, a reader takes only what was still current at some moment after it arrived.

use std::sync::Arc;

use tracing::Instrument;

use crate::clock::Tick;
use crate::core::{Core, Found, Outcome};
use crate::entry::{Life, Value};
use crate::fill::Want;
use crate::gate::Caller;
use crate::lifetime::{self, Verdict};
use crate::load::Loader;
use crate::{Early, Error, Event, Source};

impl<V: Value> Core<V> {
    #[inline]
    pub fn judge(&self, found: Found<V>, now: Tick) -> (Found<V>, Verdict) {
        let verdict = match found.source.is_hit() {
            true => lifetime::judge(&self.strategy, &found.entry.life, self.clock.at(now), lifetime::chance),
            false => Verdict::Fresh,
        };
        (found, verdict)
    }

    /// Every read but a plain hit in memory. `recalled` is what memory had.
    pub async fn read(
        self: &Arc<Self>,
        key: &str,
        loader: Loader<V>,
        arrival: Tick,
        recalled: Option<(Found<V>, Verdict)>,
    ) -> Outcome<V> {
        if loader.caller.is_loading(&self.gate, key) {
            return Err(Error::Recursive);
        }
        let (found, verdict) = match recalled {
            Some(recalled) => recalled,
            None => {
                let found = loader.caller.stepping_aside(self.fetch(key, &loader, arrival)).await?;
                self.judge(found, self.clock.tick())
            }
        };
        match verdict {
            Verdict::Fresh => {}
            Verdict::Slide => self.slide(key, &found),
            Verdict::Early if self.strategy.early == Early::Inline => {
                return Box::pin(self.fill(key, &loader, Want::anything(), None)).await;
            }
            Verdict::Early => drop(self.refresh(key, loader, &found.entry.life)),
            Verdict::Stale => return Ok(self.serve_stale(key, loader, found).await),
        }
        Ok(found)
    }

    async fn fetch(self: &Arc<Self>, key: &str, loader: &Loader<V>, arrival: Tick) -> Outcome<V> {
        // Only the fence can tell whether another reader's look-up is recent enough to share.
        let shares_look_ups = self.strategy.coalesce && self.strategy.fence;
        if !shares_look_ups {
            let look = self.look(key, false).await;
            if let Some(found) = look.map_or_else(|_| self.recall_unverified(key), |look| look.current()) {
                return Ok(found);
            }
        }
        if !self.strategy.coalesce {
            return Box::pin(self.fill(key, loader, Want::anything(), None)).await;
        }
        let first = self.share(key, loader).await?;
        if !self.strategy.fence || first.as_of > arrival {
            return Ok(first);
        }
        // The next flight begins after this reader's arrival, so there is never a third.
        let second = match self.recall(key, self.clock.tick()) {
            Some(found) => found,
            None => self.share(key, loader).await?,
        };
        let waited = !first.source.is_hit() && matches!(second.source, Source::Memory | Source::Redis);
        let fresh = self.clock.now() < second.entry.life.fresh_until;
        Ok(if waited && fresh { Found { source: Source::Shared, ..second } } else { second })
    }

    /// Joins the key's flight. It runs in a task, so it does not depend on the reader that began it.
    pub async fn share(self: &Arc<Self>, key: &str, loader: &Loader<V>) -> Outcome<V> {
        let (flight, pilot) = self.fetches.join(key);
        let leads = pilot.is_some();
        if let Some(pilot) = pilot {
            let (core, loader) = (self.clone(), loader.clone());
            self.tasks.spawn(Box::pin(async move {
                let outcome = core.fill(&pilot.key, &loader, Want::anything(), Some(&pilot.wake)).await;
                pilot.land(outcome);
            }));
        }
        let ended = || if self.tasks.stop.is_cancelled() { Error::Closed } else { Error::Panicked };
        let found = flight.result().await.ok_or_else(ended)??;
        Ok(if found.source == Source::Loaded && !leads {
            Found { source: Source::Shared, ..found }
        } else {
            found
        })
    }

    async fn serve_stale(self: &Arc<Self>, key: &str, loader: Loader<V>, found: Found<V>) -> Found<V> {
        let Life { usable_until, .. } = found.entry.life;
        let wait = self.strategy.refresh_wait.min(crate::clock::duration(usable_until - self.clock.now()));
        if let Some(refresh) = self.refresh(key, loader, &found.entry.life).filter(|_| !wait.is_zero())
            && let Ok(Some(Ok(fresh))) = tokio::time::timeout(wait, refresh.result()).await
        {
            return fresh;
        }
        if found.source == Source::Unverified { found } else { Found { source: Source::Stale, ..found } }
    }

    /// Begins a refresh, unless one is running or the last one failed too recently.
    /// Returns it if it is worth waiting for.
    fn refresh(
        self: &Arc<Self>,
        key: &str,
        loader: Loader<V>,
        seen: &Life,
    ) -> Option<crate::flight::Flight<Outcome<V>>> {
        let (failures, retry_at) = self.backoffs.get(key).unwrap_or((0, Tick(0)));
        if self.clock.tick() < retry_at {
            return None;
        }
        let (flight, pilot) = self.refreshes.join(key);
        let (core, pilot, want) = (self.clone(), pilot?, Want::newer_than(seen));
        let loader = loader.on_behalf_of(Caller::default());
        self.events.emit(Event::RefreshStarted, key);
        let refresh = async move {
            let outcome = core.fill(&pilot.key, &loader, want, Some(&pilot.wake)).await;
            if outcome.is_ok() {
                core.backoffs.invalidate(&*pilot.key);
            } else {
                let retry_at = core.clock.tick().after(lifetime::backoff(failures + 1, lifetime::chance()));
                core.backoffs.insert((*pilot.key).into(), (failures + 1, retry_at));
            }
            pilot.land(outcome);
        };
        self.tasks.spawn(Box::pin(refresh.instrument(tracing::debug_span!("cache.refresh", key))));
        (failures == 0).then_some(flight)
    }

    fn slide(self: &Arc<Self>, key: &str, found: &Found<V>) {
        let now = self.clock.now();
        let life = found.entry.life.slid_to(now.saturating_add(found.entry.life.lifetime));
        if let Some(memory) = &self.memory {
            memory.slide(key, life.fresh_until);
        }
        if self.redis.is_some() && !self.is_riding_out_an_outage() {
            let (core, key) = (self.clone(), key.to_owned());
            // If this fails, the value only expires sooner.
            self.tasks.spawn(async move {
                core.redis.as_ref()?.slide(&key, life.fresh_until, life.usable_until - now).await.ok()
            });
        }
    }
}
