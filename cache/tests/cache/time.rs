//! Lifetimes, early refresh, stale serving and warming.

use std::time::{Duration, SystemTime};

use stampede_cache::{Cache, Error, Event, Seed, Source, Strategy};

use crate::support::*;

async fn alone(strategy: &Strategy) -> (Server, Origin, Instance) {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = Instance::new(strategy, redis.url(), &origin).await;
    (redis, origin, a)
}

fn life(redis: &Server, key: &str, field: &str) -> i64 {
    let entry: String = redis.ask(&format!("HGET stampede:{{k:{key}}} entry"));
    serde_json::from_str::<serde_json::Value>(&entry).unwrap()["life"][field].as_i64().unwrap()
}

#[tokio::test]
async fn a_lifetime_is_not_rounded_to_seconds() {
    let (redis, _, a) = alone(&tuned("naive", |s| s.ttl = ms(61_500))).await;
    let now = || redis.ask::<(i64, i64)>("TIME");
    let before = now();
    a.get("k").await;
    let stored = redis.ask::<i64>("PEXPIRETIME stampede:{k:k}") - 61_500;
    let [before, after] = [before, now()].map(|(seconds, micros)| seconds * 1000 + micros / 1000);
    assert!((before..=after).contains(&stored));
    assert_eq!(life(&redis, "k", "fresh_until") - life(&redis, "k", "stored_at"), 61_500_000);
}

#[tokio::test]
async fn lifetimes_out_of_range_are_refused() {
    for ttl in [Duration::ZERO, Duration::from_micros(500), Duration::MAX] {
        let error = Cache::<u64>::builder().ttl(ttl).build().await.unwrap_err();
        assert!(error.to_string().starts_with("ttl must be between 1ms and ten years"), "{error}");
    }
}

#[tokio::test]
async fn a_seed_with_extreme_times_is_clamped() {
    let (_redis, _, a) = alone(&preset("shield")).await;
    let mut seed = Seed::default();
    seed.age = Duration::MAX;
    a.seed("k", 7, seed).await.unwrap();
    assert_eq!(a.served("k").await, (1, Source::Loaded));
    seed.fresh_for = Some(Duration::MAX);
    a.seed("k", 7, seed).await.unwrap();
    assert_eq!(a.served("k").await, (7, Source::Redis));
}

#[tokio::test]
async fn jitter_spreads_the_lifetimes_of_many_keys() {
    let (redis, _, a) = alone(&tuned("jitter", |s| s.jitter = Strategy::jitter().jitter)).await;
    let mut lifetimes = Vec::new();
    for key in (0..100).map(|key| key.to_string()) {
        a.get(&key).await;
        lifetimes.push(life(&redis, &key, "lifetime") / 1_000_000);
    }
    lifetimes.sort_unstable();
    assert!((48..56).contains(&lifetimes[0]) && (64..=72).contains(&lifetimes[99]), "{lifetimes:?}");
}

#[tokio::test]
async fn an_early_refresh_runs_once_in_the_background_unless_it_is_inline() {
    for (name, loads, value) in [("xfetch", 1, 1), ("shield", 1, 1), ("xfetch-inline", 20, 2)] {
        let (_redis, origin, a) = alone(&preset(name)).await;
        a.seed_ageing("k", 1).await;
        origin.set("k", 2);
        origin.hold();
        let herd = a.herd("k", 20).await;
        origin.has_begun(loads).await;
        if name == "xfetch-inline" {
            origin.release();
        }
        assert_eq!((values(herd).await, origin.loads()), (vec![value; 20], loads), "{name}");
        origin.release();
        a.is_idle().await;
        assert_eq!(a.get("k").await, 2, "{name}");
    }
}

#[tokio::test]
async fn stale_readers_do_not_wait_for_a_held_refresh() {
    for name in ["swr", "shield"] {
        let (redis, origin, a) = alone(&preset(name)).await;
        let b = Instance::new(&preset(name), redis.url(), &origin).await;
        a.seed_expired("k", 7).await;
        origin.hold();
        let mut herd = a.herd("k", 50).await;
        origin.has_begun(1).await;
        herd.extend(b.herd("k", 50).await);
        for served in answers(herd).await.into_iter().map(Result::unwrap) {
            assert_eq!((served.value.as_deref(), served.source), (Some(&7), Source::Stale), "{name}");
            assert!(served.age > ms(60_000));
        }
        origin.release();
        a.is_idle().await;
        b.is_idle().await;
        assert_eq!((a.get("k").await, b.get("k").await, origin.loads()), (1, 1, 1), "{name}");
    }
}

