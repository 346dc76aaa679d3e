//! What sibling caches share: the connection for commands, the subscription, and Redis's clock.

use std::sync::Arc;
use std::time::Duration;

use super::{Link, Subscriber, Topology, heartbeat};
use crate::Strategy;
use crate::clock::Clock;

pub struct Shared {
    pub link: Arc<Link>,
    pub clock: Arc<Clock>,
    pub subscriber: Subscriber,
    heartbeat: Duration,
    running: tokio::sync::Mutex<()>,
}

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
}
