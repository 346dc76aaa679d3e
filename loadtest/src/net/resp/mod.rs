//! Redis's protocol on a link. It reports each command with its reply, and can make a command wait.

mod access;
mod frames;
mod monitor;
mod session;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use tokio::net::TcpStream;

pub use access::{Access, Commands, EVAL, Key, Layout, Use, WATCH};
pub use frames::Frame;
pub use monitor::Monitored;
pub use session::Command;
use session::{Session, Watcher};

use super::link::Route;
use super::protocol::{Decoder, Greeted, Hold, Passage, Protocol, Wait};

/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;
/// How memcached's binary protocol begins, and its text one. No Redis client opens with these in lower case.
const MEMCACHED: [&[u8]; 8] = [b"\x80", b"get ", b"gets ", b"mg ", b"set ", b"add ", b"version\r", b"stats"];

/// Hears what passes to Redis. It is called in the path of the bytes, so it must not wait.
pub trait Listener: Send + Sync + 'static {
    /// Returns how long the command is to wait before Redis gets it.
    fn sent(&self, node: u16, command: &Command) -> Option<Hold>;

    fn hear(&self, node: u16, event: Event);
}

pub enum Event<'a> {
    /// Comes once for each command that was sent.
    Ended {
        sent: Instant,
        command: Command,
        reply: Option<&'a Frame>,
    },
    WantedTls,
    SpokeMemcached,
    /// Nothing more is reported of one connection.
    Unreadable(&'static str),
}

pub struct Resp {
    pub listener: Arc<dyn Listener>,
}

#[async_trait]
impl Protocol for Resp {
    async fn greet(&self, client: &mut TcpStream, route: Route, node: u16) -> io::Result<Greeted> {
        let mut opening = [0; 8];
        client.peek(&mut opening).await?;
        // Redis would wait for the end of the line, or answer in words that such a client cannot read.
        let stranger = match opening {
            [TLS, ..] => Some(Event::WantedTls),
            _ => MEMCACHED.iter().any(|start| opening.starts_with(start)).then_some(Event::SpokeMemcached),
        };
        if let Some(event) = stranger {
            self.listener.hear(node, event);
            return Ok(None);
        }
        let reporter = Reporter { listener: self.listener.clone(), node, hold: None };
        Ok(Some((route.connect().await?, Box::new(Connection(Session::new(reporter))))))
    }
}

struct Connection(Session<Reporter>);

impl Decoder for Connection {
    fn read_client(&mut self, bytes: &[u8]) -> Option<Wait> {
        self.0.read_client(bytes);
        self.0.watcher.hold.take().map(Hold::wait)
    }

    fn read_server(&mut self, bytes: &[u8]) -> Passage {
        self.0.read_server(bytes);
        Passage { taken: bytes.len(), ..Passage::default() }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct Reporter {
    listener: Arc<dyn Listener>,
    node: u16,
    /// What the bytes that are being read must wait for.
    hold: Option<Hold>,
}

impl Watcher for Reporter {
    type Ticket = Instant;

    fn sent(&mut self, command: &Command) -> Instant {
        let sent = Instant::now();
        self.hold = self.listener.sent(self.node, command).or(self.hold.take());
        sent
    }

    fn ended(&mut self, sent: Instant, command: Command, reply: Option<&Frame>) {
        self.listener.hear(self.node, Event::Ended { sent, command, reply });
    }

    fn unreadable(&mut self, why: &'static str) {
        self.listener.hear(self.node, Event::Unreadable(why));
    }
}
