//! The cache against real Redis servers, which the tests start themselves:
//! the program in `REDIS_SERVER`, else a container of `REDIS_IMAGE` if `STAMPEDE_BACKEND=docker`,
//! else `redis-server`.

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
