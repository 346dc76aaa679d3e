//! What a link needs to know of the protocol that it carries.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::Cores;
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

    /// Bytes that it does not take are offered again.
    fn read_server(&mut self, bytes: &[u8]) -> Passage {
        Passage { taken: bytes.len(), ..Passage::default() }
    }

    fn client_left(&mut self) {}
}

/// An error ends the connection, and the bytes that waited are lost.
pub type Wait = BoxFuture<'static, io::Result<()>>;

/// What becomes of some bytes from the server.
#[derive(Default)]
pub struct Passage {
    pub taken: usize,
    /// What the client gets in their place.
    pub instead: Option<Vec<u8>>,
    /// What the rest wait for.
    pub wait: Option<Wait>,
}

/// Makes one operation slow.
#[derive(Clone)]
pub struct Hold {
    pub lasts: Duration,
    /// Ends it sooner.
    pub release: CancellationToken,
    pub effect: Effect,
    /// With these, `lasts` is work that a slow statement needs of one of them.
    pub cores: Option<Arc<Cores>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Postgres runs a statement at once, and its answer waits. For Redis this is the same as `Late`.
    Slow,
    /// It waits before the server gets it.
    Late,
    /// It waits, and then its connection breaks. The server never gets it.
    Lost,
}

impl Hold {
    pub fn lasting(lasts: Duration) -> Self {
        Self::with(Effect::Slow, lasts)
    }

    pub fn with(effect: Effect, lasts: Duration) -> Self {
        Self { lasts, release: CancellationToken::new(), effect, cores: None }
    }

    /// As the wait of a request.
    pub(super) fn wait(self) -> Wait {
        Box::pin(async move {
            let _ = tokio::time::timeout(self.lasts, self.release.cancelled()).await;
            if self.effect == Effect::Lost { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
        })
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
