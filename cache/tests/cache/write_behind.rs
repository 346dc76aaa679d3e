//! Queued writes reach the origin, in order, whatever happens to the instance that took them.

use stampede_cache::{Error, Event, Source, Strategy};

use crate::support::*;

/// Flushes only at a shutdown.
fn idle() -> Strategy {
    tuned("write-behind", |s| s.flush_every = NEVER)
}

fn eager() -> Strategy {
    tuned("write-behind", |s| s.flush_every = ms(5))
}

async fn instance(strategy: Strategy, url: String, origin: Origin) -> Instance {
    Instance::built(prefixed().strategy(strategy).redis_url(url).flush_with(origin.flusher()), &origin).await
}

async fn write_100(a: &Instance) {
    for key in 0..100 {
        a.put(&key.to_string(), 2).await.unwrap();
    }
}

fn written(origin: &Origin) -> usize {
    (0..100).filter(|key| origin.row(&key.to_string()) == Some(2)).count()
}

async fn is_flushed(a: &Instance) {
    soon(async {
        while a.write_backlog().await.unwrap().queued > 0 {
            sleep(ms(5)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_shutdown_flushes_the_queue() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = instance(idle(), redis.url(), origin.clone()).await;
    write_100(&a).await;
    sleep(ms(500)).await;
    let backlog = a.write_backlog().await.unwrap();
    assert!(backlog.queued == 100 && (ms(50)..ms(45_000)).contains(&backlog.lag), "{backlog:?}");
    assert_eq!(written(&origin), 0);
    a.shutdown().await;
    assert_eq!((written(&origin), a.write_backlog().await.unwrap().queued), (100, 0));
}

#[tokio::test]
async fn writes_survive_an_instance_killed_in_the_middle_of_a_flush() {
    let (redis, origin, process) = (Server::start().await, Origin::holding(), Process::new());
    let a = process.run(instance(eager(), redis.url(), origin.clone())).await;
    let writer = a.clone();
    process.run(async move { write_100(&writer).await }).await;
    eventually(|| origin.flushes() > 0).await;
    drop(process);
    origin.release();
    assert_eq!(written(&origin), 0);
    is_flushed(&instance(eager(), redis.url(), origin.clone()).await).await;
    assert_eq!(written(&origin), 100);
}

#[tokio::test]
async fn writes_survive_a_failed_flush() {
    let (redis, origin) = (Server::start().await, Origin::default());
    origin.fail(true);
    let a = instance(eager(), redis.url(), origin.clone()).await;
    write_100(&a).await;
    a.has_seen(Event::FlushFailed, 2).await;
    assert_eq!((written(&origin), a.write_backlog().await.unwrap().queued), (0, 100));
    origin.fail(false);
    a.has_seen(Event::WriteFlushed, 100).await;
    assert_eq!(written(&origin), 100);
}

#[tokio::test]
async fn a_row_that_breaks_a_constraint_is_set_aside_and_blocks_no_other() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = instance(idle(), redis.url(), origin.clone()).await;
    write_100(&a).await;
    a.put("37", Origin::FORBIDDEN).await.unwrap();
    let b = instance(eager(), redis.url(), origin.clone()).await;
    is_flushed(&b).await;
    assert_eq!(
        (written(&origin), b.count(Event::WriteRejected), b.write_backlog().await.unwrap().rejected),
        (99, 1, 1)
    );
    assert_eq!(redis.ask::<Vec<String>>("HKEYS stampede:{queue}:rejected"), ["37"]);
    assert_eq!(a.get("37").await, 1);
}

#[tokio::test]
async fn two_writes_and_a_delete_end_with_no_row() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = instance(idle(), redis.url(), origin.clone()).await;
    for row in [Some(2), Some(3), None] {
        a.put("k", row).await.unwrap();
        assert_eq!(a.get_optional("k").await, row);
    }
    a.shutdown().await;
    assert_eq!((origin.row("k"), origin.loads()), (None, 0));
}

#[tokio::test]
async fn a_write_made_during_its_keys_flush_is_flushed_after_it() {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let a = instance(eager(), redis.url(), origin.clone()).await;
    a.put("k", 2).await.unwrap();
    eventually(|| origin.flushes() == 1).await;
    a.put("k", 3).await.unwrap();
    origin.release();
    is_flushed(&a).await;
    assert_eq!(Vec::from_iter(origin.flushed().into_iter().map(|(_, row)| row)), [Some(2), Some(3)]);
}

#[tokio::test]
async fn two_flushers_keep_the_order() {
    let (redis, origin) = (Server::start().await, Origin::default());
    origin.take(ms(10));
    let fleet = [
        instance(eager(), redis.url(), origin.clone()).await,
        instance(eager(), redis.url(), origin.clone()).await,
    ];
    for version in 2..=100 {
        fleet[version as usize % 2].put("k", version).await.unwrap();
        sleep(ms(2)).await;
    }
    is_flushed(&fleet[0]).await;
    let flushed = origin.flushed();
    assert!(flushed.is_sorted_by(|earlier, later| earlier.0 < later.0 && earlier.1 < later.1), "{flushed:?}");
    assert_eq!((origin.row("k"), origin.peak()), (Some(100), 1));
}

#[tokio::test]
async fn a_full_queue_pushes_back() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let mut strategy = idle();
    strategy.queue_limit = 100;
    let a = instance(strategy, redis.url(), origin.clone()).await;
    write_100(&a).await;
    assert!(matches!(a.put("one more", 2).await, Err(Error::QueueFull)));
    assert_eq!(a.get("one more").await, 1);
    a.put("0", 3).await.expect("a key that is already queued takes no more room");
}

#[tokio::test]
async fn a_queued_write_is_read_after_its_entry_is_evicted() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let fleet = [
        instance(idle(), redis.url(), origin.clone()).await,
        instance(idle(), redis.url(), origin.clone()).await,
    ];
    for row in [Some(2), None] {
        fleet[0].put("k", row).await.unwrap();
        for instance in &fleet {
            assert!(redis.ask::<bool>("DEL stampede:{k:k}"));
            assert_eq!(instance.get_optional("k").await, row);
        }
    }
    assert_eq!((origin.row("k"), origin.loads()), (Some(1), 0));
}

#[tokio::test]
async fn the_origins_older_row_is_not_cached_when_the_queue_cannot_be_asked() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = instance(idle(), proxy.url(), origin.clone()).await;
    let writer = instance(idle(), redis.url(), origin.clone()).await;
    writer.put("k", 2).await.unwrap();
    redis.ask::<()>("DEL stampede:{k:k}");
    proxy.hold(Flow::Commands, "HGET\r\n");
    let read = a.read("k");
    proxy.caught().await;
    proxy.switch_to(&redis);
    proxy.mend();
    assert_eq!((values([read]).await, a.served("k").await), (vec![1], (2, Source::Redis)));
}

#[tokio::test]
async fn writes_are_flushed_though_their_order_was_evicted() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = instance(idle(), redis.url(), origin.clone()).await;
    write_100(&a).await;
    assert_eq!(redis.ask::<u32>("DEL stampede:{queue}:order stampede:{queue}:sequence"), 2);
    a.shutdown().await;
    assert_eq!(written(&origin), 100);
}

#[tokio::test]
async fn a_write_that_redis_did_not_take_is_an_error() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = instance(eager(), redis.url(), origin.clone()).await;
    redis.ask::<()>("CONFIG SET maxmemory 1");
    assert!(matches!(a.put("k", 2).await, Err(Error::Redis(_))));
    assert_eq!((a.get("k").await, a.write_backlog().await.unwrap().queued), (1, 0));
}
