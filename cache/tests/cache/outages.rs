//! Redis hangs, refuses, or comes back empty.

use stampede_cache::{Error, Event, Source, Strategy};

use crate::support::*;

fn watchful(name: &str) -> Strategy {
    tuned(name, |s| (s.redis_timeout, s.memory_lag) = (ms(1500), ms(200)))
}

async fn proxied(strategy: &Strategy) -> (Server, Proxy, Origin, Instance) {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(strategy, proxy.url(), &origin).await;
    (redis, proxy, origin, a)
}

#[tokio::test]
async fn reads_go_on_while_redis_is_out_and_hits_resume_after() {
    for fault in [Proxy::hang, Proxy::refuse] {
        let (redis, proxy, origin, a) = proxied(&watchful("shield")).await;
        let b = Instance::new(&preset("shield"), redis.url(), &origin).await;
        a.comes_to_serve("warm", (1, Source::Memory)).await;
        fault(&proxy);
        b.put("warm", 2).await.unwrap();
        sleep(ms(200)).await;
        assert_eq!(a.served("warm").await, (1, Source::Unverified));
        assert_eq!(values(a.herd("cold", 50).await).await, [1; 50]);
        assert_eq!((a.served("cold").await, origin.loads()), ((1, Source::Unverified), 2));
        assert_eq!(a.count(Event::LockContended), 0);

        b.put("cold", 2).await.unwrap();
        proxy.mend();
        a.comes_to_serve("warm", (2, Source::Memory)).await;
        assert_eq!(a.get("cold").await, 2);
    }
}

#[tokio::test]
async fn a_redis_that_refuses_writes_is_not_taken_for_a_held_lock() {
    let faults = [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
    ];
    for (fault, mend) in faults {
        let (redis, _proxy, origin, a) = proxied(&watchful("shield")).await;
        let mutex = Instance::new(&preset("mutex"), redis.url(), &origin).await;
        redis.ask::<()>(fault);
        assert_eq!(values(a.herd("k", 50).await).await, [1; 50], "{fault}");
        sleep(ms(300)).await;
        assert_eq!((a.served("k").await, origin.loads()), ((1, Source::Unverified), 1), "{fault}");
        assert_eq!(mutex.served("k").await, (1, Source::Loaded), "{fault}");
        assert_eq!(a.count(Event::LockContended) + mutex.count(Event::LockContended), 0, "{fault}");
        redis.ask::<()>(mend);
        a.comes_to_serve("k", (1, Source::Memory)).await;
    }
}

#[tokio::test]
async fn a_full_redis_still_takes_an_invalidation() {
    let (redis, _proxy, origin, a) = proxied(&preset("shield")).await;
    let b = Instance::new(&preset("shield"), redis.url(), &origin).await;
    assert_eq!(a.get("k").await, 1);
    redis.ask::<()>("CONFIG SET maxmemory 1");
    a.put("k", 2).await.unwrap();
    assert_eq!((a.get("k").await, b.get("k").await), (2, 2));
}

#[tokio::test]
async fn a_failed_invalidation_is_an_error_binds_its_instance_and_is_sent_when_redis_returns() {
    // More keys than are remembered singly turn into a new namespace.
    for (others, whole_namespace) in [(0, false), (100_100, false), (0, true)] {
        let (redis, proxy, origin, a) = proxied(&watchful("shield")).await;
        let b = Instance::new(&preset("shield"), redis.url(), &origin).await;
        assert_eq!((a.get("k").await, b.get("k").await), (1, 1));
        proxy.refuse();
        let others = (0..others).map(async |other| a.invalidate(&other.to_string()).await.unwrap_err());
        futures_util::future::join_all(others).await;
        origin.set("k", 2);
        let failed = if whole_namespace { a.invalidate_all().await } else { a.invalidate("k").await };
        assert!(matches!(failed, Err(Error::Redis(_))));
        assert_eq!(a.get("k").await, 2);
        proxy.mend();
        let stale = async { while a.get("k").await == 2 {} };
        tokio::select! {
            () = stale => panic!("the old value came back with Redis"),
            () = async { tokio::join!(a.comes_to_serve("k", (2, Source::Memory)), b.comes_to_serve("k", (2, Source::Memory))); } => {}
        }
    }
}

