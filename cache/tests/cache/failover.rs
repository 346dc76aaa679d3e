//! Another server takes the primary's place behind one address, or the primary comes back empty.

use stampede_cache::{Error, Event, Source, Strategy};

use crate::support::*;

const LAG: u64 = 900;

fn watchful() -> Strategy {
    tuned("shield", |s| (s.memory_lag, s.redis_timeout, s.refresh_wait) = (ms(LAG), ms(5000), ms(0)))
}

async fn primary_and_replica() -> (Server, Server) {
    let (primary, replica) =
        tokio::join!(Server::local("--port {port}", ""), Server::local("--port {port}", ""));
    replica.replicate(&primary).await;
    (primary, replica)
}

async fn has_replicated(primary: &Server, replica: &Server) {
    let offset = |server: &Server| server.info("master_repl_offset").parse::<u64>().unwrap();
    let written = offset(primary);
    eventually(|| offset(replica) >= written).await;
}

#[tokio::test]
async fn a_demoted_primary_that_keeps_its_connections_does_not_vouch_for_memory() {
    for (name, only_reads) in [("shield", true), ("shield", false), ("tiered", true)] {
        let ((old, new), origin) = (primary_and_replica().await, Origin::default());
        let proxy = Proxy::before(&old).await;
        let a = Instance::new(&tuned(name, |s| s.memory_lag = ms(LAG)), proxy.url(), &origin).await;
        a.comes_to_serve("k", (1, Source::Memory)).await;
        has_replicated(&old, &new).await;

        new.ask::<()>("REPLICAOF NO ONE");
        // It hears nothing from the new primary until it has been sent all of that one's data.
        new.ask::<()>("CONFIG SET repl-diskless-sync-delay 600");
        old.ask::<()>("SET diverged 1");
        old.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.port));
        proxy.move_to(&new);
        if !only_reads {
            a.get("other").await;
        }
        let b = Instance::new(&preset(name), proxy.url(), &origin).await;
        b.put("k", 2).await.unwrap();
        sleep(ms(LAG)).await;
        assert_eq!(a.get("k").await, 2, "{name}");
        a.comes_to_serve("k", (2, Source::Memory)).await;
    }
}

#[tokio::test]
async fn a_subscription_on_another_server_than_the_commands_vouches_for_nothing() {
    let (redis, elsewhere, origin) = (Server::start().await, Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&watchful(), proxy.url(), &origin).await;
    let b = Instance::new(&preset("shield"), redis.url(), &origin).await;
    proxy.move_to(&elsewhere);
    redis.ask::<()>("CLIENT KILL TYPE pubsub");
    eventually(|| elsewhere.ask::<(String, u32)>("PUBSUB NUMSUB stampede:events").1 == 1).await;
    sleep(ms(100)).await;
    assert_eq!(a.get("k").await, 1);
    b.put("k", 2).await.unwrap();
    sleep(ms(LAG)).await;
    assert_eq!(a.get("k").await, 2);
}

#[tokio::test]
async fn an_invalidation_that_the_replica_never_got_is_repeated_there() {
    let ((old, new), origin) = (primary_and_replica().await, Origin::default());
    let (to_a, to_b) = (Proxy::before(&old).await, Proxy::before(&old).await);
    let a = Instance::new(&tuned("shield", |s| s.memory_lag = ms(3000)), to_a.url(), &origin).await;
    let b = Instance::new(&watchful(), to_b.url(), &origin).await;
    for key in ["k", "replicated"] {
        a.comes_to_serve(key, (1, Source::Memory)).await;
    }
    b.put("replicated", 2).await.unwrap();
    a.comes_to_serve("replicated", (2, Source::Memory)).await;
    has_replicated(&old, &new).await;
    new.ask::<()>("REPLICAOF NO ONE");
    b.put("k", 2).await.unwrap();
    soon(async { while a.get("k").await != 2 {} }).await;

    // A comes to the new primary first, where the old value still counts as current.
    to_a.switch_to(&new);
    a.has_seen(Event::RedisFailed, 1).await;
    a.comes_to_serve("back", (1, Source::Memory)).await;
    for _ in 0..20 {
        assert_eq!(a.get("k").await, 2);
        sleep(ms(10)).await;
    }

    to_b.switch_to(&new);
    b.has_seen(Event::RedisFailed, 1).await;
    b.comes_to_serve("back", (1, Source::Memory)).await;
    let loads = origin.loads();
    b.comes_to_serve("k", (2, Source::Memory)).await;
    let c = Instance::new(&preset("shield"), new.url(), &origin).await;
    assert_eq!((c.get("k").await, c.served("replicated").await), (2, (2, Source::Loaded)));
    assert_eq!(origin.loads(), loads + 2, "nothing from before a failover is believed");
}

