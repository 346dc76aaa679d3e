//! The limit for a herd: a task, a timer and one write for each user, with no HTTP client and no records.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

const CONNECTING_AT_ONCE: usize = 96;
/// Time for every user to set its timer.
const LEAD: Duration = Duration::from_millis(300);

pub async fn herd(address: SocketAddr, users: u32, window_ms: u64) -> Result<()> {
    let turns = Arc::new(Semaphore::new(CONNECTING_AT_ONCE));
    let connecting = (0..users).map(|_| connect(address, turns.clone()));
    let streams =
        connecting.collect::<JoinSet<_>>().join_all().await.into_iter().collect::<Result<Vec<_>>>()?;

    let (start, on_the_wall) = (Instant::now() + LEAD, SystemTime::now() + LEAD);
    let visits = streams.into_iter().zip(0..).map(|(mut stream, user)| async move {
        sleep_until(start + Duration::from_millis(window_ms) * user / users).await;
        // Returned, because closing it now would delay the users that follow.
        exchange(&mut stream, b"GET /hit HTTP/1.1\r\nhost: sink\r\n\r\n").await.map(|()| stream)
    });
    visits.collect::<JoinSet<_>>().join_all().await.into_iter().try_for_each(|visit| visit.map(drop))?;
    println!("{}", on_the_wall.duration_since(UNIX_EPOCH)?.as_micros());
    Ok(())
}

async fn connect(address: SocketAddr, turns: Arc<Semaphore>) -> Result<TcpStream> {
    let _turn = turns.acquire().await?;
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    exchange(&mut stream, b"GET /warm HTTP/1.1\r\nhost: sink\r\n\r\n").await?;
    Ok(stream)
}

async fn exchange(stream: &mut TcpStream, request: &[u8]) -> Result<()> {
    stream.write_all(request).await?;
    ensure!(stream.read(&mut [0; 64]).await? > 0, "the sink closed a connection");
    Ok(())
}
