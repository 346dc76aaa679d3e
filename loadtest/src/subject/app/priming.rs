//! Brings the service's cache into a scenario's starting state: warm, empty, or about to expire.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::site::PATIENCE;
use super::traffic::{Rule, Trap};
use super::{App, FreshFor};
use crate::host::{progress, waiting};
use crate::model::scenario::Prime;
use crate::model::units::shown;
use crate::net::resp::Key;
use crate::net::{Effect, Hold};
use crate::subject::Start;

/// Enough at once to reach each of an instance's workers, and too few to be a herd.
const WARMING_AT_ONCE: usize = 8;
/// From an answer until its entry is surely stored, and its lock released.
const STORING: Duration = Duration::from_millis(50);
/// A worker may look for jobs only now and then.
const WORKER_BEGINS_WITHIN: Duration = Duration::from_secs(4);
const QUIET_WITHIN: Duration = Duration::from_secs(30);
const WAKING: Duration = Duration::from_millis(200);
/// Keys of one entry that live so much longer than the others are spare copies, and outlast an expiry.
const SPARE_LIVES_LONGER_BY: f64 = 1.5;

impl App<'_> {
    pub(super) async fn bring_cache_into_state(&self) -> Result<Start> {
        let Self { stage, page, trial, .. } = self;
        let prime = trial.scenario.prime;
        // The audit could not empty what warming would put in process memory.
        let is_warmed = prime == Prime::Warm || !page.outlives_redis();
        stage.warm_up_from_nothing().await?;
        if is_warmed {
            self.warm().await?;
        }
        let fresh_for = stage.plan.fresh_for.filter(|_| prime == Prime::Expiring);
        if !matches!(fresh_for, Some(FreshFor::Time(_))) {
            stage.await_timers(page).await?;
        }
        let start = match fresh_for {
            Some(fresh_for) => self.age(fresh_for, trial.scenario.faults.is_empty()).await?,
            None if prime == Prime::Warm => Start::Soon,
            None => stage.empty_cache().await.map(|()| Start::Soon)?,
        };
        stage.tap.set_rules(trial.rules(page));
        let lock = trial.late_leased_lock.as_ref().filter(|_| trial.kills_before_the_lease);
        stage.tap.set_trap(lock.map(|lock| Trap::for_the_lease_of(lock, Hold::with(Effect::Lost, PATIENCE))));
        Ok(start)
    }

    async fn read_all(&self, each: usize, instances: usize) -> Result<()> {
        let read = async |instance: usize| match self.site.read_one(instance, PATIENCE).await {
            Ok(_) => Ok(()),
            Err(why) => Err(self.stage.blame(&self.deployment.instances[instance], why).await),
        };
        try_join_all((0..each * instances).map(|turn| read(turn % instances))).await.map(drop)
    }

    /// One more instance at a time first, so that warming is no stampede itself.
    async fn warm(&self) -> Result<()> {
        let instances = self.deployment.instances.len();
        self.fill(Duration::ZERO, 1).await?;
        for first in 2..=instances {
            self.read_all(1, first).await?;
        }
        self.read_all(WARMING_AT_ONCE, instances).await?;
        self.quiet().await;
        Ok(())
    }

    /// Returns when the aimed entry was stored.
    async fn fill(&self, hold: Duration, instances: usize) -> Result<SystemTime> {
        let tap = &self.stage.tap;
        let rule = self.trial.aim.as_ref().map(|aim| aim.rule(hold));
        let awaits_worker = rule.is_some() && !self.deployment.workers.is_empty();
        tap.set_rules(rule.into_iter().collect::<Vec<Rule>>());
        self.read_all(1, instances).await?;
        waiting::until(WORKER_BEGINS_WITHIN, || !awaits_worker || tap.met() > 0).await;
        self.quiet().await;
        Ok(SystemTime::now())
    }

    pub(super) async fn quiet(&self) {
        let began = Instant::now();
        let is_quiet = || !self.stage.tap.is_running(|sent| sent.at >= began - QUIET_WITHIN);
        waiting::until(QUIET_WITHIN, is_quiet).await;
        sleep(STORING).await;
    }

    /// `is_read` says whether readers come while it is fresh.
    async fn age(&self, fresh_for: FreshFor, is_read: bool) -> Result<Start> {
        let scenario = &self.trial.scenario;
        self.stage.warm_up_from_nothing().await?;
        self.stage.trace().await?;
        // This fill is held too, since an early refresh goes by how long the last one took.
        // Entries that the instances keep apart are filled at once, so that they expire together.
        let instances = if self.page.outlives_redis() { self.deployment.instances.len() } else { 1 };
        let stored = self.fill(self.trial.hold.unwrap_or_default(), instances).await?;
        let FreshFor::Time(life) = fresh_for else {
            let left = scenario.countdown() + scenario.trigger_at;
            self.shorten_lives(left - STORING).await?;
            return Ok(Start::At(SystemTime::now() + scenario.countdown()));
        };
        let zero = stored + life - scenario.trigger_at;
        let wait = zero.duration_since(SystemTime::now() + WAKING).unwrap_or_default();
        if wait > Duration::from_secs(2) {
            progress::step(format_args!("  waiting {} for the entry to age", shown(wait)));
        }
        if is_read && self.is_refreshed_while_fresh(stored, zero - WAKING).await? {
            // It has begun a new life.
            return Box::pin(self.age(fresh_for, false)).await;
        }
        // Meanwhile, whatever runs is a timer's.
        self.stage.tap.set_idle(true);
        sleep(zero.duration_since(SystemTime::now() + WAKING).unwrap_or_default()).await;
        self.stage.tap.set_idle(false);
        Ok(Start::At(zero))
    }

    async fn shorten_lives(&self, left: Duration) -> Result<()> {
        let lives = self.stage.keyspace.lives(&self.stage.trace().await?.written()).await?;
        let mut by_entry: Vec<Vec<(&Key, Duration)>> = vec![Vec::new(); self.page.entries.len()];
        for (key, life) in &lives {
            if let Some((entry, life)) = self.page.entry_of(key).zip(*life) {
                by_entry[entry].push((key, life));
            }
        }
        let due = by_entry.iter().flat_map(|keys| {
            let shortest = keys.iter().map(|(_, life)| *life).min().unwrap_or_default();
            keys.iter()
                .filter(move |(_, life)| *life <= shortest.mul_f64(SPARE_LIVES_LONGER_BY))
                .map(|(key, _)| *key)
        });
        self.stage.keyspace.expire(due, left).await
    }
}
