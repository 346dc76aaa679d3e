//! Values that JSON cannot carry stay in their own instance's memory, and reach no other as something else.

use std::collections::BTreeMap;
use std::fmt::Debug;

use stampede_cache::{Error, Source, Value};

use crate::support::*;

async fn stays_in_memory<V: Value + Clone + PartialEq + Debug>(redis: &Server, key: &str, value: V) {
    for _instance in 0..2 {
        let cache = prefixed().strategy(preset("shield")).redis_url(redis.url()).build().await.unwrap();
        for source in [Source::Loaded, Source::Memory] {
            let loaded = value.clone();
            let served = cache.get_with(key, || async { Ok::<_, Down>(loaded) }).await.unwrap();
            assert_eq!((&*served.value, served.source), (&value, source));
        }
        assert_eq!(redis.holder(key), None);
    }
}

#[tokio::test]
async fn a_value_that_would_read_back_as_another_is_not_shared() {
    let redis = Server::start().await;
    stays_in_memory(&redis, "infinity", Some(f64::INFINITY)).await;
    stays_in_memory(&redis, "deep", BTreeMap::from([(1, vec![(0, Ok::<_, ()>(Some(f32::NEG_INFINITY)))])]))
        .await;
    stays_in_memory(&redis, "nested", Some(None::<u8>)).await;
}

#[tokio::test]
async fn a_value_that_json_cannot_hold_is_kept_in_memory() {
    stays_in_memory(&Server::start().await, "tuples", BTreeMap::from([((1, 2), 3)])).await;
}

#[tokio::test]
async fn write_behind_refuses_a_value_that_would_reach_the_origin_as_another() {
    let redis = Server::start().await;
    let builder = prefixed().strategy(preset("write-behind")).redis_url(redis.url());
    let cache = builder.flush_with(|_| async { Ok(()) }).build().await.unwrap();
    let refused = cache.write("k", Some(Some(f64::NAN)), || async { Err(Down) }).await;
    assert!(matches!(refused, Err(Error::Encode(_))), "{refused:?}");
}
