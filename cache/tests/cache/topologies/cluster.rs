//! Three primaries, of which the first has a replica.

use futures_util::future::join_all;
use stampede_cache::Cache;

use super::*;

fn id(node: &Server) -> String {
    node.ask("CLUSTER MYID")
}

async fn cluster() -> (Vec<Server>, Server) {
    let options = format!(
        "--port {{port}} --cluster-port {{spare}} --cluster-enabled yes --cluster-node-timeout 1500 \
         --cluster-replica-validity-factor 0 {PASSWORD}"
    );
    let mut nodes = join_all((0..4).map(|_| node(&options, ""))).await;
    for (index, (node, slots)) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]).enumerate() {
        node.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        node.ask::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
    }
    for (index, node) in nodes.iter().enumerate() {
        let (_, bus): (String, u16) = node.ask("CONFIG GET cluster-port");
        for other in &nodes[..index] {
            other.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port));
        }
    }
    let all_say = async |command, text: &str| {
        comes_true(|| nodes.iter().all(|node| node.ask::<String>(command).contains(text))).await;
    };
    all_say("CLUSTER INFO", "cluster_state:ok").await;
    nodes[3].ask::<()>(&format!("CLUSTER REPLICATE {}", id(&nodes[0])));
    all_say("CLUSTER NODES", "slave").await;
    comes_true(|| nodes[3].info("master_link_status") == "up").await;
    let replica = nodes.remove(3);
    (nodes, replica)
}

fn url(seeds: &[Server]) -> String {
    let host = std::env::var(CLUSTER_HOST).unwrap_or("127.0.0.1".into());
    format!("{}+cluster://:s3cret@{}", scheme(), addresses(seeds).replace("127.0.0.1", &host))
}

async fn is_promoted(replica: &Server) {
    comes_true(|| replica.info("role") == "master").await;
}

#[tokio::test]
async fn reads_go_on_when_a_primary_is_killed_that_was_the_only_seed() {
    let (mut primaries, replica) = cluster().await;
    let traffic = Traffic::new(&url(&primaries[..1])).await;
    let kill = async {
        drop(primaries.remove(0));
        is_promoted(&replica).await;
    };
    traffic.through(kill).await;
    assert!(traffic.failures() > 0);
}

#[tokio::test]
async fn reads_go_on_when_a_primary_is_demoted() {
    let (primaries, replica) = cluster().await;
    let traffic = Traffic::new(&url(&primaries)).await;
    let demote = async {
        replica.ask::<()>("CLUSTER FAILOVER TAKEOVER");
        is_promoted(&replica).await;
    };
    traffic.through(demote).await;
    let subscribers = |server: &Server| server.ask::<(String, u32)>("PUBSUB NUMSUB stampede:events").1;
    assert_eq!((subscribers(&primaries[0]), subscribers(&replica)), (0, 2));
}

#[tokio::test]
async fn a_promoted_replica_that_lacks_an_invalidation_is_not_believed_before_it_is_noticed() {
    let (primaries, replica) = cluster().await;
    let origin = Origin::default();
    // So slow a heartbeat that only a look-up can notice the new primary.
    let strategy = tuned("write-through", |s| s.memory_lag = NEVER);
    let a = Instance::new(&strategy, url(&primaries), &origin).await;
    let is_on_first =
        |key: &String| primaries[0].ask::<u16>(&format!("CLUSTER KEYSLOT stampede:{{k:{key}}}")) <= 5460;
    let key = (0..).map(|key: u32| key.to_string()).find(is_on_first).unwrap();
    assert_eq!(a.get(&key).await, 1);
    comes_true(|| !replica.keys("*{k:*}").is_empty()).await;

    primaries[0].ask::<()>("CONFIG SET repl-diskless-sync-delay 600");
    replica.ask::<()>("CONFIG SET masterauth wrong");
    primaries[0].ask::<()>("CLIENT KILL TYPE replica");
    a.put(&key, 2).await.unwrap();
    replica.ask::<()>("CLUSTER FAILOVER TAKEOVER");
    comes_true(|| primaries[0].info("role") == "slave").await;
    for _ in 0..20 {
        assert_eq!(a.get(&key).await, 2);
    }
    a.comes_to_serve(&key, (2, Source::Redis)).await;
}

#[tokio::test]
async fn slots_move_under_load_without_an_outage() {
    let (nodes, _replica) = cluster().await;
    let traffic = Traffic::new(&url(&nodes)).await;
    let names = (0..KEYS).map(|key| format!("stampede:{{k:{key}}}")).chain(["stampede:namespace".into()]);
    let move_every_key = async {
        for name in names {
            let slot: usize = nodes[0].ask(&format!("CLUSTER KEYSLOT {name}"));
            let owner = usize::from(slot > 5460) + usize::from(slot > 10922);
            let (from, to) = (&nodes[owner], &nodes[(owner + 1) % 3]);
            to.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
            from.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
            sleep(ms(60)).await;
            while let Some(key) = from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).pop() {
                let port = to.port.to_string();
                from.ask_words::<()>(&["MIGRATE", "127.0.0.1", &port, &key, "0", "5000", "AUTH", "s3cret"]);
            }
            sleep(ms(60)).await;
            for node in [to, from] {
                node.ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
            }
        }
    };
    traffic.through(move_every_key).await;
    assert_eq!(traffic.failures(), 0);

    for name in ["naive", "mutex", "write-behind"] {
        let origin = Origin::default();
        let builder = Cache::builder().strategy(preset(name)).redis_url(url(&nodes)).prefix(name);
        let a = Instance::built(builder.flush_with(origin.flusher()), &origin).await;
        for key in (0..KEYS).map(|key| key.to_string()) {
            assert_eq!(
                [a.served(&key).await, a.served(&key).await],
                [(1, Source::Loaded), (1, Source::Redis)]
            );
            a.put(&key, 2).await.unwrap();
        }
        a.shutdown().await;
        assert_eq!((origin.row("7"), a.count(Event::RedisFailed)), (Some(2), 0), "{name}");
    }
}
