//! A port on loopback that leads to a server. One pump carries every connection, whatever its protocol.
//! A toxic only decides when bytes pass, or ends the connection.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::protocol::Protocol;
use super::pump;
use crate::host::event_loop::EventLoop;

const BACKLOG: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toxic {
    /// Every connection is closed, and nothing listens.
    Cut,
    /// Every connection is closed, and new ones are turned away in the protocol's own words.
    Refuse,
    /// Sockets stay open and new ones are accepted, but nothing passes. Nothing is lost.
    Stall,
    /// The same, but what a client has sent and then given up on is lost.
    Silence,
    /// Each request takes this much longer to reach the server.
    Delay(Duration),
}

/// Where a link leads, and what is wrong with it.
#[derive(Clone, Copy, Default)]
pub struct Route {
    server: u16,
    pub is_refusing: bool,
    pub(super) is_stalled: bool,
    pub(super) is_silent: bool,
    pub(super) delay: Duration,
}

impl Route {
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.server)).await?;
        server.set_nodelay(true)?;
        Ok(server)
    }
}

/// Whose connections a link carries.
#[derive(Clone)]
pub enum Client {
    Node(u16),
    /// Several nodes'. This finds the node from the port that a connection comes from, and may block.
    Found(Arc<dyn Fn(u16) -> u16 + Send + Sync>),
}

pub struct Link {
    pub port: u16,
    shared: Arc<Shared>,
    accepting: Mutex<Option<(DropGuard, JoinHandle<()>)>>,
    event_loop: EventLoop,
}

pub(super) struct Shared {
    protocol: Box<dyn Protocol>,
    client: Client,
    pub route: watch::Sender<Route>,
    pub bytes_sent: AtomicU64,
    connections: AtomicUsize,
}

/// Counts a connection for as long as it lasts.
struct Counted(Arc<Shared>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Link {
    /// A link that is to be cut needs a port that no outgoing connection can take meanwhile. Else 0 will do.
    pub fn open(port: u16, server: u16, protocol: impl Protocol, client: Client) -> io::Result<Self> {
        let event_loop = EventLoop::start("link")?;
        let _within = event_loop.handle.enter();
        let listener = listen(port)?;
        let shared = Arc::new(Shared {
            protocol: Box::new(protocol),
            client,
            route: watch::Sender::new(Route { server, ..Route::default() }),
            bytes_sent: 0.into(),
            connections: 0.into(),
        });
        let port = listener.local_addr()?.port();
        let accepting = Mutex::new(Some(accept(listener, shared.clone())));
        Ok(Self { port, accepting, shared, event_loop })
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::SeqCst)
    }

    /// By clients.
    pub fn bytes_sent(&self) -> u64 {
        self.shared.bytes_sent.load(Ordering::Relaxed)
    }

    /// New connections go to this port. Open ones stay where they are.
    pub fn lead_to(&self, server: u16) {
        self.shared.route.send_modify(|route| route.server = server);
    }

    /// It is in force, or is not, once this has returned.
    pub async fn set(&self, toxic: Toxic, is_on: bool) -> io::Result<()> {
        self.shared.route.send_modify(|route| match toxic {
            Toxic::Cut => {}
            Toxic::Refuse => route.is_refusing = is_on,
            Toxic::Stall => route.is_stalled = is_on,
            Toxic::Silence => (route.is_stalled, route.is_silent) = (is_on, is_on),
            Toxic::Delay(delay) => route.delay = if is_on { delay } else { Duration::ZERO },
        });
        let mut accepting = self.accepting.lock().await;
        let closes = is_on && matches!(toxic, Toxic::Cut | Toxic::Refuse);
        if let Some((stop, ended)) = accepting.take_if(|_| closes) {
            drop(stop);
            let _ = ended.await;
        }
        let listens_again = toxic == Toxic::Refuse || (toxic == Toxic::Cut && !is_on);
        if listens_again && accepting.is_none() {
            let _within = self.event_loop.handle.enter();
            *accepting = Some(accept(listen(self.port)?, self.shared.clone()));
        }
        Ok(())
    }
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.listen(BACKLOG)
}

fn accept(listener: TcpListener, shared: Arc<Shared>) -> (DropGuard, JoinHandle<()>) {
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    let accepting = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((client, _)) => {
                    shared.connections.fetch_add(1, Ordering::SeqCst);
                    connections.spawn(serve(client, Counted(shared.clone())));
                }
                // Out of descriptors: the connection waits in the backlog.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
            while connections.try_join_next().is_some() {}
        }
        drop(listener);
        connections.shutdown().await;
    });
    (guard, accepting)
}

/// The peers see a broken connection for themselves, so no error is reported.
async fn serve(mut client: TcpStream, counted: Counted) {
    let shared = &counted.0;
    let route = *shared.route.borrow();
    let _ = client.set_nodelay(true);
    let node = match shared.client.clone() {
        Client::Node(node) => node,
        Client::Found(find) => {
            let from = client.peer_addr().map_or(0, |peer| peer.port());
            tokio::task::spawn_blocking(move || find(from)).await.unwrap_or_default()
        }
    };
    if let Ok(Some((server, decoder))) = shared.protocol.greet(&mut client, route, node).await {
        pump::carry(client, server, decoder, shared).await;
    }
}
