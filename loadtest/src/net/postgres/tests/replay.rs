//! Plays bytes to a session, and checks what must hold for any bytes at all. The fuzz target uses it too.

use super::super::session::{End, Execution, Session, Watcher};
use super::super::timeouts::Timeouts;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Client,
    Server,
}

#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    /// The shapes of the statements that ran, in order.
    pub ran: Vec<String>,
    /// Where in the server's bytes each hold began. Statements that mention `slow` are held.
    pub held_at: Vec<usize>,
    pub values: Vec<u64>,
    pub unreadable: bool,
    open: usize,
}

impl Watcher for Seen {
    type Ticket = (String, bool);

    fn sent(&mut self, execution: Execution) -> Self::Ticket {
        assert!(!self.unreadable, "an unreadable session reported an execution");
        self.open += 1;
        self.values.push(execution.values);
        (execution.statement.shape.clone(), execution.statement.shape.contains("slow"))
    }

    fn holds(&mut self, (_, is_slow): &mut Self::Ticket) -> bool {
        std::mem::take(is_slow)
    }

    fn ended(&mut self, (shape, _): Self::Ticket, end: End) {
        self.open -= 1;
        if matches!(end, End::Answered | End::Failed(_)) {
            self.ran.push(shape);
        }
    }

    fn keyed(&mut self, _: &[u8]) {}

    fn refused(&mut self, _: String, _: String) {}

    fn unreadable(&mut self, _: &'static str) {
        self.unreadable = true;
    }
}

pub fn replay(pieces: &[(Side, Vec<u8>)]) -> Seen {
    let mut session = Session::new(Seen::default(), Timeouts::default());
    let mut passed = 0;
    for (side, bytes) in pieces {
        if *side == Side::Client {
            session.read_client(bytes);
            continue;
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let passing = session.read_server(rest);
            (rest, passed) = (&rest[passing..], passed + passing);
            session.watcher.held_at.extend((!rest.is_empty()).then_some(passed));
        }
    }
    session.close();
    assert_eq!(session.watcher.open, 0, "an execution never ended");
    session.watcher
}
