//! Seeded schedules of reads, writes and faults over three instances, judged by `shield`'s promises.
//!
//! A seed fixes the steps, though not Redis's timing between them. `STAMPEDE_SEEDS=200` runs more.

mod judge;
mod world;

use judge::{Broken, Judge, Scope};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use stampede_cache::{Lock, Strategy};
use tokio::task::JoinHandle;
use world::World;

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

/// The worst that a schedule does to Redis.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Faults {
    /// Commands and messages are held up or missed, and keys are evicted.
    Delays,
    /// Instances are also cut off from it.
    Outages,
    /// It also goes back to a snapshot, as in a crash or a failover that loses writes.
    Losses,
}

async fn step(world: &mut World, faults: Faults, random: &mut SmallRng) {
    let instance = random.random_range(0..INSTANCES);
    let key = random.random_range(0..KEYS);
    let pick = random.random_range(0..1000);
    let proxy = &world.proxies[instance];
    match random.random_range(0..110) {
        0..36 => world.read(instance, key, false),
        36..44 => world.read(instance, key + KEYS, pick % 2 == 0),
        44..54 => world.write(instance, key, Scope::Key, pick % 2 == 0),
        54 if pick % 2 == 0 => world.write(instance, key, Scope::Namespace, true),
        54 => world.write_and_die(key).await,
        55..73 => world.judge.lock().unwrap().end_load(pick, true),
        73..75 => world.judge.lock().unwrap().end_load(pick, false),
        75..79 => world.reads.iter().rev().skip(pick % 4).take(1).for_each(JoinHandle::abort),
        79..82 if world.judge.lock().unwrap().dispossess(key) => {
            world.redis.ask(&format!("DEL stampede:{{k:{key}}}:lock"))
        }
        82..84 => world.redis.ask(&format!("DEL stampede:{{k:{key}}}")),
        84..86 => proxy.hold(Flow::Messages, ""),
        86 => proxy.refuse_subscribers(),
        87..89 => proxy.hold(Flow::Replies, ""),
        89 => proxy.hold(Flow::Commands, ""),
        90..93 if faults == Faults::Outages => proxy.refuse(),
        93..95 if faults == Faults::Outages => world.heal(instance).await,
        90 | 91 if faults == Faults::Losses => world.snapshot = Some(world.redis.snapshot()),
        92 if faults == Faults::Losses => world.go_back().await,
        _ => proxy.mend(),
    }
}

async fn play(strategy: &Strategy, faults: Faults, seed: u64) -> Judge {
    let mut strategy = strategy.clone();
    if faults != Faults::Delays {
        // An instance that is cut off cannot release its lease.
        strategy.lease = ms(300);
    }
    let redis = if faults == Faults::Losses {
        Server::local("--port {port}", "").await
    } else {
        Server::start().await
    };
    let mut world = World::new(&strategy, redis).await;
    world.judge.lock().unwrap().has_outages = faults != Faults::Delays;
    let mut random = SmallRng::seed_from_u64(seed);
    for _ in 0..STEPS {
        step(&mut world, faults, &mut random).await;
        match random.random_bool(0.7) {
            true => sleep(ms(1)).await,
            false => tokio::task::yield_now().await,
        }
    }
    if faults == Faults::Delays {
        world.write_and_die(1).await;
    }
    world.settle().await;
    match faults {
        Faults::Delays => {}
        // Nobody has read what was invalidated last, so nothing has mended it.
        Faults::Outages => miss_a_message(&mut world).await,
        Faults::Losses => lose_a_write(&mut world).await,
    }
    sleep(3 * strategy.memory_lag).await;
    (0..INSTANCES * 2 * KEYS).for_each(|index| world.read(index % INSTANCES, index / INSTANCES, false));
    world.settle().await;
    eventually(|| world.redis.keys("*:lock").is_empty()).await;
    std::mem::replace(&mut *world.judge.lock().unwrap(), Judge::new(&strategy))
}

async fn heal_and_read(world: &mut World) {
    for instance in 0..INSTANCES {
        world.heal(instance).await;
        world.read(instance, 1, false);
    }
    world.settle().await;
}

async fn miss_a_message(world: &mut World) {
    heal_and_read(world).await;
    world.proxies[0].refuse_subscribers();
    world.write(1, 1, Scope::Key, true);
    sleep(3 * strategy().memory_lag).await;
    world.heal(0).await;
    world.proxies[0].refuse();
}

async fn lose_a_write(world: &mut World) {
    heal_and_read(world).await;
    world.snapshot = Some(world.redis.snapshot());
    world.write_and_die(1).await;
    world.go_back().await;
    for instance in 0..INSTANCES {
        world.heal(instance).await;
    }
}

/// Returns the sources that answered.
async fn keeps_its_promises(faults: Faults) -> Vec<&'static str> {
    let seeds = std::env::var("STAMPEDE_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let mut sources = Vec::new();
    for seed in 0..seeds {
        let judge = play(&strategy(), faults, seed).await;
        assert!(judge.broken.is_empty(), "seed {seed}: {:#?}", judge.broken);
        assert!(judge.served.len() > STEPS / 10, "seed {seed} answered only {} reads", judge.served.len());
        sources.extend(judge.served.iter().map(|source| source.name()));
    }
    sources
}

#[tokio::test]
async fn shield_keeps_its_promises() {
    let sources = keeps_its_promises(Faults::Delays).await;
    assert!(["loaded", "memory", "redis", "shared"].iter().all(|source| sources.contains(source)));
}

#[tokio::test]
async fn shield_keeps_its_promises_through_outages() {
    assert!(keeps_its_promises(Faults::Outages).await.contains(&"unverified"));
}

#[tokio::test]
async fn shield_keeps_its_promises_when_redis_goes_back_in_time() {
    assert!(keeps_its_promises(Faults::Losses).await.contains(&"unverified"));
}

async fn is_caught(take_out: impl FnOnce(&mut Strategy), expected: impl Fn(&Broken) -> bool) {
    let mut strategy = strategy();
    take_out(&mut strategy);
    for seed in 0..8 {
        if play(&strategy, Faults::Delays, seed).await.broken.iter().any(&expected) {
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
