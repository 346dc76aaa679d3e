//! Ways to reach Redis, kinds of value, and what is refused when a cache is built.

use std::collections::BTreeMap;
use std::fmt::Debug;

use stampede_cache::deadpool_redis::Config;
use stampede_cache::{BuildError, Cache, Early, Event, Lock, Source, Store, Strategy, Value, Writes};

use crate::support::*;

#[tokio::test]
async fn a_url_carries_a_password_and_a_database_number() {
    let (redis, origin) =
        (Server::configured("--port {port} --requirepass s3cret@/", &[]).await, Origin::default());
    let url = |password: &str, rest: &str| format!("redis://:{password}@127.0.0.1:{}/{rest}", redis.port);
    let a = Instance::new(&preset("shield"), url("s3cret%40%2F", "3"), &origin).await;
    let b = Instance::new(&preset("shield"), url("s3cret%40%2F", "3?protocol=resp3"), &origin).await;
    let other = Instance::new(&preset("shield"), url("s3cret%40%2F", "4"), &origin).await;
    let sources = [a.served("k").await.1, b.served("k").await.1, other.served("k").await.1];
    assert_eq!(sources, [Source::Loaded, Source::Redis, Source::Loaded]);
    a.put("k", 2).await.unwrap();
    b.comes_to_serve("k", (2, Source::Memory)).await;

    for url in [url("s3cret", "3"), url("s3cret%40%2F", "99"), url("s3cret", "x"), "s3cret".into()] {
        let error = prefixed::<u64>().redis_url(url).build().await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("s3cret"), "{error:?}");
    }
}

#[tokio::test]
async fn the_heartbeat_works_in_either_protocol() {
    let (redis, origin) = (Server::start().await, Origin::default());
    for protocol in ["resp2", "resp3"] {
        let url = format!("{}/?protocol={protocol}", redis.url());
        let a = Instance::new(&tuned("shield", |s| s.memory_lag = ms(100)), url, &origin).await;
        sleep(ms(300)).await;
        a.comes_to_serve("k", (1, Source::Memory)).await;
        assert_eq!(a.count(Event::SubscriptionLost), 0);
    }
}

/// Redis sends a channel's messages to the subscribers of every database.
#[tokio::test]
async fn caches_in_two_databases_do_not_drop_each_others_keys() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let strategy = tuned("shield", |s| s.memory_lag = ms(100));
    let a = Instance::new(&strategy, redis.url() + "/1", &origin).await;
    a.get("k").await;
    let b = Instance::new(&strategy, redis.url() + "/2", &origin).await;
    b.invalidate_all().await.unwrap();
    b.get("k").await;
    sleep(ms(300)).await;
    assert_eq!((a.get("k").await, b.get("k").await, origin.loads()), (1, 1, 2));
}

#[tokio::test]
async fn prefixes_keep_caches_apart() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let builder = |prefix| Cache::builder().strategy(preset("shield")).redis_url(redis.url()).prefix(prefix);
    let (a, b) = (Instance::built(builder("a"), &origin).await, Instance::built(builder("b"), &origin).await);
    assert_eq!([a.served("k").await, b.served("k").await], [(1, Source::Loaded); 2]);
    a.invalidate_all().await.unwrap();
    assert_eq!([a.served("k").await.1, b.served("k").await.1], [Source::Loaded, Source::Memory]);
    assert_eq!(redis.keys("[ab]:*").len(), redis.keys("*").len());
}

#[tokio::test]
async fn a_pool_alone_keeps_the_promises_without_a_subscription() {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let pool = Config::from_url(redis.url()).create_pool(None).unwrap();
    let builder =
        || prefixed().strategy(tuned("shield", |s| s.memory_lag = ms(200))).redis_pool(pool.clone());
    let (a, b) = (Instance::built(builder(), &origin).await, Instance::built(builder(), &origin).await);
    let mut herd = a.herd("k", 10).await;
    herd.extend(b.herd("k", 10).await);
    origin.release();
    assert_eq!((values(herd).await, origin.loads()), (vec![1; 20], 1));
    b.comes_to_serve("k", (1, Source::Memory)).await;
    a.put("k", 2).await.unwrap();
    sleep(ms(200)).await;
    assert_eq!(b.get("k").await, 2);
}

/// A Cluster node refuses a script whose keys are in different slots.
#[tokio::test]
async fn every_script_keeps_to_one_cluster_slot() {
    let redis = Server::configured("--port {port} --cluster-enabled yes --cluster-port {spare}", &[]).await;
    redis.ask::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually(|| redis.ask::<String>("CLUSTER INFO").contains("cluster_state:ok")).await;
    for name in ["shield", "write-behind"] {
        let origin = Origin::default();
        let builder = Cache::builder().strategy(preset(name)).redis_url(redis.url()).prefix(name);
        let a = Instance::built(builder.flush_with(origin.flusher()), &origin).await;
        for key in ["k", "", "}", "{a}{b}"] {
            assert_eq!(a.get(key).await, 1);
            a.put(key, 2).await.unwrap();
            assert_eq!(a.get(key).await, 2);
        }
        a.shutdown().await;
        assert_eq!((origin.row("}"), a.count(Event::RedisFailed)), (Some(2), 0), "{name}");
    }
}

