//! `--redis-url` with Sentinels and with a Cluster, which are local programs under every backend.

use std::process::{Child, Command, Stdio};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::attack;
use super::shop::*;
use crate::servers::{PASSWORD, free_port, wait_until};

struct Node(u16, Child, #[expect(dead_code, reason = "held until the server has ended")] TempDir);

impl Node {
    fn start(settings: &str, flags: &[&str]) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let settings = format!("port {port}\nbind 127.0.0.1\nrequirepass {PASSWORD}\n{settings}\n");
        std::fs::write(folder.path().join("redis.conf"), settings).unwrap();
        let mut server = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
        let server = server
            .arg("redis.conf")
            .args(flags)
            .current_dir(&folder)
            .env("LC_ALL", "C")
            .stdout(Stdio::null())
            .spawn();
        let node = Self(port, server.expect("this test needs redis-server"), folder);
        wait_until("Redis answers", || node.ask::<()>("PING").is_ok());
        node
    }

    fn ask<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let client = redis::Client::open(format!("redis://:{PASSWORD}@127.0.0.1:{}", self.0))?;
        redis::Cmd::new().arg(Vec::from_iter(command.split(' '))).query(&mut client.get_connection()?)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.1.kill();
        let _ = self.1.wait();
    }
}

/// The keys are `a` and `b`. Of `kept`, `a` and `b`, only the first may be left.
fn expire(url: &str, nodes: &[&Node]) {
    let web = serve(axum::Router::new().fallback(async || "an answer"));
    let ended = attack(&format!("{} --users 10 --redis-url '{url}' --expire a b", web.url));
    let left = nodes.iter().flat_map(|node| node.ask::<Vec<String>>("KEYS *").unwrap());
    assert_eq!(Vec::from_iter(left), ["kept"], "{}", ended.stderr);
    let said = [ended.file("run/history.jsonl"), ended.file("run/report.html"), ended.stdout, ended.stderr];
    assert!(!said.concat().contains(PASSWORD));
}

#[test]
fn keys_are_deleted_on_the_primary_that_sentinels_name() {
    let primary = Node::start("save ''", &[]);
    let watch =
        format!("sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main {PASSWORD}", primary.0);
    let sentinel = Node::start(&watch, &["--sentinel"]);
    primary.ask::<()>("MSET a 1 b 1 kept 1").unwrap();
    let hosts = format!("127.0.0.1:{0},localhost:{0}", sentinel.0);
    expire(&format!("redis+sentinel://:{PASSWORD}@{hosts}/main?sentinel_password={PASSWORD}"), &[&primary]);
}

#[test]
fn keys_are_deleted_on_whichever_node_of_a_cluster_holds_them() {
    let [(first, _), (second, bus)] = ["0 8191", "8192 16383"].map(|slots| {
        let bus = free_port();
        let node = Node::start(&format!("save ''\ncluster-enabled yes\ncluster-port {bus}"), &[]);
        node.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}")).unwrap();
        (node, bus)
    });
    first.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", second.0)).unwrap();
    for key in ["a", "b", "kept"] {
        let is_set = |node: &Node| node.ask::<()>(&format!("SET {key} 1")).is_ok();
        wait_until("the Cluster takes the key", || is_set(&first) || is_set(&second));
    }
    assert_eq!((second.ask("EXISTS a"), first.ask("EXISTS b")), (Ok(1), Ok(1)));
    expire(&format!("redis+cluster://:{PASSWORD}@127.0.0.1:{}", first.0), &[&first, &second]);
}
