//! One holder per key across instances, and what happens when a lease ends.

use stampede_cache::{Error, Event, OnLockTimeout, Source, Strategy};

use crate::support::*;

async fn pair(strategy: &Strategy) -> (Server, Origin, Instance, Instance) {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let a = Instance::new(strategy, redis.url(), &origin).await;
    let b = Instance::new(strategy, redis.url(), &origin).await;
    (redis, origin, a, b)
}

#[tokio::test]
async fn a_holder_whose_lease_ran_out_does_not_release_the_next_holders_lock() {
    for (name, one_process) in [("mutex", false), ("mutex", true), ("shield", false)] {
        for fails in [false, true] {
            let (redis, origin, a, b) = pair(&preset(name)).await;
            let first = a.read("k");
            origin.has_begun(1).await;
            redis.lapse("k");
            let _second = if one_process { a.read("k") } else { b.read("k") };
            origin.has_begun(2).await;
            let holder = redis.holder("k").unwrap();
            origin.fail(fails);
            origin.release_oldest();
            assert_eq!(answers([first]).await[0].is_err(), fails, "{name}");
            assert_eq!(redis.holder("k"), Some(holder), "{name}");
        }
    }
}

#[tokio::test]
async fn a_load_that_lost_its_lease_is_not_stored() {
    let (redis, origin, a, b) = pair(&preset("shield")).await;
    let slow = a.read("k");
    origin.has_begun(1).await;
    redis.lapse("k");
    origin.stop_holding();
    origin.set("k", 2);
    assert_eq!(b.get("k").await, 2);
    origin.release();
    assert_eq!((values([slow]).await, a.count(Event::FillFenced)), (vec![1], 1));
    assert_eq!((a.get("k").await, b.get("k").await, origin.loads()), (2, 2, 2));
}

#[tokio::test]
async fn a_load_longer_than_the_lease_runs_once_only_if_the_lease_renews() {
    for name in ["shield", "mutex"] {
        let (_redis, origin, a, b) = pair(&tuned(name, |s| s.lease = ms(1500))).await;
        let mut herd = a.herd("k", 50).await;
        herd.extend(b.herd("k", 50).await);
        match name {
            "shield" => sleep(ms(3750)).await,
            _ => origin.has_begun(2).await,
        }
        origin.release();
        assert_eq!(values(herd).await, [1; 100], "{name}");
        assert_eq!(origin.loads() == 1, name == "shield", "{name} made {} loads", origin.loads());
    }
}

#[tokio::test]
async fn a_reader_dropped_while_acquiring_leaves_no_lock() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&preset("mutex"), proxy.url(), &origin).await;
    proxy.hold(Flow::Replies, "+OK");
    let read = a.read("k");
    eventually(|| redis.holder("k").is_some()).await;
    read.abort();
    assert!(read.await.unwrap_err().is_cancelled());
    proxy.mend();
    eventually(|| redis.holder("k").is_none()).await;
    assert_eq!(origin.loads(), 0);
}

#[tokio::test]
async fn a_lease_whose_grant_was_never_heard_is_not_renewed() {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&tuned("shield", |s| s.lease = ms(1500)), proxy.url(), &origin).await;
    proxy.hold(Flow::Replies, "+OK");
    let _read = a.read("k");
    eventually(|| redis.holder("k").is_some()).await;
    proxy.switch_to(&redis);
    origin.has_begun(1).await;
    eventually(|| redis.holder("k").is_none()).await;
}

#[tokio::test]
async fn a_killed_holder_costs_one_lease_and_one_more_load() {
    for name in ["mutex", "shield"] {
        let strategy = tuned(name, |s| s.lease = ms(1500));
        let (redis, origin, b, _) = pair(&strategy).await;
        let (process, url, shared) = (Process::new(), redis.url(), origin.clone());
        process.run(async move { drop(Instance::new(&strategy, url, &shared).await.read("k")) }).await;
        origin.has_begun(1).await;
        origin.stop_holding();
        drop(process);
        assert!(redis.holder("k").is_some(), "{name}");
        assert_eq!((values(b.herd("k", 20).await).await, origin.loads()), (vec![1; 20], 2), "{name}");
    }
}

#[tokio::test]
async fn a_hung_load_gives_up_its_lease_at_the_deadline() {
    let (redis, origin, a, b) = pair(&tuned("shield", |s| s.load_deadline = Some(ms(300)))).await;
    assert!(matches!(answers([a.read("k")]).await[0], Err(Error::LoadDeadline)));
    origin.stop_holding();
    assert_eq!((redis.holder("k"), b.served("k").await), (None, (1, Source::Loaded)));
}

#[tokio::test]
async fn failing_loads_do_not_keep_waiters_past_their_limit() {
    for (name, most_loads) in [("mutex", 12), ("shield", 2)] {
        let (_redis, origin, a, b) = pair(&tuned(name, |s| s.lock_wait = ms(500))).await;
        origin.take(ms(100));
        origin.fail(true);
        let mut herd = a.herd("k", 50).await;
        herd.extend(b.herd("k", 50).await);
        origin.release();
        for answer in answers(herd).await {
            assert!(matches!(answer, Err(Error::Origin(_) | Error::LockTimeout)), "{name}: {answer:?}");
        }
        assert!(origin.loads() <= most_loads, "{name} made {} loads", origin.loads());
    }
}

