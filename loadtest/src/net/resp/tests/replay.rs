//! Plays bytes to a session, and checks what must hold for any bytes at all. The fuzz target uses it too.

use super::super::frames::Frame;
use super::super::session::{Command, Session, Watcher};

#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    /// Each command in the order in which it ended, with the start of its reply.
    pub ended: Vec<(Command, Option<Vec<u8>>)>,
    pub unreadable: bool,
    open: usize,
}

impl Watcher for Seen {
    type Ticket = ();

    fn sent(&mut self, _: &Command) {
        assert!(!self.unreadable, "an unreadable session reported a command");
        self.open += 1;
    }

    fn ended(&mut self, (): (), command: Command, reply: Option<&Frame>) {
        self.open -= 1;
        self.ended.push((command, reply.map(|reply| reply.head.bytes.clone())));
    }

    fn unreadable(&mut self, _: &'static str) {
        self.unreadable = true;
    }
}

/// Each piece says whether it is the client's.
pub fn replay(pieces: &[(bool, Vec<u8>)]) -> Seen {
    let mut session = Session::new(Seen::default());
    for (is_clients, bytes) in pieces {
        if *is_clients {
            session.read_client(bytes);
        } else {
            session.read_server(bytes);
        }
    }
    session.close();
    assert_eq!(session.watcher.open, 0, "a command never ended");
    session.watcher
}
