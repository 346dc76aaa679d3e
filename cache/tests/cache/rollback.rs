//! Redis goes back in time: it restarts from a snapshot, or a replica that was behind takes over.

use stampede_cache::{Event, Source, Strategy};

use crate::support::*;

/// What the manual grants, which does not include `INFO`.
const LOCKED_DOWN: &str = "~stampede:* &stampede:events* +@all -@admin -@dangerous";

fn watchful(name: &str) -> Strategy {
    tuned(name, |s| (s.memory_lag, s.refresh_wait) = (ms(600), ms(0)))
}

fn with_login(url: String, login: &str) -> String {
    url.replace("//", &format!("//{login}"))
}

#[tokio::test]
async fn a_snapshot_brings_no_invalidated_value_back_though_no_instance_remembers() {
    for (name, rules) in [("shield", "~* &* +@all"), ("shield", LOCKED_DOWN), ("write-through", LOCKED_DOWN)]
    {
        let (redis, origin) = (Server::local("--port {port}", "").await, Origin::default());
        let start = async |redis: &Server| {
            Instance::new(&preset(name), with_login(redis.url(), redis.user(rules)), &origin).await
        };
        let a = start(&redis).await;
        assert_eq!(a.get("k").await, 1);
        assert_eq!(
            start(&redis).await.served("k").await,
            (1, Source::Redis),
            "a new instance empties nothing"
        );
        let snapshot = redis.snapshot();
        a.put("k", 2).await.unwrap();
        a.shutdown().await;

        let restarted = snapshot.start().await;
        assert_eq!(start(&restarted).await.served("k").await, (2, Source::Loaded), "{name}, {rules}");
        assert_eq!(start(&restarted).await.served("k").await, (2, Source::Redis), "{name}, {rules}");
    }
}

#[tokio::test]
async fn after_a_snapshot_memory_answers_while_each_key_is_loaded_once() {
    let (redis, origin) = (Server::local("--port {port}", "").await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&watchful("shield"), proxy.url(), &origin).await;
    let b = Instance::new(&watchful("shield"), proxy.url(), &origin).await;
    a.get("k").await;
    let snapshot = redis.snapshot();
    Instance::new(&preset("shield"), redis.url(), &origin).await.put("k", 2).await.unwrap();
    // A late message would drop the new value from memory.
    sleep(ms(600)).await;
    for instance in [&a, &b] {
        instance.comes_to_serve("k", (2, Source::Memory)).await;
    }

    let restarted = snapshot.start().await;
    proxy.switch_to(&restarted);
    for (instance, key) in [(&a, "a is back"), (&b, "b is back")] {
        instance.has_seen(Event::RedisFailed, 1).await;
        instance.comes_to_serve(key, (1, Source::Memory)).await;
    }
    sleep(ms(700)).await;
    origin.hold();
    let loads = origin.loads();
    let mut herd = a.herd("k", 50).await;
    herd.extend(b.herd("k", 50).await);
    assert_eq!(values(herd).await, [2; 100]);
    origin.release();
    for instance in [&a, &b] {
        instance.comes_to_serve("k", (2, Source::Memory)).await;
    }
    assert_eq!(origin.loads(), loads + 1);
}

#[tokio::test]
async fn a_primary_that_has_been_a_replica_meanwhile_is_not_believed() {
    let (redis, origin) = (Server::local("--port {port}", "").await, Origin::default());
    let a = Instance::new(&preset("shield"), redis.url(), &origin).await;
    a.get("k").await;
    let behind = redis.snapshot().start().await;
    a.put("k", 2).await.unwrap();
    a.shutdown().await;
    redis.replicate(&behind).await;
    redis.ask::<()>("REPLICAOF NO ONE");
    assert_eq!(Instance::new(&preset("shield"), redis.url(), &origin).await.get("k").await, 2);
}

#[tokio::test]
async fn a_lost_connection_to_the_same_server_costs_no_load() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a =
        Instance::new(&watchful("shield"), with_login(proxy.url(), redis.user(LOCKED_DOWN)), &origin).await;
    a.get("k").await;
    proxy.switch_to(&redis);
    a.has_seen(Event::RedisFailed, 1).await;
    a.comes_to_serve("k", (1, Source::Memory)).await;
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn an_old_primary_that_stays_up_is_left_once_its_address_has_moved() {
    let (old, origin) = (Server::local("--port {port}", "").await, Origin::default());
    let proxy = Proxy::before(&old).await;
    let a = Instance::new(&watchful("shield"), proxy.url(), &origin).await;
    a.get("k").await;
    let new = old.snapshot().start().await;
    proxy.move_to(&new);
    Instance::new(&preset("shield"), proxy.url(), &origin).await.put("k", 2).await.unwrap();
    a.comes_to_serve("k", (2, Source::Memory)).await;
}
