//! Seeded schedules of reads, writes and faults over three instances, judged by `shield`'s promises.
//!
//! A seed fixes the steps, though not Redis's timing between them. `STAMPEDE_SEEDS=200` runs more.

mod judge;

use std::sync::{Arc, Mutex};

use judge::{Broken, Judge, Scope};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use stampede_cache::{Cache, Lock, Strategy};
use tokio::task::JoinHandle;

use crate::support::*;

const INSTANCES: usize = 3;
const KEYS: usize = 3;
const STEPS: usize = 400;
const CAP: usize = 2;

fn strategy() -> Strategy {
    tuned("shield", |s| {
        (s.ttl, s.stale_for, s.refresh_wait) = (ms(150), ms(300), ms(10));
        (s.memory_lag, s.lock_poll, s.max_loads, s.load_deadline) = (ms(40), ms(10), Some(CAP), Some(NEVER));
    })
}

struct World {
    redis: Server,
    proxies: Vec<Proxy>,
    caches: Vec<Cache<u64>>,
    judge: Arc<Mutex<Judge>>,
    reads: Vec<JoinHandle<()>>,
    writes: Vec<JoinHandle<()>>,
}

impl World {
    async fn new(strategy: &Strategy) -> Self {
        let (redis, mut proxies, mut caches) = (Server::start().await, Vec::new(), Vec::new());
        for _ in 0..INSTANCES {
            let proxy = Proxy::before(&redis).await;
            caches.push(
                Cache::builder().strategy(strategy.clone()).redis_url(proxy.url()).build().await.unwrap(),
            );
            proxies.push(proxy);
        }
        let judge = Arc::new(Mutex::new(Judge::new(strategy)));
        Self { redis, proxies, caches, judge, reads: Vec::new(), writes: Vec::new() }
    }

    fn read(&mut self, instance: usize, key: usize) {
        let (cache, judge, origin) = (self.caches[instance].clone(), self.judge.clone(), self.judge.clone());
        let load = move || async move {
            let (version, ended) = origin.lock().unwrap().begin_load(instance, key);
            if ended.await == Ok(true) { Ok(version) } else { Err(Down) }
        };
        self.reads.push(tokio::spawn(async move {
            let read = judge.lock().unwrap().begin_read(instance, key);
            let answer = cache.get_with(&key.to_string(), load).await;
            judge.lock().unwrap().end_read(read, answer);
        }));
    }

    fn write(&mut self, instance: usize, key: usize, scope: Scope, separately: bool) {
        let (cache, judge, origin) = (self.caches[instance].clone(), self.judge.clone(), self.judge.clone());
        self.writes.push(tokio::spawn(async move {
            let version = judge.lock().unwrap().next_version();
            let commit = move || async move {
                origin.lock().unwrap().commit(key, version);
                Ok::<_, Down>(())
            };
            match (scope, separately) {
                (Scope::Key, false) => cache.write(&key.to_string(), None, commit).await.unwrap(),
                (Scope::Key, true) => {
                    commit().await.unwrap();
                    cache.invalidate(&key.to_string()).await.unwrap();
                }
                (Scope::Namespace, _) => {
                    commit().await.unwrap();
                    cache.invalidate_all().await.unwrap();
                }
            }
            judge.lock().unwrap().acknowledge(instance, key, version, scope);
        }));
    }

    fn step(&mut self, random: &mut SmallRng) {
        let (instance, key) = (random.random_range(0..INSTANCES), random.random_range(0..KEYS));
        let (pick, proxy) = (random.random_range(0..1000), &self.proxies[instance]);
        match random.random_range(0..100) {
            0..44 => self.read(instance, key),
            44..54 => self.write(instance, key, Scope::Key, pick % 2 == 0),
            54 => self.write(instance, key, Scope::Namespace, true),
            55..73 => self.judge.lock().unwrap().end_load(pick, true),
            73..75 => self.judge.lock().unwrap().end_load(pick, false),
            75..79 => self.reads.iter().rev().skip(pick % 4).take(1).for_each(JoinHandle::abort),
            79..82 if self.judge.lock().unwrap().dispossess(key) => {
                self.redis.ask(&format!("DEL stampede:{{k:{key}}}:lock"))
            }
            82..84 => self.redis.ask(&format!("DEL stampede:{{k:{key}}}")),
            84..86 => proxy.hold(Flow::Messages, ""),
            86 => proxy.refuse_subscribers(),
            87..89 => proxy.hold(Flow::Replies, ""),
            89 => proxy.hold(Flow::Commands, ""),
            _ => proxy.mend(),
        }
    }

    /// Mends every fault, and lets loads end until every read and write has its answer.
    async fn settle(&mut self) {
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

async fn play(strategy: &Strategy, seed: u64) -> Judge {
    let (mut world, mut random) = (World::new(strategy).await, SmallRng::seed_from_u64(seed));
    for _ in 0..STEPS {
        world.step(&mut random);
        match random.random_bool(0.7) {
            true => sleep(ms(1)).await,
            false => tokio::task::yield_now().await,
        }
    }
    world.settle().await;
    sleep(strategy.memory_lag).await;
    (0..INSTANCES * KEYS).for_each(|index| world.read(index / KEYS, index % KEYS));
    world.settle().await;
    eventually(|| world.redis.keys("*:lock").is_empty()).await;
    std::mem::replace(&mut *world.judge.lock().unwrap(), Judge::new(strategy))
}

#[tokio::test]
async fn shield_keeps_its_promises() {
    let seeds = std::env::var("STAMPEDE_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let mut sources = std::collections::BTreeSet::new();
    for seed in 0..seeds {
        let judge = play(&strategy(), seed).await;
        assert!(judge.broken.is_empty(), "seed {seed}: {:#?}", judge.broken);
        assert!(judge.served.len() > STEPS / 10, "seed {seed} answered only {} reads", judge.served.len());
        sources.extend(judge.served.iter().map(|source| source.name()));
    }
    assert!(
        ["loaded", "memory", "redis", "shared"].iter().all(|source| sources.contains(source)),
        "{sources:?}"
    );
}

async fn is_caught(take_out: impl FnOnce(&mut Strategy), expected: impl Fn(&Broken) -> bool) {
    let mut strategy = strategy();
    take_out(&mut strategy);
    for seed in 0..8 {
        if play(&strategy, seed).await.broken.iter().any(&expected) {
            return;
        }
    }
    panic!("no schedule showed what was taken out");
}

#[tokio::test]
async fn without_the_fence_an_old_value_is_caught() {
    is_caught(|s| s.fence = false, |broken| matches!(broken, Broken::OldValue { .. })).await;
}

#[tokio::test]
async fn without_the_lease_two_holders_are_caught() {
    is_caught(|s| s.lock = Lock::None, |broken| matches!(broken, Broken::TwoHolders { .. })).await;
}

#[tokio::test]
async fn without_the_cap_too_many_loads_are_caught() {
    is_caught(|s| s.max_loads = None, |broken| matches!(broken, Broken::OverTheCap { .. })).await;
}
