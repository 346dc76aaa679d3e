//! Redis's protocol on a link.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::net::TcpStream;

use super::link::Route;
use super::protocol::{Greeted, Protocol, Unread};

/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;

/// It notes whether a client wanted TLS.
pub struct Resp(pub Arc<AtomicBool>);

#[async_trait]
impl Protocol for Resp {
    async fn greet(&self, client: &mut TcpStream, route: Route) -> io::Result<Greeted> {
        let mut first = [0];
        client.peek(&mut first).await?;
        if first == [TLS] {
            // Redis would wait for the end of the line, and the service for its handshake.
            self.0.store(true, Ordering::Relaxed);
            return Ok(None);
        }
        Unread.greet(client, route).await
    }
}
