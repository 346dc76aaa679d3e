//! Redis loses the write-behind queue, or part of it, and the instances that acknowledged its writes live.

use stampede_cache::{BuildError, Builder, Error, Event, FlushError, Source};

use crate::support::*;

fn builder(url: String, origin: &Origin) -> Builder<u64> {
    let strategy = tuned("write-behind", |s| (s.flush_every, s.memory_lag) = (ms(20), ms(600)));
    prefixed().strategy(strategy).redis_url(url).flush_with(origin.flusher())
}

async fn behind(redis: &Server, origin: &Origin) -> (Proxy, Instance) {
    let proxy = Proxy::before(redis).await;
    let instance = Instance::built(builder(proxy.url(), origin), origin).await;
    (proxy, instance)
}

#[tokio::test]
async fn acknowledged_writes_are_queued_again_however_they_were_lost() {
    for loss in ["restart", "snapshot", "FLUSHALL", "DEL stampede:{queue}:writes"] {
        let (redis, origin) = (Server::local("--port {port}", "").await, Origin::default());
        let fleet = [behind(&redis, &origin).await, behind(&redis, &origin).await];
        origin.fail(true);
        let mut snapshot = None;
        for key in 0..300 {
            fleet[key % 2].1.put(&key.to_string(), 2).await.unwrap();
            if key == 100 {
                snapshot = Some(redis.snapshot());
            }
        }
        let restarted = match loss {
            "restart" => Server::start().await,
            _ => snapshot.as_ref().unwrap().start().await,
        };
        match loss {
            "restart" | "snapshot" => fleet.iter().for_each(|(proxy, _)| proxy.switch_to(&restarted)),
            command => redis.ask(command),
        }
        origin.fail(false);
        eventually(|| (0..300).all(|key| origin.row(&key.to_string()) == Some(2))).await;
        assert_eq!(fleet[0].1.get("299").await, 2, "{loss}");
    }
}

#[tokio::test]
async fn a_shutdown_waits_for_redis_to_return_and_flushes_what_it_lost() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let (proxy, a) = behind(&redis, &origin).await;
    origin.fail(true);
    a.put("k", 2).await.unwrap();
    let restarted = Server::start().await;
    proxy.refuse();
    proxy.move_to(&restarted);
    a.has_seen(Event::RedisFailed, 1).await;
    origin.fail(false);
    tokio::join!(a.shutdown(), async {
        sleep(ms(300)).await;
        proxy.mend();
    });
    assert_eq!(origin.row("k"), Some(2));
}

#[tokio::test]
async fn the_origins_row_is_marked_until_a_lost_write_has_had_time_to_be_queued_again() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let start = async |url| {
        let never = |_| async { Err(FlushError::Retry("down".into())) };
        Instance::built(builder(url, &origin).flush_with(never), &origin).await
    };
    let (a, b) = (start(proxy.url()).await, start(redis.url()).await);
    a.put("of A", 2).await.unwrap();
    b.put("of B", 2).await.unwrap();
    proxy.refuse();
    redis.ask::<()>("FLUSHALL");
    assert_eq!(b.get("of B").await, 2);
    assert_eq!(b.served("of A").await, (1, Source::Unverified));
    proxy.mend();
    b.comes_to_serve("of A", (2, Source::Redis)).await;
}

#[tokio::test]
async fn a_write_that_is_queued_again_does_not_undo_a_later_one() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let ((to_a, a), (to_b, b)) = (behind(&redis, &origin).await, behind(&redis, &origin).await);
    origin.fail(true);
    for key in ["before the loss", "after the loss", "only by A"] {
        a.put(key, 2).await.unwrap();
    }
    b.put("before the loss", 3).await.unwrap();
    to_a.refuse();
    let restarted = Server::start().await;
    to_b.switch_to(&restarted);
    b.has_seen(Event::RedisFailed, 1).await;
    origin.fail(false);
    soon(async { while b.put("after the loss", 3).await.is_err() {} }).await;
    eventually(|| [origin.row("before the loss"), origin.row("after the loss")] == [Some(3); 2]).await;

    to_a.move_to(&restarted);
    to_a.mend();
    eventually(|| origin.row("only by A") == Some(2)).await;
    a.shutdown().await;
    assert_eq!([origin.row("before the loss"), origin.row("after the loss")], [Some(3); 2]);
}

#[tokio::test]
async fn a_snapshot_does_not_bring_back_a_write_that_was_flushed_and_replaced() {
    let (redis, origin) = (Server::local("--port {port}", "").await, Origin::default());
    let (proxy, a) = behind(&redis, &origin).await;
    origin.fail(true);
    a.put("k", 2).await.unwrap();
    let snapshot = redis.snapshot();
    origin.fail(false);
    a.put("k", 3).await.unwrap();
    eventually(|| origin.row("k") == Some(3)).await;
    sleep(ms(500)).await;

    let restarted = snapshot.start().await;
    proxy.switch_to(&restarted);
    eventually(|| restarted.keys("*:writes").is_empty()).await;
    assert_eq!((origin.row("k"), a.get("k").await), (Some(3), 3));
}

#[tokio::test]
async fn it_is_not_built_and_takes_no_write_where_eviction_can_take_the_queue() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    redis.ask::<()>("CONFIG SET maxmemory 100mb maxmemory-policy allkeys-lru");
    let error = builder(redis.url(), &origin).build().await.unwrap_err();
    assert!(matches!(&error, BuildError::Invalid(why) if why.contains("volatile-lru")), "{error}");

    proxy.refuse();
    let a = Instance::built(builder(proxy.url(), &origin).start_without_redis(true), &origin).await;
    proxy.mend();
    assert!(
        matches!(a.put("k", 2).await, Err(Error::Redis(error)) if error.to_string().contains("allkeys-lru"))
    );
    redis.ask::<()>("CONFIG SET maxmemory-policy volatile-lru");
    a.put("k", 2).await.unwrap();
}

#[tokio::test]
async fn a_row_that_is_loaded_while_the_queue_cannot_be_asked_is_marked() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let (proxy, a) = behind(&redis, &origin).await;
    origin.hold();
    a.put("k", 2).await.unwrap();
    eventually(|| origin.flushes() == 1).await;
    origin.stop_holding();
    proxy.refuse();
    // It has a copy of its own write, and cannot know of another instance's.
    assert_eq!(a.served("k").await, (2, Source::Unverified));
    assert_eq!(a.served("other").await, (1, Source::Unverified));
}
