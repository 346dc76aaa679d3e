//! A load that began before a write must not undo it. The textbook strategies let it.

use futures_util::future::join_all;
use stampede_cache::{Error, Event, Source, Strategy};
use tokio::sync::oneshot;

use crate::support::*;

async fn pair(strategy: &Strategy) -> (Server, Origin, Instance, Instance) {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let a = Instance::new(strategy, redis.url(), &origin).await;
    let b = Instance::new(strategy, redis.url(), &origin).await;
    (redis, origin, a, b)
}

/// With A's load of version 1 held: writes version 2 on B, begins a read on each, and lets A go on.
async fn overtake(origin: &Origin, a: &Instance, b: &Instance) -> Vec<u64> {
    origin.has_begun(1).await;
    origin.stop_holding();
    b.put("k", 2).await.unwrap();
    let mut reads = b.herd("k", 1).await;
    reads.extend(a.herd("k", 1).await);
    origin.release();
    values(reads).await
}

#[tokio::test]
async fn a_slow_fill_does_not_undo_a_write() {
    let (_redis, origin, a, b) = pair(&preset("shield")).await;
    let slow = a.read("k");
    assert_eq!(overtake(&origin, &a, &b).await, [2, 2]);
    assert_eq!(values([slow]).await, [1]);
    assert_eq!((a.get("k").await, b.get("k").await, origin.loads(), origin.peak()), (2, 2, 2, 1));
}

#[tokio::test]
async fn a_slow_refresh_does_not_undo_a_write() {
    let (_redis, origin, a, b) = pair(&preset("shield")).await;
    a.seed_ageing("k", 1).await;
    assert_eq!(a.get("k").await, 1);
    // A may go on serving its memory until it hears of the write.
    assert_eq!(overtake(&origin, &a, &b).await[0], 2);
    a.has_seen(Event::FillFenced, 1).await;
    a.comes_to_serve("k", (2, Source::Memory)).await;
    assert_eq!((b.get("k").await, origin.loads(), origin.peak()), (2, 2, 1));
}

#[tokio::test]
async fn a_slow_warmer_does_not_undo_a_write() {
    let (_redis, origin, a, b) = pair(&preset("shield")).await;
    let _warmer = a.warm("k");
    assert_eq!(overtake(&origin, &a, &b).await, [2, 2]);
    assert_eq!((a.get("k").await, b.get("k").await, a.count(Event::FillFenced)), (2, 2, 1));
}

#[tokio::test]
async fn a_textbook_warmer_undoes_a_write() {
    let (_redis, origin, a, b) = pair(&preset("prewarm")).await;
    let _warmer = a.warm("k");
    origin.has_begun(1).await;
    b.put("k", 2).await.unwrap();
    origin.release();
    a.has_seen(Event::Warmed, 1).await;
    assert_eq!((b.get("k").await, origin.row("k")), (1, Some(2)));
}

#[tokio::test]
async fn a_slow_fill_does_not_outlive_a_new_namespace() {
    let (_redis, origin, a, _) = pair(&preset("shield")).await;
    let slow = a.read("k");
    origin.has_begun(1).await;
    origin.set("k", 2);
    a.invalidate_all().await.unwrap();
    let later = a.herd("k", 1).await;
    origin.release();
    assert_eq!((values([slow]).await, values(later).await, a.get("k").await), (vec![1], vec![2], 2));
}

#[tokio::test]
async fn a_slow_fill_does_not_pass_the_fence_after_an_eviction() {
    for name in ["shield", "write-through"] {
        let (redis, origin, a, b) = pair(&preset(name)).await;
        let slow = a.read("k");
        origin.has_begun(1).await;
        origin.set("k", 2);
        b.invalidate("k").await.unwrap();
        redis.ask::<()>("DEL stampede:{k:k}");
        let later = b.herd("k", 1).await;
        origin.release_oldest();
        assert_eq!((values([slow]).await, a.count(Event::FillFenced)), (vec![1], 1), "{name}");
        origin.release();
        assert_eq!((values(later).await, a.get("k").await), (vec![2], 2), "{name}");
    }
}

#[tokio::test]
async fn writers_that_reach_the_origin_and_the_cache_in_opposite_orders_end_on_the_origins_value() {
    for name in ["write-through", "shield"] {
        let (_redis, origin, a, b) = pair(&preset(name)).await;
        origin.release();
        let ((go_on, held), shared, writer) = (oneshot::channel::<()>(), origin.clone(), a.clone());
        let commit = || async move {
            shared.set("k", 2);
            held.await
        };
        let first = tokio::spawn(async move { writer.write("k", Some(2), commit).await });
        eventually(|| origin.row("k") == Some(2)).await;
        b.put("k", 3).await.unwrap();
        go_on.send(()).unwrap();
        soon(first).await.unwrap().unwrap();
        assert_eq!((a.get("k").await, b.get("k").await), (3, 3), "{name}");
    }
}

#[tokio::test]
async fn a_commit_that_fails_still_invalidates() {
    for name in ["write-through", "shield"] {
        let (_redis, origin, a, _) = pair(&preset(name)).await;
        origin.release();
        assert_eq!(a.get("k").await, 1);
        origin.set("k", 2);
        assert!(matches!(a.write("k", Some(3), || async { Err(Down) }).await, Err(Error::Origin(_))));
        assert_eq!(a.get("k").await, 2, "{name}");
    }
}

#[tokio::test]
async fn a_write_invalidates_even_if_its_caller_leaves_and_the_cache_is_closed() {
    for shuts_down in [true, false] {
        let (_redis, origin, a, b) = pair(&preset("shield")).await;
        origin.release();
        assert_eq!(b.get("k").await, 1);
        let (shared, writer) = (origin.clone(), a.clone());
        let commit = || async move {
            shared.set("k", 2);
            sleep(ms(200)).await;
            Ok::<_, Down>(())
        };
        let write = tokio::spawn(async move { writer.write("k", Some(2), commit).await });
        eventually(|| origin.row("k") == Some(2)).await;
        write.abort();
        if shuts_down {
            a.shutdown().await;
            assert!(matches!(a.put("k", 3).await, Err(Error::Closed)));
        }
        drop(a);
        b.comes_to_serve("k", (2, Source::Memory)).await;
    }
}

#[tokio::test]
async fn a_storm_of_invalidations_runs_one_load_at_a_time_and_answers_everyone() {
    let (_redis, origin, a, b) = pair(&preset("shield")).await;
    origin.release();
    origin.take(ms(300));
    let storm = async {
        for version in 2.. {
            b.put("k", version).await.unwrap();
            sleep(ms(50)).await;
        }
    };
    let readers = (0..40).map(|index| {
        let (instance, origin) = (if index % 2 == 0 { &a } else { &b }, &origin);
        async move {
            sleep(ms(index * 40)).await;
            // The latest invalidation may still be on its way, and only binds its own instance at once.
            let acknowledged = origin.row("k").unwrap() - 1;
            let version = instance.get("k").await;
            assert!(version >= acknowledged || index % 2 == 0);
        }
    });
    tokio::select! {
        () = storm => unreachable!(),
        _ = join_all(readers) => assert_eq!(origin.peak(), 1),
    }
}
