//! More keys miss than can be loaded at once. The queue's own rules are tested beside it, on a simulated clock.

use futures_util::future::join_all;
use stampede_cache::{Cache, Error, Event, Source, Strategy};

use crate::support::*;

async fn capped(cap: usize) -> (Server, Origin, Instance) {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let strategy = tuned("shield", |s| (s.max_loads, s.load_deadline) = (Some(cap), Some(NEVER)));
    let a = Instance::new(&strategy, redis.url(), &origin).await;
    (redis, origin, a)
}

#[tokio::test]
async fn no_load_is_begun_for_readers_who_have_all_left() {
    let (redis, origin, a) = capped(1).await;
    let first = a.read("first");
    origin.has_begun(1).await;
    let mut left = Vec::from_iter((0..50).map(|key| a.read(&key.to_string())));
    let mut one_stays = a.herd("one stays", 2).await;
    left.extend(one_stays.pop());
    left.iter().for_each(|read| read.abort());
    futures_util::future::join_all(left).await;
    origin.release();
    assert_eq!((values([first]).await, values(one_stays).await), (vec![1], vec![1]));
    a.is_idle().await;
    assert_eq!((origin.loads(), redis.keys("*:lock").len()), (2, 0));
    assert_eq!(a.served("7").await, (1, Source::Loaded));
}

#[tokio::test]
async fn a_waiter_whose_readers_have_left_does_not_take_over_a_failed_load() {
    let (redis, origin, a) = capped(8).await;
    let b = Instance::new(&preset("shield"), redis.url(), &origin).await;
    let holder = a.read("k");
    origin.has_begun(1).await;
    let waiter = b.read("k");
    b.has_seen(Event::LockContended, 1).await;
    waiter.abort();
    origin.fail(true);
    origin.release();
    assert!(answers([holder]).await[0].is_err());
    b.is_idle().await;
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn leases_are_taken_ahead_of_turns_while_redis_is_far() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&tuned("shield", |s| s.max_loads = Some(1)), proxy.url(), &origin).await;
    a.get("scripts").await;
    proxy.delay(ms(50));
    proxy.record();
    assert_eq!(values(Vec::from_iter((0..30).map(|key| a.read(&key.to_string())))).await, [1; 30]);
    // Each lease is named once as it is taken, and once as its load is stored.
    let together = proxy.recorded(":lock").into_iter().max().unwrap();
    assert!(together > 2 && origin.peak() == 1, "{together} keys to a round trip, {} at once", origin.peak());
}

#[tokio::test]
async fn a_crowd_of_slow_keys_leaves_a_turn_to_later_ones() {
    for slow_keys in [8, 40] {
        let (redis, origin) = (Server::start().await, Origin::holding());
        let a = Instance::new(&preset("shield"), redis.url(), &origin).await;
        let slow = Vec::from_iter((0..slow_keys).map(|key| a.read(&format!("slow {key}"))));
        origin.has_begun(8).await;
        origin.stop_holding();
        for key in 0..20 {
            assert_eq!(a.served(&format!("quick {key}")).await, (1, Source::Loaded));
        }
        assert_eq!(origin.loads(), 28);
        origin.release();
        assert_eq!(values(slow).await.len(), slow_keys);
        assert!(origin.peak() < 10, "a pool of 10 keeps a connection for other queries");
    }
}

#[tokio::test]
async fn keys_that_were_slow_last_time_get_half_of_the_turns() {
    let (_redis, origin, a) = capped(4).await;
    origin.release();
    for key in 0..20 {
        a.get(&format!("quick {key}")).await;
    }
    let keys = Vec::from_iter((0..10).map(|key| format!("slow {key}")));
    for key in &keys {
        a.seed_ageing(key, 1).await;
        a.invalidate(key).await.unwrap();
    }
    origin.hold();
    let slow = Vec::from_iter(keys.iter().map(|key| a.read(key)));
    origin.has_begun(22).await;
    sleep(ms(100)).await;
    origin.stop_holding();
    assert_eq!(origin.loads(), 22);
    assert_eq!(a.served("another quick one").await, (1, Source::Loaded));
    origin.release();
    assert_eq!(values(slow).await, [1; 10]);
}

