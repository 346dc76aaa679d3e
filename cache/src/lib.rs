//! Cache strategies that stop stampedes, over Redis and process memory.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use stampede_cache::{Cache, Source};
//!
//! // Add `.redis_url("redis://127.0.0.1")` to share it between instances.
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
//! Every read takes one path: look up, judge, coalesce, lock, look again, load, store, release.
//! A [`Strategy`] says which of those parts are on. The default, [`Strategy::shield`], has them all.
//! The other presets are the textbook ones, each with its textbook weakness.
//!
//! # What `shield` promises
//!
//! A read never returns a value whose load began before an invalidation, if that invalidation was
//! acknowledged before the read began on the same instance, or [`memory_lag`](Strategy::memory_lag) before
//! on another. While Redis is out of an instance's reach, only its own invalidations bind it, and what it
//! serves from memory is marked [`Source::Unverified`].
#![warn(missing_docs)]

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

mod batch;
mod builder;
mod cache;
mod clock;
mod core;
mod entry;
mod error;
mod event;
mod fill;
mod flight;
mod gate;
mod lifetime;
mod link;
mod listen;
mod load;
mod lock;
mod names;
mod presets;
mod read;
mod store;
mod strategy;
mod tasks;
mod warm;
mod write;

pub use builder::Builder;
pub use cache::Cache;
pub use deadpool_redis;
pub use entry::Value;
pub use error::{BuildError, Error};
pub use event::{Event, Served, Source};
pub use lifetime::refreshes_early;
pub use presets::Preset;
pub use strategy::{Early, Lock, OnLockTimeout, Store, Strategy, Writes};
pub use warm::Warmer;
pub use write::{Backlog, FlushError, QueuedWrite, Seed};
