//! Starting without Redis, lifetimes by value, reads that never load, a bound in bytes, and sibling caches.

use std::sync::Arc;

use stampede_cache::{BuildError, Cache, Event, Source};

use crate::support::*;

#[tokio::test]
async fn a_cache_that_starts_without_redis_joins_it_when_it_comes() {
    for (name, fault) in
        [("shield", Proxy::refuse as fn(&Proxy)), ("shield", Proxy::hang), ("naive", Proxy::refuse)]
    {
        let (redis, origin, warnings) = (Server::start().await, Origin::default(), Warnings::watch());
        let proxy = Proxy::before(&redis).await;
        redis.ask::<()>("CONFIG SET maxmemory 100mb maxmemory-policy allkeys-random");
        fault(&proxy);
        let strategy = tuned(name, |s| (s.redis_timeout, s.memory_lag) = (ms(400), ms(600)));
        let builder = prefixed().strategy(strategy).redis_url(proxy.url());
        let a = Instance::built(builder.start_without_redis(true), &origin).await;
        assert!(warnings.take().contains("starting without Redis at 127.0.0.1:"));
        assert_eq!(values(a.herd("k", 20).await).await, [1; 20]);
        assert_eq!(origin.loads(), if name == "shield" { 1 } else { 20 });

        let b = Instance::new(&preset(name), redis.url(), &origin).await;
        b.put("k", 2).await.unwrap();
        warnings.take();
        proxy.mend();
        a.comes_to_serve("k", (2, if name == "shield" { Source::Memory } else { Source::Redis })).await;
        assert_eq!(b.served("k").await, (2, Source::Redis), "{name}: what it stores is on Redis's clock");
        eventually(|| warnings.take().contains("allkeys-random")).await;
    }
}

#[tokio::test]
async fn starting_without_redis_does_not_hide_a_wrong_password() {
    let redis = Server::configured("--port {port} --requirepass s3cret", &[]).await;
    for login in ["", ":wrong@"] {
        let builder = prefixed::<u64>().redis_url(format!("redis://{login}127.0.0.1:{}", redis.port));
        let built = builder.strategy(preset("shield")).start_without_redis(true).build().await;
        assert!(matches!(built, Err(BuildError::Unreachable { .. })), "{login}");
    }
}

#[tokio::test]
async fn a_lifetime_can_be_chosen_by_key_or_by_value() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let rule = |key: &str, value: &u64| match (key, value) {
        ("brief", _) => Some(ms(0)),
        (_, 7) => Some(ms(7000)),
        (_, 8) => Some(std::time::Duration::MAX),
        _ => None,
    };
    let builder = prefixed().strategy(preset("write-through")).redis_url(redis.url());
    let a = Instance::built(builder.ttl_with(rule), &origin).await;
    origin.set("loaded", 7);
    a.put("written", 7).await.unwrap();
    a.put("for ever", 8).await.unwrap();
    for (key, lifetime) in [("loaded", 7), ("written", 7), ("usual", 60), ("for ever", 315_360_000_i64)] {
        a.get(key).await;
        let entry: String = redis.ask_words(&["HGET", &format!("stampede:{{k:{key}}}"), "entry"]);
        assert!(entry.contains(&format!("\"lifetime\":{lifetime}000000}}")), "{entry}");
    }
    a.get("brief").await;
    sleep(ms(5)).await;
    assert_eq!(a.served("brief").await, (1, Source::Loaded));
}

#[tokio::test]
async fn a_peek_serves_what_is_cached_and_never_loads() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = Instance::new(&preset("shield"), redis.url(), &origin).await;
    let b = Instance::new(&preset("shield"), redis.url(), &origin).await;
    let peek = async |key| b.peek(key).await.map(|served| (served.value.as_deref().copied(), served.source));
    assert_eq!(peek("k").await, None);
    origin.set("no row", None);
    assert_eq!((a.get("k").await, a.get_optional("no row").await), (1, None));
    b.seed_expired("expired", 7).await;
    assert_eq!(
        [peek("k").await, peek("k").await],
        [Some((Some(1), Source::Redis)), Some((Some(1), Source::Memory))]
    );
    assert_eq!(
        [peek("no row").await, peek("expired").await],
        [Some((None, Source::Redis)), Some((Some(7), Source::Stale))]
    );
    b.invalidate("k").await.unwrap();
    assert_eq!((peek("k").await, origin.loads(), b.count(Event::RefreshStarted)), (None, 2, 0));
}

#[tokio::test]
async fn memory_keeps_to_its_bytes_and_to_its_entries() {
    for (size, most) in [(100_000, 9), (10, 50)] {
        let strategy = tuned("shield", |s| (s.memory_bytes, s.memory_capacity) = (Some(1_000_000), 50));
        let cache = Cache::builder().strategy(strategy).build().await.unwrap();
        let mut held = Vec::new();
        for key in 0..200 {
            let served = cache
                .get_with(&key.to_string(), move || async move { Ok::<_, Down>("x".repeat(size)) })
                .await;
            held.push(Arc::downgrade(&served.unwrap().value));
        }
        let kept = || held.iter().filter(|value| value.strong_count() > 0).count();
        eventually(|| kept() <= most).await;
        assert_eq!((kept(), cache.peek("199").await.is_some()), (most, true));
    }
}

#[tokio::test]
async fn siblings_share_their_connections_and_their_cap_and_nothing_else() {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let builder = || prefixed().strategy(tuned("shield", |s| s.max_loads = Some(2))).redis_url(redis.url());
    let prices = Instance::built(builder().prefix("prices"), &origin).await;
    let stock = Instance::built(prices.sibling("stock").ttl(ms(90_000)), &origin).await;
    let names: Cache<String> = prices.sibling("names").build().await.unwrap();
    // One for commands, one for the subscription, and the one that asks.
    eventually(|| redis.ask::<String>("CLIENT LIST").lines().count() == 3).await;

    let reads = Vec::from_iter(["x", "y", "z"].iter().flat_map(|key| [prices.read(key), stock.read(key)]));
    origin.has_begun(2).await;
    sleep(ms(100)).await;
    origin.release();
    assert_eq!((values(reads).await, origin.loads(), origin.peak()), (vec![1; 6], 6, 2));
    assert_eq!(
        *names.get_with("x", || async { Ok::<_, Down>("kettle".into()) }).await.unwrap().value,
        "kettle"
    );
    prices.invalidate_all().await.unwrap();
    assert_eq!([prices.served("x").await.1, stock.served("x").await.1], [Source::Loaded, Source::Memory]);

    prices.shutdown().await;
    let elsewhere = Instance::built(builder().prefix("stock"), &origin).await;
    stock.comes_to_serve("x", (1, Source::Memory)).await;
    elsewhere.put("x", 2).await.unwrap();
    stock.comes_to_serve("x", (2, Source::Memory)).await;

    for (sibling, why) in [
        (stock.sibling::<u8>("stock"), "prefix of its own"),
        (stock.sibling("other").redis_url(redis.url()), "uses the Redis"),
        (stock.sibling("other").strategy(preset("naive")), "must not differ"),
    ] {
        assert!(sibling.build().await.unwrap_err().to_string().contains(why), "{why}");
    }
}
