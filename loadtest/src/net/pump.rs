//! Carries one connection's bytes both ways, past its decoder and its link's toxics.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep_until};

use super::link::{Route, Shared};
use super::protocol::{Decoder, Passage};
use crate::model::lock;

const BUFFER: usize = 16 << 10;

struct Pump<'a> {
    decoder: Mutex<Box<dyn Decoder>>,
    link: &'a Shared,
}

/// It reads on after the client has left, until the server closes: only the answers show what ran.
pub(super) async fn carry(
    mut client: TcpStream,
    mut server: TcpStream,
    decoder: Box<dyn Decoder>,
    link: &Shared,
) {
    let pump = Pump { decoder: Mutex::new(decoder), link };
    let (from_client, to_client) = client.split();
    let (from_server, mut to_server) = server.split();
    let requests = async {
        let _ = pump.requests(from_client, &mut to_server).await;
        lock(&pump.decoder).client_left();
        pump.unstalled().await;
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = pump.answers(from_server, to_client) => {}
        () = requests => {}
    }
}

impl Pump<'_> {
    async fn requests(&self, mut from: ReadHalf<'_>, to: &mut WriteHalf<'_>) -> io::Result<()> {
        let mut buffer = vec![0; BUFFER];
        // Each read is delayed by itself, so that distance does not also limit throughput.
        let mut on_the_way = VecDeque::<(Instant, Vec<u8>)>::new();
        let mut is_open = true;
        while is_open || !on_the_way.is_empty() {
            let arrives = async {
                match on_the_way.front() {
                    Some((due, _)) => sleep_until(*due).await,
                    None => std::future::pending().await,
                }
                self.unstalled().await;
            };
            tokio::select! {
                biased;
                () = arrives => {
                    if let Some((_, bytes)) = on_the_way.pop_front() {
                        self.write(to, &bytes).await?;
                    }
                }
                read = from.read(&mut buffer), if is_open => {
                    let bytes = &buffer[..read?];
                    is_open = !bytes.is_empty();
                    self.link.bytes_sent.fetch_add(bytes.len() as u64, Ordering::Relaxed);
                    let wait = lock(&self.decoder).read_client(bytes);
                    if let Some(wait) = wait {
                        wait.await?;
                    }
                    let Route { delay, is_silent, .. } = *self.link.route.borrow();
                    if is_silent && !is_open {
                        return Ok(());
                    } else if is_silent || !delay.is_zero() || !on_the_way.is_empty() {
                        on_the_way.push_back((Instant::now() + delay, bytes.into()));
                    } else if is_open {
                        self.write(to, bytes).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn answers(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        let mut buffer = vec![0; BUFFER];
        while let Ok(read @ 1..) = from.read(&mut buffer).await {
            let mut rest = &buffer[..read];
            while !rest.is_empty() {
                let Passage { taken, instead, wait } = lock(&self.decoder).read_server(rest);
                let _ = self.write(&mut to, instead.as_deref().unwrap_or(&rest[..taken])).await;
                rest = &rest[taken..];
                if let Some(wait) = wait {
                    let _ = wait.await;
                }
            }
        }
        self.unstalled().await;
    }

    async fn write(&self, to: &mut WriteHalf<'_>, bytes: &[u8]) -> io::Result<()> {
        self.unstalled().await;
        to.write_all(bytes).await
    }

    async fn unstalled(&self) {
        if self.link.route.borrow().is_stalled {
            let _ = self.link.route.subscribe().wait_for(|route| !route.is_stalled).await;
        }
    }
}
