//! Looking for a key, and deciding whether what is there may be served.

use std::io;
use std::time::Duration;

use redis::RedisResult;

use super::Tiers;
use crate::clock::{Micros, Tick, micros};
use crate::entry::{Entry, Life, Value};
use crate::redis::{Record, Redis};
use crate::{Event, Source};

/// How long a generation is kept for a load or a write that has no deadline.
const UNBOUNDED_LOAD: Duration = Duration::from_secs(600);

pub struct Found<V> {
    pub entry: Entry<V>,
    pub source: Source,
    /// No invalidation that was acknowledged before this tick has replaced the entry.
    pub as_of: Tick,
}

impl<V> Clone for Found<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), ..*self }
    }
}

/// Where a key stood at one moment.
#[derive(Clone, Copy)]
pub struct Versions {
    pub generation: Option<i64>,
    pub namespace: i64,
    pub at: Tick,
}

pub struct Lookup<V> {
    pub versions: Versions,
    /// An entry that is not past its stale limit, though it may have been invalidated, and its stamp.
    entry: Option<(Entry<V>, Option<i64>)>,
    source: Source,
    /// Memory's copy of an entry that Redis has lost.
    bridged: Option<Entry<V>>,
}

impl<V> Lookup<V> {
    /// The entry, unless it had been invalidated by the time of this look.
    pub fn current(&self) -> Option<Found<V>> {
        let (entry, stamp) = self.entry.as_ref()?;
        let current = *stamp == self.versions.generation && entry.life.namespace >= self.versions.namespace;
        current.then(|| Found { entry: entry.clone(), source: self.source, as_of: self.versions.at })
    }

    /// The entry, unless it had been invalidated by the time of an earlier look.
    pub fn current_at(&self, earlier: &Versions) -> Option<Found<V>> {
        let (entry, stamp) = self.entry.as_ref()?;
        let current = (*stamp)? >= earlier.generation? && entry.life.namespace >= earlier.namespace;
        current.then(|| Found { entry: entry.clone(), source: self.source, as_of: earlier.at })
    }

    /// The current entry, or else one that can stand in while it is loaded again.
    pub fn servable(&self) -> Option<Found<V>> {
        let bridged = |entry| Found { entry, source: Source::Unverified, as_of: self.versions.at };
        self.current().or_else(|| self.bridged.clone().map(bridged))
    }

    /// How long the key's last load took, even if its value has been invalidated.
    pub fn load_time(&self) -> Option<Micros> {
        self.entry.as_ref().map(|(entry, _)| entry.life.load_time)
    }
}

impl<V: Value> Tiers<V> {
    #[inline]
    pub(super) fn is_usable(&self, life: &Life, now: Tick) -> bool {
        self.clock.at(now) < life.usable_until && life.namespace >= self.namespace()
    }

    pub(super) fn is_bridged(&self, life: &Life, now: Tick) -> bool {
        let now = self.clock.at(now);
        now < life.usable_until
            && self.outage.as_ref().is_some_and(|outage| outage.is_bridged(life, self.namespace(), now))
    }

    #[inline]
    pub fn recall(&self, key: &str, now: Tick) -> Option<Found<V>> {
        let entry =
            self.memory.as_ref()?.trusted(key, now).filter(|entry| self.is_usable(&entry.life, now))?;
        Some(Found { entry, source: Source::Memory, as_of: now })
    }

    /// What memory has, for a reader whose look at Redis has failed.
    pub fn recall_unverified(&self, key: &str) -> Option<Found<V>> {
        let now = self.clock.tick();
        let entry = self.memory.as_ref().filter(|_| self.outage.is_some())?.any(key)?;
        let is_usable = self.is_usable(&entry.life, now) || self.is_bridged(&entry.life, now);
        is_usable.then_some(Found { entry, source: Source::Unverified, as_of: now })
    }

    /// Whatever can be served without a load, after one look.
    pub async fn find(&self, key: &str) -> Option<Found<V>> {
        self.look(key).await.map_or_else(|_| self.recall_unverified(key), |lookup| lookup.servable())
    }

    /// Looks in the store of record, and keeps a current entry in memory.
    pub async fn look(&self, key: &str) -> RedisResult<Lookup<V>> {
        self.look_by(key, |redis| redis.look(key)).await
    }

