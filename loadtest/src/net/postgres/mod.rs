//! Postgres's protocol on a link. It reports each execution, and can hold an answer back so that a quick query
//! behaves like a slow one.

mod frames;

mod relay;

mod session;
mod statement;
#[cfg(test)]
mod tests;
mod timeouts;

use super::Hold;

pub use relay::PostgresRelay;
pub use session::{End, Execution};
pub use statement::Statement;
pub use timeouts::STATEMENT_TIMEOUT;

/// Hears what passes through a [`PostgresRelay`]. It is called in the path of the bytes, so it must not wait.
pub trait Listener: Send + Sync + 'static {
    /// Returns how long this execution is to take at least, from now. No two connections have one number.
    fn sent(&self, instance: u16, connection: u64, id: u64, execution: Execution) -> Option<Hold>;

    fn hear(&self, instance: u16, event: Event);

    /// Rows are kept and shown to `row` only while this is true.
    fn wants_rows(&self) -> bool {
        false
    }

    fn row(&self, _id: u64, _bytes: &[u8]) {}
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Connected,
    /// The client left when it could not have TLS.
    WantedTls,
    /// The client waited for the server to speak first, as one of MySQL's does.
    WaitedForGreeting,
    /// The relay turned a connection away, because it is down.
    TurnedAway,
    /// Postgres turned a connection away.
    Refused {
        code: String,
        message: String,
    },
    /// Postgres has begun to answer, so it has read its data, and the answer now waits.
    Held {
        id: u64,
    },
    /// Comes once for each execution that was sent.
    Ended {
        id: u64,
        end: End,
        cut: Option<Cut>,
    },
    /// Nothing more is reported of one connection, so counts are lower bounds from here on.
    Unreadable(&'static str),
}

/// What ended a hold early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Cancelled,
    Closed,
}
