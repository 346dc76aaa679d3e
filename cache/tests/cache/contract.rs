//! What every preset does, and which weaknesses each one keeps.

use stampede_cache::{Error, Event, Lock, Source, Strategy};

use crate::support::*;

struct Fleet {
    name: &'static str,
    redis: Server,
    _lock_nodes: Vec<Server>,
    origin: Origin,
    a: Instance,
    b: Instance,
}

async fn fleet(name: &'static str, tune: impl FnOnce(&mut Strategy)) -> Fleet {
    let (strategy, redis, origin) = (tuned(name, tune), Server::start().await, Origin::default());
    let mut nodes = Vec::new();
    while strategy.lock == Lock::Redlock && nodes.len() < 3 {
        nodes.push(Server::start().await);
    }
    let builder = || {
        let builder = prefixed().strategy(strategy.clone()).redis_url(redis.url());
        builder.lock_nodes(nodes.iter().map(Server::url)).flush_with(origin.flusher())
    };
    let (a, b) = (Instance::built(builder(), &origin).await, Instance::built(builder(), &origin).await);
    Fleet { name, redis, _lock_nodes: nodes, origin, a, b }
}

/// Each preset, the loads that 10 readers on each of two instances make of a cold key, and whether
/// a slow fill undoes a write.
macro_rules! contract {
    ($($module:ident $name:literal $cold_loads:literal $undoes_writes:literal,)*) => {
        #[test]
        fn covers_every_preset_that_stores() {
            let presets = Vec::from_iter(Strategy::presets().into_iter().map(|preset| preset.name));
            assert_eq!(presets, ["none", $($name),*]);
        }

        $(mod $module {
            contract!(@tests $name:
                a_value_is_loaded_once_and_shared_between_instances()
                a_write_and_an_invalidation_reach_both_instances()
                a_new_namespace_drops_every_key_without_a_scan()
                a_value_expires()
                a_missing_row_is_cached_until_a_write_creates_it()
                an_error_is_returned_and_not_cached()
                an_entry_that_cannot_be_decoded_is_a_miss_and_is_repaired()
                any_text_is_a_key()
                keys_read_together_each_get_their_own_value()
                a_cold_herd_makes_this_many_loads($cold_loads)
                a_slow_fill_undoes_a_write_or_is_fenced($undoes_writes)
            );
        })*
    };
    (@tests $name:literal: $($test:ident($($expected:literal)?))*) => {$(
        #[tokio::test]
        async fn $test() {
            super::$test($name $(, $expected)?).await;
        }
    )*};
}

contract! {
    naive "naive" 20 true,
    jitter "jitter" 20 true,
    singleflight "singleflight" 2 true,
    mutex "mutex" 1 true,
    xfetch "xfetch" 20 true,
    xfetch_inline "xfetch-inline" 20 true,
    swr "swr" 20 true,
    prewarm "prewarm" 20 true,
    tiered "tiered" 20 true,
    write_through "write-through" 20 false,
    write_behind "write-behind" 20 false,
    redlock "redlock" 1 true,
    shield "shield" 1 false,
}

#[tokio::test]
async fn none_loads_every_read_and_leaves_redis_alone() {
    let Fleet { redis, origin, a, .. } = &fleet("none", |_| ()).await;
    assert_eq!([a.served("k").await, a.served("k").await], [(1, Source::Loaded); 2]);
    a.put("k", 2).await.unwrap();
    assert_eq!((a.get("k").await, origin.loads(), redis.keys("*").len()), (2, 3, 0));
}

impl Fleet {
    /// B's memory may take a moment to hear of A's change.
    async fn both_come_to(&self, key: &str, row: Option<u64>) {
        assert_eq!(self.a.get_optional(key).await, row, "{}", self.name);
        match self.name {
            "tiered" | "shield" => soon(async { while self.b.get_optional(key).await != row {} }).await,
            _ => assert_eq!(self.b.get_optional(key).await, row),
        }
    }
}

async fn a_value_is_loaded_once_and_shared_between_instances(name: &'static str) {
    let Fleet { origin, a, b, .. } = &fleet(name, |_| ()).await;
    assert_eq!((a.served("k").await, b.served("k").await), ((1, Source::Loaded), (1, Source::Redis)));
    sleep(ms(100)).await;
    let again = soon(a.read("k")).await.unwrap().unwrap();
    assert!(again.source.is_hit() && (ms(50)..ms(45_000)).contains(&again.age), "{again:?}");
    assert_eq!((origin.loads(), a.count(Event::LoadStarted), a.count(Event::RedisFailed)), (1, 1, 0));
}

async fn a_write_and_an_invalidation_reach_both_instances(name: &'static str) {
    let fleet = fleet(name, |_| ()).await;
    fleet.both_come_to("k", Some(1)).await;
    fleet.origin.set("k", 2);
    fleet.a.invalidate("k").await.unwrap();
    fleet.both_come_to("k", Some(2)).await;
    let loads = fleet.origin.loads();
    for row in [Some(3), None] {
        fleet.a.put("k", row).await.unwrap();
        fleet.both_come_to("k", row).await;
        eventually(|| fleet.origin.row("k") == row).await;
    }
    assert_eq!(fleet.origin.loads() == loads, name.starts_with("write-"), "only these store what they write");
}

