//! Entries in Redis. Each is a hash: the key's `generation`, which every invalidation moves on, and
//! an `entry` with the `stamp` of the generation at which its load began. It is current while the two agree.

use std::sync::Arc;
use std::time::Duration;

use redis::{RedisResult, Value, cmd};

use super::batch::Batches;
use super::link::{Link, is_wrong_type};
use super::names::Names;
use super::scripts::{self, Invocation, Script};
use crate::clock::Micros;

pub struct Redis {
    pub link: Arc<Link>,
    pub names: Names,
    lookups: Batches,
}

/// A key's hash.
#[derive(Default)]
pub struct Record {
    pub generation: Option<i64>,
    pub stamp: Option<i64>,
    pub entry: Option<Vec<u8>>,
    pub slid: Micros,
    /// Whether the key has been invalidated since the hash was made.
    pub invalidated: bool,
}

/// What must still hold for a load to be stored.
#[derive(Clone, Copy)]
pub struct Fence<'a> {
    pub generation: Option<i64>,
    pub lease: Option<&'a str>,
}

/// A written entry, which an invalidation stores if the key is still at `generation`.
pub struct Replacement {
    pub entry: Vec<u8>,
    pub keep: Micros,
    pub generation: Option<i64>,
}

type Field = Option<Vec<u8>>;
type Fields = (Field, Field, Field, Field, Field);

impl From<Fields> for Record {
    fn from((generation, stamp, entry, slid, invalidated): Fields) -> Self {
        let (generation, stamp, slid) = (number(generation), number(stamp), number(slid).unwrap_or(0));
        Self { generation, stamp, entry, slid, invalidated: invalidated.is_some() }
    }
}

fn number(text: Field) -> Option<i64> {
    str::from_utf8(&text?).ok()?.parse().ok()
}

fn millis(keep: Micros) -> u64 {
    keep.max(1).unsigned_abs().div_ceil(1000)
}

fn or_blank(generation: Option<i64>) -> String {
    generation.map(|generation| generation.to_string()).unwrap_or_default()
}

impl Redis {
    pub fn new(link: Arc<Link>, names: Names) -> Self {
        Self { lookups: Batches::new(link.clone()), link, names }
    }

    fn on_key(&self, script: &Script, key: &str) -> Invocation {
        script.on(&[self.names.entry(key), self.names.lock(key)])
    }

    pub async fn look(&self, key: &str) -> RedisResult<Record> {
        let mut look = cmd("HMGET");
        look.arg(self.names.entry(key)).arg(&["generation", "stamp", "entry", "slid", "invalidated"]);
        match self.lookups.query(look).await {
            Err(error) if is_wrong_type(&error) => Ok(Record::default()),
            reply => Ok(redis::from_redis_value::<Fields>(reply?)?.into()),
        }
    }

    /// A look that also makes sure of a generation, which lasts for `keep`.
    pub async fn begin(&self, key: &str, keep: Duration) -> RedisResult<Record> {
        let begin = scripts::BEGIN.on(&[self.names.entry(key)]).arg(keep.as_millis() as u64);
        self.link.invoke::<Fields>(&begin).await.map(Record::from)
    }

    /// Takes the key's lease, and then begins. Returns `None` if another holds it.
    pub async fn claim(
        &self,
        key: &str,
        keep: Duration,
        owner: &str,
        lease: Duration,
    ) -> RedisResult<Option<Record>> {
        let claim = self.on_key(&scripts::CLAIM, key).arg(keep.as_millis() as u64);
        let claimed: Option<(Value, Fields)> =
            self.link.invoke(&claim.arg(owner).arg(lease.as_millis() as u64)).await?;
        Ok(claimed.map(|(_, fields)| fields.into()))
    }

