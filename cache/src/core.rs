//! The parts of a cache, and how it looks for a value in them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use redis::RedisResult;

use crate::clock::{Clock, Micros, Tick, micros};
use crate::entry::{Entry, Life, Value};
use crate::error::AnyError;
use crate::event::Events;
use crate::flight::Flights;
use crate::gate::Gate;
use crate::lock::Locks;
use crate::store::{Memory, Redis, Sight, Standing, Ticket};
use crate::tasks::Tasks;
use crate::write::{Flush, Owed};
use crate::{Event, Source, Strategy, lifetime};

/// How long a generation is kept for a load or a write that has no deadline.
const UNBOUNDED_LOAD: Duration = Duration::from_secs(600);

pub struct Core<V> {
    pub strategy: Strategy,
    pub clock: Clock,
    pub memory: Option<Memory<V>>,
    pub redis: Option<Redis>,
    pub subscribes: bool,
    pub locks: Option<Locks>,
    pub gate: Gate,
    /// The highest version of the namespace heard of, and the tick until which that is recent enough.
    pub namespace: AtomicI64,
    pub namespace_known_until: AtomicU64,
    pub fetches: Flights<Outcome<V>>,
    pub refreshes: Flights<Outcome<V>>,
    /// Failed refreshes in a row, and when the next may begin.
    pub backoffs: moka::sync::Cache<Box<str>, (u32, Tick)>,
    /// When each key was last warmed, where there is no Redis to note it in.
    pub warmed: moka::sync::Cache<Box<str>, SystemTime>,
    pub flush: Option<Flush<V>>,
    pub owed: Owed,
    pub tasks: Tasks,
    pub events: Events,
}

pub type Outcome<V> = Result<Found<V>, AnyError>;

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

pub struct Look<V> {
    pub versions: Versions,
    /// An entry that is not past its stale limit, though it may have been invalidated, and its stamp.
    entry: Option<(Entry<V>, Option<i64>)>,
    source: Source,
}

impl<V> Look<V> {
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
}

impl<V: Value> Core<V> {
    pub fn namespace(&self) -> i64 {
        self.namespace.load(Ordering::SeqCst)
    }

    pub fn is_riding_out_an_outage(&self) -> bool {
        self.strategy.ride_out_outages && self.redis.as_ref().is_some_and(|redis| redis.link.has_failed())
    }

    fn is_usable(&self, entry: &Entry<V>, now: Tick) -> bool {
        self.clock.at(now) < entry.life.usable_until && entry.life.namespace >= self.namespace()
    }

    #[inline]
    pub fn recall(&self, key: &str, now: Tick) -> Option<Found<V>> {
        let entry = self.memory.as_ref()?.trusted(key, now).filter(|entry| self.is_usable(entry, now))?;
        Some(Found { entry, source: Source::Memory, as_of: now })
    }

    pub fn recall_unverified(&self, key: &str) -> Option<Found<V>> {
        let now = self.clock.tick();
        let memory = self.memory.as_ref().filter(|_| self.is_riding_out_an_outage())?;
        let entry = memory.any(key).filter(|entry| self.is_usable(entry, now))?;
        Some(Found { entry, source: Source::Unverified, as_of: now })
    }

    /// Looks in the store of record, and keeps a current entry in memory.
    /// With `begin`, the key is given a generation that a load or a write can be fenced by.
    pub async fn look(&self, key: &str, begin: bool) -> RedisResult<Look<V>> {
        let at = self.clock.tick();
        let Some(redis) = &self.redis else {
            let entry = self.recall(key, at).map(|found| (found.entry, None));
            let versions = Versions { generation: None, namespace: self.namespace(), at };
            return Ok(Look { versions, entry, source: Source::Memory });
        };
        if self.is_riding_out_an_outage() {
            return Err(io::Error::from(io::ErrorKind::NotConnected).into());
        }
        if self.strategy.fence && at.0 >= self.namespace_known_until.load(Ordering::SeqCst) {
            Box::pin(self.follow(redis)).await?;
        }
        let ticket = self.ticket(key);
        let sight = match begin {
            true => {
                Box::pin(redis.begin(key, 2 * self.strategy.load_deadline.unwrap_or(UNBOUNDED_LOAD))).await?
            }
            false => redis.look(key).await?,
        };
        let versions = Versions { generation: sight.generation, namespace: self.namespace(), at };
        let look = Look {
            versions,
            entry: self.decode(key, &sight).zip(sight.stamp.map(Some)),
            source: Source::Redis,
        };
        if let Some(memory) = &self.memory {
            match look.current() {
                Some(found) => {
                    memory.keep(key, found.entry, self.standing(at), ticket);
                }
                // Its invalidation may have gone unheard, and an outage must not bring it back.
                None if sight.stamp.is_some() && sight.stamp != sight.generation => memory.forget(key),
                None => {}
            }
        }
        Ok(look)
    }

    fn decode(&self, key: &str, sight: &Sight) -> Option<Entry<V>> {
        let Some(Entry { value, life }) = Entry::decode(sight.entry.as_ref()?) else {
            self.events.emit(Event::Unreadable, key);
            return None;
        };
        let life = life.slid_to(sight.slid);
        // Another strategy may have stored it, with a longer stale limit than this one's.
        let usable_until =
            life.usable_until.min(life.fresh_until.saturating_add(micros(self.strategy.stale_for)));
        (self.clock.now() < usable_until).then_some(Entry { value, life: Life { usable_until, ..life } })
    }

    pub fn ticket(&self, key: &str) -> Ticket {
        self.memory.as_ref().map(|memory| memory.ticket(key)).unwrap_or_default()
    }

    /// What vouches for an entry that the store of record confirmed at this tick.
    pub fn standing(&self, confirmed: Tick) -> Standing {
        let Strategy { memory_ttl, memory_lag, .. } = self.strategy;
        match (&self.redis, self.subscribes) {
            (None, _) => Standing::Until(Tick(u64::MAX)),
            (Some(_), true) => Standing::SubscribedUntil(confirmed.after(memory_ttl)),
            (Some(_), false) => {
                let namespace_known = Tick(self.namespace_known_until.load(Ordering::SeqCst));
                Standing::Until(confirmed.after(memory_ttl.min(memory_lag)).min(namespace_known))
            }
        }
    }

    pub fn entry(&self, value: Option<Arc<V>>, namespace: i64, load_time: Micros) -> Entry<V> {
        let (stored_at, lifetime) =
            (self.clock.now(), lifetime::lifetime(&self.strategy, value.is_some(), lifetime::chance()));
        let stale_for = if value.is_some() { micros(self.strategy.stale_for) } else { 0 };
        let fresh_until = stored_at + lifetime;
        Entry {
            value,
            life: Life {
                namespace,
                stored_at,
                fresh_until,
                usable_until: fresh_until + stale_for,
                load_time,
                lifetime,
            },
        }
    }

    /// Brings the clock and the namespace up to date.
    pub async fn follow(&self, redis: &Redis) -> RedisResult<()> {
        let (sent, seen) = (self.clock.tick(), self.namespace());
        let (time, version) = redis.pulse().await?;
        self.clock.follow(time, sent);
        let version = match version.filter(|version| *version >= seen) {
            Some(version) => version,
            None => redis.namespace(seen, false).await?,
        };
        self.namespace.fetch_max(version, Ordering::SeqCst);
        self.namespace_known_until.fetch_max(sent.after(self.strategy.memory_lag).0, Ordering::SeqCst);
        Ok(())
    }
}
