//! Three instances on one Redis, and all that a schedule can do to them.
//!
//! Keys below `KEYS` are rows. Each has a page, `KEYS` higher, whose loader reads it through the cache.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::FutureExt;
use stampede_cache::{Cache, Error, Source, Strategy};
use tokio::task::JoinHandle;

use super::judge::{Judge, Scope};
use super::{INSTANCES, KEYS};
use crate::support::*;

/// The lease of a writer that dies.
const MARK: u64 = 50;

pub struct World {
    pub redis: Server,
    pub proxies: Vec<Proxy>,
    pub judge: Arc<Mutex<Judge>>,
    pub reads: Vec<JoinHandle<()>>,
    pub snapshot: Option<Snapshot>,
    strategy: Strategy,
    caches: Vec<Cache<u64>>,
    writes: Vec<JoinHandle<()>>,
    probes: usize,
}

async fn load_row(judge: Arc<Mutex<Judge>>, instance: usize, row: usize) -> Result<u64, Down> {
    let (version, ended) = judge.lock().unwrap().begin_load(instance, row);
    if ended.await == Ok(true) { Ok(version) } else { Err(Down) }
}

impl World {
    pub async fn new(strategy: &Strategy, redis: Server) -> Self {
        let (mut proxies, mut caches) = (Vec::new(), Vec::new());
        for _ in 0..INSTANCES {
            let proxy = Proxy::before(&redis).await;
            // Only the first row expires, or that would hide every old value that comes back.
            let builder =
                prefixed().strategy(strategy.clone()).ttl_with(|key, _| (key != "0").then_some(NEVER));
            caches.push(builder.redis_url(proxy.url()).build().await.unwrap());
            proxies.push(proxy);
        }
        Self {
            redis,
            proxies,
            judge: Arc::new(Mutex::new(Judge::new(strategy))),
            reads: Vec::new(),
            snapshot: None,
            strategy: strategy.clone(),
            caches,
            writes: Vec::new(),
            probes: 0,
        }
    }

    /// With `spawns`, a page's loader reads its row from another task.
    pub fn read(&mut self, instance: usize, key: usize, spawns: bool) {
        let (cache, judge) = (self.caches[instance].clone(), self.judge.clone());
        let row = load_row(judge.clone(), instance, key % KEYS);
        let load = if key < KEYS {
            row.boxed()
        } else {
            let (cache, judge) = (cache.clone(), judge.clone());
            let read = async move { cache.get_with(&(key % KEYS).to_string(), || row).await };
            async move {
                let served = if spawns { tokio::spawn(read).await.unwrap() } else { read.await };
                if matches!(served, Err(Error::Overloaded)) {
                    judge.lock().unwrap().fail(key);
                }
                served.map(|served| *served.value).or(Err(Down))
            }
            .boxed()
        };
        self.reads.push(tokio::spawn(async move {
            let read = judge.lock().unwrap().begin_read(instance, key);
            let answer = cache.get_with(&key.to_string(), || load).await;
            judge.lock().unwrap().end_read(read, answer);
        }));
    }

    /// Changes a row, and then invalidates its page.
    pub fn write(&mut self, instance: usize, row: usize, scope: Scope, separately: bool) {
        let (cache, judge, origin) = (self.caches[instance].clone(), self.judge.clone(), self.judge.clone());
        self.writes.push(tokio::spawn(async move {
            let version = judge.lock().unwrap().next_version();
            let commit = move || async move {
                origin.lock().unwrap().commit(row, version);
                Ok::<_, Down>(())
            };
            let is_confirmed = match (scope, separately) {
                (Scope::Key, false) => cache.write(&row.to_string(), None, commit).await.is_ok(),
                (Scope::Key, true) => {
                    commit().await.is_ok() && cache.invalidate(&row.to_string()).await.is_ok()
                }
                _ => commit().await.is_ok() && cache.invalidate_all().await.is_ok(),
            };
            assert!(is_confirmed || judge.lock().unwrap().has_outages);
            if is_confirmed {
                judge.lock().unwrap().acknowledge(instance, row, version, scope);
                if cache.invalidate(&(row + KEYS).to_string()).await.is_ok() {
                    judge.lock().unwrap().acknowledge(instance, row + KEYS, version, Scope::Key);
                }
            }
        }));
    }

    /// A fourth instance is killed between its commit and its invalidation.
    pub async fn write_and_die(&mut self, row: usize) {
        let (mut strategy, url, judge) = (self.strategy.clone(), self.redis.url(), self.judge.clone());
        strategy.lease = ms(MARK);
        let write = async move {
            let cache = prefixed::<u64>().strategy(strategy).redis_url(url).build().await.unwrap();
            let (committed, has_committed) = tokio::sync::oneshot::channel();
            let commit = move || async move {
                let version = judge.lock().unwrap().next_version();
                judge.lock().unwrap().commit(row, version);
                committed.send(version).unwrap();
                std::future::pending::<Result<(), Down>>().await
            };
            tokio::spawn(async move { cache.write(&row.to_string(), None, commit).await });
            has_committed.await.unwrap()
        };
        let version = Process::new().run(write).await;
        self.judge.lock().unwrap().acknowledge(INSTANCES, row, version, Scope::Died(ms(MARK)));
    }

    /// Puts the last snapshot in Redis's place. Each instance comes to it when its proxy is mended.
    pub async fn go_back(&mut self) {
        let Some(snapshot) = &self.snapshot else { return };
        let restarted = snapshot.start().await;
        for proxy in &self.proxies {
            proxy.refuse();
            proxy.move_to(&restarted);
        }
        self.redis = restarted;
    }

    /// Mends an instance's faults, and waits until it trusts its memory again.
    pub async fn heal(&mut self, instance: usize) {
        self.proxies[instance].mend();
        self.probes += 1;
        let (cache, key, began) = (&self.caches[instance], format!("probe {}", self.probes), Instant::now());
        let probe = async {
            let load = || async { Ok::<_, Down>(0) };
            while !cache.get_with(&key, load).await.is_ok_and(|served| served.source == Source::Memory) {
                sleep(ms(5)).await;
            }
        };
        tokio::select! {
            () = probe => self.judge.lock().unwrap().was_well(instance, began),
            // Its loads need turns.
            () = eventually(|| { self.judge.lock().unwrap().end_load(0, true); false }) => {}
        }
    }

    /// Mends every fault, and lets loads end until every read and write has its answer.
    pub async fn settle(&mut self) {
        self.proxies.iter().for_each(Proxy::mend);
        eventually(|| {
            self.judge.lock().unwrap().end_load(0, true);
            self.reads.iter().chain(&self.writes).all(JoinHandle::is_finished)
                && self.caches.iter().all(|cache| cache.in_flight() == 0)
        })
        .await;
        for task in self.reads.drain(..).chain(self.writes.drain(..)) {
            assert!(!task.await.is_err_and(|error| error.is_panic()));
        }
    }
}
