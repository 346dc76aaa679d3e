//! What is broken during a run, and healed. A fault that misses makes the run inconclusive.

mod evict;
mod keys;
mod miss;
mod stall;
mod timeline;

pub use evict::Evictor;
pub use miss::Miss;
pub use stall::Stall;
pub use timeline::carry_out;
