//! Loaders that block, take long, hang, or return much.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use stampede_cache::deadpool_redis::Config;
use stampede_cache::{Builder, Event, Source, Strategy};

use crate::support::*;

fn short_lease() -> Strategy {
    tuned("shield", |s| (s.lease, s.lock_poll) = (ms(1000), ms(50)))
}

async fn pair(strategy: &Strategy) -> (Server, Origin, Instance, Instance) {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let a = Instance::new(strategy, redis.url(), &origin).await;
    let b = Instance::new(strategy, redis.url(), &origin).await;
    (redis, origin, a, b)
}

/// Two instances, each with one thread, read until they have a hit. Returns how many loads blocked that thread.
async fn blocking_loads(builder: impl Fn() -> Builder<u64> + Clone + Send + 'static) -> usize {
    let loads = Arc::new(AtomicUsize::new(0));
    let instance = async || {
        let (builder, loads) = (builder.clone(), loads.clone());
        let reads = async move {
            let cache = builder().strategy(short_lease()).build().await.unwrap();
            loop {
                let loads = loads.clone();
                let load = move || async move {
                    loads.fetch_add(1, SeqCst);
                    std::thread::sleep(ms(2500));
                    Ok::<_, Down>(1)
                };
                if cache.get_with("k", load).await.unwrap().source.is_hit() {
                    break;
                }
            }
        };
        Process::new().run(reads).await;
    };
    tokio::join!(instance(), instance());
    loads.load(SeqCst)
}

#[tokio::test]
async fn a_loader_that_blocks_past_its_lease_runs_once() {
    let redis = Server::start().await;
    let url = redis.url();
    assert_eq!(blocking_loads(move || prefixed().redis_url(&url)).await, 1);
}

#[tokio::test]
async fn a_lease_that_lapsed_before_its_holder_heard_of_it_begins_no_load() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&short_lease(), proxy.url(), &origin).await;
    let b = Instance::new(&short_lease(), redis.url(), &origin).await;
    a.get("so that Redis has the scripts").await;
    proxy.hold(Flow::Commands, "{k:k}:lock");
    let late = a.read("k");
    proxy.caught().await;
    proxy.mend();
    // As when other loaders block every thread.
    proxy.hold(Flow::Replies, "");
    eventually(|| redis.keys("*:lock").len() == 1).await;
    assert_eq!(b.served("k").await, (1, Source::Loaded));
    proxy.mend();
    assert_eq!((values([late]).await, origin.loads()), (vec![1], 2));
}

#[tokio::test]
async fn loaders_that_lose_their_leases_to_each_other_still_fill_the_key() {
    let redis = Server::start().await;
    let url = redis.url();
    // With a pool alone, nothing can renew a lease while the runtime is blocked.
    let pooled = move || prefixed().redis_pool(Config::from_url(&url).create_pool(None).unwrap());
    assert!((2..=3).contains(&blocking_loads(pooled).await));
}

#[tokio::test]
async fn a_load_whose_lease_lapsed_is_stored_unless_it_was_invalidated() {
    for is_invalidated in [false, true] {
        let (redis, origin, a, b) = pair(&preset("shield")).await;
        let slow = a.read("k");
        origin.has_begun(1).await;
        redis.lapse("k");
        if is_invalidated {
            b.put("k", 2).await.unwrap();
        }
        origin.release();
        assert_eq!(values([slow]).await, [1]);
        assert_eq!(
            b.served("k").await,
            if is_invalidated { (2, Source::Loaded) } else { (1, Source::Redis) }
        );
    }
}

#[tokio::test]
async fn a_value_that_takes_longer_to_send_than_the_lease_is_stored() {
    let redis = Server::start().await;
    let proxy = Proxy::before(&redis).await;
    let start =
        async |url| prefixed::<String>().strategy(short_lease()).redis_url(url).build().await.unwrap();
    let (a, b) = (start(proxy.url()).await, start(redis.url()).await);
    proxy.throttle(1_000_000);
    soon(a.get_with("k", || async { Ok::<_, Down>("x".repeat(1_500_000)) })).await.unwrap();
    let served = b.get_with("k", || async { Err(Down) }).await.unwrap();
    assert_eq!((served.value.len(), served.source), (1_500_000, Source::Redis));
}

#[tokio::test]
async fn by_default_readers_elsewhere_wait_for_any_load_that_keeps_its_deadline() {
    let mut strategy = Strategy::shield();
    (strategy.lease, strategy.redis_timeout) = (NEVER, NEVER);
    let (_redis, origin, a, b) = pair(&strategy).await;
    let mut reads = a.herd("k", 1).await;
    origin.has_begun(1).await;
    reads.extend(b.herd("k", 5).await);
    sleep(ms(16_000)).await;
    origin.release();
    assert_eq!((values(reads).await, origin.loads()), (vec![1; 6], 1));
}

#[tokio::test]
async fn an_invalidation_frees_a_key_from_a_load_that_hangs() {
    let mut strategy = short_lease();
    strategy.load_deadline = Some(NEVER);
    let check = async |has_redis: bool, whole_namespace: bool| {
        let (_redis, origin, mut a, mut b) = pair(&strategy).await;
        if !has_redis {
            a = Instance::built(prefixed().strategy(strategy.clone()), &origin).await;
            b = a.clone();
        }
        let mut reads = a.herd("k", 3).await;
        origin.has_begun(1).await;
        origin.stop_holding();
        origin.set("k", 2);
        if whole_namespace { b.invalidate_all().await } else { b.invalidate("k").await }.unwrap();
        reads.extend(b.herd("k", 3).await);
        assert_eq!((values(reads).await, origin.loads()), (vec![2; 6], 2));
    };
    tokio::join!(check(true, false), check(true, true), check(false, false));
}

#[tokio::test]
async fn a_storm_of_invalidations_does_not_pile_slow_loads_up() {
    let (_redis, origin, a, b) = pair(&tuned("shield", |s| (s.lease, s.lock_poll) = (ms(400), ms(20)))).await;
    let mut reads = Vec::new();
    // Loads that each got 0.8 s would be seven by the end.
    for version in 2..50 {
        reads.extend([a.read("k"), b.read("k")]);
        b.put("k", version).await.unwrap();
        sleep(ms(100)).await;
    }
    let lapsed = a.count(Event::LeaseLost) + b.count(Event::LeaseLost);
    assert!((2..=4 + lapsed).contains(&origin.peak()), "{} at once", origin.peak());
    origin.release();
    assert_eq!(values(reads).await.len(), 96);
}
