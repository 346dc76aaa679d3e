//! What sibling caches share: the connection for commands, the subscription, and Redis's clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Link, Subscriber, Topology, heartbeat};
use crate::clock::Clock;
use crate::{Strategy, lock};

pub struct Shared {
    pub link: Arc<Link>,
    pub clock: Arc<Clock>,
    pub subscriber: Subscriber,
    heartbeat: Duration,
    running: tokio::sync::Mutex<()>,
}

/// A prefix in use by a cache of this process, until this is dropped.
pub struct PrefixInUse(Arc<(String, String)>);

impl Shared {
    pub fn new(topology: Topology, strategy: &Strategy) -> Self {
        let (link, clock) = (Arc::new(Link::new(topology, strategy.redis_timeout)), Arc::new(Clock::new()));
        Self {
            subscriber: Subscriber::new(link.clone(), clock.clone(), strategy.memory_lag),
            heartbeat: heartbeat(strategy.memory_lag),
            running: Default::default(),
            link,
            clock,
        }
    }

    /// Every cache calls this in a task of its own. One does the work, and the next takes over when it ends.
    pub async fn run(&self) {
        let _alone = self.running.lock().await;
        tokio::join!(self.subscriber.run(), self.link.follow_primaries(self.heartbeat));
    }

    /// Also returns whether another cache of this process has the prefix at this address.
    pub fn use_prefix(&self, prefix: &str) -> (PrefixInUse, bool) {
        static IN_USE: Mutex<Vec<std::sync::Weak<(String, String)>>> = Mutex::new(Vec::new());
        let used = PrefixInUse(Arc::new((self.link.topology.address(), prefix.into())));
        let mut in_use = lock(&IN_USE);
        in_use.retain(|other| other.strong_count() > 0);
        let is_taken = in_use.iter().any(|other| other.upgrade().as_ref() == Some(&used.0));
        in_use.push(Arc::downgrade(&used.0));
        (used, is_taken)
    }
}
