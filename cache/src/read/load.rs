//! The end of the read path: load, store, release.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::admission::Turn;
use super::nested::Caller;
use super::{Outcome, Reader};
use crate::clock::micros;
use crate::entry::Value;
use crate::error::AnyError;
use crate::redis::Guard;
use crate::tiers::{Found, Start};
use crate::{Error, Event, Source, lock};

type Load<V> = BoxFuture<'static, Result<Option<V>, Arc<dyn Any + Send + Sync>>>;

/// A caller's loader, not yet called. A flight that does not need it leaves it for a refresh.
pub struct Loader<V> {
    load: Arc<Mutex<Option<Load<V>>>>,
    pub(super) caller: Caller,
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

    pub(super) fn in_background(self) -> Self {
        Self { caller: Caller::default(), ..self }
    }
}

/// A load that needs nothing more from Redis before it runs.
pub struct Prepared<V> {
    start: Start,
    /// The key's write in the write-behind queue, which stands in for the loader.
    pub queued: Option<Option<V>>,
    pub guard: Option<Guard>,
    pub turn: Option<Turn>,
}

impl<V: Value> Reader<V> {
    /// Under the fence, `generation` was read just before.
    pub(super) async fn prepare(
        &self,
        key: &str,
        generation: Option<i64>,
        guard: Option<Guard>,
    ) -> Prepared<V> {
        let (mut start, mut queued) = (self.tiers.start(key, generation), None);
        if let Some(queue) = &self.queue {
            queued = queue.get(key).await.unwrap_or_else(|_| {
                // The origin may be behind the queue, so what it says must not be stored.
                start.generation = None;
                None
            });
        }
        Prepared { start, queued, guard, turn: None }
    }

    pub(super) async fn load(&self, key: &str, loader: &Loader<V>, prepared: Prepared<V>) -> Outcome<V> {
        let (tiers, Prepared { mut start, queued, guard, turn }, began) =
            (&self.tiers, prepared, Instant::now());
        let (value, source) = match queued {
            Some(queued) => (Ok(queued), Source::Redis),
            None => (self.call(key, loader, turn).await, Source::Loaded),
        };
        let value = match value {
            Ok(value) => value.map(Arc::new),
            Err(error) => {
                tiers.events.emit(Event::LoadFailed, key);
                if let Some(guard) = guard {
                    guard.release().await;
                }
                return Err(error);
            }
        };
        let began_at = start.at;
        // Without the fence a load counts as new when it ends, which is how a slow one undoes a write.
        if !tiers.strategy.fence {
            start = tiers.start(key, None);
        }
        let entry = tiers.entry(key, value, start.namespace, micros(began.elapsed()));
        let stored_at = tiers.clock.tick();
        let is_current = tiers.store(key, &entry, &start, guard).await;
        if !is_current {
            tiers.events.emit(Event::FillFenced, key);
        }
        Ok(Found { entry, source, as_of: if is_current { stored_at } else { began_at } })
    }

    async fn call(&self, key: &str, loader: &Loader<V>, turn: Option<Turn>) -> Result<Option<V>, AnyError> {
        let load = lock(&loader.load).take().ok_or(Error::SharedLoadFailed)?;
        self.tiers.events.emit(Event::LoadStarted, key);
        let load = AssertUnwindSafe(load).catch_unwind().instrument(tracing::debug_span!("cache.load", key));
        let load = loader.caller.clone().run(self.id(), key, turn, load);
        let ended = match self.tiers.strategy.load_deadline {
            Some(deadline) => tokio::time::timeout(deadline, load).await.map_err(|_| Error::LoadDeadline)?,
            None => load.await,
        };
        ended.map_err(|_| Error::Panicked)?.map_err(Error::Origin)
    }
}
