//! The writes that this instance has acknowledged, kept until they are flushed, in case Redis loses them.
//!
//! Each instance has a receipt beside the queue: the highest sequence number that it has seen there. One that has
//! gone back shows a loss. The instance then queues its writes again under their old numbers, so that none undoes a
//! later one, and drops those that have come back although it saw them flushed.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redis::RedisResult;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use super::Writer;
use super::behind::Item;
use crate::entry::Value;
use crate::redis::scripts::{self, Invocation, Script};
use crate::redis::{Link, Names, Redis, preflight, token};
use crate::tiers::Tiers;
use crate::{Error, Event, Strategy, lock};

/// For so many keys, Redis remembers the last write that was flushed.
pub const REMEMBERED: u64 = 100_000;
const REQUEUED_AT_ONCE: usize = 100;
const MOST_SPANS: usize = 8;
/// By then, other instances that can reach Redis have queued their lost writes again too.
const ALL_MENDED_AFTER: Duration = Duration::from_secs(1);

pub struct Custody {
    link: Arc<Link>,
    names: Names,
    token: String,
    queue_limit: u64,
    most_bytes: u64,
    state: Mutex<State>,
    /// Mending excludes writes and reviews, whose receipts would hide what it has yet to send.
    mending: RwLock<()>,
}

#[derive(Default)]
struct State {
    /// Each key's last write, as its sequence number and its JSON.
    writes: HashMap<String, (i64, Vec<u8>)>,
    bytes: u64,
    receipt: i64,
    /// What this instance has seen flushed, with no loss in between.
    span: Option<Span>,
    earlier_spans: Vec<Span>,
    is_in_doubt: bool,
    mended_at: Option<Instant>,
    /// Ends with the session whose servers were found not to evict the queue.
    checked: Option<CancellationToken>,
}

/// The sequence numbers above the first, up to the second.
type Span = (i64, i64);

/// A receipt, the sequence number up to which all is flushed, and how many keys are queued.
type Review = (i64, i64, u64);

impl Custody {
    pub fn new(redis: &Redis, strategy: &Strategy) -> Self {
        Self {
            link: redis.link.clone(),
            names: redis.names.clone(),
            token: token(),
            queue_limit: strategy.queue_limit,
            most_bytes: strategy.memory_bytes.unwrap_or(u64::MAX),
            state: Mutex::new(State { is_in_doubt: true, ..State::default() }),
            mending: RwLock::new(()),
        }
    }

    fn on(&self, script: &Script, parts: &[&str]) -> Invocation {
        script.on(&Vec::from_iter(parts.iter().map(|part| self.names.queue(part))))
    }

    pub async fn enqueue<E>(&self, key: &str, value: Vec<u8>) -> Result<(), Error<E>> {
        self.check_eviction().await?;
        let _not_mending = self.mending.read().await;
        let receipt = {
            let state = lock(&self.state);
            let replaced = state.writes.get(key).map_or(0, |(_, old)| old.len());
            if state.bytes - replaced as u64 + value.len() as u64 > self.most_bytes {
                return Err(Error::QueueFull);
            }
            state.receipt
        };
        let enqueue = self.on(&scripts::ENQUEUE, &["writes", "order", "sequence", "receipts"]);
        let enqueue = enqueue.arg(key).arg(&value[..]).arg(self.queue_limit).arg(&self.token).arg(receipt);
        match self.link.invoke(&enqueue).await? {
            0 => return Err(Error::QueueFull),
            sequence => lock(&self.state).keep(key, sequence, value),
        }
        Ok(())
    }

    /// A server that was joined late, or has taken another's place, was not checked when the cache was built.
    async fn check_eviction(&self) -> RedisResult<()> {
        if lock(&self.state).checked.as_ref().is_some_and(|closed| !closed.is_cancelled()) {
            return Ok(());
        }
        let session = self.link.current();
        if let Some(why) = preflight::endangers_queue(&self.link).await? {
            return Err(io::Error::other(why).into());
        }
        lock(&self.state).checked = session.map(|session| session.closed.clone());
        Ok(())
    }

    /// The key's write as the queue holds it, and whether the queue is whole. If not, this instance's copy comes first.
    pub async fn queued(&self, key: &str) -> (Option<Vec<u8>>, bool) {
        let seen = lock(&self.state).receipt;
        let mut ask = redis::pipe();
        ask.hget(self.names.queue("writes"), key).hget(self.names.queue("receipts"), &self.token);
        let answer: RedisResult<(Option<Vec<u8>>, Option<i64>)> = self.link.pipeline(&ask).await;
        let state = lock(&self.state);
        match answer {
            Ok((write, receipt)) if receipt.unwrap_or(0) >= seen => {
                (write, state.mended_at.is_none_or(|at| at.elapsed() > ALL_MENDED_AFTER))
            }
            lost => (state.writes.get(key).map(as_queued).or_else(|| lost.ok()?.0), false),
        }
    }

    pub fn holds_writes(&self) -> bool {
        !lock(&self.state).writes.is_empty()
    }

    pub fn needs_review(&self) -> bool {
        let state = lock(&self.state);
        state.is_in_doubt || !state.writes.is_empty()
    }