/// Runs the commands that the protocol's page gives to services in other languages.
#[tokio::test]
async fn another_language_can_invalidate_with_plain_commands() {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let a = Instance::new(&preset("shield"), redis.url(), &origin).await;
    let invalidate = |version| {
        origin.set("k", version);
        redis.ask::<()>("DEL stampede:{k:k}");
        redis.ask_words::<()>(&["PUBLISH", "stampede:events", "invalidated k"]);
    };
    let slow = a.read("k");
    origin.has_begun(1).await;
    invalidate(2);
    origin.release();
    assert_eq!((values([slow]).await, a.get("k").await), (vec![1], 2));
    invalidate(3);
    a.comes_to_serve("k", (3, Source::Memory)).await;
    origin.set("k", 4);
    redis.ask::<()>("INCR stampede:namespace");
    a.comes_to_serve("k", (4, Source::Memory)).await;
}

async fn is_a_hit_on_another_instance<V: Value + Clone + PartialEq + Debug>(
    redis: &Server,
    key: &str,
    value: V,
) {
    for source in [Source::Loaded, Source::Redis] {
        let cache = prefixed().strategy(preset("shield")).redis_url(redis.url()).build().await.unwrap();
        let loaded = value.clone();
        let served = cache.get_with(key, || async { Ok::<_, Down>(loaded) }).await.unwrap();
        assert_eq!((&*served.value, served.source), (&value, source));
    }
}

#[tokio::test]
async fn empty_and_unusual_values_are_hits() {
    let redis = Server::start().await;
    is_a_hit_on_another_instance(&redis, "text", String::new()).await;
    is_a_hit_on_another_instance(&redis, "list", Vec::<u8>::new()).await;
    is_a_hit_on_another_instance(&redis, "null", None::<u8>).await;
    is_a_hit_on_another_instance(&redis, "unit", ()).await;
    is_a_hit_on_another_instance(&redis, "wide", u128::MAX).await;
    is_a_hit_on_another_instance(&redis, "large", "é\"\0".repeat(100_000)).await;
}

#[tokio::test]
async fn a_value_that_json_cannot_hold_is_served_and_leaves_no_lock() {
    let redis = Server::start().await;
    let cache = prefixed().strategy(preset("shield")).redis_url(redis.url()).build().await.unwrap();
    let served =
        cache.get_with("k", || async { Ok::<_, Down>(BTreeMap::from([((1, 2), 3)])) }).await.unwrap();
    assert_eq!(served.value[&(1, 2)], 3);
    eventually(|| redis.holder("k").is_none()).await;
}

#[tokio::test]
async fn a_float_comes_back_from_redis_exactly() {
    let floats = Vec::from_iter((1..1000).map(|whole| 1.0 / f64::from(whole)));
    is_a_hit_on_another_instance(&Server::start().await, "floats", floats).await;
}

#[tokio::test]
async fn tasks_and_connections_end_with_the_last_handle() {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let a = Instance::new(&preset("shield"), redis.url(), &origin).await;
    let _warmer = a.warm("k");
    origin.has_begun(1).await;
    drop(a);
    eventually(|| tasks() <= before && redis.ask::<String>("CLIENT LIST").lines().count() == 1).await;
}

#[tokio::test]
async fn a_redis_that_does_not_answer_is_named() {
    let redis = Server::start().await;
    let proxy = Proxy::before(&redis).await;
    proxy.hang();
    let error = prefixed::<u64>().redis_url(proxy.url()).build().await.unwrap_err();
    assert_eq!(error.to_string(), proxy.url().replace("redis://", "cannot reach Redis at "));
}

#[tokio::test]
async fn senseless_combinations_are_refused() {
    let refused = [
        (tuned("shield", |s| s.coalesce = false), "needs coalesce"),
        (tuned("shield", |s| s.load_deadline = None), "needs a load_deadline"),
        (tuned("shield", |s| s.store = Store::Redis), "needs Store::Tiered"),
        (tuned("shield", |s| s.early = Early::Inline), "use Early::Background"),
        (tuned("shield", |s| s.beta = f64::NAN), "beta"),
        (tuned("shield", |s| s.jitter = 1.0), "jitter"),
        (tuned("shield", |s| s.max_loads = Some(0)), "max_loads"),
        (tuned("none", |s| s.lock = Lock::Mutex), "need a store"),
        (tuned("naive", |s| s.writes = Writes::Through), "needs the fence"),
        (tuned("prewarm", |s| s.warm_every = Some(s.ttl)), "shorter than ttl"),
        (preset("redlock"), "three or more lock nodes"),
        (preset("write-behind"), "needs flush_with"),
    ];
    let redis = Server::start().await;
    for (strategy, why) in refused {
        let error = prefixed::<u64>().strategy(strategy).redis_url(redis.url()).build().await.unwrap_err();
        assert!(matches!(&error, BuildError::Invalid(message) if message.contains(why)), "{why}: {error}");
    }
    assert_eq!(Strategy::named("Naive").unwrap(), Strategy::naive());
    assert_eq!(Strategy::named("XFetch").unwrap().name, "xfetch");
    assert!(Strategy::named("sheild").unwrap_err().to_string().contains("shield"));
}
