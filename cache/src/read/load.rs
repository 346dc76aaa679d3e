//! The end of the read path: load, store, release.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::admission::Turn;
use super::flight::Leader;
use super::nested::Caller;
use super::{Outcome, Reader};
use crate::clock::micros;
use crate::entry::Value;
use crate::error::AnyError;
use crate::redis::Guard;
use crate::tiers::{Found, Kept, Start};
use crate::{Error, Event, Lock, Source, lock};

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
    grace: Duration,
}

impl<V: Value> Reader<V> {
    /// Under the fence, `generation` was read just before.
    pub(super) async fn prepare(
        &self,
        key: &str,
        generation: Option<i64>,
        guard: Option<Guard>,
        grace: Duration,
    ) -> Prepared<V> {
        let (mut start, mut queued) = (self.tiers.start(key, generation), None);
        if let Some(queue) = &self.queue {
            let (write, is_whole) = queue.get(key).await;
            // The origin may be behind a write that is missing, so what it says must not be stored.
            (queued, start.is_unverified) = (write, !is_whole);
        }
        Prepared { start, queued, guard, turn: None, grace }
    }

    pub(super) async fn load(
        &self,
        key: &str,
        loader: &Loader<V>,
        prepared: Prepared<V>,
        leader: Option<&Leader<Outcome<V>>>,
    ) -> Outcome<V> {
        let tiers = &self.tiers;
        let Prepared { mut start, queued, mut guard, turn, grace } = prepared;
        let began = Instant::now();
        let makes_way = tiers.strategy.lock == Lock::Lease && tiers.strategy.fence;
        let (loaded, source) = match queued {
            Some(queued) => (Ok((queued, false)), Source::Redis),
            None => tokio::select! {
                biased;
                loaded = self.call(key, loader, turn) => (loaded, Source::Loaded),
                newer = self.make_way(key, &start, grace, &mut guard, leader), if makes_way => return Ok(newer),
            },
        };
        let (value, read_unverified) = match loaded {
            Ok(loaded) => loaded,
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
        start.is_unverified |= read_unverified;
        let entry = tiers.entry(key, value.map(Arc::new), start.namespace, micros(began.elapsed()));
        let stored_at = tiers.clock.tick();
        let as_of = match tiers.store(key, &entry, &start, guard).await {
            Kept::Current => {
                self.stepped_down.remove(key);
                stored_at
            }
            // Readers who came later get it from memory, marked.
            Kept::InOutage => began_at,
            Kept::Overtaken => {
                tiers.events.emit(Event::FillFenced, key);
                began_at
            }
        };
        Ok(Found { entry, source: if start.is_unverified { Source::Unverified } else { source }, as_of })
    }

    /// Also returns whether the loader was given a value that could be old.
    async fn call(
        &self,
        key: &str,
        loader: &Loader<V>,
        turn: Option<Turn>,
    ) -> Result<(Option<V>, bool), AnyError> {
        let load = lock(&loader.load).take().ok_or(Error::SharedLoadFailed)?;
        self.tiers.events.emit(Event::LoadStarted, key);
        let load = AssertUnwindSafe(load).catch_unwind().instrument(tracing::debug_span!("cache.load", key));
        let load = load.map(|ended| ended.map_err(|_| Error::Panicked)?.map_err(Error::Origin));
        let load = loader.caller.clone().run(self.id(), key, turn, load);
        match self.tiers.strategy.load_deadline {
            Some(deadline) => tokio::time::timeout(deadline, load).await.map_err(|_| Error::LoadDeadline)?,
            None => load.await,
        }
    }
}