#[tokio::test]
async fn a_failed_invalidation_binds_its_instance_against_a_load_under_way() {
    let (redis, proxy, origin, a) = proxied(&tuned("shield", |s| s.memory_lag = NEVER)).await;
    origin.hold();
    let slow = a.read("k");
    origin.has_begun(1).await;
    proxy.hold(Flow::Commands, "invalidated k");
    let (failed, ()) = tokio::join!(a.put("k", 2), async {
        proxy.caught().await;
        proxy.switch_to(&redis);
        proxy.mend();
    });
    assert!(matches!(failed, Err(Error::Redis(_))));
    let later = a.herd("k", 1).await;
    origin.release();
    assert_eq!((values([slow]).await, values(later).await), (vec![1], vec![2]));
}

#[tokio::test]
async fn a_value_seen_to_be_invalidated_is_not_served_in_a_later_outage() {
    let (redis, proxy, origin, a) = proxied(&watchful("shield")).await;
    let b = Instance::new(&preset("shield"), redis.url(), &origin).await;
    a.comes_to_serve("k", (1, Source::Memory)).await;
    proxy.refuse_subscribers();
    a.has_seen(Event::SubscriptionLost, 1).await;
    b.put("k", 2).await.unwrap();
    origin.fail(true);
    assert!(answers([a.read("k")]).await[0].is_err());
    proxy.refuse();
    assert!(answers([a.read("k")]).await[0].is_err());
}

#[tokio::test]
async fn a_load_begun_in_an_outage_is_not_shared_with_readers_that_come_after_it() {
    let (redis, proxy, origin, a) = proxied(&watchful("shield")).await;
    let b = Instance::new(&preset("shield"), redis.url(), &origin).await;
    proxy.refuse();
    origin.hold();
    let slow = a.read("k");
    origin.has_begun(1).await;
    origin.stop_holding();
    b.put("k", 2).await.unwrap();
    proxy.mend();
    a.comes_to_serve("other", (1, Source::Memory)).await;
    let later = a.herd("k", 1).await;
    origin.release();
    assert_eq!((values([slow]).await, values(later).await), (vec![1], vec![2]));
}

#[tokio::test]
async fn memory_is_not_served_past_the_stale_limit_in_an_outage() {
    let (_redis, proxy, origin, a) =
        proxied(&tuned("shield", |s| (s.ttl, s.stale_for) = (ms(100), ms(100)))).await;
    assert_eq!(a.get("k").await, 1);
    proxy.refuse();
    origin.fail(true);
    sleep(ms(250)).await;
    assert!(matches!(answers([a.read("k")]).await[0], Err(Error::Origin(_))));
}

#[tokio::test]
async fn a_restart_does_not_let_an_old_load_or_old_memory_through() {
    let (_redis, proxy, origin, a) = proxied(&watchful("shield")).await;
    a.comes_to_serve("in memory", (1, Source::Memory)).await;
    origin.hold();
    let slow = a.read("loading");
    origin.has_begun(2).await;
    origin.stop_holding();

    let restarted = Server::start().await;
    let b = Instance::new(&preset("shield"), restarted.url(), &origin).await;
    for key in ["in memory", "loading"] {
        b.put(key, 2).await.unwrap();
        assert_eq!(b.get(key).await, 2);
    }
    proxy.switch_to(&restarted);
    a.comes_to_serve("in memory", (2, Source::Memory)).await;
    origin.release();
    assert_eq!((values([slow]).await, a.get("loading").await, b.get("loading").await), (vec![1], 2, 2));
}

#[tokio::test]
async fn textbook_strategies_send_every_read_to_the_origin_while_redis_is_out() {
    for name in ["naive", "mutex", "swr"] {
        let (_redis, proxy, _, a) = proxied(&preset(name)).await;
        a.comes_to_serve("k", (1, Source::Redis)).await;
        proxy.refuse();
        assert_eq!([a.served("k").await, a.served("k").await], [(1, Source::Loaded); 2], "{name}");
        proxy.mend();
        a.comes_to_serve("k", (1, Source::Redis)).await;
    }
}

#[tokio::test]
async fn scripts_are_loaded_again_after_redis_forgets_them() {
    let (redis, _proxy, _, a) = proxied(&preset("shield")).await;
    a.get("k").await;
    redis.ask::<()>("SCRIPT FLUSH");
    a.put("k", 2).await.unwrap();
    assert_eq!((a.get("k").await, a.count(Event::RedisFailed)), (2, 0));
}
