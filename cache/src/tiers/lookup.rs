//! Looking for a key, and deciding whether what is there may be served.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use redis::RedisResult;

use super::Tiers;
use crate::clock::{Micros, Tick, micros};
use crate::entry::{Entry, Life, Value};
use crate::redis::{Bridge, Record, Redis, Witness};
use crate::{Event, Source};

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
    /// Memory's copy of an entry that was given up because Redis may have lost data.
    bridged: Option<Entry<V>>,
    /// When the key or its namespace was last invalidated.
    pub changed_at: Micros,
    ran_for: Micros,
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

    /// How long the key's last load took, even if its value has been invalidated. Zero if that is not known.
    pub fn load_time(&self) -> Micros {
        self.entry.as_ref().map_or(0, |(entry, _)| entry.life.load_time).max(self.ran_for)
    }
}

impl<V: Value> Tiers<V> {
    #[inline]
    pub(super) fn is_usable(&self, life: &Life, now: Tick) -> bool {
        self.clock.at(now) < life.usable_until && life.namespace >= self.namespace()
    }

    pub(super) fn bridge_for(&self, life: &Life, now: Tick) -> Option<Bridge> {
        let now = self.clock.at(now);
        let is_alive = now < life.usable_until && life.namespace >= self.namespace.moved_to();
        self.outage.as_ref()?.bridge_for(life, self.namespace(), now).filter(|_| is_alive)
    }

    fn is_bridged(&self, life: &Life, known_at: Tick, now: Tick) -> bool {
        self.bridge_for(life, now).is_some_and(|bridge| known_at >= bridge.known_at)
    }

    #[inline]
    pub fn recall(&self, key: &str, now: Tick) -> Option<Found<V>> {
        let entry = self
            .memory
            .as_ref()?
            .trusted(key, now, self.doubted())
            .filter(|entry| self.is_usable(&entry.life, now))?;
        Some(Found { entry, source: Source::Memory, as_of: now })
    }

    /// What memory has, for a reader whose look at Redis has failed.
    pub fn recall_unverified(&self, key: &str) -> Option<Found<V>> {
        let now = self.clock.tick();
        let memory = self.memory.as_ref().filter(|_| self.outage.is_some())?;
        let (entry, known_at) = memory.any(key)?;
        let is_usable = (self.is_usable(&entry.life, now) && known_at >= memory.checkpoint())
            || self.is_bridged(&entry.life, known_at, now);
        is_usable.then_some(Found { entry, source: Source::Unverified, as_of: now })
    }

    /// Whatever can be served without a load, after one look.
    pub async fn find(&self, key: &str) -> Option<Found<V>> {
        self.look(key).await.map_or_else(|_| self.recall_unverified(key), |lookup| lookup.servable())
    }

    /// Looks in the store of record, and keeps a current entry in memory.
    pub async fn look(&self, key: &str) -> RedisResult<Lookup<V>> {
        self.look_by(key, |redis, witness| async move { redis.look(key, witness.as_deref()).await }).await
    }

    /// The same, and under the fence gives the key a generation that a load can be fenced by.
    pub async fn begin(&self, key: &str) -> RedisResult<Lookup<V>> {
        if !self.strategy.fence {
            return self.look(key).await;
        }
        let begin = |redis, witness| async move {
            let record = Redis::begin(redis, key, self.generation_lasts()).await?;
            witnessed(record, redis, key, witness).await
        };
        self.look_by(key, begin).await
    }

    /// Takes the key's lease and begins, in one round trip. Returns `None` if another holds it.
    pub async fn claim(&self, key: &str, owner: &str) -> RedisResult<Option<Lookup<V>>> {
        let mut is_granted = false;
        let claim = async |redis: &Redis, witness| {
            let record = redis.claim(key, self.generation_lasts(), owner, self.strategy.lease).await?;
            is_granted = record.is_some();
            witnessed(record.unwrap_or_default(), redis, key, witness).await
        };
        let lookup = self.look_by(key, claim).await?;
        Ok(is_granted.then_some(lookup))
    }

    fn generation_lasts(&self) -> Duration {
        2 * self.strategy.longest_load()
    }

    /// `fetch` is given a witness where a command can reach a new server within one session, as in a Cluster.
    async fn look_by<'a, F: Future<Output = RedisResult<Record>>>(
        &'a self,
        key: &str,
        fetch: impl FnOnce(&'a Redis, Option<Arc<Witness>>) -> F,
    ) -> RedisResult<Lookup<V>> {
        let at = self.clock.tick();
        let Some(redis) = &self.redis else {
            let entry = self.recall(key, at).map(|found| (found.entry, None));
            let versions = Versions { generation: None, namespace: self.namespace(), at };
            let source = Source::Memory;
            return Ok(Lookup { versions, entry, source, bridged: None, changed_at: 0, ran_for: 0 });
        };
        let not_connected = || Err(io::Error::from(io::ErrorKind::NotConnected).into());
        if self.is_in_outage() {
            return not_connected();
        }
        let witness = self.synced(redis, at).await?;
        let ticket = self.ticket(key);
        let mut record = fetch(redis, witness.clone().filter(|_| redis.link.topology.is_cluster())).await?;
        if witness.is_some_and(|witness| !witness.holds()) {
            return not_connected();
        }
        record.settle(self.clock.now());
        let namespace = self.namespace();
        let mut lookup = Lookup {
            versions: Versions { generation: record.generation, namespace, at },
            entry: self.decode(key, &mut record).zip(record.stamp.map(Some)),
            source: Source::Redis,
            bridged: None,
            changed_at: record.generation.filter(|_| record.invalidated).unwrap_or(0).max(namespace),
            ran_for: record.ran_for,
        };
        if let Some((memory, ticket)) = self.memory.as_ref().zip(ticket) {
            let is_invalidated =
                record.stamp.map_or(record.invalidated, |stamp| Some(stamp) != record.generation);
            match lookup.current() {
                Some(found) => drop(memory.keep(key, found.entry, self.trust(at, record.due), &ticket)),
                // Its invalidation may have gone unheard, and an outage must not bring it back.
                None if is_invalidated => memory.forget(key),
                None => lookup.bridged = self.stand_in(key, &lookup, at),
            }
        }
        Ok(lookup)
    }

    /// Memory's entry from before the namespace was restored, unless Redis knows of a later one.
    fn stand_in(&self, key: &str, lookup: &Lookup<V>, now: Tick) -> Option<Entry<V>> {
        let (Entry { value, life }, known_at) = self.memory.as_ref()?.any(key)?;
        let is_replaced =
            lookup.entry.as_ref().is_some_and(|(other, _)| other.life.stored_at > life.stored_at);
        // As if it had just expired, so that its first reader refreshes it.
        let expired = Entry { value, life: Life { fresh_until: self.clock.at(now), ..life } };
        (!is_replaced && self.is_bridged(&life, known_at, now)).then_some(expired)
    }

    fn decode(&self, key: &str, record: &mut Record) -> Option<Entry<V>> {
        let Some(Entry { value, life }) = self.decoder.decode(record.entry.take()?) else {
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

/// Any server runs the scripts that begin a load. So a value that one has returned is read again through the witness.
async fn witnessed(
    record: Record,
    redis: &Redis,
    key: &str,
    witness: Option<Arc<Witness>>,
) -> RedisResult<Record> {
    match witness.filter(|_| record.stamp.is_some() && record.stamp == record.generation) {
        Some(witness) => Box::pin(redis.look(key, Some(&witness))).await,
        None => Ok(record),
    }
}
