//! The write-behind queue: the latest write of each key, in Redis, flushed by one instance at a time.
//!
//! A write leaves the queue only after the origin has taken it or refused it for good. `custody` queues
//! it again if Redis loses it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::RedisResult;
use serde::Deserialize;

use super::Writer;
use super::custody::{Custody, REMEMBERED};
use crate::clock::duration;
use crate::entry::Value;
use crate::policy::lifetime;
use crate::redis::{Attempt, Link, Locks, Names, scripts};
use crate::tasks::Tasks;
use crate::tiers::Tiers;
use crate::{Error, Event, json};

const BATCH: usize = 100;
const FORMAT: u32 = 1;
/// How often an instance asks what has become of its writes.
const REVIEW_EVERY: Duration = Duration::from_millis(100);
/// A flush that hangs would otherwise keep every instance from flushing.
const FLUSH_DEADLINE: Duration = Duration::from_secs(30);

pub type Flush<V> =
    Box<dyn Fn(Vec<QueuedWrite<V>>) -> BoxFuture<'static, Result<(), FlushError>> + Send + Sync>;

/// A write on its way to the origin. It may be delivered more than once.
#[derive(Debug)]
#[non_exhaustive]
pub struct QueuedWrite<V> {
    /// The key that was written.
    pub key: String,
    /// `None` to delete.
    pub value: Option<V>,
    /// Rises with every write. Store it and skip lower ones, and a flusher that was frozen past its
    /// lease cannot undo a newer write.
    pub sequence: i64,
}

/// Why the origin did not take a batch.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FlushError {
    /// It may take it later, so the batch stays queued.
    #[error("{0}")]
    Retry(String),
    /// It will never take some write in it. The writes are tried singly, and those refused are set aside.
    #[error("{0}")]
    Reject(String),
}

/// The state of the write-behind queue, which all instances share.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Backlog {
    /// Keys waiting to be flushed.
    pub queued: u64,
    /// How long the oldest has waited.
    pub lag: Duration,
    /// Keys whose writes were set aside.
    pub rejected: u64,
}

/// A key and its write, as Redis holds them.
pub(super) type Item = (String, Vec<u8>);

fn decode<V: Value>((key, write): &Item) -> Option<QueuedWrite<V>> {
    #[derive(Deserialize)]
    struct Stored<V> {
        format: u32,
        sequence: i64,
        value: Vec<V>,
    }
    let Stored { format, sequence, mut value } = serde_json::from_slice(write).ok()?;
    (format == FORMAT).then(|| QueuedWrite { key: key.clone(), value: value.pop(), sequence })
}

pub struct Queue<V> {
    tiers: Arc<Tiers<V>>,
    link: Arc<Link>,
    names: Names,
    locks: Locks,
    custody: Custody,
    flush: Flush<V>,
}

impl<V: Value> Queue<V> {
    /// Returns `None` without Redis.
    pub fn new(tiers: &Arc<Tiers<V>>, tasks: &Tasks, flush: Flush<V>) -> Option<Self> {
        let redis = tiers.redis.as_ref()?;
        let locks = Locks::for_chores(&redis.link, tiers.strategy.lease, tasks, &tiers.events);
        Some(Self {
            tiers: tiers.clone(),
            link: redis.link.clone(),
            names: redis.names.clone(),
            locks,
            custody: Custody::new(redis, &tiers.strategy),
            flush,
        })
    }

    pub(super) async fn push<E>(&self, key: &str, value: Option<&V>) -> Result<(), Error<E>> {
        let value = json::encode(&value.as_slice()).map_err(|error| Error::Encode(error.into()))?;
        self.custody.enqueue(key, value).await
    }

    /// The key's write that the origin has yet to take, which is newer than anything a loader could find.
    /// Also returns whether the queue is whole, so that there can be no later write.
    pub async fn get(&self, key: &str) -> (Option<Option<V>>, bool) {
        let (write, is_whole) = self.custody.queued(key).await;
        (write.and_then(|write| decode(&(key.to_owned(), write))).map(|write| write.value), is_whole)
    }

    /// Flushes what it can. Returns whether this instance may end: it holds no write, and can flush no more.
    pub(super) async fn drain(&self, writer: &Writer<V>) -> bool {
        let has_more =
            self.flush_all(writer).await.is_some() && self.backlog().await.is_ok_and(|left| left.queued > 0);
        !has_more && !self.custody.holds_writes()
    }

