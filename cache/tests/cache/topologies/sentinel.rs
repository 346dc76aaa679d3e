//! A primary, its replica, and Sentinels.

use futures_util::future::join_all;

use super::*;

struct Watched {
    primary: Server,
    replica: Server,
    sentinels: Vec<Server>,
}

async fn watched(sentinels: usize) -> Watched {
    let options = format!("--port {{port}} {PASSWORD}");
    let (primary, replica) = tokio::join!(node(&options, ""), node(&options, ""));
    replica.replicate(&primary).await;
    let file = format!(
        "requirepass other\nsentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main s3cret\n\
         sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n",
        primary.port
    );
    let mut sentinels =
        join_all((0..sentinels).map(|_| Server::local("--sentinel --port {port}", &file))).await;
    for sentinel in &mut sentinels {
        sentinel.login = ":other@";
        comes_true(|| {
            format!("{:?}", sentinel.ask::<redis::Value>("SENTINEL REPLICAS main")).contains("\"ok\"")
        })
        .await;
    }
    Watched { primary, replica, sentinels }
}

fn url(sentinels: &[Server]) -> String {
    format!("{}+sentinel://:s3cret@{}/main/2?sentinel_password=other", scheme(), addresses(sentinels))
}

async fn names(sentinel: &Server, primary: &Server) {
    comes_true(|| sentinel.ask::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME main").1 == primary.port)
        .await;
}

#[tokio::test]
async fn reads_go_on_when_the_primary_is_killed() {
    let Watched { primary, replica, sentinels } = watched(1).await;
    let traffic = Traffic::new(&url(&sentinels)).await;
    let kill = async {
        drop(primary);
        names(&sentinels[0], &replica).await;
    };
    traffic.through(kill).await;
    assert!(traffic.failures() > 0 && replica.info("db2").contains("keys="));
}

#[tokio::test]
async fn a_primary_that_is_replaced_and_stays_up_is_left_although_one_sentinel_is_dead() {
    let Watched { primary, replica, mut sentinels } = watched(2).await;
    let traffic = Traffic::new(&url(&sentinels)).await;
    drop(sentinels.remove(0));
    let fail_over = async {
        sentinels[0].ask::<()>("SENTINEL FAILOVER main");
        names(&sentinels[0], &replica).await;
    };
    traffic.through(fail_over).await;
    let subscribers = |server: &Server| server.ask::<(String, u32)>("PUBSUB NUMSUB stampede:events").1;
    assert_eq!((subscribers(&primary), subscribers(&replica)), (0, 2));
}

#[tokio::test]
async fn a_wrong_name_or_password_is_an_error_that_names_the_sentinels() {
    let Watched { sentinels, primary: _primary, replica: _replica } = watched(1).await;
    for (right, wrong) in [("/main", "/mian"), ("=other", "=wrong"), (":s3cret@", ":s3crat@")] {
        let builder = prefixed::<u64>().strategy(preset("shield"));
        let error = builder.redis_url(url(&sentinels).replace(right, wrong)).build().await.unwrap_err();
        let said = format!("{error} {error:?}");
        assert!(
            said.contains(&addresses(&sentinels)) && !said.contains("s3cr") && !said.contains("other"),
            "{said}"
        );
    }
}