async fn a_new_namespace_drops_every_key_without_a_scan(name: &'static str) {
    let fleet = fleet(name, |s| s.memory_lag = ms(200)).await;
    for key in ["x", "y"] {
        fleet.both_come_to(key, Some(1)).await;
        fleet.origin.set(key, 2);
    }
    fleet.a.invalidate_all().await.unwrap();
    soon(async { while fleet.b.get("x").await != 2 {} }).await;
    assert_eq!((fleet.a.get("y").await, fleet.b.get("y").await), (2, 2));
    let commands: String = fleet.redis.ask("INFO commandstats");
    assert!(!commands.contains("cmdstat_scan") && !commands.contains("cmdstat_keys"));
}

async fn a_value_expires(name: &'static str) {
    let Fleet { origin, a, .. } =
        &fleet(name, |s| (s.ttl, s.stale_for) = (ms(100), s.stale_for.min(ms(50)))).await;
    assert_eq!(a.get("k").await, 1);
    origin.set("k", 2);
    sleep(ms(200)).await;
    assert_eq!(a.served("k").await, (2, Source::Loaded));
}

async fn a_missing_row_is_cached_until_a_write_creates_it(name: &'static str) {
    let fleet = fleet(name, |_| ()).await;
    fleet.origin.set("k", None);
    for _ in 0..50 {
        assert_eq!((fleet.a.get_optional("k").await, fleet.b.get_optional("k").await), (None, None));
    }
    assert_eq!(fleet.origin.loads(), 1);
    assert!((1..=30_000).contains(&fleet.redis.ask::<i64>("PTTL stampede:{k:k}")), "for missing_ttl");
    assert!(matches!(fleet.a.get_with("k", || async { Err(Down) }).await, Err(Error::Missing)));
    fleet.a.put("k", 2).await.unwrap();
    fleet.both_come_to("k", Some(2)).await;
}

async fn an_error_is_returned_and_not_cached(name: &'static str) {
    let Fleet { origin, a, .. } = &fleet(name, |_| ()).await;
    origin.fail(true);
    assert!(matches!(&answers([a.read("k")]).await[0], Err(Error::Origin(error)) if **error == Down));
    origin.fail(false);
    assert_eq!((a.served("k").await, a.count(Event::LoadFailed)), ((1, Source::Loaded), 1));
}

async fn an_entry_that_cannot_be_decoded_is_a_miss_and_is_repaired(name: &'static str) {
    let Fleet { redis, origin, a, b, .. } = &fleet(name, |_| ()).await;
    let life = r#""life":{"namespace":9000000000000000,"stored_at":0,"fresh_until":9000000000000000,"usable_until":9000000000000000,"load_time":0,"lifetime":1}"#;
    let damage = [
        "HSET KEY generation 1 stamp 1 entry {\"format\":".to_owned(),
        format!(r#"HSET KEY generation 1 stamp 1 entry {{"format":2,{life},"value":[7]}}"#),
        format!(r#"HSET KEY generation 1 stamp 1 entry {{"format":1,{life},"value":["text"]}}"#),
        format!(r#"HSET KEY generation x stamp y entry {{"format":1,{life},"value":[7]}}"#),
        "HSET KEY generation 1.5".to_owned(),
        "HSET KEY generation 99999999999999999999".to_owned(),
        "SET KEY text".to_owned(),
    ];
    for (index, command) in damage.iter().enumerate() {
        let key = index.to_string();
        redis.ask::<()>(&command.replace("KEY", &format!("stampede:{{k:{key}}}")));
        assert_eq!(
            (a.served(&key).await, b.served(&key).await),
            ((1, Source::Loaded), (1, Source::Redis)),
            "{command}"
        );
    }
    assert_eq!((origin.loads(), a.count(Event::RedisFailed)), (damage.len(), 0));
    assert!(a.count(Event::Unreadable) >= 3);
}

async fn any_text_is_a_key(name: &'static str) {
    let fleet = fleet(name, |_| ()).await;
    let keys = ["", " ", "a", "a}:lock", "a b\r\nFLUSHALL\0", "{ключ}*", &"long".repeat(1000)];
    for (version, key) in (2..).zip(keys) {
        fleet.both_come_to(key, Some(1)).await;
        fleet.a.put(key, version).await.unwrap();
        fleet.both_come_to(key, Some(version)).await;
    }
}

async fn keys_read_together_each_get_their_own_value(name: &'static str) {
    let Fleet { redis, origin, a, b, .. } = &fleet(name, |_| ()).await;
    let rows = Vec::from_iter(100..250);
    for row in &rows {
        origin.set(&row.to_string(), *row);
        a.get(&row.to_string()).await;
    }
    redis.ask::<()>("SET stampede:{k:120} text");
    let reads = Vec::from_iter(rows.iter().map(|row| b.read(&row.to_string())));
    assert_eq!(values(reads).await, rows);
    assert_eq!((origin.loads(), b.count(Event::RedisFailed)), (rows.len() + 1, 0), "only 120 loads again");
}

async fn a_cold_herd_makes_this_many_loads(name: &'static str, loads: usize) {
    let Fleet { origin, a, b, .. } = &fleet(name, |_| ()).await;
    origin.hold();
    let mut herd = a.herd("k", 10).await;
    herd.extend(b.herd("k", 10).await);
    origin.has_begun(loads).await;
    origin.release();
    assert_eq!((values(herd).await, origin.loads()), (vec![1; 20], loads));
}

async fn a_slow_fill_undoes_a_write_or_is_fenced(name: &'static str, undoes: bool) {
    let Fleet { origin, a, b, .. } = &fleet(name, |_| ()).await;
    origin.hold();
    let slow = a.read("k");
    origin.has_begun(1).await;
    b.put("k", 2).await.unwrap();
    origin.release();
    assert_eq!((values([slow]).await, b.get("k").await), (vec![1], if undoes { 1 } else { 2 }));
}
