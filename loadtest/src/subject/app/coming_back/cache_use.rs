//! Tells a request's use of the aimed entry from whatever else a service does in Redis. Sessions, counters, small
//! entries and heartbeats may have clients of their own, which come back when the cache's does not.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::model::history::Part;
use crate::subject::app::App;
use crate::subject::app::map::{Entry, skeleton};
use crate::subject::app::traffic::{Touch, Trace};

/// So many lone requests must agree. A timer's look at the entry hardly falls within them all.
const AGREEING: usize = 3;
/// For a store that follows its answer.
const AFTER_A_MISS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(900)];

/// What became of the entry in a warm request.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lookup {
    /// Or missed and stored, as when each worker has a key of its own.
    Found,
    Missed,
    Skipped,
}

impl App<'_> {
    /// Whether the map shows that the key is neither the aimed entry's nor that of one around it.
    pub(super) fn is_beside_the_entry(&self, touch: &Touch) -> bool {
        let kind = skeleton(touch.key());
        let mut usual = [&self.page.warm, &self.page.cold].into_iter().flat_map(|it| &it.trace.touches);
        let mut its_own = self.page.outwards(self.aim()).flat_map(Entry::keys);
        !self.is_the_entrys(touch)
            && usual.any(|it| skeleton(it.key()) == kind)
            && !its_own.any(|key| skeleton(key) == kind)
    }

    fn is_the_entrys(&self, touch: &Touch) -> bool {
        let place = self.page.part_of(touch.key()).1;
        place.is_some_and(|it| it == self.aim() || self.page.entries[self.aim()].within.contains(&it))
    }

    pub(super) fn needs_redis(&self, node: u16, trace: &Trace) -> bool {
        let has_filled = || super::fills(trace).any(|fill| fill.node == node);
        self.page.entries[self.aim()].keys().next().is_some() && (!self.page.outlives_redis() || has_filled())
    }

    /// The idle service is watched only if some instance has touched none but other keys.
    pub(super) async fn without_beats(&self, mut trace: Trace, instances: &[u16]) -> Result<Trace> {
        let is_in_doubt = |node: u16| {
            let mut own = trace.touches.iter().filter(|touch| touch.node == node).peekable();
            own.peek().is_some() && !own.any(|it| self.is_the_entrys(it)) && self.needs_redis(node, &trace)
        };
        if instances.iter().copied().any(is_in_doubt) {
            let beats = self.stage.watch_for_beats().await?;
            trace.touches.retain(|touch| self.is_the_entrys(touch) || !beats.use_key(touch.key()));
        }
        Ok(trace)
    }

    /// Empty if a warm request has no need of the entry in Redis.
    pub(super) async fn lookups(&self, instances: &[u16]) -> Result<Vec<(u16, Lookup)>> {
        let mut lookups = Vec::new();
        if !self.page.outlives_redis() && self.lookup_in(self.page.warm.trace.touches.iter()) == Lookup::Found
        {
            for instance in instances {
                lookups.push((*instance, self.usual_lookup(*instance).await?));
            }
        }
        Ok(lookups)
    }

    async fn usual_lookup(&self, instance: u16) -> Result<Lookup> {
        let mut pauses = AFTER_A_MISS.into_iter();
        let (mut found, mut missed, mut skipped) = (0, 0, 0);
        while found < AGREEING && missed + skipped < AGREEING {
            match self.lone_lookup(instance).await? {
                Lookup::Found => found += 1,
                Lookup::Skipped => skipped += 1,
                Lookup::Missed => {
                    missed += 1;
                    sleep(pauses.next().unwrap_or_default()).await;
                }
            }
        }
        Ok(match () {
            () if found == AGREEING => Lookup::Found,
            () if missed > skipped => Lookup::Missed,
            () => Lookup::Skipped,
        })
    }

    async fn lone_lookup(&self, instance: u16) -> Result<Lookup> {
        self.stage.trace().await?;
        let _ = self.site.read_one(instance.into(), self.trial.scenario.client.timeout).await;
        let trace = self.stage.trace().await?;
        Ok(self.lookup_in(trace.touches.iter().filter(|touch| touch.node == instance)))
    }

    fn lookup_in<'a>(&self, touches: impl Iterator<Item = &'a Touch>) -> Lookup {
        let is_on_the_value = |touch: &&Touch| {
            !self.is_beside_the_entry(touch) && self.page.part_of(touch.key()).0 != Part::Lock
        };
        let (looks, others): (Vec<_>, Vec<_>) =
            touches.filter(is_on_the_value).partition(|it| it.access.looks());
        // What a script's look found is not seen.
        let has_found = looks.iter().any(|look| look.access.succeeded != Some(false));
        let has_stored = others.iter().any(|touch| touch.wrote() && self.is_the_entrys(touch));
        match () {
            () if looks.is_empty() => Lookup::Skipped,
            () if has_found || has_stored => Lookup::Found,
            () => Lookup::Missed,
        }
    }
}
