//! Staying in touch with Redis: its clock, its return after an outage, and other instances' messages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use redis::aio::{PubSubSink, PubSubStream};
use redis::{Client, Msg, RedisResult};
use tokio::time::sleep;

use crate::Event;
use crate::clock::Tick;
use crate::core::Core;
use crate::entry::Value;
use crate::link::within;
use crate::store::Redis;

const RECONNECT: Duration = Duration::from_millis(100);

pub type Subscription = (PubSubSink, PubSubStream);

impl<V: Value> Core<V> {
    pub async fn keep_pulse(self: Arc<Self>) {
        let Some(redis) = &self.redis else { return };
        loop {
            sleep(self.strategy.memory_lag.min(Duration::from_secs(2)) / 2).await;
            let was_out = redis.link.has_failed();
            let takes_writes = !was_out || redis.probe_writes().await.is_ok();
            let is_well = self.follow(redis).await.is_ok() && takes_writes;
            if is_well && self.pay_what_is_owed().await.is_ok() && was_out {
                tracing::info!("Redis is back");
                redis.link.mended();
            }
        }
    }

    pub async fn subscribe(&self, client: &Client, redis: &Redis) -> RedisResult<Subscription> {
        let sent = self.clock.tick();
        let subscription = within(self.strategy.redis_timeout, async {
            let mut subscription = client.get_async_pubsub().await?;
            subscription.subscribe(redis.names.channel()).await?;
            Ok(subscription.split())
        })
        .await?;
        self.memory.iter().for_each(|memory| memory.subscribed());
        self.follow(redis).await?;
        self.heard_until(sent.after(self.strategy.memory_lag));
        Ok(subscription)
    }

    pub async fn listen(self: Arc<Self>, client: Client, mut subscription: Subscription) {
        let Some(redis) = &self.redis else { return };
        loop {
            self.hear_until_broken(redis, subscription).await;
            self.heard_until(Tick(0));
            self.events.emit(Event::SubscriptionLost, "");
            subscription = loop {
                sleep(RECONNECT).await;
                if let Ok(subscription) = self.subscribe(&client, redis).await {
                    break subscription;
                }
            };
        }
    }

    /// A pong comes after every message published before its ping, so it proves that none is missing.
    async fn hear_until_broken(&self, redis: &Redis, (mut sink, mut messages): Subscription) -> Option<()> {
        let lag = self.strategy.memory_lag;
        loop {
            let mut ping = std::pin::pin!(async {
                sleep(lag / 3).await;
                let sent = self.clock.tick();
                within(lag.max(self.strategy.redis_timeout), sink.ping::<redis::Value>()).await.map(|_| sent)
            });
            let sent = loop {
                tokio::select! {
                    pong = &mut ping => break pong.ok()?,
                    message = messages.next() => self.hear(redis, &message?).await.ok()?,
                }
            };
            // Unconstrained, or a spent budget would pass for an empty queue.
            while let Some(message) = tokio::task::unconstrained(messages.next()).now_or_never() {
                self.hear(redis, &message?).await.ok()?;
            }
            self.heard_until(sent.after(lag));
        }
    }

    fn heard_until(&self, until: Tick) {
        self.memory.iter().for_each(|memory| memory.heard_until(until));
    }

    /// Messages of other kinds are left for later versions to define.
    async fn hear(&self, redis: &Redis, message: &Msg) -> RedisResult<()> {
        match str::from_utf8(message.get_payload_bytes()).ok().and_then(|text| text.split_once(' ')) {
            Some(("invalidated", key)) => self.memory.iter().for_each(|memory| memory.replace(key, None)),
            Some(("released", key)) => {
                self.fetches.wake(key);
                self.refreshes.wake(key);
            }
            // Asked for, not believed: a channel also carries the messages of other database numbers.
            Some(("namespace", version)) if version.parse().unwrap_or(i64::MAX) > self.namespace() => {
                self.follow(redis).await?;
            }
            _ => {}
        }
        Ok(())
    }
}
