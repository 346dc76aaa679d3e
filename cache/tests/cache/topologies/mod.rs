//! Sentinel and Cluster, as local processes with passwords, under reads and writes that never pause.

mod cluster;
mod sentinel;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use stampede_cache::{Event, Source};

use crate::support::*;

const KEYS: usize = 12;
const LAG: Duration = ms(1500);

/// Two instances. Each write is made on one of them, and each read is checked against the promise.
struct Traffic {
    instances: [Instance; 2],
    origin: Origin,
    /// For each key: the versions that were acknowledged, and when.
    acknowledged: Mutex<[Vec<(u64, Instant)>; KEYS]>,
}

impl Traffic {
    async fn new(url: &str) -> Self {
        let strategy =
            tuned("shield", |s| (s.memory_lag, s.redis_timeout, s.lease) = (LAG, ms(1500), ms(1000)));
        let origin = Origin::default();
        let (a, b) = tokio::join!(
            Instance::new(&strategy, url.into(), &origin),
            Instance::new(&strategy, url.into(), &origin)
        );
        Self { instances: [a, b], origin, acknowledged: Mutex::default() }
    }

    /// Runs through a fault and until both instances are well again. No read may fail, or break the promise.
    async fn through(&self, fault: impl Future<Output = ()>) {
        let whole = async {
            sleep(ms(200)).await;
            fault.await;
            self.is_well().await;
            sleep(LAG + ms(300)).await;
        };
        tokio::select! {
            () = whole => {}
            _ = async { tokio::join!(self.write(), self.read(0), self.read(1)) } => {}
        }
    }

    async fn write(&self) {
        // Slow enough that a lost invalidation is not hidden by its key's next one.
        for round in 0.. {
            let (key, instance) = (round % KEYS, &self.instances[round % 5 % 2]);
            let version = self.origin.row(&key.to_string()).unwrap() + 1;
            if instance.put(&key.to_string(), version).await.is_ok() {
                self.acknowledged.lock().unwrap()[key].push((version, Instant::now()));
            }
            sleep(LAG / 8).await;
        }
    }

    async fn read(&self, instance: usize) {
        for key in (0..KEYS).cycle() {
            let binding =
                self.acknowledged.lock().unwrap()[key].iter().rfind(|(_, at)| at.elapsed() > LAG).copied();
            let (version, source) = self.instances[instance].served(&key.to_string()).await;
            assert!(
                binding.is_none_or(|(newer, _)| version >= newer),
                "{key}: {version} from {source:?}, after {binding:?}"
            );
            sleep(ms(3)).await;
        }
    }

    /// Both instances use one Redis again, and hear each other through it.
    async fn is_well(&self) {
        let [a, b] = &self.instances;
        for key in (0..KEYS).map(|key| format!("well {key}")) {
            let version = self.origin.row(&key).unwrap() + 1;
            soon(async {
                while a.put(&key, version).await.is_err() {
                    sleep(ms(50)).await;
                }
            })
            .await;
            b.comes_to_serve(&key, (version, Source::Memory)).await;
            a.comes_to_serve(&key, (version, Source::Memory)).await;
        }
    }

    fn failures(&self) -> usize {
        self.instances.iter().map(|instance| instance.count(Event::RedisFailed)).sum()
    }
}

const PASSWORD: &str = "--requirepass s3cret --masterauth s3cret --repl-diskless-sync-delay 0";

async fn node(options: &str, file: &str) -> Server {
    let mut server = Server::local(options, file).await;
    server.login = ":s3cret@";
    server
}

fn addresses<'a>(servers: impl IntoIterator<Item = &'a Server>) -> String {
    Vec::from_iter(servers.into_iter().map(|server| format!("127.0.0.1:{}", server.port))).join(",")
}

/// Polls slowly, since each question opens a connection.
async fn comes_true(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            sleep(ms(50)).await;
        }
    })
    .await;
}