#[tokio::test]
async fn a_key_that_waits_for_a_turn_is_served_once_another_instance_has_loaded_it() {
    let (redis, origin, a) = capped(1).await;
    let b = Instance::new(&preset("shield"), redis.url(), &origin).await;
    let _slow = a.read("slow");
    origin.has_begun(1).await;
    origin.stop_holding();
    let queued = a.herd("k", 5).await;
    assert_eq!(b.served("k").await, (1, Source::Loaded));
    assert_eq!((values(queued).await, origin.loads()), (vec![1; 5], 2));
}

#[tokio::test]
async fn loads_are_refused_once_readers_are_seen_to_leave_before_their_turn() {
    let (_redis, origin, a) = capped(1).await;
    let _first = a.read("first");
    origin.has_begun(1).await;
    let (mut reads, mut key) = (Vec::new(), 0);
    soon(async {
        while a.count(Event::LoadRefused) == 0 {
            key += 1;
            let a = a.clone();
            let read = async move { a.get_with(&key.to_string(), || async { Ok::<_, Down>(1) }).await };
            reads.push(tokio::spawn(tokio::time::timeout(ms(1000), read)));
            sleep(ms(10)).await;
        }
    })
    .await;
    assert!(a.count(Event::LoadAbandoned) > 0, "nobody had left");
    let newest = a.herd("newest", 1).await;
    origin.release();
    assert_eq!(values(newest).await, [1]);
    let refusal = join_all(reads).await.into_iter().find_map(|read| read.unwrap().ok()?.err()).unwrap();
    assert_eq!(refusal.to_string(), "keys are missing faster than the origin can load them");
}

/// With default settings, and with a stated cap.
fn shields() -> [Strategy; 2] {
    [Strategy::shield(), Strategy::for_pool(10)]
}

async fn in_memory(strategy: Strategy, load_time: u64) -> (Origin, Instance) {
    let origin = Origin::default();
    origin.take(ms(load_time));
    let a = Instance::built(Cache::builder().strategy(strategy), &origin).await;
    (origin, a)
}

/// Begins so many reads of new keys at a time, so many times.
async fn waves(a: &Instance, size: usize, count: usize, apart: u64) -> Vec<u64> {
    let mut reads = Vec::new();
    for wave in 0..count {
        reads.extend((0..size).map(|key| a.read(&format!("{wave} {key}"))));
        sleep(ms(apart)).await;
    }
    values(reads).await
}

#[tokio::test]
async fn readers_who_stay_are_all_answered_however_they_come() {
    let answered = async |strategy, load_time, size, count, apart| {
        let (_, a) = in_memory(strategy, load_time).await;
        assert_eq!(waves(&a, size, count, apart).await.len(), size * count);
    };
    let both = |strategy: Strategy| async move {
        tokio::join!(answered(strategy.clone(), 100, 100, 5, 300), answered(strategy, 300, 1, 300, 20))
    };
    join_all(shields().map(both)).await;
}

#[tokio::test]
async fn a_long_batch_is_answered_whole_and_a_lone_reader_does_not_wait_for_it() {
    let check = |strategy| async move {
        let (origin, a) = in_memory(strategy, 200).await;
        let batch = Vec::from_iter((0..750).map(|key| a.read(&key.to_string())));
        origin.has_begun(40).await;
        assert_eq!(a.get("lone").await, 1);
        assert!(origin.loads() < 400, "the lone reader came after {} loads", origin.loads());
        assert_eq!(values(batch).await, [1; 750]);
    };
    join_all(shields().map(check)).await;
}