    pub async fn backlog(&self) -> RedisResult<Backlog> {
        let mut ask = redis::pipe();
        ask.hlen(self.names.queue("writes")).hlen(self.names.queue("rejected"));
        ask.zrange_withscores(self.names.queue("order"), 0, 0);
        let (queued, rejected, oldest): (u64, u64, Vec<(Vec<u8>, f64)>) = self.link.pipeline(&ask).await?;
        let lag = oldest.first().map_or(0, |(_, since)| self.tiers.clock.now() - *since as i64);
        Ok(Backlog { queued, lag: duration(lag), rejected })
    }

    /// Apart from flushing, which may be slow, or pause after a failure.
    pub async fn keep_reviewing(&self, writer: &Writer<V>) {
        loop {
            tokio::time::sleep(REVIEW_EVERY).await;
            if self.custody.needs_review() {
                // A failure is counted by the link, and the next review comes soon.
                let _ = self.review(writer).await;
            }
        }
    }

    /// Mends the queue if Redis has lost part of it. Returns how many keys are queued.
    async fn review(&self, writer: &Writer<V>) -> RedisResult<u64> {
        self.custody.review(&self.tiers, writer).await
    }

    pub async fn keep_flushing(&self, writer: &Writer<V>) {
        let mut failures = 0;
        loop {
            let backoff =
                if failures > 0 { lifetime::backoff(failures, lifetime::chance()) } else { Duration::ZERO };
            tokio::time::sleep(self.tiers.strategy.flush_every + backoff).await;
            failures = if self.flush_all(writer).await.is_some() { 0 } else { failures + 1 };
        }
    }

    /// Flushes until the queue is empty or another instance is found at it. `None` if a flush failed.
    async fn flush_all(&self, writer: &Writer<V>) -> Option<()> {
        loop {
            if self.review(writer).await.ok()? == 0 {
                return Some(());
            }
            // Taken anew for each batch, so that a flusher that has lost it stops.
            let Attempt::Acquired(mut guard) = self.locks.acquire(self.names.queue("lock")).await else {
                return Some(());
            };
            self.locks.renew(&mut guard, "", 2 * self.flush_deadline());
            let flushed = self.flush_oldest(writer).await;
            guard.release().await;
            if flushed? < BATCH {
                return Some(());
            }
        }
    }

    async fn flush_oldest(&self, writer: &Writer<V>) -> Option<usize> {
        let oldest = scripts::OLDEST.on(&["writes", "order"].map(|part| self.names.queue(part)));
        let items: Vec<Item> = self.link.invoke(&oldest.arg(BATCH)).await.ok()?;
        let mut batches = if items.is_empty() { Vec::new() } else { vec![&items[..]] };
        while let Some(batch) = batches.pop() {
            match (self.offer(batch).await, batch) {
                (Ok(()), _) => {
                    self.dequeue(batch, false).await.ok()?;
                    batch.iter().for_each(|(key, _)| self.tiers.events.emit(Event::WriteFlushed, key));
                }
                (Err(FlushError::Reject(why)), [(key, _)]) => {
                    tracing::error!(key, why, "a queued write was refused, and is set aside");
                    // The cache holds a value that the origin never will.
                    self.dequeue(batch, true).await.ok()?;
                    self.tiers.events.emit(Event::WriteRejected, key);
                    writer.invalidate(key).await.ok()?;
                }
                (Err(FlushError::Reject(_)), _) => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)).rev())
                }
                (Err(FlushError::Retry(why)), _) => {
                    tracing::warn!(why, "a flush failed, and will be tried again");
                    self.tiers.events.emit(Event::FlushFailed, "");
                    return None;
                }
            }
        }
        Some(items.len())
    }

    fn flush_deadline(&self) -> Duration {
        self.tiers.strategy.load_deadline.unwrap_or(FLUSH_DEADLINE)
    }

    async fn offer(&self, batch: &[Item]) -> Result<(), FlushError> {
        let writes = batch.iter().map(decode).collect::<Option<_>>();
        let writes = writes.ok_or_else(|| FlushError::Reject("it cannot be decoded".into()))?;
        let flushing = AssertUnwindSafe(async { (self.flush)(writes).await }).catch_unwind();
        let ended = tokio::time::timeout(self.flush_deadline(), flushing).await;
        ended
            .ok()
            .and_then(Result::ok)
            .unwrap_or_else(|| Err(FlushError::Retry("it hung or panicked".into())))
    }

    async fn dequeue(&self, batch: &[Item], rejected: bool) -> RedisResult<()> {
        let dequeue = scripts::DEQUEUE
            .on(&["writes", "order", "rejected", "flushed"].map(|part| self.names.queue(part)));
        self.link.invoke(&dequeue.arg(rejected).arg(REMEMBERED).arg(batch)).await
    }
}
