//! An instance of an earlier release and one of this checkout on one Redis, as in a rolling deploy.
//! `rolling.rs` builds it against both, and every test runs with each in either role.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::RwLock;
use tokio::task::JoinHandle;
use tokio::time::sleep;

const LAG: Duration = Duration::from_secs(1);
/// So that only a message can wake a waiter, and no stall costs a lease or passes for an outage.
const NEVER: Duration = Duration::from_secs(600);

/// One row. A load reads it at once, and then waits for as long as the test holds `gate`.
#[derive(Default)]
struct Origin {
    version: AtomicU64,
    loads: AtomicUsize,
    contended: AtomicUsize,
    gate: RwLock<()>,
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(30), "it hung");
        sleep(Duration::from_millis(3)).await;
    }
}

macro_rules! instance {
    ($name:ident, $version:ident) => {
        struct $name($version::Cache<u64>, Arc<Origin>);

        impl $name {
            async fn start(preset: &str, prefix: &str, origin: &Arc<Origin>, flushes: bool) -> Self {
                let mut strategy = $version::Strategy::named(preset).unwrap();
                (strategy.lease, strategy.lock_poll, strategy.redis_timeout) = (NEVER, NEVER, NEVER);
                strategy.flush_every = if flushes { Duration::from_millis(10) } else { NEVER };
                let (counted, flushed) = (origin.clone(), origin.clone());
                let builder = $version::Cache::builder()
                    .strategy(strategy)
                    .redis_url(std::env::var("REDIS_URL").unwrap())
                    .prefix(prefix)
                    .on_event(move |event, _| {
                        assert!(!matches!(event.name(), "unreadable" | "redis_failed"), "{event:?}");
                        counted.contended.fetch_add((event.name() == "lock_contended").into(), SeqCst);
                    })
                    .flush_with(move |writes: Vec<$version::QueuedWrite<u64>>| {
                        writes.iter().for_each(|write| flushed.version.store(write.value.unwrap(), SeqCst));
                        async { Ok(()) }
                    });
                Self(builder.build().await.unwrap(), origin.clone())
            }

            fn read(&self) -> JoinHandle<(u64, &'static str)> {
                let (cache, origin) = (self.0.clone(), self.1.clone());
                let load = || async move {
                    let version = origin.version.load(SeqCst);
                    origin.loads.fetch_add(1, SeqCst);
                    drop(origin.gate.read().await);
                    Ok::<_, Infallible>(version)
                };
                tokio::spawn(async move {
                    let served = tokio::time::timeout(30 * LAG, cache.get_with("k", load)).await.unwrap();
                    served.map(|served| (*served.value, served.source.name())).unwrap()
                })
            }

            async fn get(&self) -> (u64, &'static str) {
                self.read().await.unwrap()
            }

            async fn put(&self, version: u64) {
                let origin = self.1.clone();
                let commit =
                    move || async move { Ok::<_, Infallible>(origin.version.store(version, SeqCst)) };
                self.0.write("k", Some(version), commit).await.unwrap();
            }
        }
    };
}

instance!(Released, released);
instance!(Current, current);

macro_rules! tests {
    ($module:ident, $a:ident, $b:ident) => {
        mod $module {
            use super::*;

            /// Only B flushes.
            async fn pair(preset: &str, test: &str) -> (Arc<Origin>, $a, $b) {
                let (origin, prefix) = (Arc::default(), format!("{}:{test}", stringify!($module)));
                let a = $a::start(preset, &prefix, &origin, false).await;
                let b = $b::start(preset, &prefix, &origin, true).await;
                (origin, a, b)
            }

            #[tokio::test]
            async fn a_waiter_is_woken_and_shares_the_holders_load() {
                let (origin, a, b) = pair("shield", "lease").await;
                let gate = origin.gate.write().await;
                let holder = a.read();
                eventually(async || origin.loads.load(SeqCst) == 1).await;
                let waiter = b.read();
                eventually(async || origin.contended.load(SeqCst) == 1).await;
                drop(gate);
                assert_eq!([holder.await.unwrap(), waiter.await.unwrap()], [(0, "loaded"), (0, "shared")]);
                assert_eq!(origin.loads.load(SeqCst), 1);
            }

            #[tokio::test]
            async fn a_slow_load_cannot_undo_the_others_write() {
                let (origin, a, b) = pair("shield", "fence").await;
                let gate = origin.gate.write().await;
                let slow = a.read();
                eventually(async || origin.loads.load(SeqCst) == 1).await;
                b.put(1).await;
                drop(gate);
                assert_eq!(slow.await.unwrap().0, 0);
                assert_eq!([b.get().await, a.get().await], [(1, "loaded"), (1, "redis")]);
            }

            #[tokio::test]
            async fn the_others_invalidations_reach_memory() {
                let (origin, a, b) = pair("shield", "memory").await;
                eventually(async || a.get().await == (0, "memory")).await;
                b.put(1).await;
                sleep(LAG).await;
                assert_eq!(a.get().await.0, 1);
                origin.version.store(2, SeqCst);
                b.0.invalidate_all().await.unwrap();
                sleep(LAG).await;
                assert_eq!([a.get().await, b.get().await], [(2, "loaded"), (2, "redis")]);
            }

            #[tokio::test]
            async fn a_queued_write_is_read_and_flushed_by_the_other() {
                let (origin, a, b) = pair("write-behind", "queue").await;
                a.put(7).await;
                assert_eq!(b.get().await, (7, "redis"));
                eventually(async || origin.version.load(SeqCst) == 7).await;
            }

            #[tokio::test]
            async fn each_keeps_the_promise_while_both_read_and_write() {
                let (_origin, a, b) = pair("shield", "traffic").await;
                let acknowledged = Mutex::new(Vec::<(u64, Instant)>::new());
                let due = || {
                    let writes = acknowledged.lock().unwrap();
                    writes.iter().rfind(|(_, at)| at.elapsed() > LAG).map_or(0, |(version, _)| *version)
                };
                let write = async {
                    for version in (1..300).step_by(2) {
                        a.put(version).await;
                        assert_eq!(a.get().await.0, version);
                        b.put(version + 1).await;
                        assert_eq!(b.get().await.0, version + 1);
                        acknowledged.lock().unwrap().push((version + 1, Instant::now()));
                        sleep(Duration::from_millis(10)).await;
                    }
                    sleep(2 * LAG).await;
                };
                let read = async {
                    loop {
                        let (due, reads) = (due(), [a.read(), b.read()]);
                        for read in reads {
                            assert!(read.await.unwrap().0 >= due);
                        }
                        sleep(Duration::from_millis(1)).await;
                    }
                };
                tokio::select! {
                    () = write => assert_eq!(due(), 300),
                    () = read => {}
                }
            }
        }
    };
}

tests!(released_first, Released, Current);
tests!(current_first, Current, Released);
