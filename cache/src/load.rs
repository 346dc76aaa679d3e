//! The end of the read path: look again, load, store, release.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::Instrument;

use crate::clock::{Tick, micros};
use crate::core::{Core, Found, Outcome};
use crate::entry::{Entry, Value};
use crate::error::AnyError;
use crate::fill::Want;
use crate::gate::{Caller, Turn};
use crate::lock::Guard;
use crate::store::{Fence, Standing, Ticket};
use crate::{Error, Event, Lock, Source};

type Load<V> = BoxFuture<'static, Result<Option<V>, Arc<dyn Any + Send + Sync>>>;

/// A caller's loader, not yet called. A flight that does not need it leaves it for a refresh.
pub struct Loader<V> {
    load: Arc<Mutex<Option<Load<V>>>>,
    pub caller: Caller,
}

impl<V> Clone for Loader<V> {
    fn clone(&self) -> Self {
        Self { load: self.load.clone(), caller: self.caller.clone() }
    }
}

impl<V> Loader<V> {
    pub fn new<E: Send + Sync + 'static>(
        load: impl Future<Output = Result<Option<V>, E>> + Send + 'static,
    ) -> Self {
        let load: Load<V> = Box::pin(async { load.await.map_err(|error| Arc::new(error) as _) });
        Self { load: Arc::new(Mutex::new(Some(load))), caller: Caller::current() }
    }

    pub fn on_behalf_of(self, caller: Caller) -> Self {
        Self { caller, ..self }
    }
}

/// Where a key stood when its load began.
#[derive(Clone, Copy)]
struct Start {
    generation: Option<i64>,
    namespace: i64,
    ticket: Ticket,
    at: Tick,
}

impl<V: Value> Core<V> {
    pub async fn load(
        &self,
        key: &str,
        loader: &Loader<V>,
        want: Want,
        turn: Option<Turn>,
        guard: Option<Guard>,
    ) -> Outcome<V> {
        let mut generation = None;
        if self.strategy.fence || guard.is_some() {
            let look = self.look(key, self.strategy.fence).await;
            generation = look.as_ref().ok().and_then(|look| look.versions.generation);
            let found = look.map_or_else(|_| self.recall_unverified(key), |look| look.current());
            if let Some(found) = found.filter(|found| want.is_met_by(found, self.clock.now())) {
                return Ok(found);
            }
        }
        self.reload(key, loader, generation, turn, guard).await
    }

    /// Loads whatever the cache holds. Under the fence, `generation` was read just before.
    pub async fn reload(
        &self,
        key: &str,
        loader: &Loader<V>,
        generation: Option<i64>,
        turn: Option<Turn>,
        guard: Option<Guard>,
    ) -> Outcome<V> {
        let mut start = Start {
            generation,
            namespace: self.namespace(),
            ticket: self.ticket(key),
            at: self.clock.tick(),
        };
        let began = Instant::now();
        let queued = self.queued(key).await.unwrap_or_else(|_| {
            // The origin may be behind the queue, so what it says must not be stored.
            start.generation = None;
            None
        });
        let (value, source) = match queued {
            Some(queued) => (Ok(queued), Source::Redis),
            None => (self.call(key, loader, turn).await, Source::Loaded),
        };
        let value = match value {
            Ok(value) => value.map(Arc::new),
            Err(error) => {
                self.events.emit(Event::LoadFailed, key);
                if let Some(guard) = guard {
                    guard.release().await;
                }
                return Err(error);
            }
        };
        // Without the fence a load counts as new when it ends, which is how a slow one undoes a write.
        let start = match self.strategy.fence {
            true => start,
            false => Start {
                generation: None,
                namespace: self.namespace(),
                ticket: self.ticket(key),
                at: start.at,
            },
        };
        let entry = self.entry(value, start.namespace, micros(began.elapsed()));
        let stored_at = self.clock.tick();
        let current = self.store(key, &entry, start, guard).await && start.namespace == self.namespace();
        if !current {
            self.events.emit(Event::FillFenced, key);
        }
        Ok(Found { entry, source, as_of: if current { stored_at } else { start.at } })
    }

    async fn call(&self, key: &str, loader: &Loader<V>, turn: Option<Turn>) -> Result<Option<V>, AnyError> {
        let load = loader
            .load
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
            .ok_or(Error::SharedLoadFailed)?;
        self.events.emit(Event::LoadStarted, key);
        let load = AssertUnwindSafe(load).catch_unwind().instrument(tracing::debug_span!("cache.load", key));
        let load = self.gate.run(key, turn, loader.caller.clone(), load);
        let ended = match self.strategy.load_deadline {
            Some(deadline) => tokio::time::timeout(deadline, load).await.map_err(|_| Error::LoadDeadline)?,
            None => load.await,
        };
        ended.map_err(|_| Error::Panicked)?.map_err(Error::Origin)
    }

    /// Returns false if an invalidation, or a lost lease, is known to have overtaken the load.
    async fn store(&self, key: &str, entry: &Entry<V>, start: Start, guard: Option<Guard>) -> bool {
        let sent = self.clock.tick();
        let standing = match self.store_in_redis(key, entry, start, guard).await {
            Some(false) => return false,
            Some(true) => self.standing(sent),
            None => Standing::Unverified,
        };
        let kept =
            self.memory.as_ref().is_none_or(|memory| memory.keep(key, entry.clone(), standing, start.ticket));
        match standing {
            // Once Redis is back, an invalidation that was missed in the outage binds again.
            Standing::Unverified => kept && (!self.strategy.fence || self.is_riding_out_an_outage()),
            // Redis's word is exact, whereas a ticket can be voided by another key's invalidation.
            // But in an outage Redis may have missed one of this instance's.
            _ => kept || (self.redis.is_some() && !self.is_riding_out_an_outage()),
        }
    }

    /// Returns `None` if Redis could not be asked.
    async fn store_in_redis(
        &self,
        key: &str,
        entry: &Entry<V>,
        start: Start,
        guard: Option<Guard>,
    ) -> Option<bool> {
        let Some(redis) = &self.redis else { return Some(true) };
        if self.strategy.fence && start.generation.is_none() {
            return None;
        }
        let encoded = entry.encode().inspect_err(|error| {
            tracing::warn!(key, %error, "a value cannot be written as JSON, so it is not cached");
            self.events.emit(Event::Unreadable, key);
        });
        let lease =
            guard.as_ref().filter(|_| self.strategy.lock == Lock::Lease).map(|guard| guard.owner.clone());
        let fence = Fence { generation: start.generation, lease: lease.as_deref() };
        let stored = redis
            .store(key, &encoded.ok()?, entry.life.usable_until - entry.life.stored_at, fence)
            .await
            .ok()?;
        match guard {
            Some(guard) if lease.is_some() => guard.released(),
            Some(guard) => guard.release().await,
            None => {}
        }
        Some(stored)
    }
}
