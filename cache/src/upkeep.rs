//! Keeps a cache in step with Redis: its clock and namespace, other instances' messages, and the way back
//! from an outage.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::RedisResult;
use tokio::time::{sleep, timeout};

use crate::Event;
use crate::clock::Tick;
use crate::entry::Value;
use crate::read::Reader;
use crate::redis::{Listener, Outage, Redis, heartbeat, preflight};
use crate::tiers::Tiers;
use crate::write::Writer;

const RETRY: Duration = Duration::from_millis(100);

pub struct Upkeep<V> {
    pub tiers: Arc<Tiers<V>>,
    pub reader: Arc<Reader<V>>,
    pub writer: Arc<Writer<V>>,
}

impl<V: Value> Upkeep<V> {
    /// `is_checked` says whether Redis has been checked for what the cache needs.
    pub async fn run(&self, mut is_checked: bool) {
        let (Some(redis), strategy) = (&self.tiers.redis, &self.tiers.strategy) else { return };
        let every = heartbeat(strategy.memory_lag);
        // The identity of the primaries that this cache last relied on, where that can be told.
        let mut primaries = redis.link.current().and_then(|session| session.identity.clone());
        loop {
            match &self.tiers.outage {
                Some(outage) if outage.is_on() => {
                    if self.recover(redis, outage, &mut primaries).await.is_ok() && !outage.is_on() {
                        self.tiers.note_well();
                        tracing::info!("Redis is back");
                    }
                    sleep(RETRY.min(every)).await;
                }
                Some(outage) => {
                    if timeout(every, redis.link.failed.notified()).await.is_err()
                        && self.tiers.sync(redis).await.is_ok()
                        && self.writer.send_pending().await.is_ok()
                        && !outage.is_on()
                    {
                        self.tiers.note_well();
                        self.writer.forget_replicated();
                    }
                }
                None => {
                    sleep(every).await;
                    let _ = self.tiers.sync(redis).await;
                }
            }
            if !is_checked && redis.link.current().is_some() {
                is_checked = preflight::check(redis, strategy).await.is_ok();
            }
        }
    }

    /// Ends the outage once Redis takes writes, and has every invalidation that this instance has made.
    async fn recover(
        &self,
        redis: &Redis,
        outage: &Outage,
        primaries: &mut Option<String>,
    ) -> RedisResult<()> {
        let (tiers, failures, had_met) = (&self.tiers, redis.link.failures(), self.tiers.has_met_redis());
        redis.probe_writes().await?;
        let identity = redis.link.session().await?.identity.clone();
        tiers.sync(redis).await?;
        if had_met && (identity.is_none() || identity != *primaries) {
            // The old primary may have confirmed some after other instances had begun to fill the new one.
            self.writer.replay(redis).await?;
        }
        self.writer.send_pending().await?;
        if redis.link.failures() == failures {
            *primaries = identity;
            outage.end(failures);
        }
        Ok(())
    }
}

impl<V: Value> Listener for Upkeep<V> {
    fn subscribed(&self) {
        self.tiers.memory.iter().for_each(|memory| memory.hear_anew(self.tiers.clock.tick()));
        self.tiers.set_subscribes(true);
        // In an outage, memory has more to do with what the last subscription vouched for.
        self.tiers.note_well();
    }

    fn refused(&self) {
        self.tiers.set_subscribes(false);
    }

    fn heard(&self, sent: Tick) {
        self.tiers.memory.iter().for_each(|memory| memory.hear_heartbeat(sent));
    }

    fn ended(&self, is_lost: bool) {
        self.tiers.memory.iter().for_each(|memory| memory.hearing().end());
        if is_lost {
            self.tiers.events.emit(Event::SubscriptionLost, "");
        }
    }

    /// Messages of other kinds are left for later versions to define.
    fn hear(&self, message: &str) -> bool {
        match message.split_once(' ') {
            Some(("invalidated", key)) => {
                self.tiers.memory.iter().for_each(|memory| memory.invalidate(key));
                // It may have come with a written value.
                self.reader.wake(key);
            }
            // Redis knows when the entry ends if its writer dies, and memory does not.
            Some(("writing", key)) => self.tiers.memory.iter().for_each(|memory| memory.invalidate(key)),
            Some(("released", key)) => self.reader.wake(key),
            // Asked for, not believed: a channel also carries the messages of other database numbers.
            Some(("namespace", version)) => {
                return version.parse().unwrap_or(i64::MAX) > self.tiers.namespace();
            }
            _ => {}
        }
        false
    }

    fn catch_up(&self) -> BoxFuture<'_, RedisResult<()>> {
        async {
            let Some(redis) = &self.tiers.redis else { return Ok(()) };
            self.tiers.sync(redis).await
        }
        .boxed()
    }
}
