//! Cache strategies that stop stampedes, over Redis and process memory.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use stampede_cache::{Cache, Source};
//!
//! // Add `.redis_url("redis://127.0.0.1").prefix("trending")` to share it between instances.
//! let cache: Cache<Vec<String>> = Cache::builder().build().await?;
//! let query = || async { Ok::<_, std::io::Error>(vec!["kettle".to_owned()]) };
//!
//! assert_eq!(cache.get_with("trending", query).await?.source, Source::Loaded);
//! let again = cache.get_with("trending", query).await?;
//! assert_eq!((again.source, again.value[0].as_str()), (Source::Memory, "kettle"));
//!
//! cache.invalidate("trending").await?;
//! assert_eq!(cache.get_with("trending", query).await?.source, Source::Loaded);
//! # Ok(()) }
//! ```
//!
//! Every read takes one path: look up, judge, coalesce, admit, lock, look again, load, store, release.
//! A [`Strategy`] says which of those parts are on. The default, [`Strategy::shield`], has them all.
//! The other presets are the textbook ones, each with its textbook weakness.
//!
//! # What `shield` promises
//!
//! A read never returns a value whose load began before an invalidation, if that invalidation was
//! acknowledged before the read began on the same instance, or [`memory_lag`](Strategy::memory_lag) before
//! on another. That holds for what a loader reads from a cache, and after Redis has crashed or failed over.
//! While Redis is out of an instance's reach, only its own invalidations bind it, and what it
//! serves from memory is marked [`Source::Unverified`].
#![warn(missing_docs)]

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

// The map of the source. Each module uses only those above it, and the public types.
mod clock; // Redis's clock, followed on this process's monotonic one
mod entry; // a value with its deadlines
mod error;
mod event;
mod json; // encoding that refuses what would read back as something else
mod table; // a map of bounded weight
mod tasks; // background tasks, which end with the cache

mod memory; // entries in this process
mod policy; // settings, presets, lifetimes
mod redis; // topology, commands, subscription, locks, Lua

mod tiers; // memory over Redis: looking up and storing

mod write; // writes, invalidations, the write-behind queue

mod read; // flights, admission, the lock, the load

mod upkeep; // keeps a cache in step with Redis, and brings it back after an outage

mod builder;
mod cache;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use builder::Builder;
pub use cache::Cache;
pub use deadpool_redis;
pub use entry::Value;
pub use error::{BuildError, Error};
pub use event::{Event, Served, Source};
pub use policy::lifetime::refreshes_early;
pub use policy::{Early, Lock, OnLockTimeout, Preset, Store, Strategy, Writes};
pub use read::Warmer;
pub use write::{Backlog, FlushError, QueuedWrite, Seed};

/// No state here is left half changed by a panic, so a poisoned lock is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