#[tokio::test]
async fn a_hung_refresh_does_not_stretch_the_stale_limit() {
    for name in ["swr", "shield"] {
        let (_redis, origin, a) = alone(&tuned(name, |s| s.stale_for = ms(2500))).await;
        a.seed_expired("k", 7).await;
        let past_the_limit = sleep(ms(1600));
        origin.hold();
        assert_eq!(a.served("k").await, (7, Source::Stale), "{name}");
        past_the_limit.await;
        let late = a.herd("k", 1).await;
        origin.release();
        assert_eq!(values(late).await, [1], "{name}");
    }
}

#[tokio::test]
async fn a_failing_origin_is_covered_by_an_expired_value_and_never_an_invalidated_one() {
    let (_redis, origin, a) = alone(&preset("shield")).await;
    a.seed_expired("k", 7).await;
    origin.fail(true);
    let began = std::time::Instant::now();
    while origin.loads() < 4 {
        assert_eq!(a.served("k").await, (7, Source::Stale));
        sleep(ms(1)).await;
    }
    assert!(began.elapsed() >= ms(50 + 100 + 200), "retries back off");
    a.invalidate("k").await.unwrap();
    assert!(matches!(answers([a.read("k")]).await[0], Err(Error::Origin(_))));
}

#[tokio::test]
async fn reads_prolong_a_sliding_value() {
    let sliding = |name| tuned(name, |s| (s.sliding, s.ttl, s.stale_for) = (true, ms(2000), ms(0)));
    let slides = |strategy| async move {
        let (redis, origin, a) = alone(&strategy).await;
        for _ in 0..30 {
            a.get("k").await;
            sleep(ms(100)).await;
        }
        let b = Instance::new(&strategy, redis.url(), &origin).await;
        assert_eq!((b.served("k").await, origin.loads()), ((1, Source::Redis), 1));
        sleep(ms(2200)).await;
        assert_eq!(a.served("k").await, (1, Source::Loaded));
    };
    tokio::join!(slides(sliding("naive")), slides(sliding("shield")));
}

#[tokio::test]
async fn one_of_many_warmers_loads_at_a_time_and_a_dead_one_shows() {
    for name in ["prewarm", "shield"] {
        let strategy = tuned(name, |s| s.warm_every = Some(ms(200)));
        let (redis, origin, a) = alone(&strategy).await;
        let b = Instance::new(&strategy, redis.url(), &origin).await;
        assert_eq!(b.warmed_at("k").await.unwrap(), None);
        origin.take(ms(50));
        let warmers = [a.warm("k"), b.warm("k")];
        eventually(|| a.count(Event::Warmed) + b.count(Event::Warmed) >= 4).await;
        assert!(b.served("k").await.1.is_hit() && origin.peak() == 1, "{name}");

        drop(warmers);
        sleep(ms(300)).await;
        let last = b.warmed_at("k").await.unwrap().unwrap();
        assert!(SystemTime::now().duration_since(last).unwrap() < ms(45_000));
        sleep(ms(500)).await;
        assert_eq!(a.warmed_at("k").await.unwrap(), Some(last), "{name}");
    }
}

#[tokio::test]
async fn a_warmer_that_fails_reports_no_success_until_it_has_one() {
    let (_redis, origin, a) = alone(&preset("prewarm")).await;
    origin.fail(true);
    let _warmer = a.warm("k");
    a.has_seen(Event::LoadFailed, 2).await;
    assert_eq!(a.warmed_at("k").await.unwrap(), None);
    origin.fail(false);
    a.has_seen(Event::Warmed, 1).await;
    assert!(a.warmed_at("k").await.unwrap().is_some());
}

#[tokio::test]
async fn in_memory_alone_readers_share_the_warmers_first_load() {
    let origin = Origin::holding();
    let a = Instance::built(Cache::builder().strategy(preset("shield")), &origin).await;
    let _warmer = a.warm("k");
    origin.has_begun(1).await;
    let herd = a.herd("k", 10).await;
    origin.release();
    assert_eq!((values(herd).await, origin.loads()), (vec![1; 10], 1));
}
