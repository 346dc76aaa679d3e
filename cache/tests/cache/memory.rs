//! Process memory over Redis, and memory alone.

use stampede_cache::{Cache, Event, Seed, Source, Strategy};

use crate::support::*;

const TIERED: [&str; 2] = ["tiered", "shield"];

/// B reaches Redis through the proxy.
async fn pair(strategy: &Strategy) -> (Server, Proxy, Origin, Instance, Instance) {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(strategy, redis.url(), &origin).await;
    let b = Instance::new(strategy, proxy.url(), &origin).await;
    (redis, proxy, origin, a, b)
}

#[tokio::test]
async fn what_was_written_while_the_subscription_was_cut_is_served_after_it() {
    for name in TIERED {
        let (redis, proxy, _, a, b) = pair(&tuned(name, |s| (s.ttl, s.memory_ttl) = (NEVER, NEVER))).await;
        for key in ["read meanwhile", "read after"] {
            b.comes_to_serve(key, (1, Source::Memory)).await;
        }
        proxy.refuse_subscribers();
        b.has_seen(Event::SubscriptionLost, 1).await;
        assert_eq!(b.served("read meanwhile").await, (1, Source::Redis), "{name}");
        for key in ["read meanwhile", "read after"] {
            a.put(key, 2).await.unwrap();
        }
        assert_eq!(b.get("read meanwhile").await, 2, "{name}");
        proxy.mend();
        b.comes_to_serve("read meanwhile", (2, Source::Memory)).await;
        assert_eq!(b.get("read after").await, 2, "{name}");
        a.put("read after", 3).await.unwrap();
        b.comes_to_serve("read after", (3, Source::Memory)).await;
        assert_eq!(redis.ask::<(String, u32)>("PUBSUB NUMSUB stampede:events").1, 2, "{name}");
    }
}

