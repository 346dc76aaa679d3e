//! Entries in Redis. Each is a hash: the key's `generation`, which every invalidation moves on, and
//! an `entry` with the `stamp` of the generation at which its load began. It is current while the two agree.

use std::sync::Arc;
use std::time::Duration;

use redis::{RedisResult, cmd};

use crate::batch::Batches;
use crate::clock::Micros;
use crate::link::{Link, is_wrong_type};
use crate::names::{Names, scripts};

pub struct Redis {
    pub link: Arc<Link>,
    pub names: Names,
    looks: Batches,
}

/// What one look at a key found.
#[derive(Default)]
pub struct Sight {
    pub generation: Option<i64>,
    pub stamp: Option<i64>,
    pub entry: Option<Vec<u8>>,
    pub slid: Micros,
}

/// What must still hold for a load to be stored.
#[derive(Clone, Copy)]
pub struct Fence<'a> {
    pub generation: Option<i64>,
    pub lease: Option<&'a str>,
}

type Fields = (Option<Vec<u8>>, Option<Vec<u8>>, Option<Vec<u8>>, Option<Vec<u8>>);

impl From<Fields> for Sight {
    fn from((generation, stamp, entry, slid): Fields) -> Self {
        Self { generation: number(generation), stamp: number(stamp), entry, slid: number(slid).unwrap_or(0) }
    }
}

fn number(text: Option<Vec<u8>>) -> Option<i64> {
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
        Self { looks: Batches::new(link.clone()), link, names }
    }

    pub async fn look(&self, key: &str) -> RedisResult<Sight> {
        let mut look = cmd("HMGET");
        look.arg(self.names.entry(key)).arg(&["generation", "stamp", "entry", "slid"]);
        match self.looks.query(look).await {
            Err(error) if is_wrong_type(&error) => Ok(Sight::default()),
            reply => Ok(redis::from_redis_value::<Fields>(reply?)?.into()),
        }
    }

    /// A look that also makes sure of a generation, which lasts for `keep`.
    pub async fn begin(&self, key: &str, keep: Duration) -> RedisResult<Sight> {
        let mut begin = scripts::BEGIN.key(self.names.entry(key));
        self.link.invoke::<Fields>(begin.arg(keep.as_millis() as u64)).await.map(Sight::from)
    }

    /// Returns whether the entry became the current one.
    pub async fn store(&self, key: &str, entry: &[u8], keep: Micros, fence: Fence<'_>) -> RedisResult<bool> {
        let mut store = scripts::STORE.key(self.names.entry(key));
        store.key(self.names.lock(key)).arg(entry).arg(millis(keep));
        store.arg(or_blank(fence.generation)).arg(fence.lease.unwrap_or_default());
        self.link.invoke(store.arg(self.names.channel()).arg(format!("released {key}"))).await
    }

    /// `written` is an entry to store, how long to keep it, and the generation at which its write began.
    pub async fn invalidate(
        &self,
        key: &str,
        written: Option<(&[u8], Micros, Option<i64>)>,
    ) -> RedisResult<()> {
        let mut invalidate = scripts::INVALIDATE.key(self.names.entry(key));
        invalidate.key(self.names.lock(key)).arg(self.names.channel()).arg(format!("invalidated {key}"));
        if let Some((entry, keep, began)) = written {
            invalidate.arg(entry).arg(millis(keep)).arg(or_blank(began));
        }
        self.link.invoke(&invalidate).await
    }

    pub async fn slide(&self, key: &str, fresh_until: Micros, keep: Micros) -> RedisResult<()> {
        self.link.invoke(scripts::SLIDE.key(self.names.entry(key)).arg(fresh_until).arg(millis(keep))).await
    }

    /// Redis's time, and the namespace's version if it has one.
    pub async fn pulse(&self) -> RedisResult<(Micros, Option<i64>)> {
        let mut pulse = redis::pipe();
        pulse.cmd("TIME").get(self.names.namespace());
        let ((seconds, micros), version): ((i64, i64), _) =
            self.link.call(|mut connection| async move { pulse.query_async(&mut connection).await }).await?;
        Ok((seconds * 1_000_000 + micros, number(version)))
    }

    pub async fn namespace(&self, seen: i64, move_on: bool) -> RedisResult<i64> {
        let mut namespace = scripts::NAMESPACE.key(self.names.namespace());
        self.link.invoke(namespace.arg(seen).arg(move_on).arg(self.names.channel())).await
    }

    pub async fn probe_writes(&self) -> RedisResult<()> {
        self.link.query(cmd("SET").arg(self.names.probe()).arg(1).arg("PX").arg(1000)).await
    }
}
