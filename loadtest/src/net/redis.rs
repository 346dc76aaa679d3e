//! The relay before Redis. It reads nothing: it only delays bytes, and tells whether any were sent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;

use crate::net::link::{self as port, Port};

/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;

pub struct RedisRelay {
    pub port: Port,
    shared: Arc<Shared>,
}

struct Shared {
    stalled: watch::Sender<bool>,
    sent: AtomicU64,
    handshakes: AtomicU64,
}

impl RedisRelay {
    pub fn open(port: u16, redis_port: u16) -> io::Result<Self> {
        let shared =
            Arc::new(Shared { stalled: watch::Sender::new(false), sent: 0.into(), handshakes: 0.into() });
        let for_connections = shared.clone();
        let port = Port::open(port, move |client| {
            let shared = for_connections.clone();
            async move { drop(shared.relay(client, redis_port).await) }
        })?;
        Ok(Self { port, shared })
    }

    /// While stalled, sockets stay open and new ones are accepted, but nothing passes. Nothing is lost.
    pub fn set_stalled(&self, stalled: bool) {
        self.shared.stalled.send_replace(stalled);
    }

    pub fn bytes_sent(&self) -> u64 {
        self.shared.sent.load(Ordering::Relaxed)
    }

    pub fn was_asked_for_tls(&self) -> bool {
        self.shared.handshakes.load(Ordering::Relaxed) > 0
    }
}

impl Shared {
    async fn relay(&self, mut client: TcpStream, redis_port: u16) -> io::Result<()> {
        let mut server = port::connect(redis_port).await?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(self.pass(from_client, to_server, true), self.pass(from_server, to_client, false))?;
        Ok(())
    }

    async fn pass(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, is_client: bool) -> io::Result<()> {
        let (mut buffer, mut stalled, mut is_first) = (vec![0; 8192], self.stalled.subscribe(), true);
        loop {
            let read = from.read(&mut buffer).await?;
            if is_client && std::mem::take(&mut is_first) && buffer[0] == TLS {
                // Redis would wait for the end of the line, and the service for its handshake.
                self.handshakes.fetch_add(1, Ordering::Relaxed);
                return Err(io::ErrorKind::Unsupported.into());
            }
            if is_client {
                self.sent.fetch_add(read as u64, Ordering::Relaxed);
            }
            stalled.wait_for(|stalled| !stalled).await.map_err(io::Error::other)?;
            if read == 0 {
                return to.shutdown().await;
            }
            to.write_all(&buffer[..read]).await?;
        }
    }
}
