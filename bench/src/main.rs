//! The servers and baselines that `bench/run.py` starts. A server's first line of output is its address.

mod hits;
mod memory;
mod mix;
mod relay;
mod sink;
mod sockets;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Builder;

#[derive(Parser)]
enum Command {
    /// Answer every request at once, and keep the time at which it arrived
    Sink { identity: Option<PathBuf> },
    /// Send a herd on bare sockets, and print when it was to start
    Sockets { address: SocketAddr, users: u32, window_ms: u64 },
    /// Serve one body from /constant, /shield, /redis and /deadpool
    Hits { redis_url: String },
    /// Print the nanoseconds that one hit in memory takes
    Memory { cache: memory::Contender, redis_url: String },
    /// Print the nanoseconds that one operation takes, where every core reads many keys and writes a few
    Mix { cache: memory::Contender },
    /// Relay to the server on this port of loopback
    Relay { server: relay::Server, port: u16 },
}

fn main() -> Result<()> {
    let command = Command::parse();
    // The sink leaves the other cores to the generator that it measures.
    let mut runtime = match command {
        Command::Sink { .. } => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    runtime.enable_all().build()?.block_on(async {
        match command {
            Command::Sink { identity } => sink::serve(identity).await,
            Command::Sockets { address, users, window_ms } => sockets::herd(address, users, window_ms).await,
            Command::Hits { redis_url } => hits::serve(&redis_url).await,
            Command::Memory { cache, redis_url } => memory::time(cache, &redis_url).await,
            Command::Mix { cache } => mix::time(cache).await,
            Command::Relay { server, port } => relay::serve(server, port).await,
        }
    })
}

fn listen(socket: TcpSocket) -> Result<TcpListener> {
    // Accepted connections inherit this.
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(u16::MAX.into())?;
    println!("{}", listener.local_addr()?);
    Ok(listener)
}
