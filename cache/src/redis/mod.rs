//! Everything that speaks to Redis. `docs/protocol.md` describes what is said.
//!
//! `url` and `topology` find the primaries, `link` carries commands to them, and `subscription` hears them.
//! `entries`, `lock` and `preflight` are the commands, and `outage` says when Redis is not to be relied on.

mod batch;
mod cluster;
mod entries;
mod link;
mod lock;
mod names;
mod outage;
pub mod preflight;
pub mod scripts;
mod sentinel;
mod shared;
mod subscription;
mod topology;
mod url;

use std::time::Duration;

pub use entries::{Fence, Record, Redis, Replacement};
pub use link::Link;
pub use lock::{Attempt, Guard, Locks};
pub use names::Names;
pub use outage::Outage;
pub use shared::{PrefixInUse, Shared};
pub use subscription::{Listener, Subscriber};
pub use topology::Topology;

/// How often Redis is asked for signs of life. Two such rounds fit within `memory_lag`, with time to spare.
pub fn heartbeat(memory_lag: Duration) -> Duration {
    memory_lag.min(Duration::from_secs(3)) / 3
}