#[tokio::test]
async fn impatient_waiters_stampede_anyway() {
    let impatient = tuned("mutex", |s| (s.lock_wait, s.on_lock_timeout) = (ms(100), OnLockTimeout::Load));
    let (_redis, origin, a, _) = pair(&impatient).await;
    let herd = a.herd("k", 30).await;
    origin.has_begun(30).await;
    origin.release();
    assert_eq!((values(herd).await, origin.peak(), a.count(Event::LockTimedOut)), (vec![1; 30], 30, 29));
}

#[tokio::test]
async fn a_refresh_is_never_impatient() {
    let impatient = tuned("swr", |s| (s.lock_wait, s.on_lock_timeout) = (ms(100), OnLockTimeout::Load));
    let (_redis, origin, a, b) = pair(&impatient).await;
    a.seed_expired("k", 7).await;
    assert_eq!(a.served("k").await, (7, Source::Stale));
    origin.has_begun(1).await;
    assert_eq!(b.served("k").await, (7, Source::Stale));
    b.has_seen(Event::LockTimedOut, 1).await;
    origin.release();
    b.comes_to_serve("k", (1, Source::Redis)).await;
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn waiters_are_woken_by_a_message_and_cost_redis_little() {
    let (redis, origin, a, b) = pair(&tuned("shield", |s| s.lock_poll = NEVER)).await;
    let before = redis.commands();
    let mut herd = a.herd("k", 500).await;
    origin.has_begun(1).await;
    herd.extend(b.herd("k", 500).await);
    b.has_seen(Event::LockContended, 1).await;
    origin.release();
    assert_eq!((values(herd).await, origin.loads()), (vec![1; 1000], 1));
    assert_eq!(b.count(Event::Served(Source::Shared)), 500);
    let commands = redis.commands() - before;
    assert!(commands < 100, "{commands} commands for 1,000 readers");
}

#[tokio::test]
async fn waiters_on_a_mutex_each_poll_redis() {
    let (redis, origin, a, _) = pair(&preset("mutex")).await;
    let herd = a.herd("k", 100).await;
    let before = redis.commands();
    let mut asked = 0;
    // Asking is itself a few commands.
    eventually(|| {
        asked += 4;
        redis.commands() > before + asked + 1000
    })
    .await;
    origin.release();
    assert_eq!((values(herd).await, origin.loads()), (vec![1; 100], 1));
}

#[tokio::test]
async fn waiters_get_the_value_when_the_wake_up_is_lost() {
    let (redis, origin, a, _) = pair(&preset("shield")).await;
    let proxy = Proxy::before(&redis).await;
    let b = Instance::new(&preset("shield"), proxy.url(), &origin).await;
    proxy.drop_messages_with("released");
    let mut herd = a.herd("k", 1).await;
    origin.has_begun(1).await;
    herd.extend(b.herd("k", 20).await);
    b.has_seen(Event::LockContended, 1).await;
    origin.release();
    proxy.caught().await;
    assert_eq!((values(herd).await, origin.loads()), (vec![1; 21], 1));
}

struct Redlock {
    _redis: Server,
    nodes: [Server; 3],
    proxies: Vec<Proxy>,
    origin: Origin,
    a: Instance,
}

async fn redlock() -> Redlock {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let nodes = [Server::start().await, Server::start().await, Server::start().await];
    let proxies = futures_util::future::join_all(nodes.iter().map(Proxy::before)).await;
    let builder = prefixed().strategy(preset("redlock")).redis_url(redis.url());
    let a = Instance::built(builder.lock_nodes(proxies.iter().map(Proxy::url)), &origin).await;
    Redlock { _redis: redis, nodes, proxies, origin, a }
}

#[tokio::test]
async fn redlock_does_not_wait_for_a_hung_node() {
    let Redlock { nodes, proxies, origin, a, .. } = &redlock().await;
    proxies[0].hang();
    let mut herd = vec![a.read("k")];
    origin.has_begun(1).await;
    assert_eq!(nodes.each_ref().map(|node| node.holder("k").is_some()), [false, true, true]);
    herd.extend(a.herd("k", 20).await);
    a.has_seen(Event::LockContended, 20).await;
    origin.release();
    assert_eq!((values(herd).await, origin.loads()), (vec![1; 21], 1));
    eventually(|| nodes.iter().all(|node| node.holder("k").is_none())).await;
}

#[tokio::test]
async fn redlock_is_also_held_on_a_node_that_answers_late() {
    let Redlock { nodes, proxies, origin, a, .. } = &redlock().await;
    proxies[0].hang();
    let read = a.read("k");
    origin.has_begun(1).await;
    proxies[0].mend();
    eventually(|| nodes[0].holder("k").is_some()).await;
    origin.release();
    assert_eq!(values([read]).await, [1]);
    eventually(|| nodes.iter().all(|node| node.holder("k").is_none())).await;
}

#[tokio::test]
async fn redlock_without_a_majority_takes_no_lock_and_leaves_none() {
    let Redlock { nodes, proxies, origin, a, .. } = &redlock().await;
    proxies[..2].iter().for_each(Proxy::refuse);
    let read = a.read("k");
    origin.has_begun(1).await;
    eventually(|| nodes[2].ask::<String>("INFO commandstats").contains("cmdstat_del:")).await;
    assert_eq!((nodes[2].holder("k"), a.count(Event::LockContended)), (None, 0));
    origin.release();
    assert_eq!(values([read]).await, [1]);
}
