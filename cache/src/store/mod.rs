//! Where entries are kept.

mod memory;
mod redis;

pub use self::memory::{Memory, Standing, Ticket};
pub use self::redis::{Fence, Redis, Sight};