    /// Lets go of what has been flushed, or mends the queue. Returns how many keys are queued.
    pub async fn review<V: Value>(&self, tiers: &Tiers<V>, writer: &Writer<V>) -> RedisResult<u64> {
        lock(&self.state).is_in_doubt = true;
        if let Some(redis) = &tiers.redis {
            tiers.synced(redis, tiers.clock.tick()).await?;
        }
        if let Some(queued) = self.review_while(self.mending.read().await, tiers).await? {
            return Ok(queued);
        }
        let mending = self.mending.write().await;
        // Another task may have mended it meanwhile.
        if let Some(queued) = self.review_while(&mending, tiers).await? {
            return Ok(queued);
        }
        self.mend(tiers, writer).await?;
        let (receipt, _, queued) = self.ask(0).await?.unwrap_or_default();
        let mut state = lock(&self.state);
        (state.receipt, state.mended_at) = (receipt, Some(Instant::now()));
        Ok(queued)
    }

    async fn review_while<V: Value>(&self, _guard: impl Send, tiers: &Tiers<V>) -> RedisResult<Option<u64>> {
        let receipt = lock(&self.state).receipt;
        let asked_at = tiers.clock.now();
        let Some((receipt, flushed_to, queued)) = self.ask(receipt).await? else { return Ok(None) };
        let mut state = lock(&self.state);
        state.is_in_doubt = false;
        state.receipt = state.receipt.max(receipt);
        state.release(flushed_to, asked_at);
        Ok(Some(queued))
    }

    async fn ask(&self, receipt: i64) -> RedisResult<Option<Review>> {
        let review = self.on(&scripts::REVIEW, &["writes", "order", "sequence", "receipts"]);
        self.link.invoke(&review.arg(&self.token).arg(receipt)).await
    }

    async fn mend<V: Value>(&self, tiers: &Tiers<V>, writer: &Writer<V>) -> RedisResult<()> {
        let (spans, writes) = lock(&self.state).after_loss();
        let mut changed = self.requeue(&spans, &[]).await?.0;
        for batch in writes.chunks(REQUEUED_AT_ONCE) {
            for key in self.requeue(&[], batch).await?.1 {
                tracing::error!(key, "a lost write is too old to be queued again safely, and is set aside");
                tiers.events.emit(Event::WriteRejected, &key);
            }
        }
        tracing::warn!(
            writes = writes.len(),
            "Redis had lost queued writes, so this instance's are queued again"
        );
        tiers.events.emit(Event::WritesRequeued, "");
        // Meanwhile these may have been cached as the origin or the old queue had them.
        changed.extend(writes.into_iter().map(|(key, _)| key));
        try_join_all(changed.iter().map(|key| writer.invalidate(key))).await.map(drop)
    }

    /// Returns the keys that were dropped, and those that were set aside.
    async fn requeue(&self, spans: &[Span], writes: &[Item]) -> RedisResult<(Vec<String>, Vec<String>)> {
        let parts = ["writes", "order", "sequence", "flushed", "spans", "lock", "rejected"];
        let spans = serde_json::Value::from_iter(spans.iter().map(|(from, to)| vec![*from, *to]));
        let requeue = self.on(&scripts::REQUEUE, &parts).arg(REMEMBERED).arg(spans.to_string());
        self.link.invoke(&requeue.arg(writes)).await
    }
}

impl State {
    fn keep(&mut self, key: &str, sequence: i64, value: Vec<u8>) {
        self.receipt = self.receipt.max(sequence);
        self.span.get_or_insert((sequence - 1, 0));
        if self.writes.get(key).is_none_or(|(kept, _)| *kept < sequence) {
            self.bytes += value.len() as u64;
            let replaced = self.writes.insert(key.into(), (sequence, value));
            self.bytes -= replaced.map_or(0, |(_, old)| old.len() as u64);
        }
    }

    /// Sequence numbers are times, so a span that begins `now` covers no write that was lost earlier.
    fn release(&mut self, flushed_to: i64, now: i64) {
        let (_, to) = self.span.get_or_insert((now, 0));
        *to = flushed_to.max(*to);
        let released = self.writes.extract_if(|_, (sequence, _)| *sequence <= flushed_to);
        self.bytes -= released.map(|(_, (_, value))| value.len() as u64).sum::<u64>();
    }

    /// Ends the span. Returns all spans, and each write as the queue holds it.
    fn after_loss(&mut self) -> (Vec<Span>, Vec<Item>) {
        self.mended_at = Some(Instant::now());
        self.earlier_spans.extend(self.span.take().filter(|(from, to)| from < to));
        self.earlier_spans.drain(..self.earlier_spans.len().saturating_sub(MOST_SPANS));
        let writes = self.writes.iter().map(|(key, write)| (key.clone(), as_queued(write)));
        (self.earlier_spans.clone(), writes.collect())
    }
}

fn as_queued((sequence, value): &(i64, Vec<u8>)) -> Vec<u8> {
    let head = format!(r#"{{"format":1,"sequence":{sequence},"value":"#);
    [head.as_bytes(), value, b"}"].concat()
}
