//! All that the service asks of Postgres and Redis, as the links report it, and the holds that make it slow.

mod holds;
mod scripts;
mod spellings;
mod statements;
mod tap;
mod timers;
mod trace;
mod traps;
mod writes;

pub use holds::{Rule, STORE_HELD_FOR, Selection, Trigger, Values};
pub use statements::{aggregates, is_data, is_lock, is_read, weight};
pub use tap::Tap;
pub use timers::Timer;
pub use trace::{Role, Sent, Signal, SignalKind, Touch, Trace};
pub use traps::{Caught, Trap};
pub use writes::Habits;
