//! Large values and floods of invalidations are no outage, and memory frees what it cannot serve.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use stampede_cache::{Cache, Event, Source};

use crate::support::*;

#[tokio::test]
async fn replies_that_take_longer_than_the_timeout_are_no_outage() {
    let redis = Server::start().await;
    let (proxy, failures) = (Proxy::before(&redis).await, Arc::new(AtomicUsize::new(0)));
    let (strategy, counted) = (tuned("shield", |s| s.redis_timeout = ms(1000)), failures.clone());
    let writer = prefixed().strategy(preset("shield")).redis_url(redis.url()).build().await.unwrap();
    let reader = prefixed::<String>().strategy(strategy).redis_url(proxy.url());
    let reader =
        reader.on_event(move |event, _| _ = counted.fetch_add((event == Event::RedisFailed).into(), SeqCst));
    let reader = reader.build().await.unwrap();
    for (key, size) in [("a", 2 << 20), ("b", 2 << 20), ("small", 1)] {
        writer.get_with(key, move || async move { Ok::<_, Down>("x".repeat(size)) }).await.unwrap();
    }
    // 64 kB at a time, so over 1.5 s in all.
    proxy.delay(ms(25));
    let read =
        async |key| reader.get_with(key, || async { Err(Down) }).await.map(|served| served.source).ok();
    let later = async {
        sleep(ms(100)).await;
        read("small").await
    };
    let sources = soon(async { tokio::join!(read("a"), read("b"), later) }).await;
    assert_eq!((<[_; 3]>::from(sources), failures.load(SeqCst)), ([Some(Source::Redis); 3], 0));
}

#[tokio::test]
async fn a_connection_that_is_dead_is_not_taken_for_a_busy_one() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    // A large reply would get ten times as long, which counts as hanging.
    let strategy = tuned("shield", |s| (s.redis_timeout, s.memory_lag) = (ms(5000), ms(300)));
    let a = Instance::new(&strategy, proxy.url(), &origin).await;
    proxy.hang_open_connections();
    assert_eq!(a.served("k").await, (1, Source::Loaded));
    a.comes_to_serve("k", (1, Source::Memory)).await;
}

#[tokio::test]
async fn a_flood_of_invalidations_is_confirmed_and_spares_other_keys() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = Instance::new(&tuned("shield", |s| s.redis_timeout = ms(500)), redis.url(), &origin).await;
    a.get("kept").await;
    let flood = (0..100_000).map(|key| {
        let a = a.clone();
        tokio::spawn(async move { a.invalidate(&key.to_string()).await.is_ok() })
    });
    let confirmed = soon(join_all(flood)).await.into_iter().filter(|done| matches!(done, Ok(true))).count();
    assert_eq!((confirmed, a.count(Event::RedisFailed)), (100_000, 0));
    assert_eq!((a.get("kept").await, origin.loads()), (1, 1));
}

#[tokio::test]
async fn pending_invalidations_go_many_to_a_round_trip() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&tuned("shield", |s| s.memory_lag = ms(300)), proxy.url(), &origin).await;
    // This loads the scripts. Its own message may come late, and would then keep its key out of memory.
    a.put("another", 1).await.unwrap();
    a.get("kept").await;
    proxy.refuse();
    for key in 0..900 {
        a.invalidate(&key.to_string()).await.unwrap_err();
    }
    proxy.record();
    proxy.mend();
    a.comes_to_serve("kept", (1, Source::Memory)).await;
    let writes = proxy.recorded("invalidated ");
    assert!(writes.iter().sum::<usize>() > 850 && writes.len() < 200, "{writes:?}");
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn expired_and_invalidated_entries_are_freed_without_being_read() {
    for expires in [true, false] {
        let strategy =
            tuned("shield", |s| (s.ttl, s.stale_for) = (if expires { ms(50) } else { NEVER }, ms(50)));
        let a = Instance::built(Cache::builder().strategy(strategy), &Origin::default()).await;
        let mut held = Vec::new();
        for key in 0..2000 {
            held.push(Arc::downgrade(&a.read(&key.to_string()).await.unwrap().unwrap().value.unwrap()));
        }
        if !expires {
            a.invalidate_all().await.unwrap();
        }
        eventually(|| held.iter().all(|value| value.strong_count() == 0)).await;
    }
}

#[tokio::test]
async fn memory_has_a_bound_in_bytes_by_default() {
    let cache = Cache::builder().build().await.unwrap();
    let mut held = Vec::new();
    for key in 0..100 {
        let served = cache.get_with(&key.to_string(), || async { Ok::<_, Down>("x".repeat(1 << 20)) }).await;
        held.push(Arc::downgrade(&served.unwrap().value));
    }
    assert_eq!(held.iter().filter(|value| value.strong_count() > 0).count(), 63);
}

#[tokio::test]
async fn keys_that_were_popular_once_do_not_keep_new_ones_out_of_memory() {
    let origin = Origin::default();
    let a =
        Instance::built(Cache::builder().strategy(tuned("shield", |s| s.memory_capacity = 1000)), &origin)
            .await;
    for (name, rounds) in [("old", 12), ("new", 5)] {
        for key in (0..rounds).flat_map(|_| 0..1000) {
            a.get(&format!("{name} {key}")).await;
        }
        a.invalidate_all().await.unwrap();
    }
    assert_eq!(origin.loads(), 2000);
}

#[tokio::test]
async fn invalidations_of_other_keys_do_not_discard_a_load() {
    let origin = Origin::holding();
    let a = Instance::built(Cache::builder().strategy(preset("shield")), &origin).await;
    let reads = Vec::from_iter((0..8).map(|key| a.read(&format!("loading {key}"))));
    origin.has_begun(8).await;
    for other in 0..50_000 {
        a.invalidate(&other.to_string()).await.unwrap();
    }
    origin.release();
    assert_eq!((values(reads).await, a.count(Event::FillFenced)), (vec![1; 8], 0));
    assert_eq!(a.served("loading 0").await, (1, Source::Memory));
}