#[tokio::test]
async fn a_subscription_that_hangs_is_not_trusted_past_the_lag() {
    for name in TIERED {
        let (_redis, proxy, _, a, b) = pair(&tuned(name, |s| s.memory_lag = ms(300))).await;
        b.comes_to_serve("k", (1, Source::Memory)).await;
        proxy.hold(Flow::Messages, "");
        a.put("k", 2).await.unwrap();
        sleep(ms(300)).await;
        assert_eq!(
            [b.served("k").await, b.served("k").await],
            [(2, Source::Loaded), (2, Source::Redis)],
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_subscription_that_misses_its_heartbeat_is_replaced() {
    let (_redis, proxy, _, _, b) =
        pair(&tuned("shield", |s| (s.memory_lag, s.redis_timeout) = (ms(300), ms(1500)))).await;
    proxy.hold(Flow::Messages, "heartbeat");
    b.has_seen(Event::SubscriptionLost, 1).await;
    proxy.mend();
    b.comes_to_serve("k", (1, Source::Memory)).await;
}

#[tokio::test]
async fn an_instance_that_hears_its_own_heartbeat_sends_no_ping() {
    let (_redis, proxy, _, _, b) = pair(&tuned("shield", |s| s.memory_lag = ms(300))).await;
    proxy.record();
    eventually(|| proxy.recorded("heartbeat").len() >= 3).await;
    assert_eq!(proxy.recorded("PING\r\n").len(), 0);
    b.comes_to_serve("k", (1, Source::Memory)).await;
}

#[tokio::test]
async fn an_invalidation_that_overtakes_a_reply_keeps_it_out_of_memory() {
    for name in TIERED {
        let (_redis, proxy, _, a, b) = pair(&preset(name)).await;
        assert_eq!(a.get("k").await, 1);
        b.comes_to_serve("marker", (1, Source::Memory)).await;
        proxy.hold(Flow::Replies, "\"format\"");
        let overtaken = b.read("k");
        proxy.caught().await;
        a.put("k", 2).await.unwrap();
        a.invalidate("marker").await.unwrap();
        // Messages come in order, so B has heard the first once its memory no longer answers for the second.
        soon(async { while tokio::time::timeout(ms(200), b.read("marker")).await.is_ok() {} }).await;
        proxy.mend();
        assert_eq!((values([overtaken]).await, b.get("k").await), (vec![1], 2), "{name}");
    }
}

#[tokio::test]
async fn memory_never_outlives_redis() {
    for name in TIERED {
        let (_redis, _proxy, origin, a, b) = pair(&tuned(name, |s| s.stale_for = ms(0))).await;
        let mut seed = Seed::default();
        seed.fresh_for = Some(ms(2000));
        a.seed("k", 7, seed).await.unwrap();
        let expired = sleep(ms(2200));
        sleep(ms(600)).await;
        assert_eq!(
            [b.served("k").await, b.served("k").await],
            [(7, Source::Redis), (7, Source::Memory)],
            "{name}"
        );
        expired.await;
        assert_eq!((b.served("k").await, origin.loads()), ((1, Source::Loaded), 1), "{name}");
    }
}

#[tokio::test]
async fn four_instances_with_one_ageing_entry_refresh_it_once() {
    let (redis, origin) = (Server::start().await, Origin::holding());
    origin.set("k", 2);
    Instance::new(&preset("shield"), redis.url(), &origin).await.seed_expired("k", 1).await;
    let mut fleet = Vec::new();
    for _ in 0..4 {
        let instance = Instance::new(&preset("shield"), redis.url(), &origin).await;
        // A refresh that fails leaves the entry in this instance's memory.
        let served = instance.get_with("k", || async { Err(Down) }).await.unwrap();
        assert_eq!((*served.value, served.source), (1, Source::Stale));
        instance.is_idle().await;
        fleet.push(instance);
    }
    origin.release();
    for instance in &fleet {
        instance.comes_to_serve("k", (2, Source::Memory)).await;
    }
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn steady_hits_in_memory_spare_redis() {
    let mut commands = Vec::new();
    for name in ["naive", "tiered", "shield"] {
        let (redis, _proxy, _, a, _) = pair(&preset(name)).await;
        a.get("k").await;
        let before = redis.commands();
        for _ in 0..2000 {
            assert!(a.served("k").await.1.is_hit());
        }
        commands.push(redis.commands() - before);
    }
    assert!(commands[0] >= 2000 && commands[1] < 200 && commands[2] < 200, "{commands:?}");
}

#[tokio::test]
async fn memory_alone_coalesces_fences_and_serves_stale() {
    let origin = Origin::holding();
    let a = Instance::built(Cache::builder().strategy(preset("shield")), &origin).await;
    let before = a.herd("k", 50).await;
    origin.has_begun(1).await;
    a.put("k", 2).await.unwrap();
    let after = a.herd("k", 50).await;
    origin.release();
    assert_eq!((values(before).await.len(), values(after).await), (50, vec![2; 50]));
    assert_eq!((a.served("k").await, origin.loads(), origin.peak()), ((2, Source::Memory), 2, 1));

    origin.fail(true);
    a.seed_expired("k", 3).await;
    assert_eq!(a.served("k").await, (3, Source::Stale));
    a.invalidate_all().await.unwrap();
    assert!(answers([a.read("k")]).await[0].is_err());
}

#[tokio::test]
async fn every_preset_that_needs_no_server_works_in_memory_alone() {
    for name in Strategy::presets().into_iter().map(|preset| preset.name) {
        let (origin, builder) = (Origin::default(), Cache::builder().strategy(preset(name)));
        if ["mutex", "redlock", "write-behind"].contains(&name) {
            assert!(builder.build().await.unwrap_err().to_string().contains("Redis"), "{name}");
            continue;
        }
        let a = Instance::built(builder, &origin).await;
        let again = if name == "none" { Source::Loaded } else { Source::Memory };
        assert_eq!([a.served("k").await, a.served("k").await], [(1, Source::Loaded), (1, again)], "{name}");
        a.put("k", 2).await.unwrap();
        assert_eq!(a.get("k").await, 2, "{name}");
    }
}

#[tokio::test]
async fn memory_is_bounded() {
    let origin = Origin::default();
    let a = Instance::built(Cache::builder().strategy(tuned("shield", |s| s.memory_capacity = 100)), &origin)
        .await;
    let mut loaded = Vec::new();
    for key in 0..5000 {
        loaded.push(std::sync::Arc::downgrade(
            &a.read(&key.to_string()).await.unwrap().unwrap().value.unwrap(),
        ));
    }
    let kept = loaded.iter().filter(|value| value.strong_count() > 0).count();
    assert_eq!(kept, 100);
}
