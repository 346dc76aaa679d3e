//! An invalidation's message is missed, or cannot be sent.

use stampede_cache::{Event, Source, Strategy};

use crate::support::*;

const LAG: u64 = 600;

fn watchful() -> Strategy {
    tuned("shield", |s| s.memory_lag = ms(LAG))
}

#[tokio::test]
async fn a_value_whose_message_was_missed_in_a_blip_is_not_served_in_a_later_outage() {
    for blip in [Proxy::refuse_subscribers, Proxy::refuse] {
        let (redis, origin) = (Server::start().await, Origin::default());
        let proxy = Proxy::before(&redis).await;
        let a = Instance::new(&watchful(), proxy.url(), &origin).await;
        let b = Instance::new(&watchful(), redis.url(), &origin).await;
        a.comes_to_serve("k", (1, Source::Memory)).await;
        blip(&proxy);
        a.has_seen(Event::SubscriptionLost, 1).await;
        b.put("k", 2).await.unwrap();
        proxy.mend();
        a.comes_to_serve("read since", (1, Source::Memory)).await;

        proxy.refuse();
        a.comes_to_serve("read since", (1, Source::Unverified)).await;
        assert_eq!(a.served("k").await, (2, Source::Loaded));
    }
}

#[tokio::test]
async fn a_user_who_may_not_publish_still_invalidates_every_memory() {
    for rules in ["~* &* +@all -@pubsub", "~* +@all resetchannels"] {
        let (redis, origin) = (Server::start().await, Origin::default());
        let url = format!("redis://{}127.0.0.1:{}", redis.user(rules), redis.port);
        let a = Instance::new(&watchful(), url, &origin).await;
        let b = Instance::new(&watchful(), redis.url(), &origin).await;
        for version in 2..4 {
            b.comes_to_serve("k", (version - 1, Source::Memory)).await;
            a.put("k", version).await.unwrap();
            sleep(ms(LAG)).await;
            assert_eq!(b.get("k").await, version, "{rules}");
        }
        assert_eq!(a.count(Event::RedisFailed), 0, "{rules}");
    }
}

#[tokio::test]
async fn where_scripts_may_not_publish_the_client_does() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    proxy.keep_scripts_from_publishing();
    let login = redis.user("~* &stampede:events* +@all -pubsub");
    let a = Instance::new(&watchful(), proxy.url().replace("//", &format!("//{login}")), &origin).await;
    let b = Instance::new(&watchful(), redis.url(), &origin).await;
    b.comes_to_serve("k", (1, Source::Memory)).await;
    a.put("k", 2).await.unwrap();
    sleep(ms(LAG)).await;
    assert_eq!((b.get("k").await, redis.keys("*:unheard").len()), (2, 0));
}

#[tokio::test]
async fn a_reader_who_joins_a_long_load_in_an_outage_is_told_that_it_could_be_old() {
    let (redis, origin) = (Server::start().await, Origin::holding());
    let proxy = Proxy::before(&redis).await;
    let a = Instance::new(&watchful(), proxy.url(), &origin).await;
    proxy.refuse();
    let _first = a.read("k");
    origin.has_begun(1).await;
    sleep(ms(LAG)).await;
    let late = a.herd("k", 1).await;
    origin.release();
    assert_eq!((answers(late).await.remove(0).unwrap().source, origin.loads()), (Source::Unverified, 1));
}
