//! What the tests share. Deadlines here only guard against hanging.

mod instance;
mod log;
mod origin;
mod proxy;
mod server;

use std::panic::Location;
use std::time::Duration;

pub use instance::{Instance, answers, values};
pub use log::Warnings;
pub use origin::{Down, Origin};
pub use proxy::{Flow, Proxy};
pub use server::{CERTIFICATES, CLUSTER_HOST};
pub use server::{Server, Snapshot, scheme};
use stampede_cache::{Builder, Cache, Strategy, Value};
use tokio::runtime::Runtime;
pub use tokio::time::sleep;

/// Longer than any test.
pub const NEVER: Duration = Duration::from_secs(600);
/// A wait that lasts this long fails its test.
const HUNG: Duration = Duration::from_secs(45);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[track_caller]
pub fn soon<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move { tokio::time::timeout(HUNG, work).await.unwrap_or_else(|_| panic!("hung at {caller}")) }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !holds() {
            sleep(ms(3)).await;
        }
    })
}

pub fn prefixed<V: Value>() -> Builder<V> {
    Cache::builder().prefix("stampede")
}

/// A preset with exact lifetimes, and with time limits that a busy machine cannot reach by accident.
pub fn preset(name: &str) -> Strategy {
    tuned(name, |_| ())
}

pub fn tuned(name: &str, tune: impl FnOnce(&mut Strategy)) -> Strategy {
    let mut strategy = Strategy::named(name).unwrap();
    strategy.jitter = 0.0;
    (strategy.lease, strategy.lock_wait, strategy.redis_timeout) = (NEVER, NEVER, NEVER);
    (strategy.memory_lag, strategy.missing_ttl) = (ms(10_000), ms(30_000));
    tune(&mut strategy);
    strategy
}

/// A runtime of its own. Dropping it stops its tasks where they stand, as `kill -9` would.
pub struct Process(Option<Runtime>);

impl Process {
    pub fn new() -> Self {
        Self(Some(
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap(),
        ))
    }

    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        soon(self.0.as_ref().unwrap().spawn(work)).await.unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let runtime = self.0.take();
        std::thread::spawn(move || drop(runtime)).join().unwrap();
    }
}
