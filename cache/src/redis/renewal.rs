//! Keeps a lease alive while its work runs.
//!
//! A task renews it. A loader that blocks can stall that task, and a large value can hold up its connection.
//! So a thread with a connection of its own steps in for any renewal that is overdue.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use redis::{Client, Connection, RedisResult};
use tokio_util::task::AbortOnDropHandle;

use super::link::Link;
use super::scripts::Invocation;
use super::url::address;
use crate::lock;
use crate::tasks::Tasks;

const WATCH_EVERY: Duration = Duration::from_millis(50);
const WATCHDOG_TIMEOUT: Duration = Duration::from_millis(500);

/// Renews until it is dropped.
pub struct Renewal {
    lease: Arc<Lease>,
    _task: AbortOnDropHandle<Option<()>>,
}

struct Lease {
    script: Invocation,
    length: Duration,
    /// Work that still runs then has hung.
    ends: Instant,
    renewed: Mutex<Instant>,
}

/// The leases of one link. It has a thread for as long as there are any.
#[derive(Default)]
pub struct Watchdog(Mutex<Vec<Weak<Lease>>>);

impl Renewal {
    /// A lease that is renewed need be no longer.
    pub const LONGEST_LEASE: Duration = Duration::from_secs(2);

    /// Runs `script` four times to a `length`, until it returns 0 or `limit` has passed.
    pub fn start(
        link: &Arc<Link>,
        tasks: &Tasks,
        script: Invocation,
        length: Duration,
        limit: Duration,
        on_lost: impl FnOnce() + Send + 'static,
    ) -> Self {
        let now = Instant::now();
        let lease = Arc::new(Lease { script, length, ends: now + limit, renewed: Mutex::new(now) });
        watch(link, &lease);
        let (link, watched) = (link.clone(), Arc::downgrade(&lease));
        let task = tasks.spawn(async move {
            loop {
                tokio::time::sleep(length / 4).await;
                let sent = Instant::now();
                let Some(lease) = watched.upgrade().filter(|lease| sent < lease.ends) else { return };
                match link.invoke::<i64>(&lease.script).await {
                    Ok(0) => return on_lost(),
                    Ok(_) => *lock(&lease.renewed) = sent,
                    Err(_) => {}
                }
            }
        });
        Self { lease, _task: AbortOnDropHandle::new(task) }
    }

    /// Renews at once, and returns whether that came too late.
    pub async fn has_lapsed(&self, link: &Link) -> bool {
        matches!(link.invoke::<i64>(&self.lease.script).await, Ok(0))
    }
}

fn watch(link: &Arc<Link>, lease: &Arc<Lease>) {
    let mut leases = lock(&link.watchdog.0);
    if leases.is_empty() {
        let link = Arc::downgrade(link);
        // Without a thread, the task still renews.
        if thread::Builder::new().name("cache leases".into()).spawn(move || keep_watch(&link)).is_err() {
            return;
        }
    }
    leases.push(Arc::downgrade(lease));
}

fn keep_watch(link: &Weak<Link>) {
    let mut connections = HashMap::new();
    loop {
        thread::sleep(WATCH_EVERY);
        let Some(link) = link.upgrade() else { return };
        let leases = {
            let mut leases = lock(&link.watchdog.0);
            leases.retain(|lease| lease.strong_count() > 0);
            if leases.is_empty() {
                return;
            }
            leases.clone()
        };
        for lease in leases.iter().filter_map(Weak::upgrade) {
            let now = Instant::now();
            if now < lease.ends
                && now > *lock(&lease.renewed) + lease.length / 2
                && let Some(session) = link.current()
            {
                // In a Cluster, all but one primary answer that the key is elsewhere.
                let renews = |primary| renew(&link, &lease, primary, &mut connections).is_ok();
                if session.primaries.iter().any(renews) {
                    *lock(&lease.renewed) = now;
                }
            }
        }
    }
}

fn renew(
    link: &Link,
    lease: &Lease,
    primary: &Client,
    connections: &mut HashMap<String, Connection>,
) -> RedisResult<()> {
    let mut kept = match connections.entry(address(primary)) {
        Entry::Occupied(kept) => kept,
        Entry::Vacant(place) => {
            let connection = primary.get_connection_with_timeout(WATCHDOG_TIMEOUT)?;
            connection.set_read_timeout(Some(WATCHDOG_TIMEOUT))?;
            connection.set_write_timeout(Some(WATCHDOG_TIMEOUT))?;
            place.insert_entry(connection)
        }
    };
    let renewed = lease.script.run_blocking(kept.get_mut(), link.topology.is_cluster());
    if renewed.as_ref().is_err_and(|error| error.code().is_none()) {
        kept.remove();
    }
    renewed
}
