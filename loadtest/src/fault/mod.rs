//! What is broken during a run, and healed. A fault that misses makes the run inconclusive.

mod caller;
mod evict;
mod keys;
mod miss;
mod stall;
mod timeline;
mod writer;

pub use caller::Caller;
pub use evict::Evictor;
pub use miss::Miss;
pub use stall::Stall;
pub use timeline::carry_out;
