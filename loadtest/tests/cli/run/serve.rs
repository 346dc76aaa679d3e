use nix::sys::signal::Signal;
use reqwest::{Method, Response};
use serde_json::{Value, json};

use crate::program::{Running, spawn, stampede};
use crate::servers::{PASSWORD, Postgres, Redis, block_on, free_port, wait_until};

pub struct Service {
    pub running: Running,
    url: String,
}

pub fn seeded() -> Postgres {
    let postgres = Postgres::start();
    stampede(&format!("seed --database-url {} --query-time 10ms", postgres.url)).exits(0);
    postgres
}

pub fn command(postgres: &Postgres, redis_url: &str, flags: &str) -> String {
    format!("serve --listen 127.0.0.1:0 --database-url {} --redis-url {redis_url} {flags}", postgres.url)
}

impl Service {
    pub fn start(command: &str) -> Self {
        let running = spawn(command);
        wait_until("it listens", || running.file("stdout").ends_with('\n'));
        Self { url: running.file("stdout").trim().rsplit(' ').next().unwrap().into(), running }
    }

    fn ask(&self, method: Method, path: &str, body: &Value) -> Response {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        block_on(async { client.request(method, format!("{}{path}", self.url)).json(body).send().await })
            .unwrap()
    }

    /// The status, `Cache-Status` and body.
    pub fn get(&self, path: &str) -> (u16, String, String) {
        let answer = self.ask(Method::GET, path, &Value::Null);
        let how = answer.headers().get("cache-status").map_or("", |how| how.to_str().unwrap()).to_owned();
        assert_eq!(answer.headers().contains_key("age"), !how.is_empty());
        (answer.status().as_u16(), how, block_on(answer.text()).unwrap())
    }
}

#[test]
fn the_service_caches_counts_and_keeps_its_control_routes_off() {
    let (postgres, redis) = (seeded(), Redis::start());
    let service = Service::start(&command(&postgres, &redis.url, "--strategy naive"));

    let [(_, miss, first), (status, hit, second)] = [(); 2].map(|()| service.get("/trending"));
    assert!(miss.starts_with("stampede; fwd=miss") && hit.starts_with("stampede; hit"), "{miss}, {hit}");
    assert_eq!((status, &first), (200, &second));
    assert_eq!(serde_json::from_str::<Vec<Value>>(&first).unwrap().len(), 10);

    assert_eq!(service.get("/products/5000").0, 404);
    let lamp = json!({"name": "Lamp'; --", "price_cents": 1200, "version": 7});
    assert_eq!(service.ask(Method::PUT, "/products/5000", &lamp).status(), 204);
    assert_eq!(
        service.get("/products/5000").2,
        r#"{"id":5000,"name":"Lamp'; --","price_cents":1200,"version":7}"#
    );
    assert_eq!(service.get("/orders/1").0, 200);
    assert_eq!(service.ask(Method::POST, "/control/invalidate-all", &Value::Null).status(), 404);

    let metrics = service.get("/metrics").2;
    for line in ["origin_queries_total 3", "cache_reads_total{source=\"redis\"} 1", "pool_size 20"] {
        assert!(metrics.contains(&format!("\nstampede_{line}\n")), "no {line} in {metrics}");
    }
}

#[test]
fn a_shutdown_flushes_the_writes_that_were_queued() {
    let (postgres, redis) = (seeded(), Redis::start());
    let service = Service::start(&command(&postgres, &redis.url, "--strategy write-behind --flush-every 1h"));
    for id in 1..=20 {
        let change = json!({"name": "Queued", "price_cents": id});
        assert_eq!(service.ask(Method::PUT, &format!("/products/{id}"), &change).status(), 204);
    }
    service.running.signal(Signal::SIGTERM);
    service.running.end().exits(0);
    assert_eq!(postgres.number("SELECT count(*) FROM stampede.products WHERE name = 'Queued'"), 20);
}

#[test]
fn the_service_can_start_without_redis_and_says_what_it_finds_there() {
    let (postgres, redis) = (seeded(), Redis::start());
    redis.ask::<()>(&["CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "volatile-ttl"]);
    redis.set_frozen(true);
    let service = Service::start(&command(&postgres, &redis.url, "--start-without-redis"));
    assert!(service.running.file("stderr").contains("starting without Redis"));
    assert_eq!(service.get("/products/7").0, 200);
    assert!(service.get("/products/7").1.contains("detail=unverified"));

    redis.set_frozen(false);
    wait_until("it has joined Redis", || service.get("/products/7").1.contains("detail=memory"));
    assert!(redis.ask::<bool>(&["EXISTS", "stampede:{k:product:7}"]));
    wait_until("it has warned", || {
        service.running.file("stderr").contains("volatile-ttl evicts locks first")
    });
    assert!(!service.running.file("stderr").contains(PASSWORD));
}

#[test]
fn seeding_again_keeps_the_data_and_an_unreachable_redis_is_named() {
    let postgres = seeded();
    let digest = || {
        postgres.number(
            "SELECT sum(id::bigint * product_id * quantity)::bigint FROM stampede.orders WHERE id <= 1000",
        )
    };
    let first = digest();
    postgres.execute("DELETE FROM stampede.orders");
    stampede(&format!("seed --database-url {} --query-time 5ms", postgres.url)).exits(0);
    assert_eq!(digest(), first);

    let address = format!("127.0.0.1:{}", free_port());
    let ended = stampede(&command(&postgres, &format!("redis://:hunter2@{address}"), ""));
    let ended = ended.exits(3).says(&format!("cannot reach Redis at {address}"));
    assert!(!ended.stderr.contains("hunter2") && !ended.stderr.contains(PASSWORD));
}
