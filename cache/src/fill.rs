//! After a miss: wait for a turn and the lock, or for someone else's value.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::clock::Micros;
use crate::core::{Core, Found, Outcome, Versions};
use crate::entry::{Life, Value};
use crate::load::Loader;
use crate::lock::Attempt;
use crate::{Error, Event, Lock, OnLockTimeout, Source};

/// Which entries would make a load needless.
#[derive(Clone, Copy)]
pub struct Want {
    /// Set for a refresh: when the entry that it replaces was stored.
    replaces: Option<Micros>,
}

impl Want {
    pub fn anything() -> Self {
        Self { replaces: None }
    }

    pub fn newer_than(life: &Life) -> Self {
        Self { replaces: Some(life.stored_at) }
    }

    pub fn is_met_by<V>(self, found: &Found<V>, now: Micros) -> bool {
        let life = &found.entry.life;
        self.replaces.is_none_or(|replaces| life.stored_at != replaces && now < life.fresh_until)
    }
}

impl<V: Value> Core<V> {
    /// `wake` is given by a flight, which has not looked yet, and is told when the lease is released.
    pub async fn fill(
        self: &Arc<Self>,
        key: &str,
        loader: &Loader<V>,
        want: Want,
        wake: Option<&Notify>,
    ) -> Outcome<V> {
        let deadline = Instant::now() + self.strategy.lock_wait;
        let (mut first_seen, mut waited) = (None, false);
        loop {
            if (wake.is_some() || waited)
                && let Some(found) = self.look_again(key, want, &mut first_seen).await
            {
                let shared = waited
                    && found.source != Source::Unverified
                    && self.clock.now() < found.entry.life.fresh_until;
                return Ok(if shared { Found { source: Source::Shared, ..found } } else { found });
            }
            let Ok(turn) = timeout_at(deadline, self.gate.turn()).await else {
                return Err(self.gave_up(key));
            };
            match self.lock(key, want).await {
                Attempt::Acquired(guard) => {
                    let (core, key, loader) = (self.clone(), key.to_owned(), loader.clone());
                    // Others are waiting for this load, so it must not die with its reader.
                    let load = async move { core.load(&key, &loader, want, turn, Some(guard)).await };
                    return self.tasks.detach(Box::pin(load)).await;
                }
                Attempt::Unavailable => match self
                    .refreshes
                    .get(key)
                    .filter(|_| self.strategy.coalesce && want.replaces.is_none())
                {
                    // With no lock to keep the two apart, a miss lets this process's refresh go first.
                    Some(refresh) => {
                        drop(turn);
                        timeout_at(deadline, refresh.result()).await.map_err(|_| self.gave_up(key))?;
                    }
                    None => return Box::pin(self.load(key, loader, want, turn, None)).await,
                },
                Attempt::Held if Instant::now() >= deadline => {
                    let error = self.gave_up(key);
                    return match self.strategy.on_lock_timeout {
                        // A refresh has a value to serve meanwhile, so nobody gains by its impatience.
                        OnLockTimeout::Load if want.replaces.is_none() => {
                            Box::pin(self.load(key, loader, want, turn, None)).await
                        }
                        _ => Err(error),
                    };
                }
                Attempt::Held => {
                    drop(turn);
                    if !waited {
                        self.events.emit(Event::LockContended, key);
                    }
                    let pause =
                        self.strategy.lock_poll.min(deadline.saturating_duration_since(Instant::now()));
                    match wake {
                        Some(wake) => drop(timeout(pause, wake.notified()).await),
                        None => sleep(pause).await,
                    }
                }
            }
            waited = true;
        }
    }

    /// Takes a current entry, or under the fence one that was current when this wait began.
    async fn look_again(&self, key: &str, want: Want, first_seen: &mut Option<Versions>) -> Option<Found<V>> {
        let found = match self.look(key, false).await {
            Err(_) => self.recall_unverified(key),
            Ok(look) => {
                let found = look.current().or_else(|| look.current_at(first_seen.as_ref()?));
                if self.strategy.fence && look.versions.generation.is_some() {
                    first_seen.get_or_insert(look.versions);
                }
                found
            }
        };
        found.filter(|found| want.is_met_by(found, self.clock.now()))
    }

    async fn lock(&self, key: &str, want: Want) -> Attempt {
        let wanted = self.strategy.lock != Lock::RefreshOnly || want.replaces.is_some();
        let (Some(locks), Some(redis), true) =
            (&self.locks, &self.redis, wanted && !self.is_riding_out_an_outage())
        else {
            return Attempt::Unavailable;
        };
        let mut attempt = locks.acquire(redis.names.lock(key)).await;
        if let (Attempt::Acquired(guard), Lock::Lease) = (&mut attempt, self.strategy.lock) {
            locks.renew(guard, key);
            guard.wake_on_release(redis.names.channel(), format!("released {key}"));
        }
        attempt
    }

    fn gave_up(&self, key: &str) -> crate::error::AnyError {
        self.events.emit(Event::LockTimedOut, key);
        Error::LockTimeout
    }
}