    /// The same, and under the fence gives the key a generation that a load or a write can be fenced by.
    pub async fn begin(&self, key: &str) -> RedisResult<Lookup<V>> {
        match self.strategy.fence {
            true => self.look_by(key, |redis| redis.begin(key, self.generation_lasts())).await,
            false => self.look(key).await,
        }
    }

    /// Takes the key's lease and begins, in one round trip. Returns `None` if another holds it.
    pub async fn claim(&self, key: &str, owner: &str) -> RedisResult<Option<Lookup<V>>> {
        let mut is_granted = false;
        let claim = async |redis: &Redis| {
            let record = redis.claim(key, self.generation_lasts(), owner, self.strategy.lease).await?;
            is_granted = record.is_some();
            Ok(record.unwrap_or_default())
        };
        let lookup = self.look_by(key, claim).await?;
        Ok(is_granted.then_some(lookup))
    }

    fn generation_lasts(&self) -> Duration {
        2 * self.strategy.load_deadline.unwrap_or(UNBOUNDED_LOAD)
    }

    async fn look_by<'a, F: Future<Output = RedisResult<Record>>>(
        &'a self,
        key: &str,
        fetch: impl FnOnce(&'a Redis) -> F,
    ) -> RedisResult<Lookup<V>> {
        let at = self.clock.tick();
        let Some(redis) = &self.redis else {
            let entry = self.recall(key, at).map(|found| (found.entry, None));
            let versions = Versions { generation: None, namespace: self.namespace(), at };
            return Ok(Lookup { versions, entry, source: Source::Memory, bridged: None });
        };
        if self.is_in_outage() {
            return Err(io::Error::from(io::ErrorKind::NotConnected).into());
        }
        if !self.has_met_redis() || (self.strategy.fence && at >= self.namespace.known_until()) {
            Box::pin(self.sync(redis)).await?;
        }
        let ticket = self.ticket(key);
        let record = fetch(redis).await?;
        let versions = Versions { generation: record.generation, namespace: self.namespace(), at };
        let entry = self.decode(key, &record).filter(|entry| !self.is_quarantined(key, &entry.life));
        let entry = entry.zip(record.stamp.map(Some));
        let mut lookup = Lookup { versions, entry, source: Source::Redis, bridged: None };
        if let Some((memory, ticket)) = self.memory.as_ref().zip(ticket) {
            let is_invalidated =
                record.stamp.map_or(record.invalidated, |stamp| Some(stamp) != record.generation);
            match lookup.current() {
                Some(found) => drop(memory.keep(key, found.entry, self.trust(at), &ticket)),
                // Its invalidation may have gone unheard, and an outage must not bring it back.
                None if is_invalidated => memory.forget(key),
                None if record.stamp.is_none() => {
                    // As if it had just expired, so that its first reader refreshes it.
                    lookup.bridged = memory.any(key).filter(|entry| self.is_bridged(&entry.life, at)).map(
                        |Entry { value, life }| Entry {
                            value,
                            life: Life { fresh_until: self.clock.at(at), ..life },
                        },
                    );
                }
                None => {}
            }
        }
        Ok(lookup)
    }

    /// A new primary is believed at once only about an entry that memory has too, since memory heard the old one.
    fn is_quarantined(&self, key: &str, life: &Life) -> bool {
        let held = || self.memory.as_ref()?.any(key).map(|entry| entry.life.stored_at);
        self.outage.as_ref().is_some_and(|outage| outage.is_quarantined(life, self.clock.now()))
            && held() != Some(life.stored_at)
    }

    fn decode(&self, key: &str, record: &Record) -> Option<Entry<V>> {
        let Some(Entry { value, life }) = Entry::decode(record.entry.as_ref()?) else {
            self.events.emit(Event::Unreadable, key);
            return None;
        };
        let life = life.slid_to(record.slid);
        // Another strategy may have stored it, with a longer stale limit than this one's.
        let usable_until =
            life.usable_until.min(life.fresh_until.saturating_add(micros(self.strategy.stale_for)));
        (self.clock.now() < usable_until).then_some(Entry { value, life: Life { usable_until, ..life } })
    }
}
