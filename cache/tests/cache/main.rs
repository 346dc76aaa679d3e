//! The cache against real Redis servers, which the tests start themselves:
//! the program in `REDIS_SERVER`, else a container of `REDIS_IMAGE` if `STAMPEDE_BACKEND=docker`,
//! else `redis-server`.
//!
//! Run them with `make test ARGS='--test cache'`. Those of failover, Sentinel and Cluster need `redis-server` as a
//! local program, and those of TLS need `openssl`. `STAMPEDE_SEEDS` is how many schedules of each kind the property
//! test plays, 8 by default. Besides one plain server, they cover:
//!
//! - Three independent servers for Redlock. One hung, and two down.
//! - One address that fails over. A new, empty primary. A restart from a snapshot. An address that moves. A promoted
//!   replica that lacks an invalidation. A demoted primary that keeps its connections.
//! - Sentinel, with passwords, with and without TLS. Under reads and writes: the primary is killed, or replaced while
//!   it stays up and one Sentinel is dead.
//! - A Cluster of three primaries and a replica, the same. Under reads and writes: a primary is killed or demoted,
//!   and every key's slot is moved. A promoted replica that lacks an invalidation. A certificate with no address.

mod additions;
mod admission;
mod coalescing;
mod contract;
mod failover;
mod invalidation;
mod loaders;
mod locks;
mod memory;
mod messages;
mod nesting;
mod outages;
mod preflight;
mod promises;
mod rollback;
mod setup;
mod support;
mod time;
mod tls;
mod topologies;
mod values;
mod volume;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod wall_clock;
mod write_behind;
mod write_behind_loss;
mod writers;
