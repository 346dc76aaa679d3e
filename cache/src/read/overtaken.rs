//! A load that was invalidated, and goes on for much too long. It may have hung, so it makes way for another.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::flight::Leader;
use super::{Outcome, Reader};
use crate::Source;
use crate::clock::micros;
use crate::entry::Value;
use crate::redis::Guard;
use crate::tiers::{Found, Start};

impl<V: Value> Reader<V> {
    /// How long a load keeps its key although it has been invalidated. Each one that steps down doubles
    /// that, so a storm of invalidations does not pile slow loads up.
    pub(super) fn grace(&self, key: &str, load_time: Option<Duration>) -> Duration {
        let known = load_time.max(self.stepped_down.get(key)).unwrap_or_default();
        known.max(self.tiers.strategy.lease).min(self.tiers.strategy.longest_load()) * 2
    }

    /// Runs beside a load. Once that is overtaken and past its grace, gives up its lease and its flight.
    /// It then returns a newer value if one comes, for the reader whose load this is.
    pub(super) async fn make_way(
        &self,
        key: &str,
        start: &Start,
        grace: Duration,
        guard: &mut Option<Guard>,
        leader: Option<&Leader<Outcome<V>>>,
    ) -> Found<V> {
        let tiers = &self.tiers;
        let began = Instant::now();
        sleep(grace).await;
        while !tiers.is_overtaken(key, start).await {
            sleep(tiers.strategy.lock_poll).await;
        }
        self.stepped_down.insert(key, began.elapsed(), 1);
        if let Some((guard, redis)) = guard.take().zip(tiers.redis.as_ref()) {
            // If this fails, the next load is only given less time.
            let _ = redis.note_ran_for(key, micros(began.elapsed())).await;
            guard.release().await;
        }
        leader.into_iter().for_each(Leader::step_down);
        loop {
            sleep(tiers.strategy.lock_poll).await;
            let loaded_since = |found: &Found<V>| found.entry.life.stored_at > tiers.clock.at(start.at);
            if let Some(found) = tiers.find(key).await.filter(loaded_since) {
                let source = if found.source == Source::Unverified { found.source } else { Source::Shared };
                return Found { source, ..found };
            }
        }
    }
}
