//! The cache against real Redis servers, which the tests start themselves:
//! the program in `REDIS_SERVER`, else a container of `REDIS_IMAGE` if `STAMPEDE_BACKEND=docker`,
//! else `redis-server`.

mod coalescing;
mod contract;
mod invalidation;
mod locks;
mod memory;
mod outages;
mod promises;
mod setup;
mod support;
mod time;
#[cfg(feature = "tls")]
mod tls;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod wall_clock;
mod write_behind;
