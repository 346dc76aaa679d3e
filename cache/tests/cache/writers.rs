//! A process dies in the middle of a write.

use stampede_cache::{Source, Strategy};

use crate::support::*;

const LEASE: u64 = 500;

fn strategy(name: &str) -> Strategy {
    tuned(name, |s| (s.lease, s.memory_lag) = (ms(LEASE), ms(LEASE)))
}

/// Begins a write of `k` that never ends. Dropping the process kills it.
async fn writing(name: &str, redis: &Server, origin: &Origin) -> Process {
    writing_after(name, redis.url(), origin, || ()).await
}

async fn writing_after(name: &str, url: String, origin: &Origin, fault: impl FnOnce()) -> Process {
    let (process, strategy, origin) = (Process::new(), strategy(name), origin.clone());
    let a = process.run(async move { Instance::new(&strategy, url, &origin).await }).await;
    fault();
    let begin = async move {
        let (begun, has_begun) = tokio::sync::oneshot::channel();
        let commit = || async move {
            begun.send(()).unwrap();
            std::future::pending::<Result<(), Down>>().await
        };
        tokio::spawn(async move { a.write("k", Some(2), commit).await });
        has_begun.await.unwrap();
    };
    process.run(begin).await;
    process
}

/// The lease runs from when Redis takes the last renewal, which a busy Redis may do after the kill.
async fn kill_and_outwait(writer: Process, redis: &Server) {
    drop(writer);
    redis.ask::<()>("PING");
    sleep(ms(LEASE + 100)).await;
}

#[tokio::test]
async fn a_writer_that_dies_after_its_commit_leaves_the_old_value_for_one_lease() {
    for (name, is_cached) in [("shield", true), ("shield", false), ("write-through", true)] {
        let (redis, origin) = (Server::start().await, Origin::default());
        let b = Instance::new(&strategy(name), redis.url(), &origin).await;
        if is_cached {
            b.get("k").await;
        }
        let writer = writing(name, &redis, &origin).await;
        for _ in 0..10 {
            assert_eq!(b.get("k").await, 1);
            sleep(ms(LEASE / 5)).await;
        }
        origin.set("k", 2);
        kill_and_outwait(writer, &redis).await;
        assert_eq!(b.get("k").await, 2, "{name}, {is_cached}");
    }
}

#[tokio::test]
async fn an_outage_does_not_bring_back_the_value_that_a_dead_writer_replaced() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let b = Instance::new(&strategy("shield"), proxy.url(), &origin).await;
    b.get("k").await;
    let writer = writing("shield", &redis, &origin).await;
    sleep(ms(LEASE)).await;
    b.comes_to_serve("k", (1, Source::Memory)).await;
    origin.set("k", 2);
    kill_and_outwait(writer, &redis).await;
    sleep(ms(3 * LEASE)).await;
    proxy.refuse();
    assert_eq!(b.get("k").await, 2);
}

#[tokio::test]
async fn a_writer_that_dies_while_redis_is_full_leaves_no_old_value() {
    let (redis, origin) = (Server::start().await, Origin::default());
    Instance::new(&strategy("shield"), redis.url(), &origin).await.get("k").await;
    redis.ask::<()>("CONFIG SET maxmemory 1");
    let writer = writing("shield", &redis, &origin).await;
    origin.set("k", 2);
    drop(writer);
    redis.ask::<()>("CONFIG SET maxmemory 0");
    assert_eq!(Instance::new(&strategy("shield"), redis.url(), &origin).await.get("k").await, 2);
}

#[tokio::test]
async fn a_write_that_began_while_redis_was_out_is_marked_when_it_returns() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let (b, proxy) =
        (Instance::new(&strategy("shield"), redis.url(), &origin).await, Proxy::before(&redis).await);
    b.get("k").await;
    let writer = writing_after("shield", proxy.url(), &origin, || proxy.refuse()).await;
    proxy.mend();
    eventually(|| redis.ask::<usize>("HSTRLEN stampede:{k:k} writers") > 0).await;
    origin.set("k", 2);
    kill_and_outwait(writer, &redis).await;
    assert_eq!(b.get("k").await, 2);
}

#[tokio::test]
async fn a_shutdown_waits_for_redis_to_take_a_pending_invalidation() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&strategy("shield"), proxy.url(), &origin).await;
    a.get("k").await;
    proxy.refuse();
    a.put("k", 2).await.unwrap_err();
    tokio::join!(a.shutdown(), async {
        sleep(ms(300)).await;
        proxy.mend();
    });
    assert_eq!(Instance::new(&strategy("shield"), redis.url(), &origin).await.get("k").await, 2);
}

#[tokio::test]
async fn a_commit_that_outlives_its_process_is_seen_too() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let b = Instance::new(&tuned("shield", |s| (s.ttl, s.memory_ttl) = (NEVER, NEVER)), redis.url(), &origin)
        .await;
    drop(writing("shield", &redis, &origin).await);
    sleep(ms(2 * LEASE)).await;
    assert_eq!(b.get("k").await, 1);
    origin.set("k", 2);
    soon(async {
        while b.get("k").await != 2 {
            sleep(ms(20)).await
        }
    })
    .await;
}

#[tokio::test]
async fn a_write_that_ends_leaves_no_mark_and_keeps_that_of_another() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let b = Instance::new(&strategy("shield"), redis.url(), &origin).await;
    b.put("k", 2).await.unwrap();
    assert_eq!(b.served("k").await, (2, Source::Loaded));
    sleep(ms(2 * LEASE)).await;
    assert!(b.served("k").await.1.is_hit());

    let writer = writing("shield", &redis, &origin).await;
    b.put("k", 3).await.unwrap();
    assert_eq!(b.get("k").await, 3);
    origin.set("k", 4);
    kill_and_outwait(writer, &redis).await;
    assert_eq!(b.get("k").await, 4);
}
