//! Everything that speaks to Redis. `docs/protocol.md` describes what is said.
//!
//! `url` and `topology` find the primaries, `link` carries commands to them, and `subscription` hears them.
//! `entries`, `pulse`, `lock` and `preflight` are the commands, and `renewal` keeps leases alive.
//! `outage` says when Redis is not to be relied on, and `witness` whether it may have gone back in time.

mod batch;
mod cluster;
mod entries;
mod link;
mod lock;
mod names;
mod outage;
pub mod preflight;
mod pulse;
mod renewal;
pub mod scripts;
mod sentinel;
mod shared;
mod subscription;
mod topology;
mod url;
mod witness;

use std::time::Duration;

pub use entries::{Fence, Record, Redis, Replacement, Stored};
pub use link::Link;
pub use lock::{Attempt, Guard, Locks};
pub use names::Names;
pub use outage::{Bridge, Outage};
pub use renewal::Renewal;
pub use shared::Shared;
pub use subscription::{Listener, Subscriber};
pub use topology::Topology;
pub use witness::Witness;

/// A token that no other instance has.
pub fn token() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// How often Redis is asked for signs of life. Two such rounds fit within `memory_lag`, with time to spare.
pub fn heartbeat(memory_lag: Duration) -> Duration {
    memory_lag.min(Duration::from_secs(3)) / 3
}