#[tokio::test]
async fn a_lost_invalidation_is_repeated_although_nobody_reads_its_key() {
    let ((old, new), origin) = (primary_and_replica().await, Origin::default());
    let proxy = Proxy::before(&old).await;
    let a = Instance::new(&watchful(), proxy.url(), &origin).await;
    a.get("k").await;
    has_replicated(&old, &new).await;
    new.ask::<()>("REPLICAOF NO ONE");
    a.put("k", 2).await.unwrap();
    proxy.switch_to(&new);
    a.has_seen(Event::RedisFailed, 1).await;
    a.comes_to_serve("other", (1, Source::Memory)).await;
    assert_eq!(Instance::new(&preset("shield"), new.url(), &origin).await.get("k").await, 2);
}

#[tokio::test]
async fn after_an_empty_restart_memory_answers_while_one_instance_loads_again() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&watchful(), proxy.url(), &origin).await;
    let b = Instance::new(&watchful(), proxy.url(), &origin).await;
    for (instance, key) in [(&a, "k"), (&b, "k"), (&a, "changed")] {
        instance.comes_to_serve(key, (1, Source::Memory)).await;
    }
    let restarted = Server::start().await;
    proxy.refuse();
    a.has_seen(Event::RedisFailed, 1).await;
    b.has_seen(Event::RedisFailed, 1).await;
    proxy.move_to(&restarted);
    proxy.mend();
    a.comes_to_serve("a is back", (1, Source::Memory)).await;
    b.comes_to_serve("b is back", (1, Source::Memory)).await;
    // An invalidation that A does not hear of still keeps its old value from standing in.
    proxy.refuse_subscribers();
    b.put("changed", 2).await.unwrap();
    assert_eq!(a.get("changed").await, 2);
    proxy.mend();

    origin.hold();
    origin.set("k", 2);
    let loads = origin.loads();
    for _ in 0..10 {
        assert_eq!([a.served("k").await, b.served("k").await], [(1, Source::Unverified); 2]);
    }
    origin.has_begun(loads + 1).await;
    origin.release();
    a.comes_to_serve("k", (2, Source::Memory)).await;
    b.comes_to_serve("k", (2, Source::Memory)).await;
    assert_eq!(origin.loads(), loads + 1);
}

#[tokio::test]
async fn memory_does_not_stand_in_after_an_invalidate_all_that_it_missed() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&watchful(), proxy.url(), &origin).await;
    let b = Instance::new(&watchful(), redis.url(), &origin).await;
    a.comes_to_serve("k", (1, Source::Memory)).await;
    proxy.refuse();
    a.has_seen(Event::RedisFailed, 1).await;
    redis.ask::<()>("FLUSHALL");
    eventually(|| redis.keys("*:namespace").len() == 1).await;
    origin.set("k", 2);
    b.invalidate_all().await.unwrap();
    proxy.mend();
    a.comes_to_serve("back", (1, Source::Memory)).await;
    assert_eq!(a.get("k").await, 2);
}

#[tokio::test]
async fn an_invalidation_runs_to_its_end_when_its_caller_leaves_during_a_blip() {
    for whole_namespace in [false, true] {
        let (redis, origin) = (Server::start().await, Origin::default());
        let proxy = Proxy::before(&redis).await;
        let a = Instance::new(&watchful(), proxy.url(), &origin).await;
        let b = Instance::new(&watchful(), redis.url(), &origin).await;
        assert_eq!((a.get("k").await, b.get("k").await), (1, 1));
        origin.set("k", 2);
        proxy.hold(Flow::Commands, "EVALSHA");
        tokio::select! {
            _ = async { if whole_namespace { a.invalidate_all().await } else { a.invalidate("k").await } } => panic!(),
            () = proxy.caught() => {}
        }
        proxy.switch_to(&redis);
        proxy.mend();
        a.comes_to_serve("k", (2, Source::Memory)).await;
        b.comes_to_serve("k", (2, Source::Memory)).await;
    }
}

#[tokio::test]
async fn a_commit_that_panics_still_invalidates() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = Instance::new(&preset("shield"), redis.url(), &origin).await;
    assert_eq!(a.get("k").await, 1);
    origin.set("k", 2);
    let commit = || async { Ok::<_, Down>(()).map(|()| panic!("as the test intends")) };
    assert!(matches!(a.write("k", Some(2), commit).await, Err(Error::Panicked)));
    assert_eq!(a.get("k").await, 2);
}

#[tokio::test]
async fn a_shutdown_releases_its_locks() {
    for name in ["shield", "mutex"] {
        let (redis, origin) = (Server::start().await, Origin::holding());
        let a = Instance::new(&preset(name), redis.url(), &origin).await;
        let (_reads, _warmer) = ([a.read("x"), a.read("y")], a.warm("z"));
        origin.has_begun(3).await;
        assert_eq!(redis.keys("*:lock").len() + redis.keys("*:warming").len(), 4, "{name}");
        soon(a.shutdown()).await;
        assert_eq!(redis.keys("*:lock").len() + redis.keys("*:warming").len(), 0, "{name}");
    }
}