#[tokio::test]
async fn with_no_stated_cap_as_many_loads_run_as_the_origin_bears() {
    let peak = async |connections, keys| {
        let (origin, a) = in_memory(Strategy::shield(), 200).await;
        origin.limit_to(connections);
        assert_eq!(waves(&a, keys, 1, 0).await.len(), keys);
        origin.peak()
    };
    let (small, large) = tokio::join!(peak(10, 250), peak(200, 600));
    assert!(small <= 30 && large >= 30, "{small} at once on a pool of 10, and {large} on one of 200");
}

#[tokio::test]
async fn a_burst_is_served_whole_however_long_its_queue_stands() {
    let (_redis, origin, a) = capped(2).await;
    let burst = Vec::from_iter((0..300).map(|key| a.read(&key.to_string())));
    origin.has_begun(2).await;
    sleep(ms(700)).await;
    let straggler = a.herd("straggler", 1).await;
    origin.release();
    assert_eq!(values(burst.into_iter().chain(straggler)).await, [1; 301]);
}

#[tokio::test]
async fn a_loader_that_reads_two_keys_at_once_does_not_wait_for_its_own_turn() {
    let (_redis, origin, a) = capped(1).await;
    origin.release();
    origin.take(ms(20));
    let (inner, [b, c, d]) = (a.clone(), ["b", "c", "d"].map(|key| origin.load(key)));
    let outer = move || async move {
        // When the first is answered, the second has yet to ask for a turn.
        let second = async {
            let nested = inner.clone();
            let load = move || async move {
                sleep(ms(50)).await;
                nested.get_optional_with("d", || d).await.unwrap();
                c.await
            };
            inner.get_optional_with("c", load).await
        };
        let (b, c) = tokio::join!(inner.get_optional_with("b", || b), second);
        Ok::<_, Error<Down>>(*b?.value.unwrap() + *c?.value.unwrap())
    };
    assert_eq!((*soon(a.get_with("a", outer)).await.unwrap().value, origin.peak()), (2, 1));
}

#[tokio::test]
async fn a_loader_that_drops_a_read_gets_its_turn_back_before_it_goes_on() {
    let origin = Origin::holding();
    let a =
        Instance::built(Cache::builder().strategy(tuned("shield", |s| s.max_loads = Some(1))), &origin).await;
    let (inner, [b, own]) = (a.clone(), ["b", "a"].map(|key| origin.load(key)));
    let outer = move || async move {
        assert!(tokio::time::timeout(ms(50), inner.get_optional_with("b", || b)).await.is_err());
        sleep(ms(1)).await;
        own.await
    };
    let release = async {
        sleep(ms(200)).await;
        origin.release();
    };
    let (served, ()) = tokio::join!(soon(a.get_optional_with("a", outer)), release);
    assert_eq!((served.unwrap().source, origin.loads(), origin.peak()), (Source::Loaded, 2, 1));
}

#[tokio::test]
async fn an_inline_refresh_is_early_under_the_fence_too() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let strategy: Strategy = tuned("xfetch-inline", |s| s.fence = true);
    let a = Instance::new(&strategy, redis.url(), &origin).await;
    a.seed_ageing("k", 7).await;
    assert_eq!(a.served("k").await, (1, Source::Loaded));
}

#[tokio::test]
async fn with_no_stated_cap_hung_loads_do_not_keep_other_keys_out() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let strategy = tuned("shield", |s| (s.queue_wait, s.load_deadline) = (ms(50), Some(NEVER)));
    let (a, hung) = (Instance::new(&strategy, redis.url(), &origin).await, Origin::holding());
    let mut reads = Vec::new();
    for key in 0..24 {
        let (cache, load) = (a.clone(), hung.load("any"));
        reads.push(tokio::spawn(
            async move { cache.get_optional_with(&format!("hung {key}"), || load).await },
        ));
        hung.has_begun(key + 1).await;
        assert_eq!(a.served(&key.to_string()).await, (1, Source::Loaded));
    }
}
