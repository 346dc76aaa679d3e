//! A Redis that lacks room or rights is used as far as it can be, and a warning names the fault.

use stampede_cache::{Cache, Event, Source};

use crate::support::*;

fn user(redis: &Server, rules: &str) -> String {
    format!("redis://{}127.0.0.1:{}", redis.user(rules), redis.port)
}

#[track_caller]
fn assert_names(warnings: &Warnings, words: &[&str]) {
    let said = warnings.take();
    assert!(
        words.iter().all(|word| said.contains(word)) && !said.contains("s3cret"),
        "{words:?} in {said:?}"
    );
}

#[tokio::test]
async fn a_locked_down_server_is_used_in_full_without_a_warning() {
    let (redis, origin, warnings) = (Server::start().await, Origin::default(), Warnings::watch());
    let url = user(&redis, "~shop:* &shop:events +@all -@admin -@dangerous");
    let builder = || Cache::builder().strategy(preset("shield")).redis_url(&url).prefix("shop");
    let (a, b) = (Instance::built(builder(), &origin).await, Instance::built(builder(), &origin).await);
    assert_eq!([a.served("k").await.1, b.served("k").await.1], [Source::Loaded, Source::Redis]);
    assert_eq!(b.served("k").await, (1, Source::Memory));
    a.put("k", 2).await.unwrap();
    b.comes_to_serve("k", (2, Source::Memory)).await;
    assert_eq!((a.count(Event::RedisFailed), warnings.take()), (0, String::new()));
}

#[tokio::test]
async fn a_user_with_no_right_to_channels_is_told_so_and_keeps_the_promises_by_polling() {
    let (redis, origin, warnings) = (Server::start().await, Origin::holding(), Warnings::watch());
    let (url, strategy) =
        (user(&redis, "~* +@all resetchannels"), tuned("shield", |s| s.memory_lag = ms(300)));
    let a = Instance::new(&strategy, url.clone(), &origin).await;
    assert_names(&warnings, &["channel", "ACL SETUSER", "&stampede:events*"]);
    let b = Instance::new(&strategy, url, &origin).await;
    let mut herd = a.herd("k", 10).await;
    herd.extend(b.herd("k", 10).await);
    origin.release();
    assert_eq!((values(herd).await, origin.loads()), (vec![1; 20], 1));
    b.comes_to_serve("k", (1, Source::Memory)).await;
    a.put("k", 2).await.unwrap();
    sleep(ms(300)).await;
    assert_eq!((b.get("k").await, a.count(Event::RedisFailed)), (2, 0));
}

#[tokio::test]
async fn a_missing_right_is_named() {
    let (redis, origin, warnings) = (Server::start().await, Origin::default(), Warnings::watch());
    for (rules, remedy) in [
        ("~* &* +@all -hset -pttl", "+hset +pttl"),
        ("~* &* +@all -@scripting", "+evalsha +script|load"),
        ("~other:* &* +@all", "~stampede:*"),
    ] {
        let a = Instance::new(&preset("shield"), user(&redis, rules), &origin).await;
        assert_names(&warnings, &[remedy]);
        assert_eq!(a.get("k").await, 1);
    }
}

#[tokio::test]
async fn a_server_that_refuses_writes_is_named_and_joined_when_it_takes_them() {
    for (fault, mend, remedy) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "Raise maxmemory"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "min-replicas-to-write"),
    ] {
        let (redis, origin, warnings) = (Server::start().await, Origin::default(), Warnings::watch());
        redis.ask::<()>(fault);
        let a = Instance::new(&preset("shield"), redis.url(), &origin).await;
        assert_names(&warnings, &[remedy]);
        assert_eq!(
            [a.served("k").await, a.served("k").await],
            [(1, Source::Loaded), (1, Source::Unverified)]
        );
        redis.ask::<()>(mend);
        a.comes_to_serve("k", (1, Source::Memory)).await;
    }
}

#[tokio::test]
async fn a_replica_is_named_and_still_gives_hits_to_a_strategy_that_reads_it() {
    let (redis, origin, warnings) = (Server::start().await, Origin::default(), Warnings::watch());
    Instance::new(&preset("naive"), redis.url(), &origin).await.get("k").await;
    // Of itself, so that it keeps its data and never gets any other.
    let port: (String, u16) = redis.ask("CONFIG GET port");
    redis.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", port.1));
    for (name, source) in [("naive", Source::Redis), ("shield", Source::Loaded)] {
        let a = Instance::new(&preset(name), redis.url(), &origin).await;
        assert_names(&warnings, &["it is a replica", "redis+sentinel://"]);
        assert_eq!(a.served("k").await, (1, source));
    }
}

#[tokio::test]
async fn an_eviction_policy_is_named_with_what_it_would_take_first() {
    let (redis, origin, warnings) = (Server::start().await, Origin::default(), Warnings::watch());
    let url = user(&redis, "~* &* +@all -config");
    redis.ask::<()>("CONFIG SET maxmemory 100mb");
    for (policy, name, harm) in [
        ("volatile-ttl", "shield", Some("locks first")),
        ("volatile-ttl", "naive", None),
        ("allkeys-lfu", "shield", Some("the newest keys")),
        ("allkeys-random", "naive", Some("namespace")),
        ("allkeys-lru", "shield", None),
        ("volatile-lru", "write-behind", None),
        ("noeviction", "shield", None),
    ] {
        redis.ask::<()>(&format!("CONFIG SET maxmemory-policy {policy}"));
        let builder = Cache::builder().strategy(preset(name)).redis_url(&url).prefix("shop");
        Instance::built(builder.flush_with(origin.flusher()), &origin).await;
        match harm {
            Some(harm) => assert_names(&warnings, &[policy, harm, "Set maxmemory-policy to volatile-lru"]),
            None => assert_eq!(warnings.take(), "", "{policy} under {name}"),
        }
    }
}

#[tokio::test]
async fn a_cache_on_redis_is_not_built_without_a_prefix() {
    let redis = Server::start().await;
    let pool = stampede_cache::deadpool_redis::Config::from_url(redis.url()).create_pool(None).unwrap();
    let unnamed = Cache::<u32>::builder;
    for builder in [unnamed().redis_url(redis.url()), unnamed().redis_pool(pool)] {
        let said = builder.build().await.unwrap_err().to_string();
        assert!(said.contains("Builder::prefix") && said.contains("\"stampede\""), "{said}");
    }
    assert_eq!(redis.keys("*"), [""; 0]);
}
