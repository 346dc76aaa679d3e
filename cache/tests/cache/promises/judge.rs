//! The origin of a schedule, and the record by which its reads and loads are judged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stampede_cache::{Error, Served, Source, Strategy};
use tokio::sync::oneshot;

use super::{INSTANCES, KEYS};
use crate::support::Down;

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are for the failure's message")]
pub enum Broken {
    OldValue { read: Read, got: u64, source: Source },
    TwoHolders { key: usize },
    OverTheCap { instance: usize },
    Unanswered { read: Read, error: Error<Down> },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Key,
    Namespace,
    /// The writer died after its commit, and its mark lapses within this time.
    Died(Duration),
}

/// The oldest versions that a read may return, as known when it began.
#[derive(Debug)]
pub struct Read {
    key: usize,
    when_unverified: u64,
    from_anywhere: u64,
    from_redis_or_origin: u64,
}

struct Acknowledged {
    instance: usize,
    key: usize,
    version: u64,
    scope: Scope,
    at: Instant,
}

struct Load {
    instance: usize,
    key: usize,
    holds_the_lease: bool,
    began: Instant,
    end: oneshot::Sender<bool>,
}

pub struct Judge {
    pub broken: Vec<Broken>,
    pub served: Vec<Source>,
    strategy: Strategy,
    last_version: u64,
    rows: [u64; KEYS],
    acknowledged: Vec<Acknowledged>,
    loads: Vec<Load>,
    has_failed_a_load: [bool; KEYS],
    /// When each instance was last seen to use Redis and to hear its messages.
    well_at: [Option<Instant>; INSTANCES],
    /// While Redis is out, each instance loads for itself.
    pub has_outages: bool,
}

impl Judge {
    pub fn new(strategy: &Strategy) -> Self {
        Self {
            broken: Vec::new(),
            served: Vec::new(),
            strategy: strategy.clone(),
            last_version: 0,
            rows: [0; KEYS],
            acknowledged: Vec::new(),
            loads: Vec::new(),
            has_failed_a_load: [false; KEYS],
            well_at: [None; INSTANCES],
            has_outages: false,
        }
    }

    pub fn next_version(&mut self) -> u64 {
        self.last_version += 1;
        self.last_version
    }

    pub fn commit(&mut self, key: usize, version: u64) {
        self.rows[key] = self.rows[key].max(version);
    }

    pub fn acknowledge(&mut self, instance: usize, key: usize, version: u64, scope: Scope) {
        let delay = if let Scope::Died(delay) = scope { delay } else { Duration::ZERO };
        self.acknowledged.push(Acknowledged { instance, key, version, scope, at: Instant::now() + delay });
    }

    pub fn was_well(&mut self, instance: usize, at: Instant) {
        self.well_at[instance] = Some(at);
    }

    /// A loader has passed on the error of a read that it made.
    pub fn fail(&mut self, key: usize) {
        self.has_failed_a_load[key % KEYS] = true;
    }

    /// Returns the row as it is now, and word of whether the load succeeds.
    pub fn begin_load(&mut self, instance: usize, key: usize) -> (u64, oneshot::Receiver<bool>) {
        self.forget_overtaken_loads();
        if !self.has_outages && self.loads.iter().any(|load| load.key == key && load.holds_the_lease) {
            self.broken.push(Broken::TwoHolders { key });
        }
        let running = self.loads.iter().filter(|load| load.instance == instance).count();
        if running >= super::CAP {
            self.broken.push(Broken::OverTheCap { instance });
        }
        let (end, ended) = oneshot::channel();
        self.loads.push(Load { instance, key, holds_the_lease: true, began: Instant::now(), end });
        (self.rows[key], ended)
    }

    pub fn end_load(&mut self, pick: usize, succeeds: bool) {
        self.forget_overtaken_loads();
        if let Some(index) = pick.checked_rem(self.loads.len()) {
            let load = self.loads.remove(index);
            self.has_failed_a_load[load.key] |= !succeeds;
            load.end.send(succeeds).expect("a load outlives the reader that began it");
        }
    }

    /// An invalidated load that a slow schedule has held for two leases is dropped once there is a newer value.
    fn forget_overtaken_loads(&mut self) {
        self.loads.retain(|load| !load.end.is_closed() || load.began.elapsed() < 2 * self.strategy.lease);
    }

    /// Returns whether a running load holds this key's lease, and notes that it is about to lose it.
    pub fn dispossess(&mut self, key: usize) -> bool {
        let holder = self.loads.iter_mut().find(|load| load.key == key && load.holds_the_lease);
        holder.map(|load| load.holds_the_lease = false).is_some()
    }

    pub fn begin_read(&self, instance: usize, key: usize) -> Read {
        let newest = |binds: &dyn Fn(&Acknowledged) -> bool| {
            let writes = self.acknowledged.iter().filter(|write| write.key == key && binds(write));
            writes.map(|write| write.version).max().unwrap_or(0)
        };
        let from_anywhere =
            newest(&|write| write.instance == instance || write.at.elapsed() >= self.strategy.memory_lag);
        let is_heard = |write: &Acknowledged| {
            self.well_at[instance].is_some_and(|well_at| write.at + self.strategy.memory_lag <= well_at)
        };
        Read {
            key,
            when_unverified: newest(&|write| write.instance == instance || is_heard(write)),
            from_anywhere,
            from_redis_or_origin: from_anywhere.max(newest(&|write| write.scope == Scope::Key)),
        }
    }

    pub fn end_read(&mut self, read: Read, answer: Result<Served<Arc<u64>>, Error<Down>>) {
        match answer {
            Ok(Served { value, source, .. }) => {
                self.served.push(source);
                let oldest = match source {
                    Source::Redis | Source::Loaded => read.from_redis_or_origin,
                    Source::Unverified if self.has_outages => read.when_unverified,
                    _ => read.from_anywhere,
                };
                if *value < oldest {
                    self.broken.push(Broken::OldValue { read, got: *value, source });
                }
            }
            Err(Error::Origin(_)) if self.has_failed_a_load[read.key % KEYS] => {}
            // Readers do leave, while loads are held.
            Err(Error::Overloaded) => {}
            Err(error) => self.broken.push(Broken::Unanswered { read, error }),
        }
    }
}
