//! Readers of one key share a load, whatever becomes of any one of them.

use std::sync::Arc;

use futures_util::future::join_all;
use stampede_cache::{Error, Event, Source};

use crate::support::*;

const COALESCING: [&str; 2] = ["singleflight", "shield"];

async fn alone(name: &str) -> (Server, Origin, Instance) {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let a = Instance::new(&preset(name), redis.url(), &origin).await;
    (redis, origin, a)
}

#[tokio::test]
async fn a_cancelled_leader_leaves_its_load_to_the_waiters() {
    for name in COALESCING {
        let (_redis, origin, a) = alone(name).await;
        let leader = a.read("k");
        origin.has_begun(1).await;
        let herd = a.herd("k", 50).await;
        leader.abort();
        assert!(leader.await.unwrap_err().is_cancelled());
        origin.release();
        assert_eq!(values(herd).await, [1; 50], "{name}");
        assert_eq!((a.get("k").await, origin.loads()), (1, 1), "{name}");
    }
}

#[tokio::test]
async fn a_loader_that_panics_fails_its_waiters_and_not_the_next_read() {
    for name in COALESCING {
        let (_redis, origin, a) = alone(name).await;
        let (cache, load) = (a.clone(), origin.load("k"));
        let panics = || async { load.await.map(|_| -> u64 { panic!("as the test intends") }) };
        let leader = tokio::spawn(async move { cache.get_with("k", panics).await });
        origin.has_begun(1).await;
        let herd = a.herd("k", 50).await;
        origin.release();
        assert!(matches!(soon(leader).await.unwrap(), Err(Error::Panicked)), "{name}");
        assert!(answers(herd).await.iter().all(|answer| matches!(answer, Err(Error::Panicked))), "{name}");
        assert_eq!(a.served("k").await, (1, Source::Loaded), "{name}");
    }
}

#[tokio::test]
async fn a_cancelled_waiter_does_not_begin_a_second_load() {
    for name in COALESCING {
        let (_redis, origin, a) = alone(name).await;
        let mut herd = a.herd("k", 2).await;
        origin.has_begun(1).await;
        herd.pop().unwrap().abort();
        herd.extend(a.herd("k", 20).await);
        origin.release();
        assert_eq!((values(herd).await, origin.loads()), (vec![1; 21], 1), "{name}");
        assert_eq!((a.count(Event::Served(Source::Loaded)), a.count(Event::Served(Source::Shared))), (1, 20));
    }
}

#[tokio::test]
async fn a_failed_load_gives_everyone_its_error_and_is_not_cached() {
    for name in COALESCING {
        let (_redis, origin, a) = alone(name).await;
        let herd = a.herd("k", 50).await;
        origin.fail(true);
        origin.release();
        for answer in answers(herd).await {
            assert!(matches!(&answer, Err(Error::Origin(error)) if **error == Down), "{name}: {answer:?}");
        }
        assert_eq!(origin.loads(), 1, "{name}");
        origin.fail(false);
        assert_eq!((a.served("k").await, origin.loads()), ((1, Source::Loaded), 2), "{name}");
    }
}

#[tokio::test]
async fn a_reader_that_paused_after_its_miss_looks_again_under_the_lock() {
    for name in ["mutex", "shield"] {
        let (redis, origin, a) = alone(name).await;
        origin.release();
        let proxy = Proxy::before(&redis).await;
        let b = Instance::new(&preset(name), proxy.url(), &origin).await;
        proxy.hold(Flow::Commands, ":lock");
        let paused = b.read("k");
        proxy.caught().await;
        assert_eq!((a.get("k").await, redis.holder("k")), (1, None), "{name}");
        proxy.mend();
        assert_eq!((values([paused]).await, origin.loads()), (vec![1], 1), "{name}");
    }
}

#[tokio::test]
async fn loaders_that_read_other_keys_finish_under_any_cap() {
    for cap in [1, 8] {
        let (redis, origin) = (Server::start().await, Origin::default());
        let a = Instance::new(&tuned("shield", |s| s.max_loads = Some(cap)), redis.url(), &origin).await;
        let reads = (0..200).map(|index| {
            let (a, inner, load) = (a.clone(), a.clone(), origin.load("inner"));
            let outer = move || async move {
                let served = inner.get_optional_with(&format!("inner {}", index % 50), || load).await?;
                Ok::<_, Error<Down>>(*served.value.unwrap() + index)
            };
            async move { *a.get_with(&format!("outer {index}"), outer).await.unwrap().value }
        });
        assert_eq!(soon(join_all(reads)).await, Vec::from_iter(1..=200));
        assert_eq!(origin.loads(), 50);
    }
}

#[tokio::test]
async fn a_loader_that_reads_its_own_key_gets_an_error() {
    let (_redis, origin, a) = alone("shield").await;
    let (inner, load) = (a.clone(), origin.load("k"));
    let own = || async move { inner.get_optional_with("k", || load).await.map(|_| 0) };
    let error = soon(a.get_with("k", own)).await.unwrap_err();
    assert!(matches!(&error, Error::Origin(inner) if matches!(**inner, Error::Recursive)), "{error:?}");
    assert_eq!(origin.loads(), 0);
}

#[tokio::test]
async fn loads_of_different_keys_keep_to_the_cap() {
    for cap in [1, 8, 20] {
        let (redis, origin) = (Server::start().await, Origin::holding());
        let a = Instance::new(&tuned("shield", |s| s.max_loads = Some(cap)), redis.url(), &origin).await;
        let reads: Vec<_> = (0..100).map(|key| a.read(&key.to_string())).collect();
        origin.has_begun(cap - cap / 9).await;
        sleep(ms(200)).await;
        origin.take(ms(5));
        origin.release();
        assert_eq!((values(reads).await, origin.loads()), (vec![1; 100], 100));
        assert!((cap - cap / 9..=cap).contains(&origin.peak()), "{} at once, under {cap}", origin.peak());
    }
}

#[tokio::test]
async fn ten_thousand_keys_of_mixed_fate_leave_nothing_behind() {
    for name in COALESCING {
        let (redis, _, a) = alone(name).await;
        // Every loader holds a clone, so the count shows any that is still kept.
        let witness = Arc::new(());
        for batch in 0..50 {
            let reads = (batch * 200..(batch + 1) * 200).map(|index| {
                let (a, witness, (begun, has_begun)) =
                    (a.clone(), witness.clone(), tokio::sync::oneshot::channel());
                let load = move || async move {
                    let (_witness, _) = (witness, begun.send(()));
                    tokio::task::yield_now().await;
                    if index % 3 == 0 { Err(Down) } else { Ok(index) }
                };
                async move {
                    let key = index.to_string();
                    tokio::select! {
                        answer = a.get_with(&key, load) => assert_eq!(answer.is_ok(), index % 3 != 0),
                        _ = has_begun, if index % 4 == 0 => {}
                    }
                }
            });
            soon(join_all(reads)).await;
        }
        a.is_idle().await;
        assert_eq!((a.count(Event::LoadStarted), Arc::strong_count(&witness)), (10_000, 1), "{name}");
        assert_eq!(redis.keys("*:lock"), [""; 0], "{name}");
        let counts: String = redis.ask::<redis::InfoDict>("INFO keyspace").get("db0").unwrap();
        let count = |index: usize| counts.split([',', '=']).nth(index).unwrap().parse::<u64>().unwrap();
        let lasting = redis.keys("*:namespace").len() + redis.keys("*:servers").len();
        assert_eq!(count(1) - count(3), lasting as u64, "{name}: no key of an entry lacks an expiry");
    }
}
