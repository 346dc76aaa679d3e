//! The crate's example service, as two instances on real servers.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;

use crate::servers::{Postgres, Redis, block_on};
use crate::{cargo, checkout, output, readme_examples, target_folder};

/// The default strategy's promise for a write to reach another instance.
const MEMORY_LAG: Duration = Duration::from_secs(1);

struct Instance {
    process: Child,
    url: String,
}

impl Instance {
    fn start(postgres: &Postgres, redis: &Redis) -> Self {
        let mut command = Command::new(target_folder().join("quick/examples/service"));
        command.envs([
            ("DATABASE_URL", &*postgres.url),
            ("REDIS_URL", &redis.url),
            ("LISTEN", "127.0.0.1:0"),
        ]);
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, url: format!("http://{}/prices/1", said.strip_prefix("listening on ").unwrap()) }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn fifty_readers_on_two_instances_share_one_query_and_see_a_write() {
    let source = fs::read_to_string(checkout().join("cache/examples/service.rs")).unwrap();
    assert_eq!(readme_examples()[1], source, "the README's service is not the example");
    // --workspace keeps the dependencies' features as they are in the other builds, so they are not built again.
    output(&mut cargo("build --locked --profile quick --workspace --example service"));
    let postgres = Postgres::start_with(&["shared_preload_libraries=pg_stat_statements"]);
    postgres.execute("CREATE EXTENSION pg_stat_statements");
    let redis = Redis::start();
    let instances = [(); 2].map(|()| Instance::start(&postgres, &redis));
    let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap();
    let write = |cents: i32| {
        block_on(async { client.put(&instances[0].url).json(&cents).send().await?.error_for_status() })
            .unwrap();
    };
    let read = async |instance: usize| {
        client.get(&instances[instance].url).send().await.unwrap().json::<i32>().await.unwrap()
    };

    write(2900);
    assert_eq!(block_on(join_all((0..50).map(|reader| read(reader % 2)))), [2900; 50]);
    assert_eq!(postgres.number("SELECT calls FROM pg_stat_statements WHERE query LIKE 'SELECT cents%'"), 1);
    write(2400);
    assert_eq!(block_on(read(0)), 2400);
    std::thread::sleep(MEMORY_LAG);
    assert_eq!(block_on(read(1)), 2400);
}