    /// Returns whether the entry became the current one. With none, only checks the fence and ends the lease.
    pub async fn store(&self, key: &str, entry: &[u8], keep: Micros, fence: Fence<'_>) -> RedisResult<bool> {
        let store = self.on_key(&scripts::STORE, key).arg(entry).arg(millis(keep));
        let store = store.arg(or_blank(fence.generation)).arg(fence.lease.unwrap_or_default());
        self.link.invoke(&store.arg(self.names.channel()).arg(format!("released {key}"))).await
    }

    /// Returns the key's new generation.
    pub async fn invalidate(&self, key: &str, replacement: Option<&Replacement>) -> RedisResult<i64> {
        let mut invalidate = self.announcing(&scripts::INVALIDATE, key);
        if let Some(Replacement { entry, keep, generation }) = replacement {
            invalidate = invalidate.arg(&entry[..]).arg(millis(*keep)).arg(or_blank(*generation));
        }
        match self.link.invoke(&invalidate).await {
            // A demoted primary ran none of it, and the link has left that server.
            Err(error) if error.code() == Some("READONLY") => self.link.invoke(&invalidate).await,
            reply => reply,
        }
    }

    /// Invalidates a key unless it has reached this generation.
    pub async fn replay(&self, key: &str, generation: i64) -> RedisResult<()> {
        self.link.invoke(&self.announcing(&scripts::REPLAY, key).arg(generation)).await
    }

    fn announcing(&self, script: &Script, key: &str) -> Invocation {
        self.on_key(script, key).arg(self.names.channel()).arg(format!("invalidated {key}"))
    }

    pub async fn slide(&self, key: &str, fresh_until: Micros, keep: Micros) -> RedisResult<()> {
        let slide = scripts::SLIDE.on(&[self.names.entry(key)]).arg(fresh_until).arg(millis(keep));
        self.link.invoke(&slide).await
    }

    /// Redis's time, and the namespace's version if it has one. Leaves a primary that has been demoted.
    pub async fn pulse(&self) -> RedisResult<(Micros, Option<i64>)> {
        let mut pulse = redis::pipe();
        pulse.ignore_errors().get(self.names.namespace()).cmd("TIME");
        if !self.link.topology.is_cluster() {
            // A write that needs no room, and is not replicated when there is nothing to delete.
            pulse.del(self.names.probe());
        }
        let ((version, (seconds, micros)), refusal): ((Field, (i64, i64)), _) = (self.link)
            .call(|mut connection| async move {
                let mut replies: Vec<Value> = pulse.query_async(&mut connection).await?;
                let refusal = replies.get(2).cloned().and_then(|reply| reply.extract_error().err());
                replies.truncate(2);
                Ok((redis::from_redis_value(Value::Array(replies).extract_error()?)?, refusal))
            })
            .await?;
        // Its answer stands, so that a strategy which reads on through an outage still gets its hits.
        if let Some(demoted) = refusal.filter(|error| error.code() == Some("READONLY")) {
            self.link.fail(&demoted, self.link.current().as_ref());
        }
        Ok((seconds * 1_000_000 + micros, number(version)))
    }

    /// `restore_at` is the version to give a namespace that has none.
    pub async fn namespace(&self, seen: i64, move_on: bool, restore_at: Option<i64>) -> RedisResult<i64> {
        let namespace = scripts::NAMESPACE.on(&[self.names.namespace()]).arg(seen).arg(move_on);
        self.link.invoke(&namespace.arg(self.names.channel()).arg(restore_at)).await
    }

    /// Notes for `keep` that a lost namespace is being restored at this version, unless another has.
    pub async fn note_restored(&self, version: i64, keep: Duration) -> RedisResult<()> {
        let mut note = cmd("SET");
        note.arg(self.names.restored()).arg(version).arg("NX").arg("PX").arg(keep.as_millis() as u64);
        self.link.query(&note).await
    }

    pub async fn restored(&self) -> RedisResult<Option<i64>> {
        self.link.query(cmd("GET").arg(self.names.restored())).await.map(number)
    }

    pub async fn probe_writes(&self) -> RedisResult<()> {
        self.link.query(cmd("SET").arg(self.names.probe()).arg(1).arg("PX").arg(1000)).await
    }
}
