//! Entries in Redis. Each is a hash: the key's `generation`, which every invalidation moves on, and
//! an `entry` with the `stamp` of the generation at which its load began. It is current while the two agree.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, RedisResult, Value, cmd};

use super::batch::Batches;
use super::link::{Link, is_allowed, is_unheard, is_wrong_type};
use super::names::Names;
use super::scripts::{self, Invocation, Script};
use super::{Renewal, Witness};
use crate::clock::Micros;
use crate::tasks::Tasks;

const FIELDS: [&str; 7] = ["generation", "stamp", "entry", "slid", "invalidated", "writers", "ran_for"];
/// A write that takes longer is taken for dead.
const LONGEST_WRITE: Duration = Duration::from_secs(600);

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
    /// When a write that is under way invalidates the key, if it has fallen silent by then.
    pub due: Option<Micros>,
    /// How long a load had run that stepped down.
    pub ran_for: Micros,
}

/// What must still hold for a load to be stored.
#[derive(Clone, Copy)]
pub struct Fence<'a> {
    pub generation: Option<i64>,
    pub lease: Option<&'a str>,
}

pub enum Stored {
    Refused,
    /// With the same meaning as [`Record::due`].
    Current(Option<Micros>),
}

/// A written entry, which an invalidation stores if the key is still at `generation`.
pub struct Replacement {
    pub entry: Vec<u8>,
    pub keep: Micros,
    pub generation: Option<i64>,
}

pub type Field = Option<Vec<u8>>;
type Fields = (Field, Field, Field, Field, Field, Field, Field);

impl From<Fields> for Record {
    fn from((generation, stamp, entry, slid, invalidated, writers, ran_for): Fields) -> Self {
        let writers = writers.unwrap_or_default();
        let marks = str::from_utf8(&writers).unwrap_or_default().split(';');
        Self {
            generation: number(generation),
            stamp: number(stamp),
            entry,
            slid: number(slid).unwrap_or(0),
            invalidated: invalidated.is_some(),
            due: marks.filter_map(|mark| mark.split(':').nth(2)?.parse().ok()).min(),
            ran_for: number(ran_for).unwrap_or(0),
        }
    }
}

impl Record {
    /// Counts the invalidation of a writer that has fallen silent, which the next script will carry out.
    pub fn settle(&mut self, now: Micros) {
        if self.due.is_some_and(|due| due <= now) {
            self.generation = self.generation.map(|generation| generation.saturating_add(1));
            self.invalidated = true;
        }
    }
}

pub(super) fn number(text: Field) -> Option<i64> {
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

    /// With a witness, only a server that has it answers.
    pub async fn look(&self, key: &str, witness: Option<&Witness>) -> RedisResult<Record> {
        let name = self.names.entry(key);
        // With room for all of it, since growing is much of what a look-up allocates.
        let plain = || Cmd::with_capacity(2 + FIELDS.len(), 64 + name.len()).arg("HMGET").take();
        let mut look = witness.map_or_else(plain, |witness| witness.call().arg(1).take());
        look.arg(name).arg(&FIELDS);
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

    /// With no entry, it only checks the fence and ends the lease.
    pub async fn store(
        &self,
        key: &str,
        entry: &[u8],
        keep: Micros,
        fence: Fence<'_>,
    ) -> RedisResult<Stored> {
        let store = self.on_key(&scripts::STORE, key).arg(entry).arg(millis(keep));
        let store = store.arg(or_blank(fence.generation)).arg(fence.lease.unwrap_or_default());
        let store = store.arg(self.names.channel()).arg(format!("released {key}"));
        Ok(match self.link.invoke(&store).await? {
            0 => Stored::Refused,
            1 => Stored::Current(None),
            due => Stored::Current(Some(due)),
        })
    }

    pub async fn note_ran_for(&self, key: &str, time: Micros) -> RedisResult<()> {
        self.link.invoke(&scripts::RAN_FOR.on(&[self.names.entry(key)]).arg(time)).await
    }

    /// Marks a key as being written, until the renewal is dropped. Returns its generation too.
    pub async fn intend(
        &self,
        key: &str,
        writer: &str,
        lease: Duration,
        tasks: &Tasks,
    ) -> RedisResult<(i64, Renewal)> {
        let message = format!("writing {key}");
        let intend =
            self.announcing(&scripts::INTEND, key, &message).arg(writer).arg(lease.as_millis() as u64);
        let generation = self.announce(&intend, &message).await?;
        Ok((generation, Renewal::start(&self.link, tasks, intend, lease, LONGEST_WRITE, || ())))
    }

    /// Removes the mark of `writer`. Returns the key's new generation.
    pub async fn invalidate(
        &self,
        key: &str,
        replacement: Option<&Replacement>,
        writer: Option<&str>,
    ) -> RedisResult<i64> {
        let message = format!("invalidated {key}");
        let invalidate = self.announcing(&scripts::INVALIDATE, key, &message);
        let invalidate = match replacement {
            Some(Replacement { entry, keep, generation }) => {
                invalidate.arg(&entry[..]).arg(millis(*keep)).arg(or_blank(*generation))
            }
            None => invalidate.arg(&[""; 3]),
        };
        self.announce(&invalidate.arg(writer), &message).await
    }

    /// Invalidates a key unless it has reached this generation.
    pub async fn replay(&self, key: &str, generation: i64) -> RedisResult<()> {
        let message = format!("invalidated {key}");
        let replay = self.announcing(&scripts::REPLAY, key, &message).arg(generation);
        self.announce(&replay, &message).await.map(drop)
    }

    fn announcing(&self, script: &Script, key: &str, message: &str) -> Invocation {
        self.on_key(script, key).arg(self.names.channel()).arg(message)
    }

    /// Runs a script whose message every memory must hear, or else learn that it has missed one.
    async fn announce(&self, script: &Invocation, message: &str) -> RedisResult<i64> {
        let reply = match self.link.invoke(script).await {
            // A demoted primary ran none of it, and the link has left that server.
            Err(error) if error.code() == Some("READONLY") => self.link.invoke(script).await,
            reply => reply,
        };
        let generation = match reply {
            Err(error) if is_unheard(&error) => {
                error.detail().and_then(|text| text.parse().ok()).ok_or(error)?
            }
            reply => return reply,
        };
        // Some servers let a client publish, and not a script.
        let publish = cmd("PUBLISH").arg(self.names.channel()).arg(message).take();
        let publish = |mut connection| async move { is_allowed(publish.exec_async(&mut connection).await) };
        if !self.link.call(publish).await? {
            self.link.query::<()>(cmd("SET").arg(self.names.unheard()).arg(super::token())).await?;
        }
        Ok(generation)
    }

    pub async fn slide(&self, key: &str, fresh_until: Micros, keep: Micros) -> RedisResult<()> {
        let slide = scripts::SLIDE.on(&[self.names.entry(key)]).arg(fresh_until).arg(millis(keep));
        self.link.invoke(&slide).await
    }
}
