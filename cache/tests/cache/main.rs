//! The cache against real Redis servers, which the tests start themselves:
//! the program in `REDIS_SERVER`, else a container of `REDIS_IMAGE` if `STAMPEDE_BACKEND=docker`,
//! else `redis-server`.

mod coalescing;
mod invalidation;
mod locks;
mod support;
