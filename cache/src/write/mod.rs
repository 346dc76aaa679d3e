//! Writes and invalidations.
//!
//! A write stores its value only if nothing else has changed the key since it began. Two that overlap
//! may have reached the origin in either order, so the later to finish leaves the key invalidated.

mod behind;
mod owed;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use behind::{Backlog, Flush, FlushError, QueuedWrite};
use owed::Debt;
pub use owed::Owed;

use crate::clock::micros;
use crate::core::Core;
use crate::entry::{Entry, Life, Value};
use crate::store::Ticket;
use crate::{Error, Event, Writes};

/// The past of a value that is put into a cache from outside: see [`Cache::seed`](crate::Cache::seed).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Seed {
    /// How long ago it was loaded. Its lifetime is counted from then.
    pub age: Duration,
    /// How long its load took, which decides how early it is refreshed.
    pub load_time: Duration,
    /// Exactly when it expires, from now, in place of the strategy's lifetime.
    pub fresh_for: Option<Duration>,
}

/// A value to store, if the key is still at this generation and the ticket is still good.
struct Written<V> {
    entry: Entry<V>,
    generation: Option<i64>,
    ticket: Ticket,
}

impl<V: Value> Core<V> {
    pub async fn write<E>(
        &self,
        key: &str,
        value: Option<V>,
        commit: impl Future<Output = Result<(), E>>,
    ) -> Result<(), Error<E>> {
        let ticket = self.ticket(key);
        let began = match self.strategy.writes {
            Writes::Invalidate => None,
            _ => self.look(key, true).await.ok().map(|look| look.versions),
        };
        let committed = match self.strategy.writes {
            Writes::Behind => self.enqueue(key, value.as_ref()).await,
            _ => commit.await.map_err(|error| Error::Origin(Arc::new(error))),
        };
        let written = began.filter(|_| committed.is_ok()).map(|began| Written {
            entry: self.entry(value.map(Arc::new), began.namespace, 0),
            generation: began.generation,
            ticket,
        });
        // A commit that reports an error may still have taken effect.
        let replaced = self.replace(key, written).await;
        committed.and(replaced)
    }

    pub async fn invalidate<E>(&self, key: &str) -> Result<(), Error<E>> {
        self.replace(key, None).await
    }

    pub async fn seed(&self, key: &str, value: V, seed: Seed) -> Result<(), Error> {
        let mut entry = self.entry(Some(Arc::new(value)), self.namespace(), micros(seed.load_time));
        entry.encode().map_err(|error| Error::Encode(error.into()))?;
        let (life, age) = (entry.life, micros(seed.age));
        let fresh_until = match seed.fresh_for {
            Some(left) => life.stored_at.saturating_add(micros(left)),
            None => life.fresh_until - age,
        };
        let usable_until = fresh_until.saturating_add(life.usable_until - life.fresh_until);
        entry.life = Life { stored_at: life.stored_at - age, fresh_until, usable_until, ..life };
        self.replace(key, Some(Written { entry, generation: None, ticket: self.ticket(key) })).await
    }

    async fn replace<E>(&self, key: &str, mut written: Option<Written<V>>) -> Result<(), Error<E>> {
        let mut confirmed = Ok(());
        if let Some(redis) = &self.redis {
            let encoded = written.take().and_then(|written| Some((written.entry.encode().ok()?, written)));
            let now = self.clock.now();
            let stored = encoded.as_ref().map(|(bytes, written)| {
                (&bytes[..], written.entry.life.usable_until.saturating_sub(now), written.generation)
            });
            confirmed = redis.invalidate(key, stored).await.inspect_err(|_| self.owe(Debt::Key(key.into())));
        }
        // After Redis, or a read in between would bring the old value back.
        if let Some(memory) = &self.memory {
            memory.replace(
                key,
                written.map(|written| (written.entry, self.standing(self.clock.tick()), written.ticket)),
            );
        }
        self.events.emit(Event::Invalidated, key);
        Ok(confirmed?)
    }

    pub async fn invalidate_all(&self) -> Result<(), Error> {
        let moved = match &self.redis {
            Some(redis) => {
                redis.namespace(self.namespace(), true).await.inspect_err(|_| self.owe(Debt::Namespace))
            }
            None => Ok(0),
        };
        match moved {
            Ok(version @ 1..) => self.namespace.fetch_max(version, Ordering::SeqCst),
            // Redis is moved on too when it is next found to be behind.
            _ => self.namespace.fetch_add(1, Ordering::SeqCst),
        };
        self.events.emit(Event::Invalidated, "");
        Ok(moved.map(drop)?)
    }

    fn owe(&self, debt: Debt) {
        if self.strategy.ride_out_outages {
            self.owed.add(debt);
        }
    }

    /// Sends the invalidations that failed. One that fails again is owed again.
    pub async fn pay_what_is_owed(&self) -> Result<(), Error> {
        while let Some(debt) = self.owed.take_one() {
            match debt {
                Debt::Key(key) => self.invalidate(&key).await?,
                Debt::Namespace => self.invalidate_all().await?,
            }
        }
        Ok(())
    }
}
