//! The write-behind queue: the latest write of each key, in Redis, flushed by one instance at a time.
//!
//! A write leaves the queue only after the origin has taken it or refused it for good.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::{RedisResult, cmd};
use serde::Deserialize;

use crate::clock::duration;
use crate::core::Core;
use crate::entry::Value;
use crate::lock::Attempt;
use crate::names::scripts;
use crate::store::Redis;
use crate::{Error, Event, lifetime};

const BATCH: usize = 100;
const FORMAT: u32 = 1;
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
type Item = (String, Vec<u8>);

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

impl<V: Value> Core<V> {
    fn queue(&self) -> Option<(&Redis, &Flush<V>)> {
        self.redis.as_ref().zip(self.flush.as_ref())
    }

    pub(super) async fn enqueue<E>(&self, key: &str, value: Option<&V>) -> Result<(), Error<E>> {
        let (redis, _) = self.queue().ok_or(Error::Closed)?;
        let value = serde_json::to_vec(value.as_slice()).map_err(|error| Error::Encode(error.into()))?;
        let mut enqueue =
            scripts::ENQUEUE.key(&["writes", "order", "sequence"].map(|part| redis.names.queue(part)));
        let taken: bool =
            redis.link.invoke(enqueue.arg(key).arg(value).arg(self.strategy.queue_limit)).await?;
        taken.then_some(()).ok_or(Error::QueueFull)
    }

    /// The key's write that the origin has yet to take, which is newer than anything a loader could find.
    pub async fn queued(&self, key: &str) -> RedisResult<Option<Option<V>>> {
        let Some((redis, _)) = self.queue() else { return Ok(None) };
        let write: Option<Vec<u8>> =
            redis.link.query(cmd("HGET").arg(redis.names.queue("writes")).arg(key)).await?;
        Ok(write.and_then(|write| decode(&(key.to_owned(), write))).map(|write| write.value))
    }

    pub async fn backlog(&self) -> RedisResult<Backlog> {
        let Some((redis, _)) = self.queue() else { return Ok(Backlog::default()) };
        let mut ask = redis::pipe();
        ask.hlen(redis.names.queue("writes")).hlen(redis.names.queue("rejected"));
        ask.zrange_withscores(redis.names.queue("order"), 0, 0);
        let (queued, rejected, oldest): (u64, u64, Vec<(Vec<u8>, f64)>) =
            redis.link.call(|mut connection| async move { ask.query_async(&mut connection).await }).await?;
        let lag = oldest.first().map_or(0, |(_, since)| self.clock.now() - *since as i64);
        Ok(Backlog { queued, lag: duration(lag), rejected })
    }

    pub async fn keep_flushing(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let backoff =
                if failures > 0 { lifetime::backoff(failures, lifetime::chance()) } else { Duration::ZERO };
            tokio::time::sleep(self.strategy.flush_every + backoff).await;
            failures = if self.flush_all().await.is_some() { 0 } else { failures + 1 };
        }
    }

    /// Flushes until the queue is empty or another instance is found at it. `None` if a flush failed.
    pub async fn flush_all(&self) -> Option<()> {
        let (redis, flush) = self.queue()?;
        if redis.link.query::<u64>(cmd("HLEN").arg(redis.names.queue("writes"))).await.ok()? == 0 {
            return Some(());
        }
        let locks = self.chore_locks(redis);
        loop {
            // Taken anew for each batch, so that a flusher that has lost it stops.
            let Attempt::Acquired(mut guard) = locks.acquire(redis.names.queue("lock")).await else {
                return Some(());
            };
            locks.renew(&mut guard, "");
            let flushed = self.flush_oldest(redis, flush).await;
            guard.release().await;
            if flushed? < BATCH {
                return Some(());
            }
        }
    }

    async fn flush_oldest(&self, redis: &Redis, flush: &Flush<V>) -> Option<usize> {
        let mut oldest = scripts::OLDEST.key(&["writes", "order"].map(|part| redis.names.queue(part)));
        let items: Vec<Item> = redis.link.invoke(oldest.arg(BATCH)).await.ok()?;
        let mut batches = if items.is_empty() { Vec::new() } else { vec![&items[..]] };
        while let Some(batch) = batches.pop() {
            match (self.offer(flush, batch).await, batch) {
                (Ok(()), _) => {
                    self.dequeue(redis, batch, false).await.ok()?;
                    batch.iter().for_each(|(key, _)| self.events.emit(Event::WriteFlushed, key));
                }
                (Err(FlushError::Reject(why)), [(key, _)]) => {
                    tracing::error!(key, why, "a queued write was refused, and is set aside");
                    // The cache holds a value that the origin never will.
                    self.dequeue(redis, batch, true).await.ok()?;
                    self.events.emit(Event::WriteRejected, key);
                    self.invalidate::<()>(key).await.ok()?;
                }
                (Err(FlushError::Reject(_)), _) => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)).rev())
                }
                (Err(FlushError::Retry(why)), _) => {
                    tracing::warn!(why, "a flush failed, and will be tried again");
                    self.events.emit(Event::FlushFailed, "");
                    return None;
                }
            }
        }
        Some(items.len())
    }

    async fn offer(&self, flush: &Flush<V>, batch: &[Item]) -> Result<(), FlushError> {
        let writes = batch.iter().map(decode).collect::<Option<_>>();
        let writes = writes.ok_or_else(|| FlushError::Reject("it cannot be decoded".into()))?;
        let flushing = AssertUnwindSafe(async { flush(writes).await }).catch_unwind();
        let ended =
            tokio::time::timeout(self.strategy.load_deadline.unwrap_or(FLUSH_DEADLINE), flushing).await;
        ended
            .ok()
            .and_then(Result::ok)
            .unwrap_or_else(|| Err(FlushError::Retry("it hung or panicked".into())))
    }

    async fn dequeue(&self, redis: &Redis, batch: &[Item], rejected: bool) -> RedisResult<()> {
        let mut dequeue =
            scripts::DEQUEUE.key(&["writes", "order", "rejected"].map(|part| redis.names.queue(part)));
        redis.link.invoke(dequeue.arg(rejected).arg(batch)).await
    }
}
