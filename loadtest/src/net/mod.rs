//! The network between a service and its servers: links that can be broken, and decoders that read what passes.

mod cores;
mod link;
pub mod postgres;
mod protocol;
mod pump;
pub mod resp;
pub mod sql;

pub use cores::Cores;
pub use link::{Client, Link, Toxic};
pub use protocol::{Effect, Hold, Protocol, Unread};
