//! What a link needs to know of the protocol that it carries.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::link::Route;

/// The connection to the server, and the reader of all that follows. `None` if nothing does.
pub type Greeted = Option<(TcpStream, Box<dyn Decoder>)>;

#[async_trait]
pub trait Protocol: Send + Sync + 'static {
    /// Deals with whatever a connection begins with. It comes from the node of this number.
    async fn greet(&self, client: &mut TcpStream, route: Route, node: u16) -> io::Result<Greeted>;
}

/// Reads one connection. It is called in the path of the bytes, so it does no I/O and never waits.
pub trait Decoder: Send {
    /// Returns what these bytes must wait for, if anything.
    fn read_client(&mut self, _: &[u8]) -> Option<Wait> {
        None
    }

    /// Returns how many of the bytes may pass, and what the rest wait for. Those are offered again.
    fn read_server(&mut self, bytes: &[u8]) -> (usize, Option<Wait>) {
        (bytes.len(), None)
    }

    fn client_left(&mut self) {}
}

pub type Wait = BoxFuture<'static, ()>;

/// Makes one operation slow.
#[derive(Clone)]
pub struct Hold {
    pub lasts: Duration,
    /// Ends it sooner.
    pub release: CancellationToken,
}

impl Hold {
    pub fn lasting(lasts: Duration) -> Self {
        Self { lasts, release: CancellationToken::new() }
    }
}

/// For a link whose traffic nobody needs to read.
pub struct Unread;

impl Decoder for Unread {}

#[async_trait]
impl Protocol for Unread {
    async fn greet(&self, _: &mut TcpStream, route: Route, _: u16) -> io::Result<Greeted> {
        Ok(Some((route.connect().await?, Box::new(Self))))
    }
}
